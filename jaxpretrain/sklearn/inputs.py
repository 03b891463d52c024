"""From users' tables to the core's arrays, and back."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxpretrain.core.devices import widest_floats
from jaxpretrain.core.struct import Array
from jaxpretrain.core.types import Seed, TableLike, Weights
from jaxpretrain.models.factor.ordinal import answer_orders, as_ranks
from jaxpretrain.solvers.streams.pieces import check_weights
from jaxpretrain.solvers.streams.source import is_batches
from jaxpretrain.solvers.streams.stream import Stream

F = TypeVar("F", bound=Callable[..., Any])


def keeps_float64(method: F) -> F:
    """Let JAX use float64 during this call, in this thread only. float32 input stays float32."""

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with widest_floats():
            return method(*args, **kwargs)

    return wrapped  # type: ignore[return-value]


def key_from(random_state: Seed) -> Array:
    return jax.random.key(check_random_state(random_state).randint(2**31))


def column_name(estimator: BaseEstimator, index: int | np.integer) -> str:
    names = getattr(estimator, "feature_names_in_", None)
    return f"column {index}" if names is None else f"column {names[index]!r}"


def read_rows(
    estimator: BaseEstimator, X: TableLike, *, reset: bool, least_rows: int = 1
) -> np.ndarray:
    """Numbers of shape (rows, columns), with NaN allowed. A memory map is not copied."""
    rows = _read_numbers(estimator, X, reset=reset, least_rows=least_rows)
    if (
        rows.dtype.kind == "f"
        and (infinite := np.isinf([np.fmin.reduce(rows), np.fmax.reduce(rows)])).any()
    ):
        column = column_name(estimator, infinite.any(0).argmax())
        raise ValueError(f"X holds infinity in {column}. Use NaN for a missing cell.")
    return rows


def _read_numbers(
    estimator: BaseEstimator, X: TableLike, *, reset: bool, least_rows: int = 1
) -> np.ndarray:
    X = _with_ranks(estimator, X, reset)
    if isinstance(X, np.ndarray | jax.Array) and X.dtype.kind in "iuf":
        dtype: Any = "numeric"
    else:
        dtype = [np.float64, np.float32]
    try:
        rows = validate_data(
            estimator,
            X,
            reset=reset,
            dtype=dtype,
            ensure_all_finite=False,
            ensure_min_samples=least_rows,
        )
    except (ValueError, TypeError) as error:
        _name_the_text(X, error)
        raise
    return rows


def _with_ranks(estimator: BaseEstimator, X: TableLike, reset: bool) -> TableLike:
    """Ordered answers as numbers. The fit's own order serves every later table."""
    if reset:
        vars(estimator).pop("_answer_orders", None)
        if orders := answer_orders(X):
            estimator._answer_orders = orders
    return as_ranks(X, getattr(estimator, "_answer_orders", {}))


def answered(rows: np.ndarray, weight: Weights | None) -> tuple[np.ndarray, Weights | None]:
    """Without the rows whose every cell is missing, which are no respondents."""
    if rows.dtype.kind != "f" or not len(suspects := np.flatnonzero(np.isnan(rows[:, 0]))):
        return rows, weight
    if not len(blank := suspects[np.isnan(rows[suspects]).all(axis=1)]) or len(blank) == len(rows):
        return rows, weight
    return np.delete(rows, blank, 0), np.delete(check_weights(weight, len(rows)), blank)


def _name_the_text(X: TableLike, error: Exception) -> None:
    if not any(words in str(error) for words in ("could not convert", "DType", "Cannot cast")):
        return
    import pandas as pd

    for name, cells in pd.DataFrame(X).items():
        text = cells[pd.to_numeric(cells, errors="coerce").isna() & cells.notna()]
        text = cells.dropna() if cells.dtype.kind in "mM" else text
        if len(text):
            raise ValueError(
                f"X holds {text.iloc[0]!r} in column {name!r}, which is not a number. "
                "Encode or drop that column, or make it an ordered pandas Categorical, and use NaN "
                "for a missing cell."
            ) from error


def read_stream(estimator: Any, X: Any, weight: Any, *, reset: bool, least_rows: int) -> Stream:
    """A table, or batches of one, each checked against the first. Its passes refuse infinity."""
    if not is_batches(X):
        X = _read_numbers(estimator, X, reset=reset, least_rows=least_rows)
        return Stream(*answered(X, weight), getattr(estimator, "feature_names_in_", None))
    resets = itertools.chain([reset], itertools.repeat(False))

    def checked() -> Iterator[tuple[np.ndarray, Any]]:
        for part in X() if callable(X) else X:
            rows, weights = part if isinstance(part, tuple) else (part, None)
            if len(rows):
                yield answered(_read_numbers(estimator, rows, reset=next(resets)), weights)

    return Stream(checked() if isinstance(X, Iterator) else checked, weight)


def read_fitted(estimator: Any, X: Any) -> np.ndarray:
    check_is_fitted(estimator)
    return read_rows(estimator, X, reset=False)
