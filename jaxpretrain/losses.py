"""Losses, as pure functions of arrays."""

import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxpretrain.core.struct import Array

__all__ = ["contrastive_level", "factor_level", "truncated_squared", "zero_one"]


def truncated_squared(prediction: ArrayLike, y: ArrayLike, level: ArrayLike) -> Array:
    """min((y - prediction)^2, level), elementwise.

    >>> truncated_squared(0.0, jnp.array([1.0, 3.0]), level=4.0).tolist()
    [1.0, 4.0]
    """
    return jnp.minimum(jnp.subtract(y, prediction) ** 2, level)


def zero_one(prediction: ArrayLike, y: ArrayLike) -> Array:
    """1 where prediction != y, else 0, elementwise.

    >>> zero_one(jnp.array([0, 2]), jnp.array([0, 1])).tolist()
    [0.0, 1.0]
    """
    return jnp.not_equal(prediction, y).astype(jnp.float32)


def factor_level(bound: ArrayLike, n: ArrayLike) -> Array:
    """Theorem 4.3's truncation level for n labels: L = (D^2 + 1)^3 log n.

    >>> round(float(factor_level(2.0, 50)))
    489
    """
    return (jnp.square(bound) + 1) ** 3 * jnp.log(n)


def contrastive_level(bound: ArrayLike, n: ArrayLike) -> Array:
    """Theorem 6.2's truncation level for n labels: L = 36 (D^2 + 1) log n.

    >>> round(float(contrastive_level(2.0, 50)))
    704
    """
    return 36 * (jnp.square(bound) + 1) * jnp.log(n)
