"""The columns that say how rows depend on each other, and every column as the warnings see it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxpretrain.columns.cells import AnyTable, named_columns, take
from jaxpretrain.columns.dates import parse_dates
from jaxpretrain.columns.encoder import ColumnEncoder
from jaxpretrain.core.types import Targets
from jaxpretrain.experiments.comparison.doubts import Column

Codes = Int[np.ndarray, " rows"]


def read_groups(table: AnyTable, groups: str | Targets) -> tuple[AnyTable, Codes | None]:
    """A number for each row's group, and the table without the column that held it."""
    if groups is None:
        return table, None
    codes = pd.factorize(_cells(table, groups, "groups"))[0]
    return table.drop(columns=groups) if isinstance(groups, str) else table, codes  # type: ignore[union-attr]


def read_times(table: AnyTable, time: str | Targets) -> Codes | None:
    """Each row's rank in time."""
    if time is None:
        return None
    cells = _cells(table, time, "time").infer_objects()
    if cells.dtype.kind not in "iufmM":
        read = parse_dates(cells.astype(str))[0]
        if read.isna().any():
            raise ValueError(
                f"The time of a row is {cells[read.isna()].iloc[0]!r}. Give dates or numbers."
            )
        cells = read
    return pd.factorize(cells, sort=True)[0]


def _cells(table: AnyTable, given: Any, argument: str) -> pd.Series:
    if isinstance(given, str):
        if given not in getattr(table, "columns", ()):
            raise ValueError(f"{argument} names {given!r}, which is no column of X.")
        cells: pd.Series = table[given]
    elif np.shape(given) != table.shape[:1]:
        raise ValueError(
            f"{argument} must name a column, or have a value for each of the {table.shape[0]:,} "
            f"rows, not shape {np.shape(given)}."
        )
    else:
        cells = pd.Series(given if isinstance(given, pd.Series) else np.asarray(given))
    if cells.isna().any():
        raise ValueError(
            f"{cells.isna().sum():,} row(s) have no value for {argument}, the first being "
            f"{cells.index[cells.isna().argmax()]}. Fill them in, or drop those rows."
        )
    return cells.reset_index(drop=True)


def describe(table: AnyTable, rows: np.ndarray, encoder: ColumnEncoder) -> Iterator[Column]:
    if encoder.reduction is not None:
        return
    for (name, cells), kind in zip(named_columns(take(table, rows)), encoder.kinds, strict=True):
        cells = pd.Series(cells)
        ordered = cells.dtype.kind in "iufmM"
        ranks = pd.factorize(cells if ordered else cells.astype(str), sort=True)[0]
        if ranks.max() > 0:
            yield Column(str(name), ranks, kind == "date", not ordered, kind != "left out")
