"""The native maximum-likelihood discrepancy of a factor model. Use `reference.prefer`."""

import jax
from jaxtyping import Array, Float

from jaxpretrain.core.types import Row
from jaxpretrain.native import library


def discrepancy(
    root: Float[Array, "k d"],
    offset: Row,
    scale: Row,
    loadings: Float[Array, "d r"],
    *,
    gradients: bool,
) -> tuple[Array, ...]:
    """(log det C + sum_w w' C^-1 w) / 2, with C = I + A A' and A = diag(scale) loadings.

    w runs over `scale` times the rows of `root`, and times `offset`. With `gradients`, the value is
    followed by its gradients in the last three arguments.
    """
    # The kernel trusts these, and would read past an array's end.
    if not root.shape[1:] == offset.shape == scale.shape == loadings.shape[:-1]:
        raise ValueError(f"The parameters do not fit rows of {root.shape[1]} columns.")
    shapes = [(), offset.shape, scale.shape, loadings.shape] if gradients else [()]
    results = [jax.ShapeDtypeStruct(shape, root.dtype) for shape in shapes]
    return tuple(library.call("Discrepancy", results, root, offset, scale, loadings))
