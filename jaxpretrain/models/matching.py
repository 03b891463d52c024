"""Undoing the relabeling that a mixture's likelihood leaves open."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int


def matching_order(points: Float[Array, "K f"], reference: Float[Array, "K f"]) -> Int[Array, " K"]:
    """The order of `points` with the least squared distance from `reference`."""
    costs = jnp.sum((reference[:, None] - points) ** 2, axis=2)
    # The assignment would never end on NaN.
    rows, columns = optax.assignment.hungarian_algorithm(
        jnp.nan_to_num(jax.lax.stop_gradient(costs), posinf=0)
    )
    return columns[jnp.argsort(rows)]
