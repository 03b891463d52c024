"""QR and SVD for a batch of thin matrices on an accelerator.

cuSOLVER forms each Q, and each SVD with a side above 32, in a call of its own. These work on the
whole batch with elementwise kernels. Other shapes go to JAX's own functions.
"""

import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.struct import Array
from jaxpretrain.numerics.floats import divide, precise

_BATCHED_SIDE = 32


def qr(matrix: Array) -> tuple[Array, Array]:
    """Q (k, r) and R (r, r) of a matrix (k, r), by Householder's method with LAPACK's signs."""
    height, width = matrix.shape
    if width > min(height, _BATCHED_SIDE):
        basis, upper = jnp.linalg.qr(matrix)
        return basis, upper
    place = jnp.arange(height)

    def reflect(columns: Array, mirror: tuple[Array, Array]) -> tuple[Array, None]:
        normal, strength = mirror
        return columns - strength * jnp.sum(columns * normal, 1, keepdims=True) * normal, None

    def clear_below(columns: Array, index: Array) -> tuple[Array, tuple[Array, Array]]:
        head, tail = columns[index, index], jnp.where(place > index, columns[index], 0)
        # Scaled, so that the squares neither overflow nor vanish.
        size = jnp.max(jnp.abs(tail))
        length = jnp.copysign(jnp.hypot(head, size * jnp.linalg.norm(divide(tail, size))), head)
        normal = jnp.where(place == index, 1, divide(tail, head + length))
        mirror = normal, jnp.where(size == 0, 0, 1 + divide(head, length))
        return reflect(columns, mirror)[0], mirror

    columns, mirrors = lax.scan(clear_below, matrix.T, jnp.arange(width))
    basis, _ = lax.scan(reflect, jnp.eye(width, height, dtype=matrix.dtype), mirrors, reverse=True)
    return basis.T, jnp.triu(columns.T[:width])


@precise
def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """U, s and V' of a thin SVD, through that of the small square R."""
    if not min(matrix.shape) <= _BATCHED_SIDE < max(matrix.shape):
        left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
        return left, values, right
    if matrix.shape[0] < matrix.shape[1]:
        left, values, right = svd(matrix.T)
        return right.T, values, left.T
    basis, upper = qr(matrix)
    left, values, right = svd(upper)
    return basis @ left, values, right
