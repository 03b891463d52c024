"""JAX's own normal draws, made natively: XLA vectorises neither the cipher nor erfinv well."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.struct import Array
from jaxpretrain.core.types import DType, Key
from jaxpretrain.native import library
from jaxpretrain.native.reference import prefer
from jaxpretrain.native.threefry import GENERATOR


def normal(key: Key, shape: tuple[int, ...], dtype: DType = float) -> Array:
    """`jax.random.normal(key, shape, dtype)`, to rounding."""
    single = jax.dtypes.canonicalize_dtype(dtype) == np.float32
    usual = jax.random.key_impl(key) == GENERATOR and jax.random.key_data(key).shape == (2,)
    if not (single and usual and 0 < math.prod(shape) < 2**31):
        return jax.random.normal(key, shape, dtype)
    return _draw(jax.random.key_data(key), tuple(shape), jax.threefry_partitionable.value)


@jax.jit(static_argnums=(1, 2))
def _draw(words: Array, shape: tuple[int, ...], partitionable: bool) -> Array:
    def reference(words: Array) -> Array:
        with jax.threefry_partitionable(partitionable):
            key = jax.random.wrap_key_data(words, impl=GENERATOR)
            return jax.random.normal(key, shape, jnp.float32)

    result = jax.ShapeDtypeStruct(shape, np.float32)
    kernel = functools.partial(library.call, "Normals", result, partitionable=partitionable)
    return prefer(kernel, reference, words)
