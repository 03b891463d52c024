"""Partitions of the rows for EM to start from."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import divide
from jaxpretrain.core.struct import Array
from jaxpretrain.native import starts as native
from jaxpretrain.native.mixture import Form, fused_pass
from jaxpretrain.native.reference import prefer
from jaxpretrain.numerics import lapack

STARTS = ("merge", "kmeans", "kmeans++", "random")
_SURPLUS = 4
_LLOYD_STEPS, _MERGE_STEPS = 8, 3


def partition(key: Array, x: Array, weight: Array, count: int, start: str) -> Array:
    """Each centred row's cluster, as one-hot rows (m, count).

    k-means with K centres often leaves two in one cluster and none in another, and EM cannot undo
    that. "merge" places 4K, so that every cluster gets one, and joins them until K are left.
    """
    if start == "random":
        chosen = jax.random.choice(key, len(x), (count,), replace=False, p=weight / weight.sum())
        return _assign(x, x[chosen]).T
    centres = _spread_seeds(key, x, weight, count * _SURPLUS if start == "merge" else count)
    if start == "merge":
        kernel, reference = (
            functools.partial(merge, count=count) for merge in (native.merge, _merge)
        )
        centres = prefer(kernel, reference, *lloyd(x, weight, centres, _MERGE_STEPS))
    if start != "kmeans++":
        centres = lloyd(x, weight, centres, _MERGE_STEPS if start == "merge" else _LLOYD_STEPS)[0]
    return _assign(x, centres).T


def least_gaussian_view(x: Array, share: Array) -> Array:
    """Whiten centred rows, then stretch the directions whose kurtosis hints at clusters."""
    values, vectors = lapack.eigh((x.T * share) @ x)
    white = x @ (vectors / jnp.sqrt(jnp.maximum(values, 1e-4)))
    values, vectors = lapack.eigh((white.T * (share * jnp.sum(white**2, axis=1))) @ white)
    # Two even clusters have negative excess kurtosis; a long tail, which is no cluster, positive.
    return white @ (vectors * jnp.sqrt(1 + 3 * jnp.clip(x.shape[1] + 2 - values, 0, 2)))


def _assign(x: Array, centres: Array) -> Array:
    """One-hot columns (count, m). Two plain reductions vectorise over rows, and argmax does not."""
    scores = centres @ x.T - jnp.sum(centres**2, axis=1, keepdims=True) / 2
    index = jnp.arange(len(centres), dtype=x.dtype)[:, None]
    nearest = jnp.min(jnp.where(scores >= jnp.max(scores, axis=0), index, jnp.inf), axis=0)
    return (index == nearest).astype(x.dtype)


def _spread_seeds(key: Array, x: Array, weight: Array, count: int) -> Array:
    """k-means++: draw each seed with odds of its squared distance from the seeds before it."""
    uniforms = jax.random.uniform(key, (count,), x.dtype)
    return prefer(native.spread_seeds, _seeds_from, x, weight, uniforms)


def _seeds_from(x: Array, weight: Array, uniforms: Array) -> Array:
    def draw(nearest: Array, uniform: Array) -> tuple[Array, Array]:
        edges = jnp.cumsum(weight * jnp.where(jnp.isinf(nearest), 1, nearest))
        seed = x[jnp.minimum(jnp.sum(edges <= uniform * edges[-1]), len(x) - 1)]
        return jnp.clip(lengths - 2 * (seed @ columns) + seed @ seed, 0, nearest), seed

    lengths, columns = jnp.sum(x**2, axis=1), x.T
    return lax.scan(draw, jnp.full(len(x), jnp.inf, x.dtype), uniforms)[1]


def lloyd(
    x: Array, weight: Array, centres: Array, steps: int = _LLOYD_STEPS
) -> tuple[Array, Array]:
    """Centres and their masses after a few steps of k-means."""

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        mass, sums = prefer(_fused_sums, _cluster_sums, x, weight, state[0])
        return jnp.where(mass[:, None] > 0, divide(sums, mass[:, None]), state[0]), mass

    return lax.fori_loop(0, steps, step, (centres, jnp.zeros(len(centres), x.dtype)))


def _cluster_sums(x: Array, weight: Array, centres: Array) -> tuple[Array, Array]:
    """The mass (count,) and the sum (count, d) of the rows nearest to each centre."""
    responsibilities = _assign(x, centres) * weight
    return jnp.sum(responsibilities, axis=1), responsibilities @ x


def _fused_sums(x: Array, weight: Array, centres: Array) -> tuple[Array, Array]:
    coefficients = jnp.vstack([-jnp.sum(centres**2, axis=1) / 2, centres.T])
    sums = fused_pass(Form.NEAREST, Batch(x, weight), jnp.zeros_like(x[0]), coefficients)[1]
    return sums[0], sums[1:].T


def _merge(centres: Array, mass: Array, count: int) -> Array:
    """Join the pair that adds least to the sum of squares (Ward's rule), until `count` are left."""
    index = jnp.arange(len(centres))

    def costs_from(one: Array, centres: Array, mass: Array, alive: Array) -> Array:
        cost = divide(mass * mass[one], mass + mass[one]) * jnp.sum(
            (centres - centres[one]) ** 2, 1
        )
        return jnp.where(alive & (index != one), cost, jnp.inf)

    def join(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        centres, mass, alive, costs = state
        kept, gone = jnp.divmod(jnp.argmin(costs), len(index))
        total = mass[kept] + mass[gone]
        centres = centres.at[kept].add(divide(mass[gone], total) * (centres[gone] - centres[kept]))
        mass, alive = mass.at[kept].set(total), alive.at[gone].set(False)
        row = costs_from(kept, centres, mass, alive)
        costs = costs.at[kept].set(row).at[:, kept].set(row)
        return centres, mass, alive, costs.at[gone].set(jnp.inf).at[:, gone].set(jnp.inf)

    alive = jnp.ones(len(index), bool)
    costs = lax.map(lambda one: costs_from(one, centres, mass, alive), index)
    centres, _, alive, _ = lax.fori_loop(0, len(index) - count, join, (centres, mass, alive, costs))
    return centres[jnp.nonzero(alive, size=count)[0]]
