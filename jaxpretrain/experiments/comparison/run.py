"""Learning curves by cross-validation over the labeled rows."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxpretrain.columns.labels import TASKS, encode_classes, infer_task, read_classes, read_values
from jaxpretrain.core.checks import check_choice, check_count
from jaxpretrain.core.devices import lanes_for
from jaxpretrain.core.progress import progress_bar
from jaxpretrain.core.threads import one_blas_thread
from jaxpretrain.experiments.comparison.learners import Folds, held_out_losses
from jaxpretrain.experiments.comparison.result import Comparison
from jaxpretrain.experiments.comparison.splits import choose_budgets, deal_folds, stratified_order
from jaxpretrain.experiments.comparison.statistics import bootstrap
from jaxpretrain.heads import Blend
from jaxpretrain.learners.padding import apply_rows, call, solve_padded
from jaxpretrain.models import Ensemble
from jaxpretrain.models.ensemble import LEARNED_WIDTH
from jaxpretrain.sklearn.inputs import read_rows
from jaxpretrain.sklearn.pretrained import PretrainedRegressor

LEAST_LABELS = 12
MOST_DRAWS = 5000
# Rows a fold. More would barely narrow the intervals.
_TEST_ROWS, _POOL_ROWS = 1000, 4000
_FEW_LABELS = 150


def compare(
    X: Any,
    y: Any,
    *,
    task: str | None = None,
    budgets: Sequence[int] | None = None,
    draws: int = 200,
    seed: int = 0,
    progress: bool = True,
) -> Comparison:
    """Measure what pretraining gains on a table, against tuned baselines.

    The labeled rows are cut into folds. Each fold in turn is held out from everything; the other
    rows pretrain, without their labels, and every learner trains on the same draws of their labels.

    Args:
        X: numbers (rows, columns); NaN marks a missing cell.
        y: (rows,); NaN or None marks an unlabeled row, and among classes so does -1.
        task: "classification" or "regression". By default it is inferred from y.
        budgets: the numbers of labels to try. By default those of 10 to 200 that the data allows.
        draws: at least this many draws of labels at each budget, over all folds.
    """
    check_count("draws", draws)
    check_count("seed", seed, least=0)
    if draws > MOST_DRAWS:
        raise ValueError(f"draws={draws} is above the limit of {MOST_DRAWS}.")
    X = read_rows(PretrainedRegressor(), X, reset=True)
    task = task or infer_task(y)
    check_choice("task", task, TASKS)
    classify = task == "classification"
    labels, labeled, names = _read_labels(y, len(X), classify)
    head = Blend(len(names) if classify else None)

    rng, strata = np.random.default_rng(seed), labels if classify else np.zeros(len(labels))
    fold_count = 5 if len(labels) < _FEW_LABELS else 3
    fold = deal_folds(rng, strata, fold_count)
    tests = [
        rng.permutation(np.flatnonzero(fold == index))[:_TEST_ROWS] for index in range(fold_count)
    ]
    pools = [np.flatnonzero(fold != index) for index in range(fold_count)]
    pools = [pool[stratified_order(rng, strata[pool])[:_POOL_ROWS]] for pool in pools]
    budgets = choose_budgets(budgets, head.classes or 0, min(map(len, pools)))
    each = -(-draws // fold_count)
    orders = [
        stratified_order(rng, strata[pool])[: budgets[-1]] for pool in pools for _ in range(each)
    ]

    # Accuracy needs few digits; regression on nearly collinear columns needs all of them.
    bar = progress_bar("Folds and budgets", fold_count + len(budgets), progress)
    with jax.enable_x64(not classify), bar as advance:
        parts = []
        for pool, test in zip(pools, tests, strict=True):
            features = _pretrain(rng, X, labeled[test], len(X) - min(map(len, tests)))
            # Folds differ in size by a row; repeats pad them to one shape, and are never used.
            pool, test = (
                np.resize(pool, max(map(len, pools))),
                np.resize(test, max(map(len, tests))),
            )
            parts.append(
                (features(labeled[pool]), labels[pool], features(labeled[test]), labels[test])
            )
            advance(1)
        folds = Folds(
            *(jax.numpy.asarray(np.stack(part), float) for part in zip(*parts, strict=True))
        )
        losses = _measure(head, folds, np.array(orders), budgets, advance)

    by_fold = [
        part[..., : len(test)]
        for part, test in zip(np.split(losses, fold_count, 1), tests, strict=True)
    ]
    design = {
        "rows": len(X),
        "features": X.shape[1],
        "labeled_rows": len(labels),
        "test_rows": sum(map(len, tests)),
        "folds": fold_count,
        "draws": len(orders),
        "seed": int(seed),
    }
    scores = bootstrap(rng, by_fold, [labels[test] for test in tests], classify)
    shown = names[labels[tests[0]]] if classify else names[tests[0]]
    return Comparison(task, budgets, *scores, design, _picture(parts[0][2][: len(shown)]), shown)


def _read_labels(y: Any, rows: int, classify: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Class numbers or standardised values; their rows; and the classes or the values as given."""
    given, labeled = (read_classes if classify else read_values)(y, rows)
    if len(given) < LEAST_LABELS:
        raise ValueError(
            f"A comparison needs {LEAST_LABELS} labeled rows, and there are {len(given)}."
        )
    if classify:
        names, labels = encode_classes(given)
        return labels, np.flatnonzero(labeled), names
    if given[0].size > 1:
        raise ValueError("compare takes one target at a time.")
    values = given[labeled].ravel()
    if len(values) < LEAST_LABELS or not np.ptp(values):
        raise ValueError(f"A comparison needs {LEAST_LABELS} labeled rows, not all of one value.")
    # Every learner and R^2 are blind to the target's units, so this leaks nothing.
    return (values - values.mean()) / values.std(), np.flatnonzero(labeled), values


