"""Native k-means++ and Ward linkage: in XLA, long loops of tiny steps. Use `reference.prefer`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.types import Features, PerRow
from jaxpretrain.native import library

Centres = Float[Array, "count k"]


def spread_seeds(x: Features, weight: PerRow, uniforms: Float[Array, " count"]) -> Centres:
    """One row for each uniform draw, with odds of weight x squared distance from those before."""
    return _call("Seeds", len(uniforms), x, weight, uniforms)


def merge(centres: Features, mass: PerRow, count: int) -> Centres:
    """The `count` centres that Ward's rule leaves."""
    return _call("Merging", min(count, len(centres)), centres, mass)


def _call(handler: str, count: int, x: Features, weight: PerRow, *others: Array) -> Centres:
    # The kernel trusts these, and would read past an array's end.
    if not (x.ndim == 2 and weight.shape == x.shape[:1] and x.size and count):
        raise ValueError(f"Rows {x.shape} with weights {weight.shape} give no {count} centres.")
    result = jax.ShapeDtypeStruct((count, x.shape[1]), x.dtype)
    arrays = (jnp.asarray(array, x.dtype) for array in (x, weight, *others))
    return library.call(handler, result, *arrays, vmap="sequential")
