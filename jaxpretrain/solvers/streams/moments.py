"""The mean and the covariance of a stream's rows."""

import functools

import jax
import numpy as np

from jaxpretrain.core.data import Batch, Moments, sound_root
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.runtime.threads import in_threads, one_blas_thread
from jaxpretrain.solvers.streams.pieces import Piece
from jaxpretrain.solvers.streams.stream import Stream

# Total weight, mean, and scatter about the mean.
Sums = tuple[float, np.ndarray, np.ndarray]

_CACHE_BYTES = 2**20

_moments = bounded_jit()(Batch.moments)
merge_moments = bounded_jit()(Moments.merge)


def stream_moments(stream: Stream) -> Moments:
    """One pass; and a second, by QR, if the columns are nearly dependent or outnumber the rows."""
    # Rows that JAX would narrow to float32 go to the device, where that is checked.
    quick = len(stream.first_row) < stream.piece_size and stream.dtype == stream.first_row.dtype
    if quick and (moments := _by_products(stream)):
        return moments
    parts = (jax.block_until_ready(_moments(batch)) for batch in stream)
    return functools.reduce(merge_moments, parts)


def _by_products(stream: Stream) -> Moments | None:
    """On the host, where the rows are: BLAS forms half of X'X, and XLA would form all of it."""
    with one_blas_thread(), np.errstate(all="ignore"):
        count, mean, scatter = functools.reduce(_merge, in_threads(_sums, stream.pieces()))
        try:
            root = np.linalg.cholesky(covariance := scatter / count).T
        except np.linalg.LinAlgError:
            return None
    if not sound_root(root, covariance, stream.dtype):
        return None
    centre, upper = jax.device_put([mean.astype(stream.dtype), root.astype(stream.dtype)])
    return Moments(centre, upper, count)


def _sums(piece: Piece) -> Sums:
    rows, weight = piece
    width, count, weighted = rows.shape[1], weight.sum(), np.any(weight != 1)
    block = max(_CACHE_BYTES // rows[0].nbytes, 256)
    # A last column of ones makes the same product sum the rows.
    offsets, products = np.ones((block, width + 1), rows.dtype), np.zeros((width + 1, width + 1))
    with np.errstate(all="ignore"):
        # Sums about a row of the data keep their digits when the data lies far from zero.
        origin = np.median(rows[np.flatnonzero(weight)[:5]], axis=0) if count else rows[0]
        for start in range(0, len(rows), block):
            part = offsets[: len(rows) - start]
            np.subtract(rows[start : start + block], origin, out=part[:, :width])
            if weighted:
                part = part * np.sqrt(weight[start : start + block, None], dtype=rows.dtype)
            products += part.T @ part
        shift = products[width, :width] / (count or 1)
        return count, origin + shift, products[:width, :width] - count * np.outer(shift, shift)


def _merge(first: Sums, second: Sums) -> Sums:
    count, gap = first[0] + second[0], second[1] - first[1]
    share = second[0] / (count or 1)
    scatter = first[2] + second[2] + first[0] * share * np.outer(gap, gap)
    return count, first[1] + share * gap, scatter
