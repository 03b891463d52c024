"""Encoders for rows of numbers."""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax.numpy as jnp

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.struct import Array


def checked_widths(widths: Sequence[int]) -> tuple[int, ...]:
    """A tuple, since jit must hash it."""
    check_count("The number of widths", len(widths))
    for width in widths:
        check_count("Each of widths", width)
    return tuple(widths)


class Linear(nn.Module):
    """h(x) = x W, from (rows, d) to (rows, width)."""

    width: int

    def __post_init__(self) -> None:
        check_count("width", self.width)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return nn.Dense(self.width, use_bias=False, param_dtype=jnp.result_type(x, 1.0))(x)


class MLP(nn.Module):
    """Dense layers with `activation` between them, from (rows, d) to (rows, widths[-1])."""

    widths: Sequence[int]
    activation: Callable[[Array], Array] = jnp.tanh

    def __post_init__(self) -> None:
        self.widths = checked_widths(self.widths)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width in self.widths[:-1]:
            x = self.activation(nn.Dense(width, param_dtype=jnp.result_type(x, 1.0))(x))
        return nn.Dense(self.widths[-1], param_dtype=jnp.result_type(x, 1.0))(x)
