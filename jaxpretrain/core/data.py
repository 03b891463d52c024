"""What a fit sees: weighted rows, or their moments."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpretrain.core import lapack
from jaxpretrain.core.checks import as_array, as_floats, concrete
from jaxpretrain.core.devices import local_devices, on_cpu, row_sharding
from jaxpretrain.core.numerics import divide, epsilon, precise, unless
from jaxpretrain.core.struct import Array, PyTree, Scalar, Struct

T = TypeVar("T")

_ACCELERATOR_NUMBERS = 2**26


class Moments(Struct):
    """The sufficient statistics of Gaussian rows.

    Attributes:
        mean: (d,).
        root: (k, d), with root' root the covariance about the mean, divided by `count`.
        count: the number of rows, or their total weight.
    """

    mean: Array
    root: Array
    count: Scalar

    @property
    def rows(self) -> PyTree:
        raise ValueError(
            "This model or solver needs rows, and was given their moments. Pass the rows; "
            "in a factor sweep, set draw='rows'."
        )

    weight = rows

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.mean.shape

    def moments(self) -> "Moments":
        return self

    def variance(self) -> Array:
        return jnp.sum(self.root**2, axis=0)

    @precise
    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows together."""
        count = self.count + other.count
        share = divide(jnp.asarray(other.count, self.mean.dtype), jnp.asarray(count))
        gap = other.mean - self.mean
        root = jnp.vstack(
            [
                jnp.sqrt(1 - share) * self.root,
                jnp.sqrt(share) * other.root,
                jnp.sqrt(share * (1 - share)) * gap,
            ]
        )
        if len(root) > len(gap):
            root = lapack.triangle(root)
        return Moments(self.mean + share * gap, root, count)


class Batch(Struct):
    """Weighted rows. A weight of k counts as k copies of its row.

    Attributes:
        rows: an array, or a tuple of arrays, with one entry a row along the first axis.
        weight: (rows,), not negative.
    """

    rows: PyTree
    weight: Array

    @property
    def size(self) -> int:
        return len(self.weight)

    @property
    def count(self) -> Array:
        return jnp.sum(self.weight)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return jax.tree.leaves(self.rows)[0].shape[1:]

    @precise
    def average(self, values: Array) -> Array:
        """The weighted mean of `values` over its first axis."""
        share = divide(self.weight, self.count)
        return jnp.tensordot(share.astype(jnp.result_type(values, 1.0)), values, 1)

    def take(self, indices: Array) -> "Batch":
        return jax.tree.map(lambda leaf: leaf[indices], self)

    def subsample(self, key: Array, size: int) -> "Batch":
        """At most `size` rows that stand for all of them."""
        if self.size <= size:
            return self
        # One draw from each of `size` strata of equal weight.
        jitter = jax.random.uniform(key, (size,), self.weight.dtype)
        edges = jnp.cumsum(self.weight)
        chosen = jnp.searchsorted(edges, (jnp.arange(size) + jitter) / size * edges[-1], "right")
        rows = self.take(jnp.minimum(chosen, self.size - 1)).rows
        return Batch(rows, jnp.full(size, self.count / size))

    def accumulate(self, total_of: Callable[["Batch"], T], chunk: int, when: Any = True) -> T:
        """Sum `total_of` over chunks of rows, to bound memory; zeros, at no cost, unless `when`."""
        chunks: Any = -(-self.size // chunk)
        chunk = -(-self.size // chunks)

        def part(index: Any) -> T:
            # The last chunk overlaps its neighbour, since padding would copy the data.
            start = jnp.minimum(index * chunk, self.size - chunk)
            piece = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, chunk), self)
            fresh = start + jnp.arange(chunk) >= index * chunk
            return total_of(Batch(piece.rows, piece.weight * fresh))

        if when is not True:
            # The loop's length is traced anyway, so it may as well stop before trailing padding.
            used = jnp.max(jnp.where(self.weight != 0, jnp.arange(self.size) + 1, 0))
            chunks = -(-used // chunk) * when
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, 0))
        return lax.fori_loop(
            0, chunks, lambda index, total: jax.tree.map(jnp.add, total, part(index)), zeros
        )

    def mean(self) -> Array:
        """Each column's weighted mean over its cells that are not NaN."""
        seen = ~jnp.isnan(self.rows)
        # Sums about a row of the data keep their digits when the data lies far from zero.
        origin = lax.stop_gradient(jnp.nan_to_num(self.rows[jnp.argmax(self.weight)]))
        offsets = jnp.where(seen, self.rows - origin, 0)
        return origin + divide(self.average(offsets), self.average(seen.astype(origin.dtype)))

    def variance(self) -> Array:
        """Each column's weighted variance over its cells that are not NaN."""
        seen = ~jnp.isnan(self.rows)
        squares = jnp.where(seen, self.rows - self.mean(), 0) ** 2
        return divide(self.average(squares), self.average(seen.astype(squares.dtype)))

    @precise
    def moments(self) -> Moments:
        """The mean and a root of the covariance of rows of shape (m, d). Not differentiable."""
        origin = self.rows[jnp.argmax(self.weight)]
        offset = self.average(self.rows - origin)
        scaled = jnp.sqrt(divide(self.weight, self.count))[:, None] * (self.rows - origin - offset)
        root = scaled
        if self.size > len(origin):
            covariance = scaled.T @ scaled
            root = lapack.cholesky(covariance).T
            root = unless(sound_root(root, covariance, root.dtype), root, lapack.triangle, scaled)
        return Moments(origin + offset, root, self.count)


