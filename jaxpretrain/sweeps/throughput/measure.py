"""Timing the workloads, at their usual sizes and along each size."""

import platform
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np

from jaxpretrain.core.checks import check_choice, check_count, check_positive
from jaxpretrain.native.library import path_in_use
from jaxpretrain.runtime.memory import device_memory, program_bytes
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import one_blas_thread
from jaxpretrain.runtime.versions import environment
from jaxpretrain.sweeps.throughput.workloads import REFERENCE, WORKLOADS, Job

BACKENDS = ("cpu", "gpu", "tpu")
_FACTORS = {"m": (0.1, 10), "d": (0.5, 2), "seeds": (0.25, 2.5)}
_LEAST = {"m": 64, "d": 8, "seeds": 1}


def measure_throughput(
    backend: str | None = None,
    workloads: Sequence[str] = tuple(WORKLOADS),
    *,
    scale: float = 1.0,
    repeats: int = 5,
    scaling: bool = True,
    progress: bool = True,
    keep: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Return each workload's speed beside a matrix product's. docs/performance.md has the fields.

    Args:
        backend: "cpu", "gpu" or "tpu"; by default JAX's. One that is absent is an error.
        scale: multiplies the rows and the seeds.
        scaling: whether to vary m, d, the seeds and the devices too, one at a time.
        keep: called with the result so far after each measurement, so that a stop loses none.

    >>> small = {"scale": 0.001, "repeats": 2, "scaling": False, "progress": False}
    >>> [row["workload"] for row in measure_throughput("cpu", [], **small)["rows"]]
    ['matrix-product']
    """
    check_positive("scale", scale)
    check_count("repeats", repeats, least=2)
    for name in workloads:
        check_choice("A workload", name, WORKLOADS)
    devices = _devices(backend)
    names = REFERENCE, *workloads
    plan = {name: list(_points(name, scale, len(devices), scaling)) for name in names}
    rows: list[dict[str, Any]] = []
    machine = environment() | describe_host(devices[0].platform)
    machine |= {"backend": devices[0].platform, "devices": [d.device_kind for d in devices]}
    result = {"machine": machine, "scale": scale, "rows": rows}
    with jax.default_device(devices[0]), one_blas_thread():
        for number, (name, points) in enumerate(plan.items(), 1):
            title = f"{name} ({number} of {len(plan)})"
            with progress_bar(title, len(points), progress) as advance:
                for varied, sizes in points:
                    shape = {size: value for size, value in sizes.items() if size != "devices"}
                    job = WORKLOADS[name].build(devices[: sizes["devices"]], **shape)
                    label = {"workload": name, "unit": WORKLOADS[name].unit, "varied": varied}
                    rows.append(row := label | sizes | _time(job, repeats))
                    row["share_of_product"] = row["flops"] and row["flops"] / rows[0]["flops"]
                    if keep:
                        keep(result)
                    advance(1)
    return result


def describe_host(backend: str = "cpu") -> dict[str, object]:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = found[1] if found else platform.processor() or platform.machine()
    host = {"processor": processor, "cores": joblib.cpu_count(), "system": platform.system()}
    return host | {"kernel": path_in_use() if backend == "cpu" else "jax"}


def _devices(backend: str | None) -> list[Any]:
    if backend is not None:
        check_choice("backend", backend, BACKENDS)
    try:
        return jax.local_devices(backend=backend)
    except RuntimeError as error:
        raise ValueError(
            f"JAX finds no {backend} here, only {jax.default_backend()}. Install JAX's build for "
            "that hardware, or choose another backend."
        ) from error


def _points(
    name: str, scale: float, devices: int, scaling: bool
) -> Iterator[tuple[str | None, dict[str, int]]]:
    """The usual sizes, and then each one varied alone."""

    def times(size: str, value: int, factor: float) -> int:
        return max(_LEAST[size], round(value * factor))

    # The work of a product is cubic in d. Other workloads keep their d.
    d_scale = scale ** (1 / 3) if name == REFERENCE else 1
    usual = {
        size: times(size, value, d_scale if size == "d" else scale)
        for size, value in WORKLOADS[name].sizes.items()
    }
    yield None, usual | {"devices": devices}
    if scaling:
        for size, value in usual.items():
            for factor in _FACTORS[size]:
                yield size, usual | {size: times(size, value, factor), "devices": devices}
        for power in range((devices - 1).bit_length()):
            yield "devices", usual | {"devices": 2**power}


def _time(job: Job, repeats: int) -> dict[str, Any]:
    # A new lambda makes jit compile again, even if an earlier size had the same program.
    function = job.function
    if not job.of_lanes:
        function = jax.jit(lambda *arguments: job.function(*arguments))
    start = time.perf_counter()
    compiled = function.lower(*job.arguments).compile()
    compile_seconds = time.perf_counter() - start
    if (size := program_bytes(compiled)) > device_memory():
        raise ValueError(f"A workload needs {size / 1e9:.1f} GB on each device. Lower the scale.")
    arguments = jax.device_put(job.arguments, compiled.input_shardings[0])
    seconds = []
    # The first run warms up, and is left out.
    for _ in range(1 + repeats):
        start = time.perf_counter()
        jax.block_until_ready([compiled(*arguments) for _ in range(job.calls)])
        seconds.append(time.perf_counter() - start)
    typical = float(np.median(seconds[1:]))
    return {
        "compile_seconds": compile_seconds,
        "seconds": typical,
        "fastest": min(seconds[1:]),
        "slowest": max(seconds[1:]),
        "rate": job.work / typical,
        "flops": job.operations and job.operations / typical,
        "peak_bytes": size,
    }
