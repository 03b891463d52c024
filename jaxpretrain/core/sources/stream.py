"""Rows from an array, a memory map or batches, as padded batches of one shape."""

import functools
import mmap
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxpretrain.core.checks import as_array
from jaxpretrain.core.data import Batch
from jaxpretrain.core.devices import device_memory, on_cpu

Piece = tuple[np.ndarray, np.ndarray]

_PIECE_NUMBERS, _ACCELERATOR_NUMBERS = 2**21, 2**25
# Batches stay on the device between passes, up to a share of its memory. On a CPU, rows that the
# caller keeps out of memory get no more than `_CACHE_BYTES`.
_CACHE_SHARE, _CACHE_BYTES = 0.25, 2**27


def padded_size(rows: int, least: int = 64) -> int:
    """The next power of two. Data of similar size, such as folds, then shares one compilation."""
    return max(least, 1 << (rows - 1).bit_length())


def pad(rows: np.ndarray, weight: np.ndarray, size: int) -> Piece:
    """Fill up to `size` with copies of the first row that weigh nothing."""
    extra = size - len(rows)
    if not extra:
        return rows, weight
    return np.concatenate([rows, rows[:1].repeat(extra, 0)]), np.pad(weight, (0, extra))


def is_batches(source: Any) -> bool:
    """Whether `source` yields batches, as opposed to being one table."""
    if isinstance(source, list | tuple):
        first = source[0] if source else None
        first = first[0] if isinstance(first, tuple) and first else first
        return getattr(first, "ndim", 0) == 2
    return callable(source) or isinstance(source, Iterator)


class Stream:
    """Rows that can be read again and again.

    Args:
        source: an array (m, d), which may be memory-mapped; or batches, each an array or a tuple
            (array, weights), from a list, a function that returns an iterable, or an iterator. An
            iterator is copied to a temporary file, since it can be read only once.
        weight: (m,), for an array.
        names: the columns' names, for error messages.
    """

    def __init__(self, source: Any, weight: Any = None, names: Any = None) -> None:
        self.names = names
        self._in_memory = isinstance(source, np.ndarray) and not _is_mapped(source)
        if not is_batches(source):
            source = [(source, weight)]
        elif weight is not None:
            raise ValueError("With batches, give weights in each batch: (rows, weights).")
        self._reuses_buffers = callable(source)
        self._open = source if callable(source) else lambda: source
        if isinstance(source, Iterator):
            spooled = [self._spool()]
            self._open = lambda: spooled
        self._cache: list[Batch] | None = None
        self._least_size = 0

    def in_type(self, dtype: Any) -> "Stream":
        """The same rows, converted as they are read."""
        other = Stream(self._open, names=self.names)
        other.first_row = self.first_row.astype(dtype)
        return other

    def holding(self, batch: Batch) -> "Stream":
        """A stream of `batch`, padded like this one's so that both share compiled programs."""
        rows, weight = np.asarray(batch.rows), np.asarray(batch.weight)
        other = Stream(rows, weight, self.names)
        other._least_size = next(iter(self)).size
        return other

    def _checked(self) -> Iterator[Piece]:
        width = None
        for part in self._open():
            rows, weight = part if isinstance(part, tuple) else (part, None)
            rows = np.asarray(rows)
            if rows.ndim != 2 or rows.dtype.kind not in "biuf":
                raise ValueError(
                    f"A batch must be numbers of shape (rows, columns), not {rows.dtype} "
                    f"{rows.shape}."
                )
            width = rows.shape[1] if width is None else width
            if rows.shape[1] != width:
                raise ValueError(f"A batch has {rows.shape[1]} columns, after batches of {width}.")
            if len(rows):
                yield rows, check_weights(weight, len(rows))
        if width is None:
            hint = " A function must return fresh batches each time." * self._reuses_buffers
            raise ValueError(f"The data has no rows.{hint}")

    def _spool(self) -> Piece:
        files: list[Any] = [tempfile.TemporaryFile() for _ in "xw"]  # noqa: SIM115
        count = 0
        dtype: Any = None
        for rows, weight in self._checked():
            dtype = dtype or _float_type(rows)
            files[0].write(np.ascontiguousarray(rows, dtype).data)
            files[1].write(np.ascontiguousarray(weight, float).data)
            count += len(rows)
        if not count:
            raise ValueError("The data has no rows.")
        with files[0], files[1]:
            rows = np.memmap(files[0], dtype, "r+", shape=(count, rows.shape[1]))
            return rows, np.memmap(files[1], float, "r+", shape=(count,))

    @functools.cached_property
    def first_row(self) -> np.ndarray:
        for rows, _ in self._checked():
            return rows[0].astype(_float_type(rows))
        raise ValueError("The data has no rows.")

    @property
    def dtype(self) -> np.dtype:
        return jax.dtypes.canonicalize_dtype(self.first_row.dtype)

    @property
    def piece_size(self) -> int:
        return padded_size(_PIECE_NUMBERS // len(self.first_row) // 2)

    def pieces(self, size: int | None = None) -> Iterator[Piece]:
        """Rows and weights cut to one size, the last aside, however the source was cut."""
        size, held, count = size or self.piece_size, [], 0
        for rows, weight in self._checked():
            start = 0
            while start < len(rows):
                stop = min(start + size - count, len(rows))
                part = rows[start:stop].astype(self.first_row.dtype, copy=self._reuses_buffers)
                held.append((part, np.array(weight[start:stop], float)))
                count, start = count + stop - start, stop
                if count == size:
                    yield _join(held)
                    held, count = [], 0
        if held:
            yield _join(held)

    def to_device(self, rows: np.ndarray, weight: np.ndarray, size: int) -> Batch:
        rows, weight = pad(rows, weight, size)
        return Batch(as_array("the data", rows), jax.device_put(weight.astype(self.dtype)))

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
        for rows, weight in self.pieces(most):
            size = size or max(padded_size(len(rows)), self._least_size)
            if kept is not None and len(kept) * size * rows[0].nbytes < room:
                kept.append(self.to_device(rows, weight, size))
                yield kept[-1]
            else:
                kept = None
                yield self.to_device(rows, weight, size)
        self._cache = kept

    @property
    def whole(self) -> Batch | None:
        """All the rows, if a pass has left them on the device as one batch."""
        return self._cache[0] if self._cache and len(self._cache) == 1 else None

    def name(self, column: Any) -> str:
        return f"column {column}" if self.names is None else f"column {self.names[column]!r}"

    def refuse_infinity(self, rows: np.ndarray) -> None:
        if np.isinf(rows).any():
            column = self.name(np.isinf(rows).any(0).argmax())
            raise ValueError(f"The data holds infinity in {column}. Use NaN for a missing cell.")


def check_weights(weight: Any, rows: int) -> np.ndarray:
    weight = np.asarray(1.0 if weight is None else weight)
    if weight.shape not in ((), (rows,)) or weight.dtype.kind not in "biuf":
        raise ValueError(f"The weights must be numbers of shape ({rows},), not {weight.shape}.")
    if not (weight.min() >= 0 and np.isfinite(weight.max())):
        raise ValueError("The weights must be finite and not negative.")
    return np.broadcast_to(weight, (rows,))


def _is_mapped(array: Any) -> bool:
    return array is not None and (
        isinstance(array, mmap.mmap) or _is_mapped(getattr(array, "base", None))
    )


def _float_type(rows: np.ndarray) -> Any:
    return np.float32 if rows.dtype in (np.float16, np.float32) else np.float64


def _join(pieces: list[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    return np.concatenate([p[0] for p in pieces]), np.concatenate([p[1] for p in pieces])
