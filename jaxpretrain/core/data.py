"""What a fit sees: weighted rows, or their moments."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpretrain.core.checks import as_array, as_floats, concrete
from jaxpretrain.core.decompositions import cholesky, triangle
from jaxpretrain.core.devices import (
    Device,
    host_device,
    local_devices,
    on_cpu,
    row_sharding,
    sum_over_shards,
)
from jaxpretrain.core.floats import divide, epsilon, precise, unless
from jaxpretrain.core.struct import Array, PyTree, Scalar, Struct
from jaxpretrain.core.types import DType, Flag, Unlabeled, Weights

T = TypeVar("T")

_CPU_NUMBERS, _ACCELERATOR_NUMBERS = 2**17, 2**26


class Moments(Struct):
    """The sufficient statistics of Gaussian rows.

    Attributes:
        mean: (d,).
        root: (k, d), with root' root the covariance about the mean, divided by `count`.
        count: the number of rows, or their total weight.

    >>> jp.Moments(jnp.zeros(2), jnp.array([[1.0, 0.0], [0.0, 2.0]]), 100).variance().tolist()
    [1.0, 4.0]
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

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(
            f"Moments have no {name!r}: they are not rows. Pass the rows; in a factor sweep, set "
            "draw='rows'."
        )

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
            root = triangle(root)
        return Moments(self.mean + share * gap, root, count)


class Batch(Struct):
    """Weighted rows. A weight of k counts as k copies of its row.

    Attributes:
        rows: an array, or a tuple of arrays, with one entry a row along the first axis.
        weight: (rows,), not negative.

    >>> float(jp.Batch(jnp.zeros((2, 1)), jnp.array([3.0, 1.0])).average(jnp.array([0.0, 1.0])))
    0.25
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

    def accumulate(self, total_of: Callable[["Batch"], T], chunk: int, when: Flag = True) -> T:
        """Sum `total_of` over chunks of rows, to bound memory; zeros, at no cost, unless `when`."""
        chunks: Any = -(-self.size // chunk)
        chunk = -(-self.size // chunks)

        def part(index: int | np.integer) -> T:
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

    @precise
    def mean_of(
        self, total_of: Callable[[PyTree, "Batch"], T], params: PyTree, numbers_a_row: int
    ) -> T:
        """`total_of(params, batch)`, a weighted sum over rows, for weights that sum to 1.

        Many rows are taken in chunks, each device its own, so that no copy of the data is made.
        """
        normalised = Batch(self.rows, divide(self.weight, self.count))
        chunk = chunk_rows(numbers_a_row, _CPU_NUMBERS, least=256)
        if self.size <= 4 * chunk:
            return total_of(params, normalised)
        return _in_chunks(total_of, chunk, params, normalised)

    def _seen_mean(self, origin: Array, power: int) -> Array:
        """Each column's weighted mean of (x - origin)^power, over its cells that are not NaN."""

        def sums(origin: Array, part: Batch) -> tuple[Array, Array]:
            seen, share = ~jnp.isnan(part.rows), part.weight.astype(jnp.result_type(origin, 1.0))
            values = jnp.where(seen, part.rows - origin, 0) ** power
            return jnp.tensordot(share, values, 1), jnp.tensordot(share, seen, 1)

        return divide(*self.mean_of(sums, origin, origin.size))

    def mean(self) -> Array:
        """Each column's weighted mean over its cells that are not NaN."""
        # Sums about a row of the data keep their digits when the data lies far from zero.
        origin = lax.stop_gradient(jnp.nan_to_num(self.rows[jnp.argmax(self.weight)]))
        return origin + self._seen_mean(origin, 1)

    def variance(self) -> Array:
        """Each column's weighted variance over its cells that are not NaN."""
        return self._seen_mean(self.mean(), 2)

    @precise
    def moments(self) -> Moments:
        """The mean and a root of the covariance of rows of shape (m, d). Not differentiable."""
        origin = self.rows[jnp.argmax(self.weight)]
        offset = self.mean_of(lambda at, part: part.weight @ (part.rows - at), origin, len(origin))

        def scaled(centre: tuple[Array, Array], part: Batch) -> Array:
            return jnp.sqrt(part.weight)[:, None] * (part.rows - centre[0] - centre[1])

        def scatter(centre: tuple[Array, Array], part: Batch) -> Array:
            rows = scaled(centre, part)
            return rows.T @ rows

        def whole(share: Array) -> Array:
            return scaled((origin, offset), Batch(self.rows, share))

        share = divide(self.weight, self.count)
        if self.size <= len(origin):
            return Moments(origin + offset, whole(share), self.count)
        covariance = self.mean_of(scatter, (origin, offset), len(origin))
        root = cholesky(covariance).T
        sound = sound_root(root, covariance, root.dtype)
        root = unless(sound, root, lambda share: triangle(whole(share)), share)
        return Moments(origin + offset, root, self.count)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _in_chunks(total_of: Callable[..., T], chunk: int, params: PyTree, data: Batch) -> T:
    def of_shard(params: PyTree, own: Batch) -> T:
        return own.accumulate(functools.partial(total_of, params), chunk)

    return sum_over_shards(precise(of_shard), params, data)


