"""The sweep over a grid of settings."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxpretrain.core.checks import check_count
from jaxpretrain.learners.base import Learner
from jaxpretrain.problems import Problem
from jaxpretrain.storage.files import PathLike
from jaxpretrain.storage.fingerprint import label
from jaxpretrain.sweeps.chunks import distinct_draws
from jaxpretrain.sweeps.columns import COLUMNS, tabulate
from jaxpretrain.sweeps.ledger import check_hosts_agree
from jaxpretrain.sweeps.metrics import Metric, as_metrics
from jaxpretrain.sweeps.result import SweepResult
from jaxpretrain.sweeps.running import run_cells
from jaxpretrain.sweeps.store import Store
from jaxpretrain.sweeps.study import Study

MOST_TRIALS = 50_000_000


def sweep(
    problem: Problem,
    *,
    m: int | Sequence[int],
    n: int | Sequence[int],
    seeds: int | Sequence[int] = 100,
    learners: Sequence[str] | Mapping[str, Any] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    metrics: Sequence[str] | Mapping[str, Metric] | None = None,
    chunk: int | None = None,
    out: PathLike | None = None,
    progress: bool = True,
) -> SweepResult:
    """Return the risk of every combination of m, n, `vary`, learner and seed.

    That is the excess risk of a simulated problem, or the test risk of a `Dataset`. Learners share
    each seed's data, and `trial` replays any one row. After `jax.distributed.initialize`, the
    processes share the seeds out, and each returns them all.

    Args:
        m, n: the numbers of unlabeled and of labeled rows.
        seeds: how many, counted from 0; or the seeds themselves.
        learners: names among "pretrained", "supervised", "oracle", "joint", "finetuned" and
            "scratch"; or a dict from your labels to such names, any `Learner`, scikit-learn
            estimators, or functions of the problem. By default the problem's `default_learners`.
        vary: values for fields of the problem, such as {"noise": [0.1, 1.0]}, or for learners'
            settings: "head__ridge" in all that have it, or "mine__head__ridge" in one. A learner
            that a setting does not reach runs once, and has no value in that column.
        metrics: more columns: a dict from names to functions of a `Trial`; or names among "steps",
            "pretraining_steps", "head_steps", "subspace_error", "coverage" and "validation_risk".
        chunk: seeds run together on one device. By default it follows the size of a trial, and it
            shrinks to fit the memory.
        out: a folder that keeps each finished chunk. A later call runs only what is missing, even
            if it has more sizes, settings, learners or seeds.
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
    learners = problem.default_learners if learners is None else learners
    if not isinstance(learners, Mapping):
        learners = {_name(name): name for name in _values("learners", learners)}
    check_count("The number of learners", len(learners))
    if clash := sizes.keys() & vary.keys():
        raise ValueError(f"Pass the values of {min(clash)} as that argument, and not in vary.")

    axes = {**sizes, **vary}
    metrics = as_metrics(metrics, [*COLUMNS, problem.risk_name, *axes])
    metrics = {name: name for name in problem.default_metrics} | metrics
    seed_values = _seeds(seeds, math.prod(map(len, axes.values())) * len(learners))
    # Every cell's settings and size are checked before the first one runs.
    study = Study(problem, learners, axes, metrics)
    cells = [entry.cell for entry in study.entries]
    for cell in distinct_draws(cells):
        cell.trial_bytes()
    if jax.process_count() > 1:
        check_hosts_agree(study.keys, seed_values)
    store = None if out is None else Store(out, study, seed_values)
    ledgers = run_cells(cells, seed_values, chunk, store, progress)

    counted = isinstance(seeds, int | np.integer)
    settings = study.settings | {"seeds": len(seed_values) if counted else seed_values.tolist()}
    rows = zip(study.entries, ledgers, strict=True)
    trials = tabulate(settings, [(own.learner, own.point, done.whole()) for own, done in rows])
    for name in filter(lambda name: trials[name].isna().all(), metrics):
        warnings.warn(f"The metric {name!r} is NaN in every trial.", stacklevel=2)
    return SweepResult(trials, settings, [entry.predicted for entry in study.entries])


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
