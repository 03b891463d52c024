"""The kernel: a sum of linear and Gaussian terms on blocks of features."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpretrain.core.types import Blocks, Features, PerRow, Row, Value

Gram = Float[Array, "n m"]

# These blocks hold one or more features for each column, and the columns' relevance weighs them.
BY_COLUMN = ("columns", "ranks", "residuals")


class Kernel(NamedTuple):
    """k(z, z') = 1 + sum_b linear_b <z_b, z'_b> + gaussian_b exp(-sharpness_b |z_b - z'_b|^2 / 2).

    Products and distances are weighted by `relevance`, which sums to 1 over the groups of columns.
    """

    linear: Float[Array, " blocks"]
    gaussian: Float[Array, " blocks"]
    sharpness: Float[Array, " blocks"]
    relevance: Row
    noise: Value


def split(blocks: Blocks, z: Features) -> dict[str, Features]:
    if z.shape[1] != (width := sum(size for _, size in blocks)):
        raise ValueError(f"The features must have {width} columns, not {z.shape[1]}.")
    edges = np.cumsum([size for _, size in blocks])[:-1]
    return dict(zip(dict(blocks), jnp.split(z, edges, axis=1), strict=True))


class Terms(NamedTuple):
    """The kernels on features laid out as `blocks`."""

    blocks: Blocks

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.blocks if name not in ("excess", "dependence")]

    @property
    def columns(self) -> int:
        return dict(self.blocks)["columns"]

    def between(self, z: Features, other: Features) -> Callable[[Kernel], Gram]:
        """Any kernel's matrix between two sets of rows. What no setting changes is done once."""
        left, right = split(self.blocks, z), split(self.blocks, other)
        fixed = {name: left[name] @ right[name].T for name in self.names if name not in BY_COLUMN}

        def gram(kernel: Kernel) -> Gram:
            total = jnp.ones((len(z), len(other)), z.dtype)
            for index, name in enumerate(self.names):
                if name in fixed:
                    total += kernel.linear[index] * fixed[name]
                    continue
                weights = _weights(kernel, name, left[name])
                products = left[name] @ (right[name] * weights).T
                gaps = (left[name] ** 2 @ weights)[:, None] + right[name] ** 2 @ weights
                nearness = kernel.sharpness[index] * jnp.minimum(products - gaps / 2, 0)
                total += kernel.linear[index] * products
                total += kernel.gaussian[index] * jnp.exp(nearness)
            return total

        return gram

    def diagonal(self, kernel: Kernel, z: Features) -> PerRow:
        parts, total = split(self.blocks, z), jnp.ones(len(z), z.dtype)
        for index, name in enumerate(self.names):
            total += kernel.linear[index] * (parts[name] ** 2 @ _weights(kernel, name, parts[name]))
            total += kernel.gaussian[index] * (name in BY_COLUMN)
        return total


def _weights(kernel: Kernel, name: str, block: Features) -> Float[Array, " width"]:
    if name not in BY_COLUMN:
        return jnp.ones(block.shape[1], block.dtype)
    return jnp.tile(kernel.relevance, block.shape[1] // len(kernel.relevance))
