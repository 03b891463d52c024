"""From a guess at each row's cluster to a mixture of factor analysers."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import divide
from jaxpretrain.core.types import Key
from jaxpretrain.models.factor_mixture.statistics import FactorMixtureParams
from jaxpretrain.models.mixture.starts import partition
from jaxpretrain.numerics import lapack
from jaxpretrain.numerics.linalg import fixed_block
from jaxpretrain.runtime.lanes import map_lanes

_POWER_STEPS = 4
_LEAST_NOISE = 1e-3


def leading_axes(root: Float[Array, "n d"], count: int) -> Float[Array, "d count"]:
    """Orthonormal columns that span about the most variance: close enough for a start."""
    block = fixed_block(root.shape[1], count, root.dtype)
    return lax.fori_loop(0, _POWER_STEPS, lambda _, b: lapack.qr(root.T @ (root @ b))[0], block)


def from_memberships(
    data: Batch, memberships: Float[Array, "n K"], rank: int
) -> FactorMixtureParams:
    """Each cluster's principal axes, with one noise variance for all, from complete rows."""
    responsibilities = (memberships.T + 1e-3 / memberships.shape[1]) * data.weight / data.count

    def describe(share: Float[Array, " n"]) -> tuple[Array, ...]:
        share = divide(share, jnp.sum(share))
        mean = share @ data.rows
        root = jnp.sqrt(share)[:, None] * (data.rows - mean)
        axes = leading_axes(root, rank)
        values, turn = lapack.eigh((root @ axes).T @ (root @ axes))
        return mean, axes @ turn * jnp.sqrt(jnp.maximum(values, 0)), jnp.sum(root**2), values.sum()

    means, loadings, total, explained = map_lanes(describe, responsibilities)
    weights = jnp.sum(responsibilities, axis=1)
    noise = jnp.maximum(weights @ (total - explained), _LEAST_NOISE * weights @ total)
    noise = jnp.where(noise > 0, noise / means.shape[1], 1)
    return FactorMixtureParams(jnp.log(weights), means, loadings, jnp.log(noise)[None, None])


def competing_starts(
    key: Key, data: Batch, components: int, rank: int, tries: int
) -> FactorMixtureParams:
    """k-means finds clusters that lie apart. Flats that cross need EM, from random cells."""
    x, (merge_key, cell_key) = data.rows, jax.random.split(key)
    uniforms = jax.random.uniform(cell_key, (tries, components), x.dtype) * data.count
    centres = x[jnp.minimum(jnp.searchsorted(jnp.cumsum(data.weight), uniforms), len(x) - 1)]
    nearest = jnp.argmax(centres @ x.T - jnp.sum(centres**2, axis=2, keepdims=True) / 2, axis=1)
    cells = jax.nn.one_hot(nearest, components, dtype=x.dtype)
    cells = cells.at[0].set(partition(merge_key, x, data.weight, components, "merge"))
    return lax.map(lambda one: from_memberships(data, one, rank), cells)
