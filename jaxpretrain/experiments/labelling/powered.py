"""Prediction-powered intervals for a mean, from labels and predictions made without them.

With g a labeled row's prediction less the mean prediction on the unlabeled rows, the estimate is
mean(y - w g). It is unbiased whatever the model, and w is tuned for the least variance (PPI++, of
Angelopoulos, Duchi and Zrnic).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

Columns = Float[np.ndarray, "n outputs"]
Each = Float[np.ndarray, " outputs"]

# A model may be right on every labeled row by luck. It is charged for so many errors more.
_UNSEEN_ERRORS = 0.5


class Interval(NamedTuple):
    estimate: Each
    low: Each
    high: Each
    worth: Each  # the labels that would be as sure without predictions


def powered_mean(
    y: Columns,
    offsets: Columns,
    predicted_variance: Each,
    predicted_rows: int,
    rows: float,
    level: float,
    shares: bool,
) -> Interval:
    """The mean of y over `rows` rows, of which the labeled ones are a random sample.

    Args:
        offsets: g for each labeled row. Zeros give the interval from the labels alone.
        predicted_variance, predicted_rows: of the predictions on unlabeled rows, and their number.
        rows: infinity for the population that the table was drawn from.
        shares: whether y is 0 or 1. The interval is then Wilson's, at the labels' worth.
    """
    n = len(y)
    unseen = 1 - n / rows
    # What sampling adds to the mean prediction: nothing, if every unlabeled row was predicted.
    spill = predicted_variance * max(1 / predicted_rows - 1 / (rows - n), 0) if unseen else 0
    centred = offsets - offsets.mean(axis=0)
    spread = np.sum(centred**2, axis=0) / (n - 1) + n * unseen * spill
    covariance = np.sum(centred * (y - y.mean(axis=0)), axis=0) / (n - 1)
    weight = np.clip(covariance / np.where(spread > 0, spread, 1), 0, 1)
    freedom = n - 1 - (weight > 0)
    left = np.var(y - weight * offsets, axis=0) * n / freedom + n * unseen * weight**2 * spill
    alone = np.var(y, axis=0, ddof=1)
    # A weight that gains nothing only adds the noise of its own tuning.
    weight, left = np.where(left < alone, weight, 0), np.minimum(left, alone)
    estimate = y.mean(axis=0) - unseen * weight * offsets.mean(axis=0)
    doubt = _UNSEEN_ERRORS / n if shares else np.finfo(float).eps * alone + np.finfo(float).tiny
    kept = (left + doubt) / (alone + doubt)
    worth = 1 / (kept * unseen / n + 1 / rows)
    if not shares:
        half = stats.t.ppf((1 + level) / 2, freedom) * np.sqrt(unseen * left / n)
        return Interval(estimate, estimate - half, estimate + half, worth)
    normal = stats.norm.ppf((1 + level) / 2)
    quantile = np.where(weight > 0, stats.t.ppf((1 + level) / 2, freedom), normal)
    estimate, pull = np.clip(estimate, 0, 1), quantile**2 * kept * unseen / (n - n / rows)
    middle = (estimate + pull / 2) / (1 + pull)
    half = np.sqrt(pull * estimate * (1 - estimate) + pull**2 / 4) / (1 + pull)
    return Interval(estimate, np.maximum(middle - half, 0), np.minimum(middle + half, 1), worth)
