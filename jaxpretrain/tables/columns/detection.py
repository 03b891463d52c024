"""The one place that decides a column's kind, from its name and its cells. It sees no label.

The file reader, the column encoder and `LatentClass` all start from `value_type`.
"""

import re
from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np
import pandas as pd

from jaxpretrain.tables.columns import dates
from jaxpretrain.tables.columns.cells import (
    Cells,
    Name,
    Numbers,
    read_numbers,
    read_words,
    sample,
    sample_filled,
)
from jaxpretrain.tables.columns.identifiers import is_identifier
from jaxpretrain.tables.columns.kinds import (
    MOST_CATEGORIES,
    Boolean,
    Category,
    Kind,
    LeftOut,
    Number,
)
from jaxpretrain.tables.columns.outliers import find_fence
from jaxpretrain.tables.columns.text import UNSPACED, Text
from jaxpretrain.tables.columns.times import Date, Duration
from jaxpretrain.tables.columns.vectors import Coordinate, Embed, Source

ASKABLE = ("number", "category", "text", "vector")
IDENTIFIER = "a row identifier"
_UNSHARED = "text that is different in most rows, such as an identifier"
_NAMES_A_DATE = re.compile(r"(?i:(?<![a-z])date(?![a-z])|^day$)|[a-z]Date\b")


def value_type(
    name: Name, cells: pd.Series
) -> Literal["boolean", "number", "date", "duration", "words"]:
    """What a column's cells are, whether they are stored as that or written as text."""
    if cells.dtype.kind in "mM":
        return "date" if cells.dtype.kind == "M" else "duration"
    stored = cells.cat.categories if isinstance(cells.dtype, pd.CategoricalDtype) else cells
    held = pd.api.types.infer_dtype(stored, skipna=True)
    if held.startswith("mixed") or held == "unknown-array":
        refuse_objects(name, cells)
    if held in ("boolean", "period"):
        return "boolean" if held == "boolean" else "date"
    if cells.dtype.kind in "iufc" or held in ("decimal", "floating", "integer"):
        return "number"
    if (few := read_words(sample_filled(cells, 1000)).dropna()).empty:
        return "words"
    numbers = pd.to_numeric(few, errors="coerce").dropna()
    # A word among many numbers is a mistake, which reading will name. Among a few, it is "3+".
    if len(numbers) == len(few) or (len(numbers) > len(few) / 2 and numbers.nunique() > 10):
        return "number"
    if dates.resemble_dates(few):
        return "date"
    return "duration" if dates.resemble_durations(few) else "words"


def are_serial_dates(name: Name, values: Numbers) -> bool:
    """Whether a column of numbers holds a spreadsheet's dates. Only its name can tell."""
    return bool(_NAMES_A_DATE.search(str(name))) and dates.are_serial(values)


def detect(name: Name, cells: Cells, asked: str | None, plain: bool) -> Kind:
    """The fitted kind of a column.

    Args:
        asked: one of `ASKABLE`, where the user knows better.
        plain: whether numbers must pass through untouched.
    """
    if asked == "text":
        return Text.fit(name, cells) or LeftOut(name, _UNSHARED)
    if asked == "vector":
        return Coordinate(name)
    if asked == "category":
        return _category(name, cells)
    if asked or isinstance(cells, np.ndarray):
        return _number(name, cells, plain)
    held = value_type(name, cells)
    if plain and (held in ("boolean", "number") or cells.isna().all()):
        return Number(name)
    if (distinct := cells.nunique()) == 0:
        return LeftOut(name, "empty")
    # One value among empty cells is a tick mark, which tells rows apart.
    if distinct == 1:
        return _category(name, cells) if cells.hasnans else LeftOut(name, "constant")
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return _category(name, cells)
    if held == "boolean":
        return Boolean(name)
    if held == "number":
        return _named_number(name, cells)
    if held == "words":
        return _written(name, cells)
    return Date.fit(name, cells) if held == "date" else Duration.fit(name, cells)


