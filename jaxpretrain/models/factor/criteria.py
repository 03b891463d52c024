"""What a rotation minimises. Each criterion maps rotated loadings L (d, r) to a number."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.types import Value

Loadings = Float[Array, "d r"]
Criterion = Callable[[Loadings], Value]

_GEOMIN_OFFSET = 0.01


def varimax(loadings: Loadings) -> Value:
    """-sum_j Var_i(L_ij^2)."""
    return -jnp.sum(jnp.var(loadings**2, axis=0))


def quartimax(loadings: Loadings) -> Value:
    """-sum_ij L_ij^4 / 4."""
    return -jnp.sum(loadings**4) / 4


def oblimin(loadings: Loadings) -> Value:
    """sum_i sum_{j < k} L_ij^2 L_ik^2 / 2: direct oblimin with gamma = 0, or quartimin."""
    squares = loadings**2
    return jnp.sum(squares * (jnp.sum(squares, axis=1, keepdims=True) - squares)) / 4


def geomin(loadings: Loadings) -> Value:
    """sum_i (prod_j (L_ij^2 + 0.01))^(1 / r)."""
    return jnp.sum(jnp.exp(jnp.mean(jnp.log(loadings**2 + _GEOMIN_OFFSET), axis=1)))


def principal(loadings: Loadings) -> Value:
    """-sum_j (sum_i L_ij^2)^2, which is least when the columns are orthogonal."""
    return -jnp.sum(jnp.sum(loadings**2, axis=0) ** 2)
