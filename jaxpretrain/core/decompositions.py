"""Cholesky and triangular factors that are safe under vmap. `numerics.lapack` builds on these.

On a CPU, jaxlib (seen in 0.10.2 and 0.12.1) hands a batch of matrices to its thread pool and blocks
a thread of that pool until they are done. As many such calls at once as there are cores deadlock.
Here a CPU takes the matrices one at a time, and other devices keep their batched kernels. JAX's own
derivative rules make batched calls too, so these bring their own.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxpretrain.core.devices import on_cpu
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array

T = TypeVar("T")
Pair = tuple[Array, Array]


def one_at_a_time(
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


@jax.custom_jvp
@one_at_a_time
def cholesky(matrix: Array) -> Array:
    return jnp.linalg.cholesky(matrix)


def whitener(matrix: Array) -> Array:
    """The inverse of the lower Cholesky factor."""
    return _whitener_p.bind(jnp.asarray(matrix))


@one_at_a_time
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


@one_at_a_time
def triangle(matrix: Array) -> Array:
    """The R of a QR decomposition."""
    return jnp.linalg.qr(matrix, mode="r")
