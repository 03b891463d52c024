"""One pass of minibatches, in a random order."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.data import Batch
from jaxpretrain.core.struct import Array
from jaxpretrain.core.types import Count

# Each round moves a row, and parts it from its neighbour, with even odds.
_ROUNDS = 16


def shuffle(key: Array, weight: Array, batch_size: int) -> Batch:
    """Row indices and weights, both (batches, batch_size). Padding weighs nothing."""
    batches = -(-len(weight) // batch_size)
    return minibatch(key, weight, batch_size, jnp.arange(batches)[:, None])


def minibatch(key: Array, weight: Array, batch_size: int, index: Count | Array) -> Batch:
    """Batch number `index` of `shuffle`, at a cost that does not grow with the rows."""
    size = len(weight)
    batch_size = min(batch_size, size)
    places = index * batch_size + jnp.arange(batch_size)
    rows = permutation(key, size, places % size)
    return Batch(rows, jnp.where(places < size, weight[rows], 0))


def permutation(key: Array, size: int, places: Array | None = None) -> Array:
    """Hoang, Morris and Rogaway's swap-or-not shuffle of 0 to size - 1, or those `places` of it.

    `jax.random.permutation` sorts, which on a CPU takes a quarter of a small network's training.
    """

    def swap_or_not(places: Array, draws: tuple[Array, Array]) -> tuple[Array, None]:
        pivot, salt = draws
        partners = jnp.where(places > pivot, pivot + size, pivot) - places
        # Both of a pair toss the same coin: the top bit of a hash of the larger.
        coin = (jnp.maximum(places, partners) ^ salt) * jnp.uint32(0x9E3779B1)
        coin = (coin ^ (coin >> 15)) * jnp.uint32(0x85EBCA77)
        return jnp.where(coin >> 31, partners, places), None

    pivots, salts = jax.random.bits(key, (2, _ROUNDS), jnp.uint32)
    places = (jnp.arange(size) if places is None else places).astype(jnp.uint32)
    return lax.scan(swap_or_not, places, (pivots % size, salts))[0].astype(jnp.int32)
