"""What a CPU, a GPU or a TPU achieves on this library's hot paths."""

from jaxpretrain.sweeps.throughput.measure import measure_throughput

__all__ = ["measure_throughput"]
