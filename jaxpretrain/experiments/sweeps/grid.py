"""The sweep over a grid of settings."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.solution import Status
from jaxpretrain.core.versions import environment
from jaxpretrain.experiments.sweeps.chunks import Cell
from jaxpretrain.experiments.sweeps.ledger import check_hosts_agree
from jaxpretrain.experiments.sweeps.result import SweepResult
from jaxpretrain.experiments.sweeps.running import run_cells
from jaxpretrain.experiments.sweeps.store import Store
from jaxpretrain.experiments.sweeps.trials import LEARNERS, as_learner
from jaxpretrain.problems import Problem
from jaxpretrain.storage.files import PathLike
from jaxpretrain.storage.folders import digest

MOST_TRIALS = 50_000_000


def sweep(
    problem: Problem,
    *,
    m: int | Sequence[int],
    n: int | Sequence[int],
    seeds: int | Sequence[int] = 100,
    learners: Sequence[str] | Mapping[str, Any] = LEARNERS,
    vary: Mapping[str, Sequence[Any]] | None = None,
    chunk: int | None = None,
    out: PathLike | None = None,
    progress: bool = True,
) -> SweepResult:
    """Measure excess risk for every combination of m, n, `vary`, learner and seed.

    Learners share each seed's data, and `trial` replays any one row. After
    `jax.distributed.initialize`, the processes share the seeds out, and each returns them all.

    Args:
        m, n: the numbers of unlabeled and of labeled rows.
        seeds: how many, counted from 0; or the seeds themselves.
        learners: names among "pretrained", "supervised" and "oracle"; or a dict from your labels to
            such names, to learners such as `TwoPhase`, or to functions from a problem to a learner.
        vary: values for fields of the problem, such as {"noise": [0.1, 1.0]}.
        chunk: seeds run together on one device. By default it follows the size of a trial, and it
            shrinks to fit the memory.
        out: a folder that keeps each finished chunk. The same call then runs only what is missing.
        progress: whether to show it on standard error.
    """
    import pandas as pd

    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, such as FactorProblem(), not {problem!r}.")
    fields = [field.name for field in dataclasses.fields(problem)]  # type: ignore[arg-type]
    vary = {name: _values(name, values) for name, values in (vary or {}).items()}
    for name in vary.keys() - set(fields):
        raise ValueError(f"vary names {name!r}, but the problem has only {', '.join(fields)}.")
    sizes = {"m": _values("m", m), "n": _values("n", n)}
    for name, values in sizes.items():
        for value in values:
            check_count(name, value)
    if chunk is not None:
        check_count("chunk", chunk)
    if not isinstance(learners, Mapping):
        learners = {_name(name): name for name in _values("learners", learners)}
    built = tuple(map(as_learner, learners.values()))
    check_count("The number of learners", len(built))

    axes = {**sizes, **vary}
    points = [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
    seed_values = _seeds(seeds, len(points) * len(built))
    # Every cell's settings are checked before the first one runs.
    cells = [
        Cell(problem.replace(**{name: point[name] for name in vary}), built, point["m"], point["n"])
        for point in points
    ]
    for cell in cells:
        cell.trial_bytes()

    settings: dict[str, Any] = {
        "problem": type(problem).__name__,
        "fixed": {name: _label(getattr(problem, name)) for name in fields if name not in vary},
        "grid": {name: [_label(value) for value in values] for name, values in axes.items()},
        "learners": {name: _label(learner) for name, learner in learners.items()},
    }
    # A label may cut a long array short, and JSON's objects have no order.
    identity = settings | {
        "float": environment()["float"],
        "the order": [*axes, *learners],
        "the arrays' digest": digest([a for a in jax.tree.leaves((problem, built)) if np.ndim(a)]),
    }
    check_hosts_agree(identity, seed_values)
    store = None if out is None else Store(out, identity, seed_values)
    ledgers = run_cells(cells, seed_values, chunk, store, progress)

    tables, predicted = [], []
    status_names = [status.name.lower() for status in Status]
    for point, cell, ledger in zip(points, cells, ledgers, strict=True):
        for index, (name, learner) in enumerate(learners.items()):
            named = isinstance(learner, str)
            predicted.append(
                cell.problem.predicted_risk(learner, cell.m, cell.n) if named else np.nan
            )
            columns = {
                "learner": name,
                **sizes,
                "seed": seed_values.astype(np.int64),
                "excess_risk": ledger.risks[:, index],
                "status": pd.Categorical.from_codes(ledger.statuses[:, index], status_names),
            }
            tables.append(pd.DataFrame(columns | {k: _label(v) for k, v in point.items()}))
    settings |= {
        "seeds": int(seeds) if isinstance(seeds, int | np.integer) else seed_values.tolist(),
        "environment": environment(),
    }
    return SweepResult(pd.concat(tables, ignore_index=True), settings, predicted)


def _values(name: str, values: Any) -> list[Any]:
    many = isinstance(values, Iterable) and not isinstance(values, str)
    listed = list(values) if many else [values]
    if not listed or len({_label(value) for value in listed}) < len(listed):
        raise ValueError(f"{name} must have at least one value, and none twice: {listed}.")
    return listed


def _name(learner: Any) -> str:
    if not isinstance(learner, str):
        raise TypeError("Give your own learner a name: learners={'mine': learner}.")
    return learner


def _seeds(seeds: Any, trials_a_seed: int) -> np.ndarray:
    if not isinstance(seeds, Iterable):
        check_count("seeds", seeds)
        seeds = range(seeds)
    if (trials := len(seeds) * trials_a_seed) > MOST_TRIALS:
        raise ValueError(
            f"This sweep has {trials:,} trials; the most is {MOST_TRIALS:,}. Use fewer seeds."
        )
    values = np.asarray(seeds)
    whole = values.ndim == 1 and values.dtype.kind in "iu" and values.size
    if (
        not whole
        or values.min() < 0
        or values.max() >= 2**32
        or len(np.unique(values)) < len(values)
    ):
        raise ValueError("seeds must be a count, or distinct whole numbers from 0 to 2**32 - 1.")
    return values.astype(np.uint32)


def _label(value: Any) -> Any:
    """A setting as a table cell or a JSON value."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, int | float | str | None):
        return value
    # A function's address would differ in the next run.
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
