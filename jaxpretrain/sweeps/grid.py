"""The sweep over a grid of settings."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxpretrain.core.checks import check_count
from jaxpretrain.learners.base import Learner
from jaxpretrain.problems import Problem
from jaxpretrain.runtime.versions import environment
from jaxpretrain.storage.files import PathLike
from jaxpretrain.storage.fingerprint import label
from jaxpretrain.storage.folders import digest
from jaxpretrain.sweeps import varying
from jaxpretrain.sweeps.chunks import Cell
from jaxpretrain.sweeps.ledger import check_hosts_agree
from jaxpretrain.sweeps.metrics import Metric, as_metrics
from jaxpretrain.sweeps.result import COLUMNS, SweepResult, tabulate
from jaxpretrain.sweeps.running import run_cells
from jaxpretrain.sweeps.store import Store
from jaxpretrain.sweeps.trials import LEARNERS, as_learner

MOST_TRIALS = 50_000_000


def sweep(
    problem: Problem,
    *,
    m: int | Sequence[int],
    n: int | Sequence[int],
    seeds: int | Sequence[int] = 100,
    learners: Sequence[str] | Mapping[str, Any] = LEARNERS,
    vary: Mapping[str, Sequence[Any]] | None = None,
    metrics: Sequence[str] | Mapping[str, Metric] | None = None,
    chunk: int | None = None,
    out: PathLike | None = None,
    progress: bool = True,
) -> SweepResult:
    """Return the excess risk of every combination of m, n, `vary`, learner and seed.

    Learners share each seed's data, and `trial` replays any one row. After
    `jax.distributed.initialize`, the processes share the seeds out, and each returns them all.

    Args:
        m, n: the numbers of unlabeled and of labeled rows.
        seeds: how many, counted from 0; or the seeds themselves.
        learners: names among "pretrained", "supervised", "oracle", "joint" and "finetuned"; or a
            dict from your labels to such names,
            any `Learner`, scikit-learn estimators, or functions of the problem.
        vary: values for fields of the problem, such as {"noise": [0.1, 1.0]}, or for learners'
            settings: "head__ridge" in all that have it, or "mine__head__ridge" in one.
        metrics: more columns: a dict from names to functions of a `Trial`; or names among "steps",
            "pretraining_steps", "head_steps", "subspace_error" and "coverage".
        chunk: seeds run together on one device. By default it follows the size of a trial, and it
            shrinks to fit the memory.
        out: a folder that keeps each finished chunk. The same call then runs only what is missing.
        progress: whether to show it on standard error.

    >>> problem = jp.problems.FactorProblem(dim=12, rank=2)
    >>> result = jp.sweep(problem, m=30, n=10, seeds=4, learners=["pretrained"], progress=False)
    >>> result.trials["seed"].tolist()
    [0, 1, 2, 3]
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, such as FactorProblem(), not {problem!r}.")
    vary = {name: _values(name, values) for name, values in (vary or {}).items()}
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
    metrics = as_metrics(metrics, [*COLUMNS, *axes])
    points = [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
    seed_values = _seeds(seeds, len(points) * len(built))
    # Every cell's settings are checked before the first one runs.
    cells, predicted = [], []
    for point in points:
        rows, labels = point["m"], point["n"]
        own, varied = varying.apply({name: point[name] for name in vary}, problem, learners, labels)
        ready = [
            b if v is given else as_learner(v)
            for v, given, b in zip(varied.values(), learners.values(), built, strict=True)
        ]
        cells.append(Cell(own, tuple(ready), rows, labels, tuple(metrics.items())))
        cells[-1].trial_bytes()
        predicted += [
            float(own.predicted_risk(v, rows, labels))
            if isinstance(v, str) and v in LEARNERS
            else np.nan
            for v in varied.values()
        ]

    names = [field.name for field in dataclasses.fields(problem)]  # type: ignore[arg-type]
    fixed = {name: getattr(problem, name) for name in names if name not in vary}
    settings: dict[str, Any] = {
        "problem": type(problem).__name__,
        "fixed": {name: label(value) for name, value in fixed.items()},
        "grid": {name: [label(value) for value in values] for name, values in axes.items()},
        "learners": {name: label(learner) for name, learner in learners.items()},
    } | ({"metrics": list(metrics)} if metrics else {})
    # A label may cut a long array short, and JSON's objects have no order.
    identity = settings | {
        "float": environment()["float"],
        "the order": [*axes, *learners],
        "the arrays' digest": digest(
            [a for a in jax.tree.leaves((problem, built)) if _is_array(a)]
        ),
    }
    check_hosts_agree(identity, seed_values)
    store = None if out is None else Store(out)
    if store:
        parts = {
            "problem": cells[0].problem,
            "learners": learners,
            "vary": vary,
            "metrics": metrics,
        }
        store.claim(identity, seed_values, parts, predicted)
    ledgers = run_cells(cells, seed_values, chunk, store, progress)

    settings |= {
        "seeds": int(seeds) if isinstance(seeds, int | np.integer) else seed_values.tolist(),
        "environment": environment(),
    }
    trials = tabulate(settings, [ledger.whole() for ledger in ledgers])
    for name in filter(lambda name: trials[name].isna().all(), metrics):
        warnings.warn(f"The metric {name!r} is NaN in every trial.", stacklevel=2)
    return SweepResult(trials, settings, predicted)


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and np.ndim(leaf) > 0


def _values(name: str, values: Any) -> list[Any]:
    many = isinstance(values, Iterable) and not isinstance(values, str)
    listed = list(values) if many else [values]
    if not listed or len({label(value) for value in listed}) < len(listed):
        raise ValueError(f"{name} must have at least one value, and none twice: {listed}.")
    return listed


def _name(learner: Learner) -> str:
    if not isinstance(learner, str):
        raise TypeError("Give your own learner a name: learners={'mine': learner}.")
    return learner


def _seeds(seeds: Any, trials_a_seed: int) -> np.ndarray:
    if not isinstance(seeds, Iterable):
        check_count("seeds", seeds)
    count = len(seeds) if isinstance(seeds, Iterable) else int(seeds)  # type: ignore[arg-type]
    if (trials := count * trials_a_seed) > MOST_TRIALS:
        raise ValueError(
            f"This sweep has {trials:,} trials; the most is {MOST_TRIALS:,}. Use fewer seeds."
        )
    values = np.asarray(seeds) if isinstance(seeds, Iterable) else np.arange(count)
    whole = values.ndim == 1 and values.dtype.kind in "iu" and values.size
    if (
        not whole
        or values.min() < 0
        or values.max() >= 2**32
        or len(np.unique(values)) < len(values)
    ):
        raise ValueError("seeds must be a count, or distinct whole numbers from 0 to 2**32 - 1.")
    return values.astype(np.uint32)
