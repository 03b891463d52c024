"""Any table that a user may hold, as one of three: a data frame, an array or a sparse matrix."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse
from sklearn.utils.validation import check_array

from jaxpretrain.core.types import TableLike

AnyTable: TypeAlias = pd.DataFrame | np.ndarray | sparse.csr_array
Cells: TypeAlias = pd.Series | Float[np.ndarray, " n"]
Name: TypeAlias = str | int
Numbers: TypeAlias = Float[np.ndarray, " n"]
Matrix: TypeAlias = Float[np.ndarray, "n k"]


def as_table(X: TableLike, least_rows: int = 1) -> AnyTable:
    """`X` in a form that `take` can cut. Arrays, memory maps and pandas frames are not copied."""
    if hasattr(X, "to_pandas"):
        X = X.to_pandas()
    checks: dict[str, int] = {"ensure_all_finite": False, "ensure_min_samples": least_rows}
    if isinstance(X, pd.DataFrame):
        check_array(np.broadcast_to(0.0, X.shape), **checks)
        return X
    if sparse.issparse(X):
        return sparse.csr_array(check_array(X, accept_sparse="csr", **checks))
    if isinstance(X, list | tuple) or getattr(getattr(X, "dtype", 0), "kind", "") in tuple("OUSMm"):
        cells = np.asarray(X, object if isinstance(X, list | tuple) else None)
        if cells.ndim == 2 and cells.size:
            frame = pd.DataFrame(cells).infer_objects()
            numeric = all(dtype.kind in "biufc" for dtype in frame.dtypes)
            return as_table(
                frame.to_numpy(None) if numeric and _alike(frame) else frame, least_rows
            )
    return check_array(X, **checks)


def _alike(frame: pd.DataFrame) -> bool:
    return len({dtype.kind == "b" for dtype in frame.dtypes}) == 1


def take(table: AnyTable, rows: slice | Int[np.ndarray, " n"]) -> AnyTable:
    """Some rows of a table."""
    return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]


def sample(count: int, most: int) -> Int[np.ndarray, " most"]:
    """At most `most` of `count` positions, in order, and the same every time."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def sample_filled(cells: pd.Series, most: int) -> pd.Series:
    """At most `most` of the cells that are not empty."""
    filled = cells.dropna()
    filled = filled[filled != ""]
    return filled.iloc[sample(len(filled), most)]


def named_columns(table: AnyTable) -> Iterator[tuple[Name, Cells]]:
    """Each column under its name. An array's columns are floats, named by their positions."""
    if isinstance(table, pd.DataFrame):
        for name, cells in table.items():
            yield name if isinstance(name, str | int) else str(name), cells
    else:
        dense = table.toarray() if sparse.issparse(table) else table  # type: ignore[union-attr]
        yield from enumerate(np.ascontiguousarray(column, float) for column in dense.T)


def read_numbers(name: Name, cells: Cells) -> Numbers:
    """Floats, with NaN for an empty cell. Anything else is refused by name."""
    if isinstance(cells, pd.Series):
        if cells.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: split column {name!r} in two.")
        if cells.dtype.kind not in "biuf":
            given = cells.astype(object)
            cells = pd.to_numeric(given, errors="coerce")
            if len(stray := given[cells.isna() & given.notna() & (given != "")]):
                raise ValueError(
                    f"X holds {stray.iloc[0]!r} in column {name!r}, which is not a number. Use "
                    'NaN for a missing cell, or give the column the dtype "category".'
                )
        cells = cells.to_numpy(float, na_value=np.nan)
    if np.isinf(cells).any():
        raise ValueError(f"X holds infinity in column {name!r}. Use NaN for a missing cell.")
    return cells


def read_words(cells: Cells) -> pd.Series:
    """Text of dtype object, None where empty. 1, 1.0 and "1" are spelt alike."""
    series = pd.Series(cells)
    codes, distinct = pd.factorize(series)
    spelt = np.array([*map(_spell, distinct), None], object)
    return pd.Series(spelt[codes], series.index, object)


def _spell(cell: object) -> str | None:
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return str(cell).strip() or None


def some(names: Sequence[object], most: int = 6) -> str:
    """The first few, quoted, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
