"""Leading singular vectors, and projections."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpretrain.core.floats import divide, epsilon, unless
from jaxpretrain.core.struct import Array, Scalar
from jaxpretrain.core.types import DType
from jaxpretrain.numerics import lapack

_SUBSPACE_ROUNDS = 12


def least_squares(matrix: Array, targets: Array, cutoff: float) -> Array:
    """The shortest solution. Singular values below `cutoff` times the largest count as zero."""
    left, values, right = lapack.svd(matrix)
    # Factor by factor: a pseudo-inverse's huge entries would spread their rounding over everything.
    gain = jnp.where(values <= cutoff * values[0], 0, 1 / values)
    return right.T @ (gain * (targets.T @ left)).T


def fixed_block(width: int, rank: int, dtype: DType) -> Array:
    """Columns (width, rank) in no special direction, for `top_singular` to start from."""
    return jnp.asarray(np.random.default_rng(0).normal(size=(width, rank)), dtype)


def top_singular(matrix: Array, rank: int, start: Array | None = None) -> tuple[Array, Array]:
    """The largest singular values (rank,) and their right vectors (d, rank) of a (k, d) matrix.

    Subspace iteration is tried first. Where its residual stays large, as it does when the gap
    after the last value is small, a full decomposition takes over.
    """
    matrix = jnp.pad(matrix, ((0, max(0, rank - len(matrix))), (0, 0)))
    width = matrix.shape[1]

    def decompose(matrix: Array) -> tuple[Array, Array]:
        _, values, right = lapack.quick_svd(matrix)
        # A zero value may have come with no vector.
        return values[:rank], lapack.qr(right[:rank].T)[0]

    # A few wide rows seldom show a gap, and are quick to decompose.
    if min(matrix.shape) < max(32, 4 * rank) or len(matrix) <= min(64, width * 2 // 3):
        return decompose(matrix)

    energy = jnp.sum(matrix**2)
    eps = epsilon(matrix.dtype)

    def back(block: Array) -> Array:
        # matrix' block. Left to itself, XLA picks a layout that is three times slower on a CPU.
        thin = lax.optimization_barrier
        return thin(thin(thin(block).T) @ matrix).T

    def refine(state: tuple[Array, ...]) -> tuple[Array, ...]:
        rounds, _, values, basis, image = state
        # Centring the unwanted spectrum on zero speeds convergence. The cap keeps its low end
        # smaller in magnitude than every wanted value.
        shift = jnp.minimum((energy - values @ values) / (width - rank), values[-1] ** 2 / 3)
        for _ in range(2):
            basis = lapack.qr(image - shift * basis)[0]
            image = back(matrix @ lax.optimization_barrier(basis))
        return (rounds + 1, *rayleigh_ritz(image - shift * basis))

    def rayleigh_ritz(block: Array) -> tuple[Array, ...]:
        basis = lapack.qr(block)[0]
        left, values, turn = lapack.quick_svd(matrix @ basis)
        basis, returned = basis @ turn.T, back(left)
        error = jnp.linalg.norm(returned - basis * values, axis=0)
        unsettled = jnp.any(error > eps ** (2 / 3) * values + 16 * eps * values[0])
        return ~unsettled, values, basis, returned * values

    start = fixed_block(width, rank, matrix.dtype) if start is None else start
    image = back(matrix @ start)
    values = jnp.zeros(rank, matrix.dtype)
    state: tuple[Array, ...] = (jnp.array(0), jnp.array(False), values, start, image)
    _, settled, values, basis, _ = lax.while_loop(
        lambda state: (state[0] < _SUBSPACE_ROUNDS) & ~state[1], refine, state
    )
    return unless(settled, (values, basis), decompose, matrix)


def fix_signs(columns: Array) -> Array:
    """Flip each column so that its largest entry is positive."""
    largest = jnp.take_along_axis(columns, jnp.argmax(jnp.abs(columns), axis=0)[None], axis=0)
    return jnp.where(largest < 0, -columns, columns)


def procrustes(matrix: Array, reference: Array) -> Array:
    """The orthogonal R (r, r) that brings `matrix` R nearest to `reference`, both (k, r)."""
    return _polar(matrix.T @ reference)


@jax.custom_jvp
def _polar(matrix: Array) -> Array:
    left, _, right = lapack.svd(matrix)
    return left @ right


@_polar.defjvp
def _polar_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # This divides by sums of singular values, so it stays finite where two are equal.
    left, values, right = lapack.svd(primals[0])
    inside = left.T @ tangents[0] @ right.T
    return left @ right, left @ divide(inside - inside.T, values[:, None] + values) @ right


def project_ball(vectors: Array, radius: Scalar, axis: int | None = -1) -> Array:
    """v min(1, radius / |v|), with norms taken along `axis`."""
    squared = jnp.sum(vectors**2, axis=axis, keepdims=True)
    outside = squared > radius**2
    return jnp.where(outside, vectors * radius * lax.rsqrt(jnp.where(outside, squared, 1)), vectors)


def project_spectral(matrix: Array, bound: Scalar) -> Array:
    """Clip the singular values of a (d, r) matrix at `bound`. Differentiable at repeated values."""
    scaled = matrix / bound
    return matrix - matrix @ _excess(scaled.T @ scaled)


def _excess_of(eigenvalues: Array) -> Array:
    return 1 - lax.rsqrt(jnp.maximum(eigenvalues, 1))


@jax.custom_jvp
def _excess(gram: Array) -> Array:
    _, values, rows = lapack.quick_svd(gram)
    return (rows.T * _excess_of(values)) @ rows


@_excess.defjvp
def _excess_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Divided differences of the spectrum, which become its derivative at repeated eigenvalues,
    # where eigh's own derivative is NaN.
    _, values, rows = lapack.quick_svd(primals[0])
    excess, vectors = _excess_of(values), rows.T
    gaps = values[:, None] - values
    repeated = jnp.abs(gaps) < epsilon(values.dtype) ** 0.5 * jnp.maximum(values[:, None], values)
    repeated |= gaps == 0
    derivative = jnp.where(values > 1, 0.5 * jnp.maximum(values, 1) ** -1.5, 0)
    ratios = jnp.where(
        repeated,
        (derivative[:, None] + derivative) / 2,
        (excess[:, None] - excess) / jnp.where(repeated, 1, gaps),
    )
    tangent = vectors @ (ratios * (vectors.T @ tangents[0] @ vectors)) @ vectors.T
    return (vectors * excess) @ vectors.T, tangent
