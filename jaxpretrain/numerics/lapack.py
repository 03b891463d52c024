"""Every matrix decomposition in the package, in forms that are safe under vmap.

On a CPU, jaxlib (seen in 0.10.2 and 0.12.1) hands a batch of matrices to its thread pool and blocks
a thread of that pool until they are done. As many such calls at once as there are cores deadlock.
Here a CPU takes the matrices one at a time, or small ones natively; other devices keep their
batched kernels. JAX's own derivative rules make batched calls too, so these bring their own.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxpretrain.core.struct import Array
from jaxpretrain.native.small import Operation, decompose
from jaxpretrain.numerics import thin
from jaxpretrain.numerics.floats import precise
from jaxpretrain.runtime.devices import on_cpu

T = TypeVar("T")
Pair = tuple[Array, Array]


def _one_at_a_time(
    function: Callable[[Array], T], on_accelerators: Callable[[Array], T] | None = None
) -> Callable[[Array], T]:
    """`function` of a matrix or a stack. An accelerator vmaps it, or else `on_accelerators`."""
    single = jax.custom_batching.custom_vmap(function)

    @single.def_vmap
    def rule(size: int, batched: list[bool], matrices: Array) -> tuple[T, T]:
        if not batched[0]:  # under jacfwd only the tangents are
            return (result := single(matrices)), jax.tree.map(lambda _: False, result)
        in_turn = functools.partial(lax.map, single)
        if on_cpu():  # spares the tracing of a branch that cannot run
            result = in_turn(matrices)
        else:
            together = jax.vmap(on_accelerators or function)
            result = lax.platform_dependent(matrices, cpu=in_turn, default=together)
        return result, jax.tree.map(lambda _: True, result)

    @functools.wraps(function)
    def stacked(matrices: Array) -> T:
        return single(matrices) if matrices.ndim == 2 else jax.vmap(stacked)(matrices)

    return jax.jit(stacked)


def _natively(operation: Operation, reference: Callable[[Array], T]) -> Callable[[Array], T]:
    return jax.jit(lambda matrices: decompose(operation, reference, matrices))


_svd = _one_at_a_time(lambda matrix: tuple(jnp.linalg.svd(matrix, full_matrices=False)), thin.svd)
_qr = _natively(Operation.QR, _one_at_a_time(lambda matrix: tuple(jnp.linalg.qr(matrix)), thin.qr))
_inverse = _natively(Operation.INVERSE, _one_at_a_time(lambda matrix: jnp.linalg.inv(matrix)))


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Thin SVD. Non-finite input gives NaN values; LAPACK itself may never return on it."""
    finite = jnp.all(jnp.isfinite(matrix), (-2, -1), keepdims=True)
    left, values, right = _svd(jnp.where(finite, matrix, 0))
    return left, jnp.where(finite[..., 0], values, jnp.nan), right


@_one_at_a_time
def singular_values(matrix: Array) -> Array:
    """`svd`'s values, in a third of its time."""
    finite = jnp.all(jnp.isfinite(matrix))
    return jnp.where(finite, jnp.linalg.svdvals(jnp.where(finite, matrix, 0)), jnp.nan)


# For callers that mind neither the signs, nor zeros as the vectors of a zero value.
quick_svd = _natively(Operation.SVD, svd)


@_one_at_a_time
def eigh(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues in rising order, and eigenvectors as columns."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


@jax.custom_jvp
@_one_at_a_time
def cholesky(matrix: Array) -> Array:
    return jnp.linalg.cholesky(matrix)


def whitener(matrix: Array) -> Array:
    """The inverse of the lower Cholesky factor."""
    return _whitener_p.bind(jnp.asarray(matrix))


@_one_at_a_time
def _whitener(matrix: Array) -> Array:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)


def _relative_change(root: Array, change: Array) -> Array:
    """L^-1 dL, from `root` = L^-1 and the change in L L' (Murray, 2016)."""
    inner = root @ ((change + change.mT) / 2) @ root.mT
    return (jnp.tril(inner) + jnp.tril(inner, -1)) / 2


@cholesky.defjvp
@precise
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    lower = cholesky(primals[0])
    return lower, lower @ _relative_change(whitener(primals[0]), tangents[0])


@precise
def _whitener_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Pair:
    root = whitener(primals[0])
    return root, -_relative_change(root, tangents[0]) @ root


# A primitive, because within a scan `custom_jvp` loses its rule for second derivatives.
_whitener_p = Primitive("whitener")
_whitener_p.def_impl(_whitener)
_whitener_p.def_abstract_eval(lambda matrix: matrix)
ad.primitive_jvps[_whitener_p] = _whitener_jvp
batching.primitive_batchers[_whitener_p] = lambda matrices, axes: (
    whitener(jnp.moveaxis(matrices[0], axes[0], 0)),
    0,
)
mlir.register_lowering(_whitener_p, mlir.lower_fun(_whitener, multiple_results=False))


@_one_at_a_time
def triangle(matrix: Array) -> Array:
    """The R of a QR decomposition."""
    return jnp.linalg.qr(matrix, mode="r")


@jax.custom_jvp
def inverse(matrix: Array) -> Array:
    return _inverse(matrix)


@inverse.defjvp
@precise
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = inverse(primals[0])
    return result, -result @ tangents[0] @ result


@jax.custom_jvp
@_one_at_a_time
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
    stretch = jnp.triu(inside) + jnp.tril(inside, -1).mT
    return (basis, upper), (moved - basis @ stretch, stretch @ upper)
