"""One pass over a stream: each column's mean and variance, and a sample of the rows."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpretrain.core.data import Batch, Moments
from jaxpretrain.runtime.threads import in_threads, one_blas_thread
from jaxpretrain.solvers.streams.pieces import Piece, padded_size
from jaxpretrain.solvers.streams.stream import Stream

_BLOCK_NUMBERS = 2**15


class ColumnStatistics(NamedTuple):
    spread: Moments  # its root is one row, of deviations
    sample: Batch
    missing: bool  # whether any cell is NaN
    rows: int  # of positive weight


class _Columns(NamedTuple):
    """Over each column's cells that are not NaN: their weight, mean, and squares about it."""

    seen: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    def merge(self, other: "_Columns") -> "_Columns":
        seen, gap = self.seen + other.seen, other.mean - self.mean
        share = other.seen / np.where(seen > 0, seen, 1)
        squares = self.squares + other.squares + self.seen * share * gap * gap
        return _Columns(seen, self.mean + share * gap, squares)


class _Sample(NamedTuple):
    """The distinct rows of least hash, with their weights summed.

    That is a uniform sample which depends on neither the rows' order nor the batching, and which is
    the same for a repeated row as for a weighted one.
    """

    rows: np.ndarray
    weight: np.ndarray
    hashes: np.ndarray

    def merge(self, other: "_Sample", size: int) -> "_Sample":
        wanted = other.weight > 0
        if len(self.hashes) == size:
            wanted &= other.hashes <= self.hashes[-1]
        rows, weight, hashes = (
            np.concatenate([old, new[wanted]]) for old, new in zip(self, other, strict=True)
        )
        hashes, first, group = np.unique(hashes, return_index=True, return_inverse=True)
        return _Sample(rows[first[:size]], np.bincount(group, weight)[:size], hashes[:size])


def column_statistics(
    stream: Stream, sample_rows: int, earlier: Moments | None = None
) -> ColumnStatistics:
    """`earlier` stands in for the mean of a column that has no value here."""
    if earlier is not None:
        return _column_statistics(stream, sample_rows, earlier)
    if sample_rows not in stream.statistics:
        stream.statistics[sample_rows] = _column_statistics(stream, sample_rows, None)
    return stream.statistics[sample_rows]


def _column_statistics(
    stream: Stream, sample_rows: int, earlier: Moments | None
) -> ColumnStatistics:
    def describe(piece: Piece) -> tuple[_Columns, bool, _Sample]:
        complete = bool(np.isfinite(piece[0]).all())
        if not complete:
            stream.refuse_infinity(piece[0])
        return _columns(*piece, complete), complete, _Sample(*piece, _hash(piece[0]))

    columns = _Columns(*np.zeros((3, len(stream.first_row))))
    sample = _Sample(stream.first_row[None][:0], np.empty(0), np.empty(0, np.uint64))
    total, rows, missing = 0.0, 0, False
    with one_blas_thread():
        for own, complete, piece in in_threads(describe, stream.pieces()):
            columns, sample = columns.merge(own), sample.merge(piece, sample_rows)
            total, rows = total + piece.weight.sum(), rows + int(np.count_nonzero(piece.weight))
            missing |= not complete
    if not total:
        raise ValueError("Every weight is zero. At least one must be positive.")
    seen, mean, squares = columns
    if earlier is not None:
        mean, seen = np.where(seen > 0, mean, earlier.mean), np.where(seen > 0, seen, 1)
    if not seen.all():
        raise ValueError(f"Every cell of {stream.name(seen.argmin())} is NaN. Drop the column.")
    deviation = np.sqrt(np.maximum(squares, 0) / seen)
    centre, root = jax.device_put([mean.astype(stream.dtype), deviation[None].astype(stream.dtype)])
    order = np.lexsort(sample.rows.T[::-1])
    batch = stream.to_device(sample.rows[order], sample.weight[order], padded_size(len(order)))
    return ColumnStatistics(Moments(centre, root, total), batch, missing, rows)


def _columns(rows: np.ndarray, weight: np.ndarray, complete: bool) -> _Columns:
    # Sums about a value of the data keep their digits when the data lies far from zero.
    origin = rows[weight.argmax()] if complete else np.nan_to_num(np.fmax.reduce(rows))
    origin, (seen, sums, squares) = origin.astype(float), np.zeros((3, rows.shape[1]))
    block = max(_BLOCK_NUMBERS // rows.shape[1], 16)
    for start in range(0, len(rows), block):
        offsets, shares = rows[start : start + block] - origin, weight[start : start + block]
        if complete:
            seen += shares.sum()
        else:
            seen += shares @ ~np.isnan(offsets)
            offsets[np.isnan(offsets)] = 0
        sums += shares @ offsets
        squares += shares @ np.square(offsets, out=offsets)
    shift = sums / np.where(seen > 0, seen, 1)
    return _Columns(seen, np.where(seen > 0, origin + shift, 0), squares - sums * shift)


def _hash(rows: np.ndarray) -> np.ndarray:
    words = np.ascontiguousarray(rows + 0.0).view(np.uint32)
    factors: Any = np.random.default_rng(0).integers(2**63, size=words.shape[1], dtype=np.uint64)
    hashes = np.einsum("ij,j->i", words, 2 * factors + 1)
    return (hashes ^ (hashes >> np.uint64(32))) * factors[0]