def _pretrain(
    rng: np.random.Generator, X: np.ndarray, held_out: np.ndarray, size: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Pretrain on the rows not held out, and return the map from row numbers to features."""
    model = Ensemble(missing=bool(np.isnan(X.min())))
    size = min(size, model.most_rows)
    rows = np.asarray(X[rng.permutation(np.delete(np.arange(len(X)), held_out))[:size]], float)
    # Brought near zero and unit size first, so that float32 loses nothing.
    origin = np.nan_to_num(np.fmin.reduce(rows))
    unit = np.nan_to_num(np.fmax.reduce(rows) - origin)
    unit[unit == 0] = np.inf
    key = jax.random.key(rng.integers(2**31))
    params = solve_padded(key, model, (rows - origin) / unit, size).check("Pretraining").params
    dtype = jax.dtypes.canonicalize_dtype(float)
    return lambda numbers: apply_rows(
        lambda part: call("transform", model, params, part),
        (X[numbers] - origin) / unit,
        dtype,
        2**14,
    )


def _measure(
    head: Blend,
    folds: Folds,
    orders: np.ndarray,
    budgets: list[int],
    advance: Callable[[int], None],
) -> np.ndarray:
    """Losses (budgets, draws, learners, test rows)."""
    lanes = lanes_for(len(orders))
    fold = np.resize(np.arange(len(orders)) * len(folds.pool) // len(orders), lanes)
    rows, losses = np.resize(orders, (lanes, orders.shape[1])), []
    # Budgets within a factor of four share a shape: compiling costs more than the padding does.
    for _, group in itertools.groupby(
        budgets, lambda n: max(0, np.ceil(np.log(n / 50.5) / np.log(4)))
    ):
        shared = list(group)
        for budget in shared:
            weight = np.tile(np.arange(shared[-1]) < budget, (lanes, 1)).astype(folds.pool.dtype)
            with one_blas_thread():
                result = np.asarray(
                    held_out_losses(head, folds, fold, rows[:, : shared[-1]], weight)
                )
            losses.append(result[: len(orders)])
            advance(1)
    if np.isnan(losses).any():
        raise ValueError("Some predictions are not finite. Look for extreme values in the table.")
    return np.minimum(losses, 1e30)


def _picture(features: np.ndarray) -> np.ndarray:
    learned = features[:, :LEARNED_WIDTH] - features[:, :LEARNED_WIDTH].mean(axis=0)
    return learned @ np.linalg.eigh(learned.T @ learned)[1][:, :-3:-1]
