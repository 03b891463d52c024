"""Telling row identifiers from measurements."""

import re

import numpy as np

from jaxpretrain.tables.columns.cells import Name, Numbers

_NAMES_AN_ID = re.compile(
    r"(?i:(.*[ _.-])?(id|index|key|no|nr|number|code|row|sample)|unnamed.*)|.*(ID|[a-z]Id)"
)
_NAMES_A_TIME = re.compile(
    r"(?i:.*(time|date|stamp|epoch|year|month|week|day|hour|minute|second).*|(.*[ _])?(t|ts|at))"
)
_LEAST_ROWS = 20


def is_identifier(name: Name, values: Numbers) -> bool:
    """Whether these are whole numbers, all different, in a way that no measurement would be.

    Dropping a measurement costs far more than keeping a random code, so unclear cases stay.
    """
    present = values[~np.isnan(values)]
    if len(present) <= max(10, 0.9 * len(values)) or np.any(present % 1):
        return False
    ordered = np.sort(present)
    gaps, named = np.diff(ordered), _NAMES_AN_ID.fullmatch(str(name))
    # Real tables hold a few rows twice, so 1% of duplicates are allowed.
    if (duplicates := np.sum(gaps == 0)) > len(gaps) // 100 or (ordered[0] < 0 and not named):
        return False
    if named or _NAMES_A_TIME.fullmatch(str(name)) or 1500 < ordered[0] < ordered[-1] < 2200:
        return bool(named)
    counts_up = ordered[0] <= 1 and np.all(gaps == 1)
    # Random whole numbers would be equal about half as often as they differ by 1.
    avoids_duplicates = np.sum(gaps == 1) >= _LEAST_ROWS - 1 + 20 * duplicates
    # Sorted values in even steps come from a design, such as doses, and so are measurements.
    rising = np.all(np.diff(present) >= 0) and np.ptp(gaps) > 0 and len(present) >= _LEAST_ROWS
    low, first, third, high = np.quantile(ordered, [0.05, 0.25, 0.75, 0.95])
    long_code = low >= 1e7 and high < 10 * low and np.any(present % 100)
    # A measurement thins out towards its ends, and a list of codes does not.
    tapers = np.ptp(ordered) > 3 * (third - first)
    return bool(counts_up or avoids_duplicates or ((rising or long_code) and not tapers))
