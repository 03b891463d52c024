"""Which law suits each column of a table, and its cells as the numbers that a model takes."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxpretrain.core.checks import check_choice
from jaxpretrain.tables.columns.cells import Name, read_numbers, read_words
from jaxpretrain.tables.columns.detection import refuse_objects, value_type

KINDS = ("gaussian", "binary", "categorical", "count")
MOST_LEVELS = 200
_FEW_VALUES = 10
_LARGEST_COUNT = 100

Named = str | Sequence[str] | Mapping[str | int, str] | None
Levels = list[str] | None


def describe(table: pd.DataFrame, named: Named) -> tuple[list[str], list[Levels]]:
    """Each column's kind, from `named` or else from its cells, and its levels if it has any."""
    kinds, levels = [], []
    for (name, cells), kind in zip(table.items(), _given(table, named), strict=True):
        if cells.dtype == object:
            refuse_objects(name, cells)
        cells = cells.dropna() if cells.dtype.kind != "O" else cells[read_words(cells).notna()]
        if cells.empty:
            raise ValueError(f"Every cell of column {name!r} is missing. Drop the column.")
        kind = kind or _default_law(name, cells)
        check_choice(f"The kind of column {name!r}", kind, KINDS)
        kinds.append(kind)
        levels.append(_levels(name, cells, kind) if kind in ("binary", "categorical") else None)
    return kinds, levels


def _given(table: pd.DataFrame, named: Named) -> list[str | None]:
    names = list(table.columns)
    if named is None or isinstance(named, str):
        return [named] * len(names)
    if not isinstance(named, Mapping):
        if len(named) != len(names):
            raise ValueError(f"kinds lists {len(named)} columns, and X has {len(names)}.")
        return list(named)
    given: list[str | None] = [None] * len(names)
    for name, kind in named.items():
        if name in names:
            given[names.index(name)] = kind
        elif isinstance(name, Integral) and 0 <= int(name) < len(names):
            given[int(name)] = kind
        else:
            raise ValueError(f"kinds names {name!r}, which is not among X's columns: {names[:20]}.")
    return given


def _default_law(name: Name, cells: pd.Series) -> str:
    if cells.dtype.kind in "mM":
        raise ValueError(f"Column {name!r} holds dates or times. Turn them into numbers first.")
    if cells.dtype.name == "category" or value_type(name, cells) != "number":
        return "binary" if read_words(cells).nunique() == 2 else "categorical"
    values = np.unique(read_numbers(name, cells))
    if len(values) == 2:
        return "binary"
    whole = bool(np.all(values == np.floor(values)))
    if len(values) == 1 or (whole and len(values) <= _FEW_VALUES):
        return "categorical"
    return "count" if whole and values[0] in (0, 1) and values[-1] < _LARGEST_COUNT else "gaussian"


def _levels(name: Name, cells: pd.Series, kind: str) -> list[str]:
    """The values that occur, as text, in a category's own order or else sorted."""
    ordered = pd.Categorical(cells).remove_unused_categories().categories
    levels = read_words(pd.Series(ordered)).dropna().unique().tolist()
    if len(levels) > (2 if kind == "binary" else MOST_LEVELS):
        raise ValueError(
            f"Column {name!r} has {len(levels)} distinct values, too many for a {kind} column. "
            "Drop it if it names the rows, group its values, or give it another kind."
        )
    return levels


def encode(table: pd.DataFrame, kinds: list[str], levels: list[Levels]) -> Float[np.ndarray, "n d"]:
    """Numbers as they are and levels as their codes. Missing cells and new levels become NaN."""
    rows = np.empty(table.shape)
    for place, (name, cells) in enumerate(table.items()):
        if levels[place] is not None:
            rows[:, place] = _codes(name, cells, levels[place])
            continue
        rows[:, place] = values = read_numbers(name, cells)
        if kinds[place] == "count" and (wrong := (values < 0) | (np.floor(values) < values)).any():
            raise ValueError(
                f"Column {name!r} is a count, and holds {values[wrong][0]}. Fit it with "
                f"kinds={{{name!r}: 'gaussian'}}."
            )
    return rows


def _codes(name: Name, cells: pd.Series, levels: Levels) -> Float[np.ndarray, " n"]:
    if cells.dtype.kind == "f":
        read_numbers(name, cells)  # refuses infinity
    places, distinct = pd.factorize(cells)
    words = read_words(pd.Series(distinct)).tolist()
    code_of = {None: np.nan} | {level: code for code, level in enumerate(levels or ())}
    if new := [word for word in words if word not in code_of]:
        message = f"Column {name!r} holds {new[0]!r}, which the fit never saw. It reads as missing."
        warnings.warn(message, stacklevel=2)
    return np.array([*(code_of.get(word, np.nan) for word in words), np.nan])[places]
