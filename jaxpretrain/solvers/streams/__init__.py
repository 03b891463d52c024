"""Fits that pass over the data a batch at a time, driven from the host."""

from jaxpretrain.core.sources.stream import Stream
from jaxpretrain.solvers.streams.fitting import StreamFit, solve_online, solve_stream
from jaxpretrain.solvers.streams.training import train_stream

__all__ = ["Stream", "StreamFit", "solve_online", "solve_stream", "train_stream"]
