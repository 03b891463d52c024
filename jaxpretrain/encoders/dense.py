"""Encoders for rows of numbers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.struct import Array


def checked_widths(widths: Sequence[int]) -> tuple[int, ...]:
    """A tuple, since jit must hash it."""
    check_count("The number of widths", len(widths))
    for width in widths:
        check_count("Each of widths", width)
    return tuple(widths)


class Linear(nn.Module):
    """h(x) = x W, from (rows, d) to (rows, width).

    >>> Linear(2).init_with_output(key, jnp.ones((5, 3)))[0].shape
    (5, 2)
    """

    width: int

    def __post_init__(self) -> None:
        check_count("width", self.width)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return nn.Dense(self.width, use_bias=False, param_dtype=jnp.result_type(x, 1.0))(x)


class MLP(nn.Module):
    """Dense layers with `activation` between them, from (rows, d) to (rows, widths[-1]).

    They act on the last axis, or with `flatten` on all of a row's cells, such as an image's. A
    `condition` (rows,), such as a level of noise, is one more input.

    >>> MLP([8, 2]).init_with_output(key, jnp.ones((5, 3)))[0].shape
    (5, 2)
    """

    widths: Sequence[int]
    activation: Callable[[Array], Array] = jnp.tanh
    flatten: bool = False

    def __post_init__(self) -> None:
        self.widths = checked_widths(self.widths)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Array, condition: Array | None = None) -> Array:
        x = x.reshape(len(x), -1) if self.flatten else x
        x = x if condition is None else with_column(x, condition)
        for width in self.widths[:-1]:
            x = self.activation(dense(width, x))
        return dense(self.widths[-1], x)


def with_column(x: Array, values: Array) -> Array:
    """x (rows, ..., d) with each row's one value as a last column or channel."""
    column = jnp.broadcast_to(values.reshape(-1, *[1] * (x.ndim - 1)), x[..., :1].shape)
    return jnp.concatenate([x, column], axis=-1)


def dense(width: int, x: Array) -> Array:
    """A new `nn.Dense` layer, applied to x."""

    def dot(x: Array, kernel: Array, *_: object, **__: Any) -> Array:
        rows, precision = x.reshape(-1, x.shape[-1]), jax.default_matmul_precision.value
        return _product(precision or "default", rows, kernel).reshape(*x.shape[:-1], width)

    return nn.Dense(width, param_dtype=jnp.result_type(x, 1.0), dot_general=dot)(x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _product(precision: str, x: Array, kernel: Array) -> Array:
    """The precision is an argument, since the derivative is traced later, under other settings."""
    return jnp.matmul(x, kernel, precision=precision)


@_product.defjvp
def _product_jvp(
    precision: str, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # The kernel's gradient is x' g. A CPU forms that several times faster from a stored transpose
    # of the narrower factor, which the barriers keep XLA from folding away.
    (x, kernel), (dx, dkernel), stored = primals, tangents, lax.optimization_barrier
    with jax.default_matmul_precision(precision):
        if kernel.shape[0] <= kernel.shape[1]:
            x_dkernel = lax.dot_general(stored(x.T), dkernel, (((0,), (0,)), ((), ())))
        else:
            x_dkernel = stored(lax.dot_general(stored(dkernel.T), x, (((1,), (1,)), ((), ())))).T
        return x @ kernel, dx @ kernel + x_dkernel
