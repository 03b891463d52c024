"""Timing, tables and data for the suites."""

import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import joblib
import numpy as np
from threadpoolctl import threadpool_limits

import jaxpretrain as jp
from jaxpretrain.native.normals import normal

Row = dict[str, Any]


class Timing(NamedTuple):
    seconds: float  # the median of the repeats
    first_call_extra: float  # compilation, for JAX
    result: Any


def timed(work: Callable[[], Any], repeats: int = 3) -> Timing:
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - start)
    typical = float(np.median(seconds[1:]))
    return Timing(typical, max(0.0, seconds[0] - typical), result)


def at_best_threads(measure: Callable[[], Timing]) -> Timing:
    """A peer's timing with one thread or with one a core, whichever is faster."""
    timings = []
    for threads in {1, joblib.cpu_count()}:
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(threads)
        with threadpool_limits(threads):
            timings.append(measure())
    return min(timings, key=lambda timing: timing.seconds)


def on_every_core(loop: Callable[[range], Any], count: int) -> np.ndarray:
    """A peer's loop over seeds, with a process for each core."""
    cores = joblib.cpu_count()
    jobs = (joblib.delayed(loop)(range(core, count, cores)) for core in range(cores))
    return np.concatenate(joblib.Parallel(cores)(jobs))


def installed(peer: str) -> bool:
    if not (found := importlib.util.find_spec(peer)):
        print(f"Skipped {peer}: install the extra `peers`.")
    return bool(found)


def product_share(operations_a_second: float, dtype: type = np.float32) -> str:
    """The share of the faster of XLA's and NumPy's large matrix product, measured now."""
    size = 1536
    with jax.enable_x64(), jax.default_matmul_precision("highest"):
        host = np.ones((size, size), dtype)
        best = min(timed(lambda a=a: a @ a, 7).seconds for a in (host, jax.device_put(host)))
    limit = 2 * size**3 / best
    return f"{operations_a_second / limit:.0%} of {limit / 1e9:.0f} GFLOP/s"


def drawing_share(normals_a_second: float) -> str:
    """The share of the rate at which we draw normals and do nothing else, measured now."""
    keys = jax.random.split(jax.random.key(0), 1024)
    draw = jp.over_seeds(lambda key: normal(key, (16_384,)).sum())
    limit = 1024 * 16_384 / timed(lambda: draw(keys)).seconds
    return f"{normals_a_second / limit:.0%} of {limit / 1e6:.0f} million normals/s"


def headline(
    workload: str, peer: str, ratio: float, target: float, quality: str, limit: str
) -> Row:
    """A line of the summary that ends a run."""
    names = ("workload", "beside", "ratio", "target", "quality: ours; theirs", "share of the limit")
    return dict(zip(names, (workload, peer, ratio, target, quality, limit), strict=True))


def markdown(rows: list[Row]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
        return "" if value is None else str(value)

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([cell(row.get(n)) for n in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def load_table(folder: Path | None, name: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The arrays x and y of `name`.npz; for a name like "mfeat pix", pix and y of mfeat.npz."""
    file, _, view = name.partition(" ")
    if folder is None or not (folder / f"{file}.npz").exists():
        print(f"Skipped {name}: no {file}.npz under --data.")
        return None
    with np.load(folder / f"{file}.npz") as arrays:
        return arrays[view or "x"].astype(float), arrays["y"]


def mean_and_error(values: Any) -> str:
    """The mean over seeds, and its standard error."""
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.1f}"
