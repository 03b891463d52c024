"""Every matrix decomposition in the package, in forms that are safe under vmap.

`core.decompositions` says why JAX's own are not. A CPU decomposes many small matrices natively.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxpretrain.core.decompositions import cholesky as cholesky
from jaxpretrain.core.decompositions import one_at_a_time
from jaxpretrain.core.decompositions import triangle as triangle
from jaxpretrain.core.decompositions import whitener as whitener
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array
from jaxpretrain.native.small import Operation, decompose
from jaxpretrain.numerics import thin

T = TypeVar("T")
Pair = tuple[Array, Array]


def _natively(operation: Operation, reference: Callable[[Array], T]) -> Callable[[Array], T]:
    return jax.jit(lambda matrices: decompose(operation, reference, matrices))


_svd = one_at_a_time(lambda matrix: tuple(jnp.linalg.svd(matrix, full_matrices=False)), thin.svd)
_qr = _natively(Operation.QR, one_at_a_time(lambda matrix: tuple(jnp.linalg.qr(matrix)), thin.qr))
_inverse = _natively(Operation.INVERSE, one_at_a_time(lambda matrix: jnp.linalg.inv(matrix)))


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Thin SVD. Non-finite input gives NaN values; LAPACK itself may never return on it."""
    finite = jnp.all(jnp.isfinite(matrix), (-2, -1), keepdims=True)
    left, values, right = _svd(jnp.where(finite, matrix, 0))
    return left, jnp.where(finite[..., 0], values, jnp.nan), right


@one_at_a_time
def singular_values(matrix: Array) -> Array:
    """`svd`'s values, in a third of its time."""
    finite = jnp.all(jnp.isfinite(matrix))
    return jnp.where(finite, jnp.linalg.svdvals(jnp.where(finite, matrix, 0)), jnp.nan)


# For callers that mind neither the signs, nor zeros as the vectors of a zero value.
quick_svd = _natively(Operation.SVD, svd)


@one_at_a_time
def eigh(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues in rising order, and eigenvectors as columns."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


@jax.custom_jvp
def inverse(matrix: Array) -> Array:
    return _inverse(matrix)


@inverse.defjvp
@precise
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = inverse(primals[0])
    return result, -result @ tangents[0] @ result


@jax.custom_jvp
@one_at_a_time
def log_determinant(matrix: Array) -> Array:
    """log |det|."""
    return jnp.linalg.slogdet(matrix)[1]


@log_determinant.defjvp
def _log_determinant_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return log_determinant(primals[0]), jnp.sum(inverse(primals[0]).mT * tangents[0], (-2, -1))


@jax.custom_jvp
def qr(matrix: Array) -> tuple[Array, Array]:
    """Thin QR. Differentiable where the columns are independent."""
    basis, upper = _qr(matrix)
    return basis, upper


@qr.defjvp
@precise
def _qr_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    basis, upper = qr(primals[0])
    moved = tangents[0] @ inverse(upper)
    inside = basis.mT @ moved
    # Q' dQ is skew and dR R^-1 is upper triangular, and they sum to `inside`.
    triangular = jnp.triu(inside) + jnp.tril(inside, -1).mT
    return (basis, upper), (moved - basis @ triangular, triangular @ upper)
