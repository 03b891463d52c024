"""The native maximum-likelihood discrepancy of a factor model. Use `reference.prefer`."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpretrain.core.types import Row
from jaxpretrain.native import library


def discrepancy(
    root: Float[Array, "k d"],
    offset: Row,
    scale: Row,
    loadings: Float[Array, "d r"],
    covariance: Float[Array, "d d"] | None = None,
    *,
    gradients: bool,
    most_trace: float = 0.0,
) -> tuple[Array, ...]:
    """(log det C + sum_w w' C^-1 w) / 2, with C = I + A A' and A = diag(scale) loadings.

    w runs over `scale` times the rows of `root`, and times `offset`. With `gradients`, the value is
    followed by its gradients in `offset`, `scale` and `loadings`. `covariance` is root' root. With
    it, a problem whose traces are at most `most_trace` d takes a third of the products.
    """
    # The kernel trusts these, and would read past an array's end.
    if not root.shape[1:] == offset.shape == scale.shape == loadings.shape[:-1]:
        raise ValueError(f"The parameters do not fit rows of {root.shape[1]} columns.")
    shapes = [(), offset.shape, scale.shape, loadings.shape] if gradients else [()]
    results = [jax.ShapeDtypeStruct(shape, root.dtype) for shape in shapes]
    covariance = jnp.zeros(0, root.dtype) if covariance is None else covariance
    arrays, most = (root, covariance, offset, scale, loadings), np.float64(most_trace)
    return tuple(library.call("DiscrepancyOfMoments", results, *arrays, most_trace=most))
