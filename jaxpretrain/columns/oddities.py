"""Numbers that are no measurements: identifiers, and wild cells."""

import re

import numpy as np

from jaxpretrain.columns.cells import Name, Numbers

_NAMES_AN_ID = re.compile(
    r"(?i:(.*[ _.-])?(id|index|key|no|nr|number|code|row|sample)|unnamed.*)|.*(ID|[a-z]Id)"
)
_NAMES_A_TIME = re.compile(
    r"(?i:.*(time|date|stamp|epoch|year|month|week|day|hour|minute|second).*|(.*[ _])?(t|ts|at))"
)
_LEAST_ROWS = 20
# How far beyond the others a wild cell lies: in their ranges, and in lengths of their tail.
_RANGES, _TAILS, _TAIL_VALUES = 3, 20, 10


def is_identifier(name: Name, values: Numbers) -> bool:
    """Whether these are whole numbers, all different, in a way that no measurement would be.

    Dropping a measurement costs far more than keeping a random code, so doubtful columns stay.
    """
    present = values[~np.isnan(values)]
    if len(present) <= max(10, 0.9 * len(values)) or np.any(present % 1):
        return False
    ordered = np.sort(present)
    gaps, named = np.diff(ordered), _NAMES_AN_ID.fullmatch(str(name))
    # Real registers hold a few rows twice.
    if (ties := np.sum(gaps == 0)) > len(gaps) // 100 or (ordered[0] < 0 and not named):
        return False
    if named or _NAMES_A_TIME.fullmatch(str(name)) or 1500 < ordered[0] < ordered[-1] < 2200:
        return bool(named)
    counts_up = ordered[0] <= 1 and np.all(gaps == 1)
    # Independent draws would tie about half as often as they are neighbours.
    avoids_ties = np.sum(gaps == 1) >= _LEAST_ROWS - 1 + 20 * ties
    # Even steps are a design, such as doses.
    rising = np.all(np.diff(present) >= 0) and np.ptp(gaps) > 0 and len(present) >= _LEAST_ROWS
    low, first, third, high = np.quantile(ordered, [0.05, 0.25, 0.75, 0.95])
    long_code = low >= 1e7 and high < 10 * low and np.any(present % 100)
    # A measurement thins out towards its ends, and a register does not.
    tapers = np.ptp(ordered) > 3 * (third - first)
    return bool(counts_up or avoids_ties or ((rising or long_code) and not tapers))


def find_fence(values: Numbers) -> tuple[float, float] | None:
    """The ends beyond which a cell is wild, or None if the column shows too little to tell.

    A wild cell stands across a wide gap from all the rest, which a long tail does not.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    total = counts.sum()
    if total < _LEAST_ROWS or total - counts.max() < _TAIL_VALUES:
        return None
    # The cells to either side of this core are few enough to be mistakes.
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
