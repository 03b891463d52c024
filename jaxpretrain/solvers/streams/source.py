"""Rows from arrays, memory maps, readers or batches, as padded batches of one shape."""

import functools
import mmap
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxpretrain.core.checks import as_array
from jaxpretrain.core.data import Batch
from jaxpretrain.core.devices import on_cpu
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.types import RowSource, Unlabeled, Weights
from jaxpretrain.runtime.memory import device_memory
from jaxpretrain.solvers.streams.pieces import Piece, check_weights, join, pad, padded_size, spool

_PIECE_NUMBERS, _ACCELERATOR_NUMBERS = 2**21, 2**25
_LARGE_BATCH_PIECES = 8
# Batches stay on the device between passes, up to a share of its memory. On a CPU, rows that the
# caller keeps out of memory get no more than `_CACHE_BYTES`.
_CACHE_SHARE, _CACHE_BYTES = 0.25, 2**27
_FRESH = "A function must return fresh batches each time."


def is_batches(source: object) -> bool:
    """Whether `source` yields batches, as opposed to being one table."""
    if type(source) in (list, tuple) and source:
        first = source[0]  # type: ignore[index]
        first = first[0] if type(first) is tuple and first else first
        return getattr(first, "ndim", 0) == 2 or isinstance(first, Batch | tuple)
    return callable(source) or isinstance(source, Iterator)


