"""Smooth functions on the data, from many small mixtures.

Two rows are neighbours if the mixtures tend to put them in one cluster. Stacking every mixture's
softened posteriors, each divided by the root of its cluster's mass, gives a matrix P for which P P'
is a random walk between neighbours. Its leading eigenfunctions vary slowly within a connected
group of rows, however the group is bent. Unlike a graph of nearest neighbours, this extends to new
rows and costs time linear in their number.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import divide
from jaxpretrain.core.struct import Array
from jaxpretrain.models.mixture.starts import lloyd
from jaxpretrain.numerics import lapack
from jaxpretrain.numerics.principal import leading_eigenpairs

_FEWEST_CLUSTERS, _MOST_CLUSTERS, _ROWS_A_CLUSTER = 100, 500, 2.5
# Posteriors are softened to this share of the usual gap between a row's two nearest centres.
_SOFTNESS = 0.3
# The chance that the walk goes on after each step.
_PERSISTENCE = 0.98
# How strongly the slowest functions are favoured; 1/2 would give the walk's own kernel.
_SMOOTHNESS = 0.75
_DISCONNECTED_GAP = 5e-4
_SLOWEST, _GAP = 8, 0.01
_FAR = 1e8
_CHUNK_ROWS, _CENTRE_ROWS = 1024, 4096


class Eigenmap(NamedTuple):
    centres: Array  # (members, clusters, width); a member's unused centres lie far away
    temperatures: Array  # (members,)
    slots: Array  # which of the flattened centres can be in use
    offset: Array
    projection: Array

    def posteriors(self, x: Array) -> Array:
        distances = jax.vmap(squared_distances, (None, 0))(x, self.centres)
        return jax.nn.softmax(-distances / self.temperatures[:, None]).ravel()[self.slots]

    def __call__(self, x: Array) -> Array:
        """The eigenfunctions at one row, scaled to length 1."""
        members, clusters, _ = self.centres.shape
        blank = jnp.zeros((members * clusters, self.projection.shape[1]), self.projection.dtype)
        projections = blank.at[self.slots].set(self.projection).reshape(members, clusters, -1)

        # A member at a time stays in the cache, and is twice as fast as `posteriors`.
        def add(values: Array, member: tuple[Array, Array, Array]) -> tuple[Array, None]:
            centres, temperature, projection = member
            logits = (2 * centres @ x - jnp.sum(centres**2, axis=1)) / temperature
            odds = jnp.exp(jnp.maximum(logits - jnp.max(logits), -50))
            return values + odds @ projection / jnp.sum(odds), None

        start = (-self.offset @ self.projection).astype(jnp.result_type(x, self.projection))
        values, _ = lax.scan(add, start, (self.centres, self.temperatures, projections))
        return values * lax.rsqrt(values @ values + 1e-12)


def squared_distances(x: Array, centres: Array) -> Array:
    return jnp.maximum(x @ x - 2 * centres @ x + jnp.sum(centres**2, axis=1), 0)


def _cluster_counts(rows: Array | np.int64, members: int) -> Any:
    """Traced for a traced number of rows; for a NumPy one, known in time to set shapes."""
    most = (rows / _ROWS_A_CLUSTER).clip(2, _MOST_CLUSTERS)
    fewest = (most / 4).clip(2, _FEWEST_CLUSTERS)
    return (most * (fewest / most) ** np.linspace(0, 1, members)).round().astype(int)


def fit_eigenmap(
    key: Array,
    data: Batch,
    members: int,
    size: int,
    padding_invariant: bool = False,
    component_weight: float = 0,
) -> tuple[Eigenmap, Array]:
    """Fit `members` mixtures in one vmapped call, and keep up to `size` eigenfunctions.

    Args:
        padding_invariant: whether rows of weight zero at the end must change no draw.
        component_weight: the extra weight of nearly disconnected components of the graph.
    """
    # A sample places the centres; every row then weighs in on the graph between them.
    sample, dtype = data.subsample(jax.random.fold_in(key, 1), _CENTRE_ROWS), data.rows.dtype
    room = _cluster_counts(np.int64(data.size), members)
    slots = np.flatnonzero(np.arange(room[0]) < room[:, None])
    counts = jnp.minimum(_cluster_counts(jnp.sum(data.weight > 0), members), room)

    def fit_member(gumbel: Array, count: Array) -> tuple[Array, Array]:
        # Seeds by the Gumbel-top-k trick, then hard EM in float32: a partition needs few digits.
        rows, weight = sample.rows.astype(jnp.float32), sample.weight.astype(jnp.float32)
        seeds = rows[lax.top_k(gumbel + jnp.log(weight), min(room[0], sample.size))[1]]
        seeds = jnp.pad(seeds, ((0, room[0] - len(seeds)), (0, 0)))
        centres, mass = lloyd(
            rows, weight, jnp.where(jnp.arange(room[0])[:, None] < count, seeds, _FAR)
        )
        centres = jnp.where(mass[:, None] > 0, centres, _FAR)
        distances = jax.vmap(squared_distances, (0, None))(rows, centres)
        nearest = jnp.min(distances, axis=1, keepdims=True)
        gaps = jnp.min(jnp.where(distances > nearest, distances, jnp.inf), axis=1) - nearest[:, 0]
        gap = sample.average(jnp.where(gaps < _FAR, gaps, 0).astype(dtype))
        return centres.astype(dtype), jnp.where(gap > 0, _SOFTNESS * gap, 1)

    gumbel = jax.random.gumbel(key, (members, sample.size), jnp.float32)
    gumbel = gumbel.reshape(-1, members).T if padding_invariant else gumbel
    blank = jnp.zeros(len(slots), dtype)
    eigenmap = Eigenmap(*jax.vmap(fit_member)(gumbel, counts), jnp.asarray(slots), blank, blank)

    def overlaps(batch: Batch) -> Array:
        scaled = jnp.sqrt(batch.weight / data.count)[:, None] * jax.vmap(eigenmap.posteriors)(
            batch.rows
        )
        return scaled.astype(jnp.float32).T @ scaled.astype(jnp.float32)

    overlap = data.accumulate(overlaps, _CHUNK_ROWS)
    # Negligible, and their products would be subnormal numbers, which LAPACK is slow on.
    overlap = jnp.where(overlap < 1e-15, 0, overlap)
    # Each mixture's posteriors sum to 1, so a row of `overlap` sums to members x its cluster's
    # mass.
    degree = jnp.sum(overlap, axis=1)
    scale, mass = divide(jnp.ones_like(degree), jnp.sqrt(degree)), degree / members
    walk = scale[:, None] * (overlap - jnp.outer(mass, mass)) * scale
    # Random Fourier features of the centres: a start that padding does not change.
    centres = eigenmap.centres.reshape(-1, data.rows.shape[1])[slots]
    waves = jax.random.normal(key, (centres.shape[1] + 1, min(size, len(walk))), walk.dtype)
    phases = centres @ waves[1:] * lax.rsqrt(jnp.mean(eigenmap.temperatures)) + waves[0]
    start = jnp.where(degree[:, None] > 0, jnp.cos(phases), 0).astype(walk.dtype)
    values, vectors = leading_eigenpairs(lambda basis: walk @ basis, start, power=3)
    values = jnp.minimum(values, 1)
    projection = (
        scale[:, None] * vectors * (values > 1e-5) * (1 - _PERSISTENCE * values) ** -_SMOOTHNESS
    )
    projection *= 1 + component_weight / (1 + (1 - values) / _DISCONNECTED_GAP)
    eigenmap = eigenmap._replace(offset=mass.astype(dtype), projection=projection.astype(dtype))
    return eigenmap, _cluster_strength(walk, values, degree, centres)


def _cluster_strength(walk: Array, values: Array, degree: Array, centres: Array) -> Array:
    """How much more slowly the walk leaves its slowest functions than it leaves linear ones.

    On one blob the slowest functions are linear, and this is about 1. It is large for clusters, and
    for a curved manifold. Both sides average the few slowest functions, as Rayleigh quotients.
    """
    centres = jnp.where(degree[:, None] > 0, centres, 0).astype(walk.dtype)
    linear = jnp.sqrt(degree)[:, None] * (centres - degree @ centres / jnp.sum(degree))
    variances, axes = lapack.eigh(linear.T @ linear)
    count = min(_SLOWEST, len(variances), len(values))
    real = variances[::-1][:count] > 1e-4 * variances[-1]
    basis = linear @ axes[:, ::-1][:, :count]
    quotients = divide(jnp.sum(basis * (walk @ basis), axis=0), jnp.sum(basis**2, axis=0))
    return divide(real @ (1 - quotients + _GAP), real @ (1 - values[:count] + _GAP))