@_in_chunks.defjvp
def _in_chunks_jvp(
    total_of: Callable[..., T], chunk: int, primals: PyTree, tangents: PyTree
) -> tuple[T, T]:
    # Going back through the loop would touch the whole gradient once for each chunk.
    return jax.jvp(precise(total_of), primals, tangents)


Data = Batch | Moments


def chunk_rows(numbers_a_row: int, cpu_numbers: int, least: int) -> int:
    """A chunk for `Batch.accumulate`. An accelerator's is as large as it can spare memory for."""
    return max(least, (cpu_numbers if on_cpu() else _ACCELERATOR_NUMBERS) // numbers_a_row)


def rows_at_once(numbers_a_row: int) -> int:
    """A chunk of a row-wise map: what fits a CPU's cache, and far more on an accelerator."""
    return 512 if on_cpu() else max(512, _ACCELERATOR_NUMBERS // numbers_a_row)


def sound_root(root: Array | np.ndarray, covariance: Array | np.ndarray, dtype: DType) -> Flag:
    """Whether a Cholesky root kept half its digits. If not, QR of the rows does better."""
    return (root.diagonal() ** 2 > epsilon(dtype) ** 0.5 * covariance.diagonal()).all()


def as_data(
    rows: Unlabeled, weight: Weights | None = None, names: tuple[str, str] = ("data", "weight")
) -> Data:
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
    if concrete(weight):
        if np.any(np.asarray(weight) < 0) or not np.any(np.asarray(weight)):
            raise ValueError(f"{names[1]} must not be negative, nor zero for every row.")
        return Batch(rows, weight)
    # Traced weights cannot raise; NaN turns them into a failed status.
    return Batch(rows, jnp.where((weight >= 0) & jnp.any(weight > 0), weight, jnp.nan))


def shard_rows(
    rows: Unlabeled, weight: Weights | None = None, *, devices: Sequence[Device] | None = None
) -> Batch:
    """Return a `Batch` for `solve`, dealt out among devices, by default all. Not under jit.

    Each device then sums the statistics or the gradients of its own rows, and only sums travel.

    >>> float(jp.shard_rows(np.ones((5, 2))).count)
    5.0
    """
    devices = devices or local_devices()
    # Checked on the host's side, since the whole may not fit on one accelerator.
    with jax.default_device(host_device() or devices[0]):
        data = as_data(rows, weight)
        data = Batch(data.rows, data.weight)
        if extra := -data.size % len(devices):
            order = jnp.arange(data.size + extra) % data.size
            data = Batch(data.take(order).rows, jnp.pad(data.weight, (0, extra)))
    return jax.device_put(data, row_sharding(devices))