class Source:
    """Rows of any form, with their own types, that can be read again and again.

    docs/guide.md lists what `source` may be.
    """

    def __init__(self, source: RowSource, weight: Weights | None = None) -> None:
        self._whole: tuple[PyTree, Any] | None = None
        self._reuses_buffers, self._opened = callable(source), None
        self._cache: list[Batch] | None = None
        self._least_size, self._batch_pieces = 0, 1
        self._in_memory = isinstance(source, np.ndarray) and not _is_mapped(source)
        self._source: Any = source
        if not self._is_batches(source):
            self._whole = (source.rows, source.weight) if isinstance(source, Batch) else None
            rows, weight = self._whole or (source, weight)
            self._whole = self._read(rows), weight
        elif weight is not None:
            raise ValueError("With batches, give weights in each batch: (rows, weights).")
        elif isinstance(source, Iterator):
            self._whole = spool(self._checked())

    def _is_batches(self, source: object) -> bool:
        return is_batches(source) and not isinstance(source, tuple)

    def _read(self, rows: Unlabeled) -> PyTree:
        """Each column as an array, or left as it is if it reads rows when asked for them."""

        def read(column: Any) -> Any:
            # A data frame would take row numbers for the names of columns.
            plain = isinstance(column, list | jax.Array) or hasattr(column, "iloc")
            return np.asarray(column) if plain else column

        return jax.tree.map(read, rows, is_leaf=lambda node: isinstance(node, list))

    def _open(self) -> Iterable[tuple[PyTree, Any]]:
        if self._whole is not None:
            return [self._whole]
        batches = self._source() if self._reuses_buffers else self._source
        if self._reuses_buffers and isinstance(batches, Iterator):
            if batches is self._opened:
                raise ValueError(f"The function returned the same iterator twice. {_FRESH}")
            self._opened = batches  # type: ignore[assignment]
        return map(_rows_and_weight, batches)

    def _checked(self) -> Iterator[Piece]:
        first, empty = None, True
        for rows, weight in self._open():
            rows = self._read(rows)
            sizes = {len(column) for column in jax.tree.leaves(rows)}
            if len(sizes) != 1:
                raise ValueError(f"Every column must have one, positive, number of rows: {sizes}.")
            shapes = [getattr(column, "shape", ())[1:] for column in jax.tree.leaves(rows)]
            if shapes != (first := first or shapes):
                now, before = (", ".join("x".join(map(str, s)) for s in x) for x in (shapes, first))
                raise ValueError(f"A batch has {now} columns, after batches of {before}.")
            if size := sizes.pop():
                empty = False
                yield rows, check_weights(weight, size)
        if empty:
            raise ValueError("The data has no rows." + f" {_FRESH}" * self._reuses_buffers)

    @functools.cached_property
    def first_row(self) -> PyTree:
        rows, _ = next(self._checked())
        return jax.tree.map(lambda column: np.array(_cut(column, 0, 1))[0], rows)

    @property
    def dtype(self) -> np.dtype:
        """Of the weights on the device."""
        return jax.numpy.result_type(*jax.tree.leaves(self.first_row), np.float32)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return jax.tree.leaves(self.first_row)[0].shape

    @property
    def piece_size(self) -> int:
        numbers = sum(part.size for part in jax.tree.leaves(self.first_row))
        return padded_size(_PIECE_NUMBERS // numbers // 2)

    def _part(self, rows: PyTree, start: int, stop: int) -> PyTree:
        copy = True if self._reuses_buffers else None
        return jax.tree.map(lambda column: np.array(_cut(column, start, stop), copy=copy), rows)

    def pieces(self, size: int | None = None) -> Iterator[Piece]:
        """Rows and weights cut to one size, the last aside, however the source was cut."""
        size, held, count = size or self.piece_size, [], 0
        for rows, weight in self._checked():
            start = 0
            while start < len(weight):
                stop = min(start + size - count, len(weight))
                held.append((self._part(rows, start, stop), np.array(weight[start:stop], float)))
                count, start = count + stop - start, stop
                if count == size:
                    yield join(held)
                    held, count = [], 0
        if held:
            yield join(held)

    def to_device(self, rows: PyTree, weight: Float[np.ndarray, " n"], size: int) -> Batch:
        rows, weight = pad(rows, weight, size)
        rows = jax.tree.map(functools.partial(as_array, "the data"), rows)
        return Batch(rows, jax.device_put(weight.astype(self.dtype)))

    def __iter__(self) -> Iterator[Batch]:
        if self._cache is not None:
            yield from self._cache
            return
        kept: list[Batch] | None = []
        size, most, room = 0, self.piece_size, _CACHE_SHARE * device_memory()
        if not on_cpu():
            most *= _ACCELERATOR_NUMBERS // _PIECE_NUMBERS
        elif not self._in_memory:
            room = _CACHE_BYTES
        else:
            most *= self._batch_pieces
        row_bytes = sum(part.nbytes for part in jax.tree.leaves(self.first_row))
        for rows, weight in self.pieces(most):
            size = size or max(padded_size(len(weight)), self._least_size)
            if kept is not None and len(kept) * size * row_bytes < room:
                kept.append(self.to_device(rows, weight, size))
                yield kept[-1]
            else:
                kept = None
                yield self.to_device(rows, weight, size)
        self._cache = kept

    def prefer_large_batches(self) -> None:
        """For a pass that shares a batch among the cores itself, and so gains from fewer calls."""
        self._batch_pieces = _LARGE_BATCH_PIECES

    @property
    def whole(self) -> Batch | None:
        """All the rows, if a pass has left them on the device as one batch."""
        return self._cache[0] if self._cache and len(self._cache) == 1 else None

    @functools.cached_property
    def columns(self) -> Piece:
        """All the rows and weights, to pick among. Batches are first copied to a temporary file."""
        self._whole = self._whole or spool(self._checked())
        return next(self._checked())

    def take(self, numbers: Int[np.ndarray, " n"]) -> PyTree:
        return jax.tree.map(lambda column: column[numbers], self.columns[0])


def _rows_and_weight(batch: Any) -> tuple[PyTree, Any]:
    if isinstance(batch, Batch):
        return batch.rows, batch.weight
    return batch if type(batch) is tuple and len(batch) == 2 else (batch, None)


def _cut(column: Any, start: int, stop: int) -> Any:
    return column[start:stop] if isinstance(column, np.ndarray) else column[np.arange(start, stop)]


def _is_mapped(array: object) -> bool:
    return array is not None and (
        isinstance(array, mmap.mmap) or _is_mapped(getattr(array, "base", None))
    )
