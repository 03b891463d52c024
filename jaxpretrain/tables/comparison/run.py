"""Learning curves by cross-validation over the labeled rows."""

import dataclasses
import warnings
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from sklearn.base import BaseEstimator

from jaxpretrain.core.checks import check_choice, check_count
from jaxpretrain.core.types import RowSelection, TableLike, Targets
from jaxpretrain.learners.base import Learner
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import one_blas_thread
from jaxpretrain.tables.columns.vectors import Embed
from jaxpretrain.tables.comparison import diagnostics
from jaxpretrain.tables.comparison.candidates import Candidate, candidates
from jaxpretrain.tables.comparison.measuring import FoldTrials, measure
from jaxpretrain.tables.comparison.metrics import METRICS, constant_guess, metrics_for
from jaxpretrain.tables.comparison.ranking import PRETRAINED
from jaxpretrain.tables.comparison.result import Comparison
from jaxpretrain.tables.comparison.splits import (
    MOST_BUDGET,
    Fold,
    choose_budgets,
    make_folds,
    stratified_order,
)
from jaxpretrain.tables.comparison.statistics import Scored, bootstrap
from jaxpretrain.tables.design_columns import read_groups, read_times
from jaxpretrain.tables.encoding import EncodedTable
from jaxpretrain.tables.partly_labeled import PartlyLabeled, TooFewRandomLabels
from jaxpretrain.tables.pipeline import Pipeline, Pretrained

LEAST_LABELS = 12
MOST_DRAWS = 5000
_LEADING_COLUMNS = 8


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
    learners: Mapping[str, Learner | BaseEstimator] | None = None,
    baselines: Collection[str] | None = None,
    column_kinds: Mapping[str | int, str] | None = None,
    suggested: RowSelection = None,
    embed: Embed = None,
    proxy: str | Targets = None,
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
            as a baseline. The one named "pretrained" takes the default learner's place. A
            `PretrainedClassifier` or `PretrainedRegressor` gets the table as it is given here.
        baselines: which of the built-in ones to run, such as ["linear", "ExtraTrees"].
        column_kinds: "number", "category", "text" or "vector" for columns that are misread.
        suggested: the positions of labeled rows that were not drawn at random, such as those from
            `suggest`. They are trained on, and never tested on.
        embed: a pretrained encoder, as for `PretrainedRegressor`.
        proxy: a column's name, or (rows,): cheap guesses at y, such as a language model's. The
            pretrained learner learns to predict them, and no other learner sees them.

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
    data = PartlyLabeled.read(X, y, task, proxy=proxy)
    known, random = data.y[data.labeled], data.drawn_at_random(suggested)
    if suggested is not None and random.sum() < LEAST_LABELS:
        raise TooFewRandomLabels("A comparison", LEAST_LABELS, random.sum())
    if len(known) < LEAST_LABELS or not np.ptp(data.y[random]):
        raise ValueError(
            f"A comparison needs {LEAST_LABELS} labeled rows, not all of one value, and there are "
            f"{random.sum()}."
        )
    names = metrics_for(data.task)
    check_choice(f"For {data.task}, metric", metric := metric or names[0], names)
    times = read_times(data.table, time)
    table, group = read_groups(data.table, groups)
    data, given = data._replace(table=table), data
    column_kinds = data.kinds_among(column_kinds, given)

    rng = np.random.default_rng(seed)
    strata = data.y if data.classes else np.zeros(len(data.y), int)
    folds = make_folds(rng, random, strata, group, times)
    pools = [fold.train[data.labeled[fold.train]] for fold in folds]
    budgets = choose_budgets(budgets, data.classes or 0, min(map(len, pools)))
    each = max(2, -(-draws // len(folds)))
    plans = [
        [
            [np.sort(pool[stratified_order(rng, strata[pool])[:n]]) for _ in range(each)]
            for n in budgets
        ]
        for pool in pools
    ]
    added = dict(learners or {})
    pipeline = Pipeline(column_kinds=column_kinds, embed=embed, classes=data.classes)
    tested = data.y[np.concatenate([fold.test for fold in folds])]

    def candidates_on(fold: Fold) -> tuple[Pretrained, dict[str, Candidate]]:
        return candidates(pipeline, data, fold.train, added, baselines, budgets, seed % 2**32)

    default, chosen = candidates_on(folds[0])
    encoded, encoder = default.encoded, default.encoded.encoding.encoder
    trials = (
        FoldTrials(
            data, fold.test, plan, candidates_on(fold)[1] if index else chosen, tested, index == 0
        )
        for index, (fold, plan) in enumerate(zip(folds, plans, strict=True))
    )
    bar = progress_bar("Draws of labels", len(folds) * len(budgets) * each, progress)
    with one_blas_thread(), warnings.catch_warnings(), bar as advance:
        # A baseline that stops short on ten labels is scored as it stands.
        warnings.filterwarnings("ignore", module="sklearn")
        measured = measure(trials, len(budgets) * each * len(chosen), advance)

    def scores(index: int, name: str) -> tuple[np.ndarray, np.ndarray]:
        guess = constant_guess(name, tested, data.classes)
        scored = []
        for fold, result in zip(folds, measured, strict=True):
            always = np.repeat(guess, len(fold.test), axis=0)
            values = METRICS[name].values(data.y[fold.test], always, tested)
            scored.append(Scored(result.values[..., index, :], values, fold.units))
        return bootstrap(seed, scored)

    by_metric = {name: scores(index, name) for index, name in enumerate(names)}
    by_metric = {name: pair for name, pair in by_metric.items() if np.isfinite(pair[1][0])}
    if metric not in by_metric:
        raise ValueError(f"No fold's test rows hold two classes, so there is no {metric}.")
    design = {
        "rows": len(data.y),
        "features": len(encoder.groups),
        "labeled_rows": len(known),
        "test_rows": len(tested),
        "folds": len(folds),
        "draws": each * len(folds),
        "seed": int(seed),
        "groups": None if group is None else len(np.unique(group[data.labeled])),
        "by_time": times is not None,
        "suggested_rows": int(len(known) - random.sum()),
        "most_budget": min(*map(len, pools), MOST_BUDGET),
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
        tuple(chosen),
        tuple(name for name, candidate in chosen.items() if candidate.is_baseline),
        metric,
        by_metric,
        class_counts={str(name): int(count) for name, count in counts},
        leading_columns={str(encoder.names[i]): float(shares[i]) for i in leading},
        semi_supervised=tuple(name for name, c in chosen.items() if c.semi_supervised),
    )
    found = _diagnose(data, encoded, result, groups is not None, time is not None)
    return dataclasses.replace(result, warnings=found)


def _diagnose(
    data: PartlyLabeled, encoded: EncodedTable, result: Comparison, grouped: bool, timed: bool
) -> list[str]:
    x, y, columns = diagnostics.labeled_sample(data, encoded)
    found = list(diagnostics.diagnose(x, y, bool(data.classes), columns, grouped, timed))
    if result.scored_by == "accuracy" and "auc" in result.by_metric:
        auc = result.by("auc").curves[PRETRAINED]["score"][-1]
        hint = f"The pretrained learner's AUC at {result.budgets[-1]} labels is {auc:.2f}."
        found.extend(diagnostics.imbalance(y, hint))
    return found + encoded.encoding.encoder.warnings
