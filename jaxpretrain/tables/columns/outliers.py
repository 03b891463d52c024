"""Finding the outliers of a numeric column, such as 99999 typed for a missing value."""

import numpy as np

from jaxpretrain.numerics.marginals import OUTLYING, TAIL
from jaxpretrain.tables.columns.cells import Numbers

_LEAST_ROWS = 20
# The gap before an outlier exceeds 3 times the range of the values below it, and 20 times the
# range of the last 10 of them.
_RANGES, _TAILS, _TAIL_VALUES = 3, 20, 10


def find_fence(values: Numbers) -> tuple[float, float] | None:
    """The ends beyond which a cell is an outlier, or None if the column shows too little to tell.

    Unlike Tukey's fences, these look for a wide gap between a cell and all the rest, so the values
    of a long tail are no outliers, short of where the default learner would set them aside.
    """
    rising = np.sort(values[~np.isnan(values)])
    if len(rising) < _LEAST_ROWS:
        return None
    trim = int(np.ceil(TAIL * len(rising)))
    low, high = rising[trim], rising[-1 - trim]
    bulk, gaps = (low - OUTLYING * (high - low), high + OUTLYING * (high - low)), _gaps(rising)
    if low == high or (bulk[0] <= rising[0] and rising[-1] <= bulk[1]):
        return gaps
    gaps = gaps or bulk
    return float(max(gaps[0], bulk[0])), float(min(gaps[1], bulk[1]))


def _gaps(values: Numbers) -> tuple[float, float] | None:
    distinct, counts = np.unique(values, return_counts=True)
    total = counts.sum()
    if total - counts.max() < _TAIL_VALUES:
        return None
    # Only the outer 2% on either side are few enough to be mistakes.
    few = max(2, total // 50)
    first, last = np.searchsorted(np.cumsum(counts), [few, total - few - 1], "right")
    if first == last:
        return None
    high = _reach(distinct[first:], last - first)
    low = -_reach(-distinct[last::-1], last - first)
    return float(low), float(high)


def _reach(rising: Numbers, start: int) -> float:
    """Walk up from `start` until the next value is out of reach, and return that limit."""
    at = np.arange(start, len(rising))
    tail = rising[at] - rising[np.maximum(at - _TAIL_VALUES, 0)]
    limits = rising[at] + np.maximum(_RANGES * (rising[at] - rising[0]), _TAILS * tail)
    return limits[np.argmax(np.append(rising[start + 1 :], np.inf) > limits)]
