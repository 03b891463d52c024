"""Scores as means over test rows, so that one resampling of rows serves every metric.

Where a score is no plain mean, a row's value is the score plus that row's influence on it. For the
AUC that gives DeLong's variance.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Num

Truth = Num[np.ndarray, " n"]
# The labels of all test rows, over the folds.
Tested = Num[np.ndarray, " tested"]
# Predicted values (n,), or each class's probability (n, classes).
Prediction = Float[np.ndarray, "n ..."]
Values = Float[np.ndarray, " n"]

# A forest gives some true classes a probability of zero, and so an endless loss.
LEAST_PROBABILITY = 1e-3
# One wild fit must not swamp the mean over draws.
LEAST_R2 = -1.0
_ENDS: tuple[Literal["left", "right"], ...] = ("left", "right")


def _accuracy(y: Truth, probabilities: Prediction, tested: Tested) -> Values:
    return (probabilities.argmax(axis=1) == y).astype(float)


def _balanced_accuracy(y: Truth, probabilities: Prediction, tested: Tested) -> Values:
    right, (_, place, sizes) = probabilities.argmax(axis=1) == y, np.unique(y, False, True, True)
    recall = np.bincount(place, right) / sizes
    return recall.mean() + (right - recall[place]) * len(y) / (len(sizes) * sizes[place])


def _auc(y: Truth, probabilities: Prediction, tested: Tested) -> Values:
    """Each class against the rest, averaged over the classes that these rows hold."""
    if len(present := np.unique(y)) < 2:
        return np.full(len(y), np.nan)
    total = np.zeros(len(y))
    for label in present:
        own, scores = y == label, probabilities[:, label]
        beaten = np.empty(len(y))
        for side in (own, ~own):
            # How many of the other side each row beats. A tie counts a half.
            others = np.sort(scores[~side])
            beaten[side] = sum(others.searchsorted(scores[side], end) for end in _ENDS) / 2
        placement = np.where(own, beaten / np.sum(~own), 1 - beaten / own.sum())
        area = placement[own].mean()
        total += area + (placement - area) / np.where(own, own.mean(), 1 - own.mean())
    return total / len(present)


def _log_loss(y: Truth, probabilities: Prediction, tested: Tested) -> Values:
    return -np.log(np.maximum(probabilities[np.arange(len(y)), y], LEAST_PROBABILITY))


def _r2(y: Truth, values: Prediction, tested: Tested) -> Values:
    """The variance is that of `tested`, the test rows of all folds: one fold may hold three."""
    errors, spread = ((y - other) ** 2 / tested.var() for other in (values, tested.mean()))
    if 1 - errors.mean() < LEAST_R2:
        return np.full(len(y), LEAST_R2)
    return 1 - errors + errors.mean() * (spread - spread.mean())


def _absolute_error(y: Truth, values: Prediction, tested: Tested) -> Values:
    return np.abs(y - values)


class Metric(NamedTuple):
    title: str
    task: str
    values: Callable[[Truth, Prediction, Tested], Values]
    sign: int = 1  # -1 where less is better
    percent: bool = False
    limits: tuple[float, float] = (0, 1)
    in_units: bool = False  # the target's


METRICS = {
    "accuracy": Metric("accuracy", "classification", _accuracy, percent=True),
    "balanced-accuracy": Metric(
        "balanced accuracy", "classification", _balanced_accuracy, percent=True
    ),
    "auc": Metric("AUC", "classification", _auc),
    "log-loss": Metric("log loss", "classification", _log_loss, -1, limits=(0, np.inf)),
    "r2": Metric("R²", "regression", _r2, limits=(LEAST_R2, 1)),
    "mae": Metric(
        "mean absolute error", "regression", _absolute_error, -1, False, (0, np.inf), True
    ),
}


def metrics_for(task: str) -> list[str]:
    """Their names, with the default first."""
    return [name for name, metric in METRICS.items() if metric.task == task]


def constant_guess(name: str, y: Truth, classes: int | None) -> Float[np.ndarray, "1 ..."]:
    """The best constant prediction for the labels y, as one row."""
    if classes:
        return np.bincount(y, minlength=classes)[None] / len(y)
    return np.array([np.median(y) if name == "mae" else np.mean(y)])
