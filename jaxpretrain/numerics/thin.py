"""QR and SVD for a batch of small matrices on an accelerator.

cuSOLVER forms each Q, and each SVD with a side above 32, in a call of its own. These work on the
whole batch with elementwise kernels and `eigh`. Larger shapes go to JAX's own functions.
"""

import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.floats import divide, epsilon, precise
from jaxpretrain.core.struct import Array

_BATCHED_SIDE = 32
# With more columns, one matrix alone keeps a device busy.
_MOST_COLUMNS = 256
_MOST_SWEEPS = 20


def qr(matrix: Array) -> tuple[Array, Array]:
    """Q (k, r) and R (r, r) of a matrix (k, r), by Householder's method with LAPACK's signs."""
    height, width = matrix.shape
    if width > min(height, _MOST_COLUMNS):
        basis, upper = jnp.linalg.qr(matrix)
        return basis, upper
    place = jnp.arange(height)

    def reflect(columns: Array, reflector: tuple[Array, Array]) -> tuple[Array, None]:
        normal, tau = reflector
        return columns - tau * jnp.sum(columns * normal, 1, keepdims=True) * normal, None

    def clear_below(columns: Array, index: Array) -> tuple[Array, tuple[Array, Array]]:
        head, tail = columns[index, index], jnp.where(place > index, columns[index], 0)
        # Scaled, so that the squares neither overflow nor vanish.
        size = jnp.max(jnp.abs(tail))
        length = jnp.copysign(jnp.hypot(head, size * jnp.linalg.norm(divide(tail, size))), head)
        normal = jnp.where(place == index, 1, divide(tail, head + length))
        reflector = normal, jnp.where(size == 0, 0, 1 + divide(head, length))
        return reflect(columns, reflector)[0], reflector

    columns, reflectors = lax.scan(clear_below, matrix.T, jnp.arange(width))
    basis, _ = lax.scan(
        reflect, jnp.eye(width, height, dtype=matrix.dtype), reflectors, reverse=True
    )
    return basis.T, jnp.triu(columns.T[:width])


@precise
def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """U, s and V' of a thin SVD, through that of the small square R."""
    if max(matrix.shape) <= _BATCHED_SIDE or min(matrix.shape) > _MOST_COLUMNS:
        left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
        return left, values, right
    if matrix.shape[0] < matrix.shape[1]:
        left, values, right = svd(matrix.T)
        return right.T, values, left.T
    basis, upper = qr(matrix)
    left, values, right = svd(upper) if len(upper) <= _BATCHED_SIDE else _jacobi_svd(upper)
    return basis @ left, values, right


def _jacobi_svd(square: Array) -> tuple[Array, Array, Array]:
    """One-sided Jacobi (Hestenes, 1958), from the Gram matrix's eigenvectors.

    Those are right to half the digits, so few sweeps are left. A round turns disjoint pairs of
    columns together, and the pairs then move on as in a round-robin tournament.
    """
    side, eps = len(square), epsilon(square.dtype)
    size = jnp.max(jnp.abs(square))
    square = divide(square, size)
    _, start = jnp.linalg.eigh(square.T @ square)
    # Row i holds column i of A V, and then of V. A row of zeros fills the last pair.
    rows = jnp.pad(jnp.vstack([square @ start, start]).T, ((0, side % 2), (0, 0)))

    def turn(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        top, bottom = jnp.split(state[0], 2)
        first, second, cross = (
            jnp.sum(a[:, :side] * b[:, :side], axis=1, keepdims=True)
            for a, b in ((top, top), (bottom, bottom), (top, bottom))
        )
        # Columns below the rounding of the largest entry are noise.
        skew = jnp.abs(cross) > 4 * eps * jnp.sqrt(first * second)
        skew &= jnp.minimum(first, second) > eps**2
        gap = second - first
        reach = gap + jnp.copysign(jnp.hypot(gap, 2 * cross), gap)
        tangent = jnp.where(skew, divide(2 * cross, reach), 0)
        cosine = lax.rsqrt(1 + tangent**2)
        top, bottom = cosine * (top - tangent * bottom), cosine * (bottom + tangent * top)
        moved = jnp.vstack([top[:1], bottom[:1], top[1:-1], bottom[1:], top[-1:]])
        return moved, state[1] | jnp.any(skew)

    def sweep(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        # After these rounds every pair has met, and each row is back in its place.
        turned, moved = lax.fori_loop(1, len(rows), turn, (state[0], jnp.array(False)))
        return turned, moved, state[2] + 1

    rows, _, _ = lax.while_loop(
        lambda state: state[1] & (state[2] < _MOST_SWEEPS), sweep, (rows, jnp.array(True), 0)
    )
    values = jnp.linalg.norm(rows[:side, :side], axis=1)
    order = jnp.argsort(-values)
    # QR gives the columns unit length, and a zero value a vector too.
    left, upper = qr(rows[order, :side].T)
    return jnp.where(jnp.diag(upper) < 0, -left, left), size * values[order], rows[order, side:]
