"""A small causal transformer."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpretrain.core.checks import check_count
from jaxpretrain.encoders.dense import dense

Sequences = Float[Array, "rows length width"]


class Transformer(nn.Module):
    """Causal self-attention, from (rows, length, d) to (rows, length, width).

    Each layer adds attention and then an MLP to its input, and normalises before both (Vaswani et
    al., 2017). Positions enter as a penalty on distance, with a learned slope for each head (after
    Press et al., 2022), so a fit applies to sequences of any length.

    >>> Transformer(8, layers=1).init_with_output(key, jnp.ones((5, 7, 3)))[0].shape
    (5, 7, 8)
    """

    width: int = 32
    layers: int = 2
    heads: int = 4

    def __post_init__(self) -> None:
        for name in ("width", "layers", "heads"):
            check_count(name, getattr(self, name))
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}.")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Float[Array, "rows length d"]) -> Sequences:
        h = x if x.shape[-1] == self.width else dense(self.width, x)
        for layer in range(self.layers):
            h += self._attention(_normalised(h), layer)
            h += dense(self.width, nn.relu(dense(2 * self.width, _normalised(h))))
        return _normalised(h)

    def _attention(self, h: Sequences, layer: int) -> Sequences:
        rows, length, _ = h.shape
        parts = dense(3 * self.width, h).reshape(rows, length, 3, self.heads, -1)
        queries, keys, values = jnp.moveaxis(parts, (2, 3), (0, 2))
        first_slopes = np.log(2) * np.linspace(0, -4, self.heads)
        log_slopes = self.param(f"log_slopes_{layer}", lambda _: jnp.asarray(first_slopes, h.dtype))
        distance = jnp.subtract.outer(*[jnp.arange(length, dtype=h.dtype)] * 2)
        bias = jnp.where(distance < 0, -jnp.inf, -jnp.exp(log_slopes)[:, None, None] * distance)
        weights = nn.softmax(queries @ keys.mT / keys.shape[-1] ** 0.5 + bias)
        return dense(self.width, jnp.swapaxes(weights @ values, 1, 2).reshape(h.shape))


def _normalised(h: Sequences) -> Sequences:
    return nn.LayerNorm(param_dtype=h.dtype)(h)
