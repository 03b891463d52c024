"""A score and its 95% interval, from held-out predictions. Rows of one unit may be dependent."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

Values = Float[np.ndarray, " n"]
Units = Int[np.ndarray, " n"]

# Each label both tests one fit and trains the others, and the saved model has luck of its own.
# So a score varies this much more than a mean of independent rows would.
VARIANCE_INFLATION = 2.5


class Figure(NamedTuple):
    score: float
    low: float
    high: float


def _multiplier(units: int) -> float:
    return stats.t.ppf(0.975, units - 1) * VARIANCE_INFLATION**0.5


def _error(values: Values, units: Units) -> tuple[float, float, int]:
    """The mean's cluster-robust standard error, its multiplier, and how many units there are."""
    totals = np.bincount(np.unique(units, return_inverse=True)[1], values - values.mean())
    count = len(totals)
    error = np.sqrt(np.sum(totals**2) * count / (count - 1)) / len(values)
    return error, _multiplier(count), count


def difference(values: Values, units: Units) -> Figure:
    """The mean of paired differences, with Student's interval."""
    error, quantile, _ = _error(values, units)
    return Figure(*(float(values.mean() + side * quantile * error) for side in (0, -1, 1)))


def proportion(values: Values, units: Units, most_rows: float) -> Figure:
    """A mean between 0 and 1, with Wilson's interval for the number of rows that it is worth.

    That is p (1 - p) / error^2, and at most `most_rows`.
    """
    share, (error, quantile, count) = float(np.clip(values.mean(), 0, 1)), _error(values, units)
    rows = min(share * (1 - share) / error**2 if error > 1e-9 else count, most_rows)
    pull = quantile**2 / rows
    centre, half = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = np.clip([(centre - half) / (1 + pull), (centre + half) / (1 + pull)], 0, 1)
    return Figure(share, float(np.minimum(low, share)), float(np.maximum(high, share)))


def r_squared(y: Values, predicted: Values, units: Units) -> Figure:
    """1 - mean squared error / variance, with the jackknife's interval for that ratio's log."""
    if not np.ptp(y):
        return Figure(np.nan, np.nan, np.nan)
    unit, centred = np.unique(units, return_inverse=True)[1], (y - y.mean()) / y.std()
    parts = np.ones(len(y)), centred, centred**2, ((y - predicted) / y.std()) ** 2
    sums = np.array([np.bincount(unit, part) for part in parts])

    def log_ratio(
        rows: np.ndarray, total: np.ndarray, squares: np.ndarray, errors: np.ndarray
    ) -> np.ndarray:
        variance = (squares - total**2 / rows) / (rows - 1)
        return np.log(np.maximum(errors / rows, 1e-12) / np.maximum(variance, 1e-12))

    whole, count = log_ratio(*sums.sum(axis=1)), sums.shape[1]
    each = log_ratio(*(sums.sum(axis=1, keepdims=True) - sums))
    half = _multiplier(count) * np.sqrt((count - 1) * each.var())
    return Figure(*(float(1 - np.exp(whole + side * half)) for side in (0, 1, -1)))
