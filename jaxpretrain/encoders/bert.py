"""BERT (Devlin et al., 2019), pooled to one vector a text (Reimers and Gurevych, 2019)."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Num

from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.floats import unit_rows

States = Float[Array, "rows length width"]

POOLINGS = ("mean", "cls", "max")


class Layer(nn.Module):
    """Self-attention and a feed-forward network, each followed by a residual layer norm."""

    heads: int
    hidden: int
    epsilon: float

    @nn.compact
    def __call__(self, x: States, mask: Bool[Array, "rows length"]) -> tuple[States, None]:
        rows, length, width = x.shape
        norm = functools.partial(nn.LayerNorm, self.epsilon, use_fast_variance=False)
        packed = nn.Dense(3 * width, name="attention")(x).reshape(rows, length, 3, self.heads, -1)
        query, key, value = packed.transpose(2, 0, 3, 1, 4)
        scores = jnp.where(mask[:, None, None], query @ key.mT / query.shape[-1] ** 0.5, -1e9)
        attended = (jax.nn.softmax(scores) @ value).transpose(0, 2, 1, 3).reshape(x.shape)
        x = norm(name="mixed_norm")(x + nn.Dense(width, name="mixed")(attended))
        inner = nn.Dense(self.hidden, name="inner")(x)
        inner *= (1 + jax.lax.erf(inner / 2**0.5)) / 2
        return norm(name="outer_norm")(x + nn.Dense(width, name="outer")(inner)), None


class BERT(nn.Module):
    """From token numbers (rows, length), padded with -1, to vectors (rows, width).

    Attributes:
        vocabulary, positions: the sizes of the two embedding tables.
        hidden: the width of the feed-forward networks.
        pooling: "mean" or "max" over the tokens, or "cls" for the first one; or several, to be
            joined.
        normalise: whether to scale each vector to length 1.
        kept: how many of its coordinates are then kept, or None for all.

    >>> bert = BERT(vocabulary=9, width=8, layers=1, heads=2, hidden=16)
    >>> jax.eval_shape(bert.init_with_output, key, jnp.array([[1, 5, 2, -1]]))[0].shape
    (1, 8)
    """

    vocabulary: int
    width: int
    layers: int
    heads: int
    hidden: int
    positions: int = 512
    epsilon: float = 1e-12
    pooling: str | tuple[str, ...] = "mean"
    normalise: bool = True
    kept: int | None = None

    @nn.compact
    def __call__(self, tokens: Num[Array, "rows length"]) -> Float[Array, "rows kept"]:
        mask, draw = tokens >= 0, nn.initializers.normal(0.02)
        words = self.param("words", draw, (self.vocabulary, self.width))
        places = self.param("positions", draw, (self.positions, self.width))
        x = jnp.asarray(words)[tokens.astype(jnp.int32).clip(0)] + places[: tokens.shape[1]]
        x = nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm")(x)
        # One compiled layer serves them all.
        stack = nn.scan(
            Layer,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=nn.broadcast,
            length=self.layers,
        )
        x, _ = stack(self.heads, self.hidden, self.epsilon, name="layers")(x, mask)
        ways = [self.pooling] if isinstance(self.pooling, str) else self.pooling
        pooled = jnp.concatenate([_pool(way, x, mask) for way in ways], axis=1)
        return (unit_rows(pooled) if self.normalise else pooled)[:, : self.kept]


def _pool(way: str, x: States, mask: Bool[Array, "rows length"]) -> Float[Array, "rows width"]:
    check_choice("pooling", way, POOLINGS)
    if way == "cls":
        return x[:, 0]
    if way == "max":
        return jnp.max(jnp.where(mask[..., None], x, -1e9), axis=1)
    return jnp.sum(x * mask[..., None], axis=1) / jnp.sum(mask, 1, keepdims=True).clip(1)
