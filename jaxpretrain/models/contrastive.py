"""Contrastive learning as maximum likelihood on pairs with side information."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Num

from jaxpretrain.core.checks import as_floats, check_encoder, check_positive, concrete
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, PyTree, Scalar, static
from jaxpretrain.core.types import Features, Key, PerRow, Rows, Value
from jaxpretrain.models.base import Model

if TYPE_CHECKING:
    from jaxpretrain.encoders.modes import Encoder


class Pairs(NamedTuple):
    """Rows x and `other`, both (m, ...), and `similar` (m,): 1 if they are alike, else -1.

    >>> jp.Pairs(np.ones((2, 3)), np.zeros((2, 3)), np.array([1, -1])).similar.tolist()
    [1, -1]
    """

    x: Num[Array, "m ..."]
    other: Num[Array, "m ..."]
    similar: Num[Array, " m"]


class Contrastive(Model):
    """P(similar = t | x, x') = sigmoid(t f(x) . f(x')), with f = h / sqrt(1 + |h|^2), so |f| < 1.

    Attributes:
        encoder: h, a `flax.linen` module from (rows, ...) to (rows, width). Only its "params"
            collection is trained.
        penalty: adds penalty |params|^2 / 2 to the loss. A flexible encoder needs some: without
            it the likelihood may have no maximum.

    >>> x, other = jax.random.normal(key, (2, 200, 3))
    >>> pairs = jp.Pairs(x, other, jnp.sign(x[:, 0] * other[:, 0]))
    >>> bool(jp.solve(key, jp.Contrastive(jp.encoders.Linear(1), 0.01), pairs).loss < 0.6)
    True
    """

    encoder: "Encoder" = static()
    penalty: Scalar = 0.0

    ignores_padding = ("prepare", "init", "loss", "log_probs")

    def check_settings(self) -> None:
        check_positive("penalty", self.penalty, or_zero=True)
        check_encoder(self.encoder)

    def prepare(self, data: Data) -> Batch:
        if not isinstance(data.rows, tuple) or len(data.rows) != 3:
            raise ValueError("Contrastive is fitted to jp.Pairs(x, other, similar).")
        x, other, similar = map(as_floats, Pairs._fields, data.rows)
        if x.shape != other.shape or x.ndim < 2 or similar.ndim != 1:
            raise ValueError(
                "x and other must share a shape (m, ...), and similar must have shape (m,), "
                f"not {x.shape}, {other.shape} and {similar.shape}."
            )
        if concrete(similar) and np.any(np.isfinite(similar) & (np.abs(similar) != 1)):
            raise ValueError("similar must be 1 or -1. For 0 and 1, pass 2 * similar - 1.")
        similar = jnp.where(jnp.abs(similar) == 1, similar, jnp.nan).astype(x.dtype)
        return Batch(Pairs(x, other, similar), data.weight)

    def init(self, key: Key, data: Batch) -> PyTree:
        from jaxpretrain.encoders import modes  # flax is slow to import

        return modes.initialise(self.encoder, key, jax.tree.leaves(data.rows)[0][:1])

    def trainable(self, params: PyTree) -> PyTree:
        from jaxpretrain.encoders import modes

        return modes.trainable(params)

    @precise
    def _raw(self, params: PyTree, x: Rows, key: Key | None = None) -> tuple[Features, PyTree]:
        """h(x), and `params` with their running statistics. With a key, in training mode."""
        from jaxpretrain.encoders import modes

        variables = type(params)({**lax.stop_gradient(params), "params": params["params"]})
        h, variables = modes.run(self.encoder, variables, as_floats("x", x), key)
        return h.reshape(len(h), -1), variables

    def transform(self, params: PyTree, x: Rows) -> Features:
        return self.training_transform(params, x)[0]

    def training_transform(
        self, params: PyTree, x: Rows, key: Key | None = None
    ) -> tuple[Features, PyTree]:
        h, params = self._raw(params, x, key)
        return h * _shrinkage(h)[:, None], params

    def encode(self, params: PyTree, x: Array) -> Array:
        """f(x): (width,)."""
        return self.transform(params, jnp.asarray(x)[None])[0]

    def log_probs(self, params: PyTree, rows: PyTree) -> Array:
        x, other, similar = rows
        return jax.nn.log_sigmoid(similar * self._logits(params, x, other)[0])

    def log_prob(self, params: PyTree, row: PyTree) -> Array:
        """log sigmoid(t f(x) . f(x')) for one row (x, x', t). The law of x is not modelled."""
        return self.log_probs(params, [jnp.asarray(part)[None] for part in row])[0]

    def _penalty(self, params: PyTree) -> Value:
        return self.penalty * optax.tree.norm(params["params"], squared=True) / 2

    def loss(self, params: PyTree, data: Batch) -> Value:
        return super().loss(params, data) + self._penalty(params)

    def training_loss(self, params: PyTree, batch: Batch, key: Key) -> tuple[Value, PyTree]:
        x, other, similar = batch.rows
        logits, refreshed = self._logits(params, x, other, key)
        cross_entropy = -batch.average(jax.nn.log_sigmoid(similar * logits))
        return cross_entropy + self._penalty(params), refreshed

    def sample_pairs(self, key: Key, params: PyTree, x: Array, other: Array) -> Pairs:
        """Return pairs with a drawn `similar` (m,), for given rows x and `other`, both (m, ...)."""
        alike = jax.random.bernoulli(key, jax.nn.sigmoid(self._logits(params, x, other)[0]))
        return Pairs(x, other, jnp.where(alike, 1, -1).astype(jnp.result_type(x)))

    def _logits(
        self, params: PyTree, x: Array, other: Array, key: Key | None = None
    ) -> tuple[PerRow, PyTree]:
        h, params = self._raw(params, jnp.concatenate([x, other]), key)
        first, second = jnp.split(h, 2)
        return jnp.sum(first * second, axis=1) * _shrinkage(first) * _shrinkage(second), params


def _shrinkage(h: Array) -> Array:
    return lax.rsqrt(1 + jnp.sum(h**2, axis=1))
