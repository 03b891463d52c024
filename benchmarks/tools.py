"""Timing, tables and data for the suites."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import joblib
import numpy as np
from threadpoolctl import threadpool_limits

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
        with threadpool_limits(threads):
            timings.append(measure())
    return min(timings, key=lambda timing: timing.seconds)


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
