"""Variance floors that follow the data's scale."""

import jax.numpy as jnp

from jaxpretrain.core.data import Data
from jaxpretrain.core.struct import Array, Scalar


def column_scales(variance: Array) -> Array:
    """Each column's variance. A constant column borrows the least of the others, or 1."""
    least = jnp.min(jnp.where(variance > 0, variance, jnp.inf))
    return jnp.where(variance > 0, variance, jnp.where(jnp.isfinite(least), least, 1))


def variance_floors(data: Data, share: Scalar) -> Array:
    """`share` of each column's variance: (d,)."""
    return share * column_scales(data.variance())


def on_floor(log_variance: Array, floor: Array) -> Array:
    return log_variance <= jnp.log(floor) + 0.01


def no_floors(like: Array) -> Array:
    """Floors that only keep a variance positive."""
    return jnp.full_like(like, jnp.finfo(like.dtype).tiny ** 0.25)
