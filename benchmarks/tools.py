"""Timing, tables and data for the suites."""

import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import jax
import joblib
import numpy as np
from threadpoolctl import threadpool_limits

Row = dict[str, Any]
OURS = "jaxpretrain"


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


def at_their_best(name: str, loop: Callable[[range], Any], seeds: int) -> dict[str, Timing]:
    """A peer's loop over seeds, in one process and in one a core."""
    return {
        name: at_best_threads(lambda: timed(lambda: loop(range(seeds)))),
        f"{name}, every core": timed(lambda: on_every_core(loop, seeds)),
    }


def installed(peer: str) -> bool:
    if not (found := importlib.util.find_spec(peer)):
        print(f"Skipped {peer}: install the extra `peers`.")
    return bool(found)


def pytorch() -> ModuleType | None:
    """The workloads in PyTorch, if that is installed."""
    return importlib.import_module("benchmarks.pytorch") if installed("torch") else None


def beside(workload: str, timings: dict[str, Timing], unit: str, each: int = 1) -> Iterator[Row]:
    """A row for each method. Its answer is the mean of its results, each worth `each` units."""
    rates = {name: each * np.size(own.result) / own.seconds for name, own in timings.items()}
    for name, timing in timings.items():
        results = np.atleast_1d(timing.result)
        yield {
            "workload": workload,
            "method": name,
            "rate": rates[name],
            "unit": f"{unit}/s",
            "ours over it": rates[OURS] / rates[name],
            "answer": float(results.mean()),
            "standard error": float(results.std() / len(results) ** 0.5) or None,
            "first call, extra s": timing.first_call_extra,
        }


def markdown(rows: list[Row]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.5g}"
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


def published(folder: Path | None, name: str) -> str:
    """A model's name on Hugging Face, or the copy of it that --data holds under that name."""
    return str(folder / name) if folder and (folder / name).is_dir() else name


def mean_and_error(values: Any) -> str:
    """The mean over seeds, and its standard error."""
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.1f}"
