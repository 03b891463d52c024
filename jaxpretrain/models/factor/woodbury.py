"""The factor model's discrepancy and its gradients in closed form, from one product with S.

With s the scale, o the offset and T = S + o o', let A = diag(s) B, V = diag(s) A and Q = T V. With
K = (I + A'A)^-1, H = V'Q and M = diag(s) T diag(s), the value is (tr M - tr K H - log det K) / 2,
and its gradient in A is A (K + K H K) - diag(s) Q K.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.floats import precise
from jaxpretrain.core.types import Flag, Row, Value

# tr M - tr K H is near d at a good fit. So traces of up to this many d cancel four bits at most.
MOST_TRACE = 16.0


@precise
def discrepancy(
    covariance: Float[Array, "d d"], offset: Row, scale: Row, loadings: Float[Array, "d r"]
) -> tuple[tuple[Value, Row, Row, Float[Array, "d r"]], Flag]:
    """Return the value with its gradients in the last three arguments, and whether it is sound."""
    # Factors lie along the first axis, so that the long axis is the one that is vectorised.
    a = scale * loadings.T
    v, diagonal = scale * a, jnp.diag(covariance) + offset**2
    along = v @ offset
    q = v @ covariance + jnp.outer(along, offset)
    k, log_det = _inverse(jnp.eye(len(a), dtype=a.dtype) + a @ a.T)
    trace, ka, kq = scale**2 @ diagonal, k @ a, k @ q
    kh = kq @ v.T
    by_a = ka + kh @ ka - scale * kq
    by_scale = scale * diagonal + jnp.sum(loadings.T * by_a - ka * q, axis=0)
    by_offset = scale * (scale * offset - along @ ka)
    value = (log_det + trace - jnp.trace(kh)) / 2
    sound = jnp.maximum(trace, jnp.sum(a**2)) <= MOST_TRACE * len(scale)
    return (value, by_offset, by_scale, (scale * by_a).T), sound


def _inverse(matrix: Float[Array, "r r"]) -> tuple[Float[Array, "r r"], Value]:
    """With the log determinant. Gauss-Jordan, unrolled: no pivot of I + A'A is below 1."""
    log_det = jnp.zeros((), matrix.dtype)
    for step, unit in enumerate(jnp.eye(len(matrix), dtype=bool)):
        pivot, column = matrix[step, step], matrix[:, step, None]
        row = jnp.where(unit, 1, matrix[step]) / pivot
        matrix = jnp.where(unit[:, None], row, jnp.where(unit, 0, matrix) - column * row)
        log_det += jnp.log(pivot)
    return matrix, log_det
