"""The moments of m standard normal rows, drawn exactly at a cost free of m."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.data import Moments
from jaxpretrain.core.struct import Array
from jaxpretrain.native import normals


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal draws. JAX's partitionable generator uses half of the bits that it makes.

    Without the native kernel, arithmetic that XLA fuses onto a large array of these runs slowly.
    """
    with jax.threefry_partitionable(False):
        return normals.normal(key, shape)


def standard_moments(key: Array, m: int, width: int) -> Moments:
    """Bartlett's decomposition, for m >= width + 2.

    The scatter about the mean is T'T, with T upper triangular, T_ii^2 ~ chi^2(m - 1 - i) and
    normal entries above the diagonal. The mean is independent of it.
    """
    normal_key, diagonal_key = jax.random.split(key)
    # Drawing normals is the main cost. The top half's unused lower corner, turned over, fills
    # the bottom half.
    half = (width + 1) // 2
    draws, rest = lax.optimization_barrier(normal(normal_key, (half + 1, width))), width - half
    filled = jnp.zeros((width, width), draws.dtype).at[:half].set(draws[:half])
    above = jnp.triu(filled.at[half:, half:].set(draws[:rest, :rest].T), 1)
    diagonal = jnp.sqrt(chi_squared(diagonal_key, m - 1.0 - jnp.arange(width)))
    return Moments(draws[half] / m**0.5, (above + jnp.diag(diagonal)) / m**0.5, m)


def chi_squared(key: Array, freedom: Array) -> Array:
    """Marsaglia and Tsang's rejection sampler, for freedom >= 2.

    All entries are tried at once: `jax.random.gamma` loops over them one by one on a CPU.
    """
    scale = freedom / 2 - 1 / 3

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        draws, attempts = state
        first, other = normals.normal(jax.random.fold_in(key, attempts), (2, len(freedom)))
        step = first * lax.rsqrt(9 * scale)
        log_odds = first**2 / 2 + scale * (3 * (jnp.log1p(step) - step - step**2) - step**3)
        accept = (step > -1) & (jnp.log(lax.erfc(other / 2**0.5) / 2) < log_odds) & (draws < 0)
        return jnp.where(accept, 2 * scale * (1 + step) ** 3, draws), attempts + 1

    start = (jnp.full(freedom.shape, -1, freedom.dtype), jnp.array(0))
    return lax.while_loop(lambda state: jnp.any(state[0] < 0), attempt, start)[0]
