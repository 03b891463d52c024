"""Learning curves by cross-validation over the labeled rows."""

import dataclasses
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxpretrain.columns.cells import sample
from jaxpretrain.core.checks import check_choice, check_count
from jaxpretrain.core.types import TableLike, Targets
from jaxpretrain.experiments.comparison import columns, doubts
from jaxpretrain.experiments.comparison.entrants import entrants
from jaxpretrain.experiments.comparison.measuring import measure
from jaxpretrain.experiments.comparison.metrics import METRICS, constant_guess, metrics_for
from jaxpretrain.experiments.comparison.result import Comparison
from jaxpretrain.experiments.comparison.splits import (
    choose_budgets,
    make_folds,
    stratified_order,
)
from jaxpretrain.experiments.comparison.standings import PRETRAINED
from jaxpretrain.experiments.comparison.statistics import Scored, bootstrap
from jaxpretrain.experiments.partly_labeled import Features, PartlyLabeled
from jaxpretrain.runtime.devices import widest_floats
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import one_blas_thread

LEAST_LABELS = 12
MOST_DRAWS = 5000
_LEADING_COLUMNS, _DOUBTED_ROWS = 8, 20_000


def compare(
    X: TableLike,
    y: Targets,
    *,
    task: str | None = None,
    budgets: Sequence[int] | None = None,
    draws: int = 9,
    seed: int = 0,
    progress: bool = True,
    metric: str | None = None,
    groups: str | Targets = None,
    time: str | Targets = None,
    learners: Mapping[str, Any] | None = None,
    baselines: Collection[str] | None = None,
    column_kinds: Mapping[str | int, str] | None = None,
) -> Comparison:
    """Return a `Comparison`: what pretraining gains on a table, against the best baseline.

    The labeled rows are cut into folds. Each fold in turn is held out from everything; the other
    rows pretrain, without their labels, and every learner trains on the same draws of their labels.

    Args:
        X: a data frame, an array or a sparse matrix (rows, columns).
        y: (rows,); NaN or None marks an unlabeled row, and among classes so does -1.
        task: "classification" or "regression". By default it is inferred from y.
        budgets: the numbers of labels to try. By default those of 10 to 200 that the data allows.
        draws: at least this many draws of labels at each budget, over all folds.
        metric: the verdict's: "accuracy", "balanced-accuracy", "auc", "log-loss", "r2" or "mae".
        groups: a column's name, or (rows,). A group stays on one side of every split.
        time: a column's name, or (rows,). Test rows are then later than all training rows.
        learners: more of them by name: any `Learner`, or a scikit-learn estimator, which counts
            as a baseline. The one named "pretrained" takes the default learner's place.
        baselines: which of the built-in ones to run, such as ["linear", "ExtraTrees"].
        column_kinds: "number", "category" or "text" for columns that should not be detected.

    >>> x = np.random.default_rng(0).normal(size=(90, 2))
    >>> own = {"pretrained": jp.TwoPhase(jp.Raw(), jp.Linear())}
    >>> settings = {"budgets": [10], "draws": 2, "baselines": ["linear"], "progress": False}
    >>> jp.compare(x, x[:, 0] + x[:, 1], learners=own, **settings).verdict
    'no clear difference'
    """
    check_count("draws", draws)
    check_count("seed", seed, least=0)
    if draws > MOST_DRAWS:
        raise ValueError(f"draws={draws} is above the limit of {MOST_DRAWS}.")
    if task is None and metric in METRICS:
        task = METRICS[metric].task
    data = PartlyLabeled.read(X, y, task)
    known = data.y[data.labeled]
    if len(known) < LEAST_LABELS or not np.ptp(known):
        raise ValueError(
            f"A comparison needs {LEAST_LABELS} labeled rows, not all of one value, and there are "
            f"{len(known)}."
        )
    names = metrics_for(data.task)
    check_choice(f"For {data.task}, metric", metric := metric or names[0], names)
    times = columns.read_times(data.table, time)
    table, group = columns.read_groups(data.table, groups)
    data = data._replace(table=table)
    if isinstance(groups, str):
        column_kinds = {name: kind for name, kind in (column_kinds or {}).items() if name != groups}

    rng, strata = (
        np.random.default_rng(seed),
        data.y if data.classes else np.zeros(len(data.y), int),
    )
    folds = make_folds(rng, data.labeled, strata, group, times)
    pools = [fold.train[data.labeled[fold.train]] for fold in folds]
    budgets = choose_budgets(budgets, data.classes or 0, min(map(len, pools)))
    each = max(2, -(-draws // len(folds)))
    plans = [
        [[pool[stratified_order(rng, strata[pool])[:n]] for _ in range(each)] for n in budgets]
        for pool in pools
    ]
    added = dict(learners or {})
    features = [Features.fit(table, fold.train, column_kinds) for fold in folds]
    width = max(own.width for own in features)
    everyone = data.y[np.concatenate([fold.test for fold in folds])]

    measured = []
    bar = progress_bar("Draws of labels", len(folds) * len(budgets) * each, progress)
    with widest_floats(), one_blas_thread(), warnings.catch_warnings(), bar as advance:
        # A baseline that stops short on ten labels is scored as it stands.
        warnings.filterwarnings("ignore", module="sklearn")
        for fold, plan, own in zip(folds, plans, features, strict=True):
            own = dataclasses.replace(own, width=width)
            plain = Features.fit(table, fold.train, column_kinds, plain=True) if added else own
            key = jax.random.key(rng.integers(2**31))
            field = entrants(key, own, plain, data.classes, added, baselines, seed % 2**32)
            measured.append(measure(data, fold, plan, field, everyone, advance))

    def scores(index: int, name: str) -> tuple[np.ndarray, np.ndarray]:
        guess = constant_guess(name, everyone, data.classes)
        scored = []
        for fold, result in zip(folds, measured, strict=True):
            always = np.repeat(guess, len(fold.test), axis=0)
            values = METRICS[name].values(data.y[fold.test], always, everyone)
            scored.append(Scored(result.values[..., index, :], values, fold.units))
        return bootstrap(seed, scored)

    by_metric = {name: scores(index, name) for index, name in enumerate(names)}
    by_metric = {name: pair for name, pair in by_metric.items() if np.isfinite(pair[1][0])}
    if metric not in by_metric:
        raise ValueError(f"No fold's test rows hold two classes, so there is no {metric}.")
    design = {
        "rows": len(data.y),
        "features": len(features[0].encoder.groups),
        "labeled_rows": len(known),
        "test_rows": len(everyone),
        "folds": len(folds),
        "draws": each * len(folds),
        "seed": int(seed),
        "groups": None if group is None else len(np.unique(group[data.labeled])),
        "by_time": times is not None,
        "own_learner": PRETRAINED in added,
    }
    shown = data.y[folds[0].test]
    shares = np.mean([result.importance for result in measured], axis=0)
    leading = [place for place in np.argsort(-shares)[:_LEADING_COLUMNS] if shares[place] > 0]
    counts = () if data.names is None else zip(data.names, np.bincount(known), strict=True)
    result = Comparison(
        data.task,
        budgets,
        *by_metric[metric],
        design,
        measured[0].picture,
        shown if data.names is None else data.names[shown],
        tuple(field),
        tuple(name for name, entrant in field.items() if entrant.is_baseline),
        metric,
        by_metric,
        class_counts={str(name): int(count) for name, count in counts},
        leading_columns={str(features[0].encoder.names[i]): float(shares[i]) for i in leading},
    )
    found = _doubts(data, features[0], result, groups is not None, time is not None)
    return dataclasses.replace(result, warnings=found)


def _doubts(
    data: PartlyLabeled, features: Features, result: Comparison, grouped: bool, timed: bool
) -> list[str]:
    rows = np.flatnonzero(data.labeled)
    rows = rows[sample(len(rows), _DOUBTED_ROWS)]
    described = list(columns.describe(data.table, rows, features.encoder))
    found = list(
        doubts.doubts(features(rows), data.y[rows], bool(data.classes), described, grouped, timed)
    )
    if result.scored_by == "accuracy" and "auc" in result.by_metric:
        auc = result.by("auc").curves[PRETRAINED]["score"][-1]
        hint = f"The pretrained learner's AUC at {result.budgets[-1]} labels is {auc:.2f}."
        found.extend(doubts.imbalance(data.y[rows], hint))
    return found + features.encoder.warnings
