"""Labels that a spreadsheet has respelt, such as 3-5 as 5-Mar, which would become new classes."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from jaxpretrain.tables.reading.numerals import Numerals

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ENDINGS = "uary|ruary|ch|il|e|y|ust|t|tember|ober|ember"
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:{_ENDINGS})?(?![a-z])"
_PART = rf"\d+|{_MONTH}"
# Two or more numbers or months, such as 3-5, Feb-24 or 25:10.
DATE_LIKE = rf"(?:{_PART})(?:(?:[-/:, t]|\.(?=.*[-/:. ]))[ .]?(?:{_PART}))+(?: ?[ap]m|z)?\.?"
# How a spreadsheet writes what it has taken for a date or a time.
_SPELT_OUT = rf"{_MONTH}|\d:\d\d:\d\d|\d{{4}}[-/]\d\d?[-/]\d|\d([-.])\d\d?\1\d{{4}}|\d/\d\d?/\d\d"


def date_parts(text: str) -> list[int]:
    """The numbers in what may be a date or a time, with months as numbers and years below 100."""
    parts = re.findall(_PART, text.lower())
    return [int(p[-2:]) if p.isdigit() else _MONTHS.index(p[:3]) + 1 for p in parts]


def respelt_dates(labels: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Pairs of which the second spells out the first as a date or a time, in another form."""
    dated = [label for label in labels if re.fullmatch(DATE_LIKE, label.lower())]
    for first, second in itertools.permutations(dated, 2):
        ours, theirs = (collections.Counter(filter(None, date_parts(t))) for t in (first, second))
        spelt_out = re.search(_SPELT_OUT, second.lower())
        if spelt_out and ours <= theirs and _form(first) != _form(second):
            yield first, second


def _form(text: str) -> str:
    return re.sub(r"\d+", "0", re.sub(_MONTH, "m", text.lower()))


def respelt_numbers(ours: pd.Series, theirs: pd.Series) -> Iterator[tuple[str, str]]:
    """Pairs such as 01 and 1, or 5% and 5.00%: one number, spelt one way in each set of labels."""

    def by_value(labels: pd.Series, others: pd.Series) -> dict[tuple[float, str], str]:
        own = pd.Series(labels[~labels.isin(others)].unique(), dtype="string")
        numerals = Numerals.read(own)
        readings = zip(numerals.values("."), numerals.units, own, strict=True)
        return {(value, unit): text for value, unit, text in readings if not np.isnan(value)}

    first, second = by_value(ours, theirs), by_value(theirs, ours)
    return ((first[value], second[value]) for value in first if value in second)
