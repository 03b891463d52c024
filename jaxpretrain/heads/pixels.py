"""A class for every pixel."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import divide
from jaxpretrain.core.struct import Array, static
from jaxpretrain.core.target import Solver
from jaxpretrain.heads.base import ClassHead
from jaxpretrain.heads.linear import LinearParams
from jaxpretrain.solvers import Training

Maps = tuple[Array, ...]


class PixelLogistic(ClassHead):
    """P(y | pixel) = softmax(sum_s enlarge(z_s coef_s + intercept_s)), over an encoder's stages s.

    The features are the maps (n, h_s, w_s, c_s) of a model with `dense=True`. y is (n, *shape),
    with -1 where a pixel has no label.

    Attributes:
        shape: the height and width of y.

    >>> head, maps = jp.PixelLogistic(3, (4, 4)), (jnp.ones((1, 2, 2, 5)),)
    >>> head.predict(head.init(key, jp.Batch((maps, None), jnp.ones(1))), maps).shape
    (1, 4, 4)
    """

    shape: tuple[int, int] = static(default=(224, 224))

    def default_solver(self) -> Solver:
        return Training(batch_size=16, learning_rate=1e-2)

    def prepare_labels(self, y: Array) -> Array:
        if y.shape[1:] != self.shape:
            raise ValueError(f"Each label must have shape={self.shape}, not {y.shape[1:]}.")
        # As with other class heads, a label out of range becomes NaN, so that the fit fails.
        return jnp.where(y < self.classes, y, jnp.nan)

    def prepare(self, data: Data) -> Batch:
        maps, y = data.rows
        if not isinstance(maps, tuple):
            raise ValueError("PixelLogistic needs feature maps. Give the model dense=True.")
        return Batch((maps, self.prepare_labels(y)), data.weight)

    def init(self, key: Array, data: Batch) -> tuple[LinearParams, ...]:
        return tuple(
            LinearParams(
                jnp.zeros((z.shape[-1], self.classes), z.dtype), jnp.zeros(self.classes, z.dtype)
            )
            for z in data.rows[0]
        )

    def _logits(self, params: tuple[LinearParams, ...], maps: Maps) -> Array:
        shape = (len(maps[0]), *self.shape, self.classes)
        stages = zip(params, maps, strict=True)
        return sum(jax.image.resize(layer(z), shape, "linear") for layer, z in stages)  # type: ignore[return-value]

    def loss(self, params: tuple[LinearParams, ...], data: Batch) -> Array:
        maps, y = data.rows
        log_probs = jax.nn.log_softmax(self._logits(params, maps))
        cross_entropy = -jnp.sum(
            (y[..., None] == jnp.arange(self.classes)) * log_probs, axis=(1, 2, 3)
        )
        labeled = jnp.sum(jnp.clip(y + 1, 0, 1), axis=(1, 2))
        return divide(data.average(cross_entropy), data.average(labeled))

    def predict(self, params: tuple[LinearParams, ...], z: Any) -> Array:
        """Class numbers (n, *shape)."""
        return jnp.argmax(self._logits(params, z), axis=-1)
