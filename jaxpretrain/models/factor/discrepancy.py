"""The maximum-likelihood discrepancy of factor analysis, and its gradient from the same pass."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from jaxpretrain.core.checks import as_row
from jaxpretrain.core.data import Moments
from jaxpretrain.core.floats import any_lane, precise, select
from jaxpretrain.core.types import Row, Value
from jaxpretrain.models.factor import woodbury
from jaxpretrain.models.factor.density import FactorParams, infer
from jaxpretrain.native import discrepancy as native
from jaxpretrain.native.reference import prefer

_MOST_NATIVE_FACTORS = 16  # with more, XLA's products are no longer thin


def moment_loss(
    params: FactorParams, data: Moments, covariance: Float[Array, "d d"] | None = None
) -> Value:
    """Return the mean of -log N(row; mean, B B' + Psi) over rows with these moments.

    With the `covariance` root' root, it is in closed form wherever that keeps its digits.
    """
    (width, rank), noise = params.loadings.shape, params.noise_variance
    arrays = data.root, as_row(data.mean, width) - params.centre, noise**-0.5, params.loadings
    dtype = jnp.result_type(*arrays)
    arrays = jax.tree.map(lambda array: jnp.asarray(array, dtype), arrays)
    if not 0 < rank <= _MOST_NATIVE_FACTORS:
        value = _by_rows(*arrays)
    elif covariance is None or covariance.dtype != dtype:
        value = _discrepancy(*arrays)
    else:
        value = _discrepancy(*arrays, covariance)
    return value + jnp.sum(jnp.log(2 * math.pi * noise)) / 2


@precise
def repeated_loss(data: Moments) -> Callable[[FactorParams], Value]:
    """`moment_loss` for many parameters. A step's one product with S replaces three with a root."""
    rows, width = data.root.shape
    covariance = data.root.T @ data.root if 3 * rows > width else None
    return lambda params: moment_loss(params, data, covariance)


@precise
def _by_rows(
    root: Float[Array, "k d"], offset: Row, scale: Row, loadings: Float[Array, "d r"]
) -> Value:
    """`native.discrepancy`'s value."""
    whitened = FactorParams(scale[:, None] * loadings)
    spread = jax.vmap(lambda row: infer(whitened, scale * row).distance)(root)
    centre = infer(whitened, scale * offset)
    return jnp.sum(spread) + centre.distance + centre.log_volume


def _with_gradients(*arrays: Array) -> tuple[Array, ...]:
    """`native.discrepancy` with its gradients, in JAX."""

    def by_rows() -> tuple[Array, ...]:
        value, gradients = jax.value_and_grad(_by_rows, (1, 2, 3))(*arrays[:4])
        return value, *gradients

    if len(arrays) == 4:
        return by_rows()
    closed, sound = woodbury.discrepancy(arrays[4], *arrays[1:4])
    return lax.cond(any_lane(~sound), lambda: select(sound, closed, by_rows()), lambda: closed)


def _value(*arrays: Array) -> tuple[Array, ...]:
    return (_by_rows(*arrays),) if len(arrays) == 4 else _with_gradients(*arrays)[:1]


_kernel = functools.partial(native.discrepancy, most_trace=woodbury.MOST_TRACE)


@jax.custom_jvp
def _discrepancy(*arrays: Array) -> Value:
    return prefer(functools.partial(_kernel, gradients=False), _value, *arrays)[0]


def _discrepancy_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Value, Value]:
    # The covariance moves only with the root, which accounts for it.
    still = [isinstance(tangent, SymbolicZero) for tangent in tangents[:4]]
    moves = tuple(
        jnp.zeros_like(p) if s else t for p, t, s in zip(primals, tangents, still, strict=False)
    )
    if not still[0]:
        return jax.jvp(_by_rows, primals[:4], moves)
    kernel = functools.partial(_kernel, gradients=True)
    value, *gradients = prefer(kernel, _with_gradients, *primals)
    terms = zip(gradients, moves[1:], still[1:], strict=True)
    return value, sum((jnp.sum(a * b) for a, b, fixed in terms if not fixed), jnp.zeros_like(value))


_discrepancy.defjvp(_discrepancy_jvp, symbolic_zeros=True)
