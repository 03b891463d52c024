"""One pass of minibatches, in a random order."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.data import Batch
from jaxpretrain.core.struct import Array, Struct, static
from jaxpretrain.core.types import Count

T = TypeVar("T")

# Each round moves a row, and parts it from its neighbour, with even odds.
_ROUNDS = 16


class Padding(Struct):
    """Only the first `rows` rows of the data are real. The rest weigh nothing.

    Attributes:
        rows: traced, and one of `sizes`.
        exact: which of "init" and "loss" would be misled by the padding, and must not see it.
    """

    rows: Count
    sizes: tuple[int, ...] = static(default=())
    exact: tuple[str, ...] = static(default=())

    def call(self, method: str, function: Callable[[Batch], T], data: Batch) -> T:
        """`function(data)`, on the real rows alone if it evaluates a `method` that needs that."""
        if method not in self.exact:
            return function(data)

        def on_first(size: int) -> T:
            return function(jax.tree.map(lambda leaf: leaf[:size], data))

        place = jnp.sum(jnp.array(self.sizes) < self.rows)
        return lax.switch(place, [functools.partial(on_first, size) for size in self.sizes])


def batches_a_pass(rows: int | Count, batch_size: int) -> Any:
    return -(-rows // batch_size)


def shuffle(key: Array, weight: Array, batch_size: int, rows: Count | None = None) -> Batch:
    """Row indices and weights, both (batches, batch_size). Padding weighs nothing.

    With `rows`, which may be traced, the order is that of a `weight` with only so many entries.
    """
    batches = jnp.arange(batches_a_pass(len(weight), batch_size))
    return minibatch(key, weight, batch_size, batches[:, None], rows)


def minibatch(
    key: Array, weight: Array, batch_size: int, index: Count | Array, rows: Count | None = None
) -> Batch:
    """Batch number `index` of `shuffle`, at a cost that does not grow with the rows."""
    size = len(weight) if rows is None else rows
    batch_size = min(batch_size, len(weight))
    places = index * batch_size + jnp.arange(batch_size)
    numbers = permutation(key, size, places % size)
    return Batch(numbers, jnp.where(places < size, weight[numbers], 0))


def permutation(key: Array, size: int | Count, places: Array | None = None) -> Array:
    """Hoang, Morris and Rogaway's swap-or-not shuffle of 0 to size - 1, or those `places` of it.

    `jax.random.permutation` sorts, which on a CPU takes a quarter of a small network's training.
    """

    def swap_or_not(places: Array, draws: tuple[Array, Array]) -> tuple[Array, None]:
        pivot, salt = draws
        partners = jnp.where(places > pivot, pivot + modulus, pivot) - places
        # Both of a pair toss the same coin: the top bit of a hash of the larger.
        coin = (jnp.maximum(places, partners) ^ salt) * jnp.uint32(0x9E3779B1)
        coin = (coin ^ (coin >> 15)) * jnp.uint32(0x85EBCA77)
        return jnp.where(coin >> 31, partners, places), None

    modulus = jnp.asarray(size, jnp.uint32)
    pivots, salts = jax.random.bits(key, (2, _ROUNDS), jnp.uint32)
    places = (jnp.arange(size) if places is None else places).astype(jnp.uint32)
    return lax.scan(swap_or_not, places, (pivots % modulus, salts))[0].astype(jnp.int32)
