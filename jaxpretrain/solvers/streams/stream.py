"""A source that is one table of real numbers."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float, Shaped

from jaxpretrain.core.data import Batch
from jaxpretrain.core.types import DType, RowSource, Unlabeled, Weights
from jaxpretrain.solvers.streams.source import Source, is_batches

Matrix = Shaped[np.ndarray, "_ d"]


class Stream(Source):
    """A table that `solve` and `TwoPhase` read a batch at a time, as floats. Not under jit.

    Args:
        source: an array (m, d), which may be memory-mapped; or batches, each an array or a tuple
            (array, weights), from a list, a function that returns an iterable, or an iterator. An
            iterator is copied to a temporary file, since it can be read only once. In place of
            an array, a dict of arrays serves, such as tokens and a mask.
        weight: (m,), for an array.
        names: the columns' names, for error messages.

    >>> stream = jp.Stream(np.ones((10, 3)) for _ in range(4))
    >>> sum(int(batch.count) for batch in stream)
    40
    """

    def __init__(
        self, source: RowSource, weight: Weights | None = None, names: Sequence[str] | None = None
    ) -> None:
        self.names = names
        self.statistics: dict[int, Any] = {}
        self._spooling = isinstance(source, Iterator)
        super().__init__(source, weight)

    def _is_batches(self, source: object) -> bool:
        return is_batches(source)

    def _read(self, rows: Unlabeled) -> Matrix:
        if isinstance(rows, dict):
            return super()._read(rows)
        rows = np.asarray(rows)
        if rows.ndim != 2 or rows.dtype.kind not in "biuf":
            raise ValueError(
                f"A batch must be numbers of shape (rows, columns), not {rows.dtype} {rows.shape}."
            )
        # Whole numbers in one batch may be followed by fractions in the next.
        return rows.astype(_float_type(rows), copy=False) if self._spooling else rows

    def or_parts(self) -> Source:
        """This table; or, if the rows are dicts of arrays, a source that keeps their own types."""
        if not isinstance(next(self._checked())[0], dict):
            return self
        return Source(*self._whole) if self._whole else Source(self._source)

    def _part(self, rows: Matrix, start: int, stop: int) -> Matrix:
        return rows[start:stop].astype(self.first_row.dtype, copy=self._reuses_buffers)

    def take(self, numbers: np.ndarray) -> Matrix:
        return super().take(numbers).astype(self.first_row.dtype)

    @functools.cached_property
    def first_row(self) -> Float[np.ndarray, " d"]:
        rows, _ = next(self._checked())
        return rows[0].astype(_float_type(rows))

    @property
    def dtype(self) -> np.dtype:
        return jax.dtypes.canonicalize_dtype(self.first_row.dtype)

    def in_type(self, dtype: DType) -> Self:
        """The same rows, converted as they are read."""
        other = copy.copy(self)
        other.first_row, other.statistics, other._cache = self.first_row.astype(dtype), {}, None
        return other

    def holding(self, batch: Batch) -> "Stream":
        """A stream of `batch`, padded like this one's so that both share compiled programs."""
        rows, weight = np.asarray(batch.rows), np.asarray(batch.weight)
        other = Stream(rows, weight, self.names)
        other._least_size = next(iter(self)).size
        return other

    def name(self, column: int | np.integer) -> str:
        return f"column {column}" if self.names is None else f"column {self.names[int(column)]!r}"

    def refuse_infinity(self, rows: Matrix) -> None:
        if np.isinf(rows).any():
            column = self.name(np.isinf(rows).any(0).argmax())
            raise ValueError(f"The data holds infinity in {column}. Use NaN for a missing cell.")


def _float_type(rows: Matrix) -> type:
    return np.float32 if rows.dtype in (np.float16, np.float32) else np.float64