Data = Batch | Moments


def chunk_rows(numbers_a_row: int, on_a_cpu: int) -> int:
    """A chunk for `Batch.accumulate`. An accelerator's is as large as it can spare memory for."""
    return on_a_cpu if on_cpu() else max(on_a_cpu, _ACCELERATOR_NUMBERS // numbers_a_row)


def sound_root(root: Any, covariance: Any, dtype: Any) -> Any:
    """Whether a Cholesky root kept half its digits. If not, QR of the rows does better."""
    return (root.diagonal() ** 2 > epsilon(dtype) ** 0.5 * covariance.diagonal()).all()


def as_data(rows: Any, weight: Any = None, names: tuple[str, str] = ("data", "weight")) -> Data:
    """Check rows and weights and wrap them. `names` are the caller's words for the two."""
    if isinstance(rows, Data):
        if weight is not None:
            raise ValueError(f"{names[0]} carries its own weights: leave {names[1]} out.")
        return rows
    rows = jax.tree.map(
        lambda leaf: as_array(names[0], leaf),
        rows,
        is_leaf=lambda node: isinstance(node, list),
    )
    leaves = jax.tree.leaves(rows)
    sizes = [len(leaf) if leaf.ndim else 0 for leaf in leaves]
    if len(set(sizes)) > 1:
        raise ValueError(f"The arrays of {names[0]} must have equally many rows, not {sizes}.")
    if not sizes or not sizes[0]:
        raise ValueError(f"{names[0]} has no rows.")
    dtype = jnp.result_type(*leaves, jnp.float32)
    if weight is None:
        return Batch(rows, jnp.ones(sizes[0], dtype))
    weight = as_floats(names[1], weight).astype(dtype)
    if weight.shape != (sizes[0],):
        raise ValueError(f"{names[1]} must have shape ({sizes[0]},), not {weight.shape}.")
    if concrete(weight) and (np.any(np.asarray(weight) < 0) or not np.any(np.asarray(weight))):
        raise ValueError(f"{names[1]} must not be negative, nor zero for every row.")
    # Traced weights cannot raise; NaN turns them into a failed status.
    return Batch(rows, jnp.where((weight >= 0) & jnp.any(weight > 0), weight, jnp.nan))


def shard_rows(rows: Any, weight: Any = None, *, devices: Sequence[Any] | None = None) -> Batch:
    """Deal rows out among devices, by default the local ones, for `solve`. Not under jit.

    Each device then sums the statistics or the gradients of its own rows, and only sums travel.
    """
    devices = devices or local_devices()
    # Checked on the host's side, since the whole may not fit on one accelerator.
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        data = as_data(rows, weight)
        data = Batch(data.rows, data.weight)
        if extra := -data.size % len(devices):
            order = jnp.arange(data.size + extra) % data.size
            data = Batch(data.take(order).rows, jnp.pad(data.weight, (0, extra)))
    return jax.device_put(data, row_sharding(devices))
