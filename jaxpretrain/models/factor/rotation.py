"""Rotations that make loadings easier to read. They leave the likelihood unchanged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core import lapack
from jaxpretrain.core.checks import as_matrix, check_choice
from jaxpretrain.core.linalg import least_squares
from jaxpretrain.core.numerics import divide, epsilon, precise
from jaxpretrain.core.struct import Array

ROTATIONS = ("varimax", "quartimax", "promax")
_MAX_SWEEPS = 2000


class Rotation(NamedTuple):
    """`loadings` = B `matrix`, so that B B' = loadings `correlation` loadings'."""

    loadings: Array
    matrix: Array
    correlation: Array


@precise
def rotate(loadings: Array, method: str = "varimax", *, normalise: bool = False) -> Rotation:
    """Rotate loadings (d, r) so that each column loads on few factors.

    Varimax maximises sum_j Var_i(L_ij^2) over orthogonal matrices, and quartimax sum_ij L_ij^4.
    Promax regresses the varimax loadings onto their signed fourth powers, which lets the factors
    correlate. `normalise` scales each row to length 1 while the rotation is found (Kaiser's rule).
    """
    check_choice("method", method, ROTATIONS)
    loadings = as_matrix("loadings", loadings)
    identity = jnp.eye(loadings.shape[1], dtype=loadings.dtype)
    lengths = jnp.linalg.norm(loadings, axis=1, keepdims=True)
    scaled = divide(loadings, lengths if normalise else jnp.max(lengths))
    matrix = _orthomax(scaled, 0.0 if method == "quartimax" else 1.0)
    if method != "promax":
        return Rotation(loadings @ matrix, matrix, identity)
    simple = divide(loadings @ matrix, jnp.max(lengths))
    # A factor without loadings has nothing to regress, and stays as it is.
    empty = jnp.linalg.norm(simple, axis=0) < epsilon(simple.dtype) ** 0.5
    oblique = least_squares(simple, simple * jnp.abs(simple) ** 3, 10 * epsilon(simple.dtype))
    oblique = jnp.where(empty, identity, oblique)
    oblique *= jnp.linalg.norm(lapack.inverse(oblique), axis=1)
    inverse = lapack.inverse(oblique)
    return Rotation(loadings @ matrix @ oblique, matrix @ oblique, inverse @ inverse.T)


@jax.jit
def _orthomax(loadings: Array, balance: float) -> Array:
    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turned = loadings @ state[0]
        slope = turned**3 - balance * turned * jnp.mean(turned**2, axis=0)
        left, _, right = lapack.svd(loadings.T @ slope)
        return left @ right, jnp.max(jnp.abs(loadings @ left @ right - turned)), state[2] + 1

    start = jnp.eye(loadings.shape[1], dtype=loadings.dtype)
    return lax.while_loop(
        lambda state: (state[1] > epsilon(start.dtype) ** 0.75) & (state[2] < _MAX_SWEEPS),
        sweep,
        (start, jnp.ones((), start.dtype), jnp.array(0)),
    )[0]
