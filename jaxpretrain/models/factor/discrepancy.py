"""The maximum-likelihood discrepancy of factor analysis, and its gradient from the same pass."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from jaxpretrain.core.checks import as_row
from jaxpretrain.core.data import Moments
from jaxpretrain.core.floats import precise
from jaxpretrain.core.types import Row, Value
from jaxpretrain.models.factor.density import FactorParams, infer
from jaxpretrain.native import discrepancy as native
from jaxpretrain.native.reference import prefer

_MOST_NATIVE_FACTORS = 16  # with more, XLA's products are no longer thin


def moment_loss(params: FactorParams, data: Moments) -> Value:
    """Return the mean of -log N(row; mean, B B' + Psi) over rows with these moments."""
    (width, rank), noise = params.loadings.shape, params.noise_variance
    arrays = data.root, as_row(data.mean, width) - params.centre, noise**-0.5, params.loadings
    discrepancy = _discrepancy if 0 < rank <= _MOST_NATIVE_FACTORS else _by_rows
    dtype = jnp.result_type(*arrays)
    value = discrepancy(*(jnp.asarray(array, dtype) for array in arrays))
    return value + jnp.sum(jnp.log(2 * math.pi * noise)) / 2


@precise
def _by_rows(
    root: Float[Array, "k d"], offset: Row, scale: Row, loadings: Float[Array, "d r"]
) -> Value:
    """`native.discrepancy`'s value."""
    whitened = FactorParams(scale[:, None] * loadings)
    spread = jax.vmap(lambda row: infer(whitened, scale * row).distance)(root)
    centre = infer(whitened, scale * offset)
    return jnp.sum(spread) + centre.distance + centre.log_volume


@jax.custom_jvp
def _discrepancy(*arrays: Array) -> Value:
    kernel = functools.partial(native.discrepancy, gradients=False)
    return prefer(kernel, lambda *arrays: (_by_rows(*arrays),), *arrays)[0]


def _discrepancy_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Value, Value]:
    still = [isinstance(tangent, SymbolicZero) for tangent in tangents]
    moves = tuple(
        jnp.zeros_like(p) if s else t for p, t, s in zip(primals, tangents, still, strict=True)
    )
    if not still[0]:
        return jax.jvp(_by_rows, primals, moves)

    def reference(*arrays: Array) -> tuple[Array, ...]:
        value, gradients = jax.value_and_grad(_by_rows, (1, 2, 3))(*arrays)
        return value, *gradients

    value, *gradients = prefer(
        functools.partial(native.discrepancy, gradients=True), reference, *primals
    )
    terms = zip(gradients, moves[1:], still[1:], strict=True)
    return value, sum((jnp.sum(a * b) for a, b, fixed in terms if not fixed), jnp.zeros_like(value))


_discrepancy.defjvp(_discrepancy_jvp, symbolic_zeros=True)
