"""Leading principal components and eigenvectors, by subspace iteration."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxpretrain.core.floats import divide
from jaxpretrain.core.types import Value
from jaxpretrain.numerics import lapack

Basis = Float[Array, "d rank"]
Eigenvalues = Float[Array, " rank"]

FACTORS = 30
_ITERATIONS = 6


def leading_eigenpairs(
    multiply: Callable[[Basis], Basis], start: Basis, power: int = 1
) -> tuple[Eigenvalues, Basis]:
    """The largest eigenvalues of a positive semidefinite matrix, falling, and their eigenvectors.

    This is subspace iteration with a Rayleigh-Ritz step (Halko, Martinsson and Tropp, 2011). It
    takes a fixed number of iterations, which is accurate enough for features.

    Args:
        multiply: the product with the matrix.
        power: how many products to take between orthogonalisations.
    """

    def iterate(_: int, basis: Basis) -> Basis:
        return lapack.qr(lax.fori_loop(0, power, lambda _, basis: multiply(basis), basis))[0]

    # A basis of the whole space needs no iterating.
    whole = start.shape[0] == start.shape[1]
    basis = jnp.eye(len(start), dtype=start.dtype)
    basis = basis if whole else lax.fori_loop(0, _ITERATIONS, iterate, start)
    values, rotation = lapack.eigh(basis.T @ multiply(basis))
    return jnp.maximum(values[::-1], 0), basis @ rotation[:, ::-1]


def principal_axes(root: Float[Array, "m d"], start: Basis) -> tuple[Eigenvalues, Basis]:
    """The leading variances and axes of the covariance root' root."""
    return leading_eigenpairs(lambda basis: root.T @ (root @ basis), start)


def denoiser(
    variances: Eigenvalues, axes: Basis, total: Value, columns: Array, rows: Array
) -> Float[Array, "d factors"]:
    """The map from a row to its shrunken scores under probabilistic PCA (Tipping and Bishop, 1999).

    It keeps the axes whose variance exceeds the Marchenko-Pastur edge of the remaining noise.
    """
    variances, axes = variances[:FACTORS], axes[:, :FACTORS]
    index = jnp.arange(len(variances))
    # The noise level, were the axes before each one all signal.
    noise = divide(
        total - (jnp.cumsum(variances) - variances),
        jnp.maximum(columns - index, 1).astype(total.dtype),
    )
    stands_out = variances > 1.02 * noise * (1 + jnp.sqrt(columns / rows)) ** 2
    kept = jnp.cumprod((stands_out & (index < columns // 2)) | (index == 0)).astype(bool)
    level = (total - jnp.sum(kept * variances)) / jnp.maximum(columns - jnp.sum(kept), 1)
    return axes * kept * jnp.sqrt(jnp.clip(1 - divide(level, variances), 0, 1))
