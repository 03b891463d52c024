"""The columns that say how rows were sampled or depend on each other. They are no features."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxpretrain.core.types import Targets
from jaxpretrain.tables.columns.cells import AnyTable, read_numbers
from jaxpretrain.tables.columns.dates import parse_dates

Codes = Int[np.ndarray, " rows"]


def read_groups(table: AnyTable, groups: str | Targets) -> tuple[AnyTable, Codes | None]:
    """The table without the column that held the groups, and a number for each row's group."""
    if groups is None:
        return table, None
    codes = pd.factorize(_filled(table, groups, "groups"))[0]
    return without(table, groups), codes


def read_strata(table: AnyTable, strata: str | Targets) -> Codes:
    """A number for each row's stratum. Its column stays a feature."""
    if strata is None:
        return np.zeros(table.shape[0], int)
    return pd.factorize(_filled(table, strata, "strata"))[0]


def read_times(table: AnyTable, time: str | Targets) -> Codes | None:
    """Each row's rank in time."""
    if time is None:
        return None
    cells = _filled(table, time, "time").infer_objects()
    if cells.dtype.kind not in "iufmM":
        read = parse_dates(cells.astype(str))[0]
        if read.isna().any():
            raise ValueError(
                f"The time of a row is {cells[read.isna()].iloc[0]!r}. Give dates or numbers."
            )
        cells = read
    return pd.factorize(cells, sort=True)[0]


def read_weights(
    table: AnyTable, weight: str | Targets, rows: Int[np.ndarray, " some"]
) -> tuple[AnyTable, Float[np.ndarray, " some"]]:
    """The table without the column that held the sampling weights, and those of some rows."""
    if weight is None:
        return table, np.ones(len(rows))
    cells = column_of(table, weight, "weight").iloc[rows]
    values = read_numbers("weight", cells)
    if (wrong := ~(values > 0)).any():
        raise ValueError(
            f"The weight of labeled row {cells.index[wrong.argmax()]} is {values[wrong][0]:g}. "
            "Give each labeled row 1 over its chance of being drawn."
        )
    return without(table, weight), values


def column_of(table: AnyTable, given: str | Targets, argument: str) -> pd.Series:
    """The named column, or the values themselves, checked to have one for each row."""
    if isinstance(given, str):
        if given not in getattr(table, "columns", ()):
            raise ValueError(f"{argument} names {given!r}, which is no column of X.")
        return table[given]  # type: ignore[call-overload]
    if np.shape(given) != table.shape[:1]:  # type: ignore[arg-type]
        raise ValueError(
            f"{argument} must name a column, or have a value for each of the {table.shape[0]:,} "
            f"rows, not shape {np.shape(given)}."  # type: ignore[arg-type]
        )
    return pd.Series(given if isinstance(given, pd.Series) else np.asarray(given))


def _filled(table: AnyTable, given: str | Targets, argument: str) -> pd.Series:
    if (cells := column_of(table, given, argument)).isna().any():
        raise ValueError(
            f"{cells.isna().sum():,} row(s) have no value for {argument}, the first being "
            f"{cells.index[cells.isna().argmax()]}. Fill them in, or drop those rows."
        )
    return cells.reset_index(drop=True)


def without(table: AnyTable, given: str | Targets) -> AnyTable:
    """The table, less the column if `given` names one."""
    return table.drop(columns=given) if isinstance(given, str) else table  # type: ignore[union-attr]
