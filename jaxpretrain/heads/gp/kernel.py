"""The kernel: a sum of linear and RBF terms on blocks of features, with ARD (Neal, 1996).

Automatic relevance determination (ARD) gives each of the user's columns a weight.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpretrain.core.types import Blocks, Features, PerRow, Row, Value

Gram = Float[Array, "n m"]

# These blocks come first. They hold one or more features for each column, and so take ARD weights.
BY_COLUMN = ("columns", "ranks", "residuals")
_WITH_RBF = 3
# These blocks inform the prior and the intervals, and not the kernel.
_WITHOUT_TERM = ("excess", "dependence", "strength")
# A block that starts with a guess at each class's probability, centred. It sets the prior mean.
GUESSES = "proxy classes"


class Kernel(NamedTuple):
    """k(z, z') = 1 + sum_b linear_b <z_b, z'_b> + rbf_b exp(-|z_b - z'_b|^2 / (2 l_b^2)).

    Products and distances are weighted by `ard`, which sums to 1 over the groups of columns. Only
    the first few blocks have an RBF term. The prior mean is zero, or `trust` times `GUESSES`.
    """

    linear: Float[Array, " blocks"]
    rbf: Float[Array, " rbf_blocks"]
    inverse_squared_length: Float[Array, " rbf_blocks"]
    ard: Row
    noise: Value
    trust: Float[Array, " classes"] | None = None


def split(blocks: Blocks, z: Features) -> dict[str, Features]:
    if z.shape[1] != (width := sum(size for _, size in blocks)):
        raise ValueError(f"The features must have {width} columns, not {z.shape[1]}.")
    edges = np.cumsum([size for _, size in blocks])[:-1]
    return dict(zip(dict(blocks), jnp.split(z, edges, axis=1), strict=True))


class Terms(NamedTuple):
    """The kernel's terms, for features laid out as `blocks`."""

    blocks: Blocks

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.blocks if name not in _WITHOUT_TERM]

    @property
    def rbf_names(self) -> list[str]:
        """Of the blocks that get an RBF term in a new fit."""
        return [name for name in self.names[:_WITH_RBF] if name in BY_COLUMN]

    @property
    def columns(self) -> int:
        return dict(self.blocks)["columns"]

    def between(self, z: Features, other: Float[Array, "m k"]) -> Callable[[Kernel], Gram]:
        """Any kernel's Gram matrix. Products that no hyperparameter changes are computed once."""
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
                total += kernel.linear[index] * products
                if index < len(kernel.rbf):
                    norms = (left[name] ** 2 @ weights)[:, None] + right[name] ** 2 @ weights
                    exponent = kernel.inverse_squared_length[index] * (products - norms / 2)
                    total += kernel.rbf[index] * jnp.exp(jnp.where(exponent < 0, exponent, 0))
            return total

        return gram

    def mean(self, kernel: Kernel, z: Features) -> Float[Array, "n classes"] | float:
        if kernel.trust is None:
            return 0.0
        return kernel.trust * split(self.blocks, z)[GUESSES][:, : len(kernel.trust)]

    def diagonal(self, kernel: Kernel, z: Features) -> PerRow:
        parts, total = split(self.blocks, z), jnp.ones(len(z), z.dtype)
        for index, name in enumerate(self.names):
            total += kernel.linear[index] * (parts[name] ** 2 @ _weights(kernel, name, parts[name]))
            if name in BY_COLUMN and index < len(kernel.rbf):
                total += kernel.rbf[index]
        return total


def _weights(kernel: Kernel, name: str, block: Features) -> Float[Array, " width"]:
    if name not in BY_COLUMN:
        return jnp.ones(block.shape[1], block.dtype)
    return jnp.tile(kernel.ard, block.shape[1] // len(kernel.ard))