def refuse_objects(name: Name, cells: pd.Series) -> None:
    for held in dict.fromkeys(map(type, cells)):
        if issubclass(held, Collection) and not issubclass(held, str | bytes):
            raise TypeError(
                f"Column {name!r} holds a {held.__name__}. Each cell of the argument must be "
                "a string, a number, a date or empty: spread it over several columns."
            )


def _named_number(name: Name, cells: pd.Series) -> Kind:
    values = read_numbers(name, cells)
    present = values[~np.isnan(values)]
    eight_digits = present.min() > 19e6 and present.max() < 21e6
    if (eight_digits and not dates.from_digits(present).hasnans) or are_serial_dates(name, values):
        return Date.fit(name, cells)
    return LeftOut(name, IDENTIFIER) if is_identifier(name, values) else _number(name, values)


def _number(name: Name, cells: Cells, plain: bool = False) -> Number:
    values = read_numbers(name, cells)
    if plain or (fence := find_fence(values)) is None:
        return Number(name)
    outliers = np.unique(values[(values < fence[0]) | (values > fence[1])])
    sides = np.unique(np.where(outliers < fence[0], -1, 1))
    return Number(name, fence, tuple(outliers.tolist()), tuple(sides.tolist()))


def _written(name: Name, cells: pd.Series) -> Kind:
    present = read_words(cells).dropna()
    if present.empty:
        return LeftOut(name, "empty")
    if _is_prose(present) and (text := Text.fit(name, cells)):
        return text
    return LeftOut(name, _UNSHARED) if _mostly_unique(present) else _category(name, cells)


def is_free_text(cells: Cells) -> bool:
    """Whether the cells are phrases, too varied to be categories."""
    if isinstance(cells, np.ndarray) or pd.api.types.infer_dtype(cells, skipna=True) != "string":
        return False
    present = read_words(cells).dropna()
    return len(present) > 0 and value_type("", present) == "words" and _is_prose(present)


def _mostly_unique(present: pd.Series) -> bool:
    return present.nunique() > max(10, len(present) / 2)


def _is_prose(present: pd.Series) -> bool:
    distinct, few = present.nunique(), present.iloc[sample(len(present), 1000)]
    words = (few.str.split().str.len() + few.str.count(UNSPACED) / 2).mean()
    return bool(
        (_mostly_unique(present) and words > 1.5)
        or (distinct > 20 and words >= 4)
        or (distinct > 2 * MOST_CATEGORIES and words >= 2)
    )


def _category(name: Name, cells: Cells) -> Category:
    words = read_words(cells)
    if getattr(cells.dtype, "ordered", False):
        ranked = read_words(pd.Series(cells.dtype.categories))  # type: ignore[union-attr]
        return Category(name, ranked.tolist(), ordered=True)
    counts = words.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    kept = counts.iloc[:MOST_CATEGORIES]
    return Category(name, sorted(kept.index), complete=bool(kept.sum() == len(words)))


def columns_to_embed(
    embed: Embed, given: Mapping[Name, Cells], asked: Mapping[Name, str]
) -> dict[Name, Source]:
    """The encoder of each column that has one. One that names no column serves the free text."""
    sources: dict = dict(embed) if isinstance(embed, Mapping) else {None: embed}
    default = sources.pop(None, None)
    for name in sources.keys() - given.keys():
        raise ValueError(f"embed names {name!r}, which is no column of X.")
    texts = [
        name
        for name, cells in (given.items() if default is not None else ())
        if (asked[name] == "text" if name in asked else is_free_text(cells))
    ]
    if default is not None and not texts:
        raise ValueError(
            "No column looks like free text, so nothing would be embedded. Name the column: "
            "--embed COLUMN=MODEL, or embed={COLUMN: MODEL} in Python."
        )
    return dict.fromkeys(texts, default) | sources
