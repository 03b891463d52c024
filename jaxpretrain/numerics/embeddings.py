"""Views of an embedding vector, whose coordinates mean nothing singly."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import divide, unit_rows
from jaxpretrain.core.types import Key, Row
from jaxpretrain.numerics.principal import principal_axes

VIEWS = ("vectors", "principal", "neighbours")
_RANK, _GRAPH_ROWS, _NEIGHBOURS, _HOPS = 128, 4096, 10, 4

View = Float[Array, " _"]


class VectorViews(NamedTuple):
    """Three views, each centred and of length 1. A vector of zeros is missing, and gives zeros.

    - vectors: the direction u itself.
    - principal: u's principal components, each weighted by its deviation in the unlabeled rows.
    - neighbours: u averaged over a random walk on the graph of nearest neighbours, as in simple
      graph convolution (Wu et al., 2019).
    """

    mean: Row
    weighted_axes: Float[Array, "width rank"]
    nodes: Float[Array, "nodes width"]
    smoothed: Float[Array, "nodes rank"]

    @classmethod
    def of(cls, key: Key, data: Batch) -> Self:
        """From rows in random order, with those of weight zero last."""
        rows = _directions(data.rows) * (data.weight[:, None] > 0)
        weight = (data.weight * jnp.any(rows != 0, axis=1)).astype(rows.dtype)
        share = divide(weight, jnp.sum(weight))
        mean = share @ rows
        rows = _centred(rows, mean)
        start = jax.random.normal(key, (len(mean), min(_RANK, len(mean))), rows.dtype)
        variances, axes = principal_axes(jnp.sqrt(share)[:, None] * rows, start)
        nodes, share = rows[:_GRAPH_ROWS], share[:_GRAPH_ROWS]
        neighbours = lax.map(
            lambda row: _nearest(nodes, row), nodes, batch_size=min(len(nodes), 256)
        )

        def hop(_: int, values: Array) -> Array:
            values = jnp.mean(values[neighbours], axis=1) * (share[:, None] > 0)
            return _centred(values, divide(share @ values, jnp.sum(share)))

        smoothed = lax.fori_loop(1, _HOPS, hop, nodes @ axes)
        return cls(mean, axes * jnp.sqrt(variances), nodes, smoothed)

    @property
    def widths(self) -> tuple[int, int, int]:
        width, rank = self.weighted_axes.shape[-2:]
        return width, rank, rank

    def __call__(self, vector: Row) -> tuple[Row, View, View]:
        direction = _centred(_directions(vector), self.mean)
        around = jnp.mean(jnp.asarray(self.smoothed)[_nearest(self.nodes, direction)], axis=0)
        principal = unit_rows(direction @ self.weighted_axes)
        return direction, principal, unit_rows(around) * jnp.any(direction != 0)


def _directions(vectors: Array) -> Array:
    return unit_rows(jnp.nan_to_num(vectors)).astype(jnp.float32)


def _centred(rows: Array, mean: Row) -> Array:
    return unit_rows(rows - mean) * jnp.any(rows != 0, axis=-1, keepdims=True)


def _nearest(nodes: Float[Array, "nodes width"], row: Row) -> Int[Array, " neighbours"]:
    similarity = jnp.where(jnp.any(nodes != 0, axis=1), nodes @ row, -2)
    return lax.top_k(similarity, min(_NEIGHBOURS, len(nodes)))[1]
