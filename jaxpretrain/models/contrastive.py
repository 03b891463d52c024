"""Contrastive learning as maximum likelihood on pairs with side information."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxpretrain.core.checks import as_floats, check_encoder, check_positive, concrete
from jaxpretrain.core.data import Batch
from jaxpretrain.core.numerics import precise
from jaxpretrain.core.struct import Array, PyTree, Scalar, static
from jaxpretrain.models.base import Model


class Pairs(NamedTuple):
    """Rows x and `other`, both (m, ...), and `similar` (m,): 1 if they are alike, else -1."""

    x: Array
    other: Array
    similar: Array


class Contrastive(Model):
    """P(similar = t | x, x') = sigmoid(t f(x) . f(x')), with f = h / sqrt(1 + |h|^2), so |f| < 1.

    Attributes:
        encoder: h, a `flax.linen` module from (rows, ...) to (rows, width). Only its "params"
            collection is trained.
        penalty: adds penalty |params|^2 / 2 to the loss. A flexible encoder needs some: without
            it the likelihood may have no maximum.
    """

    encoder: Any = static()
    penalty: Scalar = 0.0

    def check_settings(self) -> None:
        check_positive("penalty", self.penalty, or_zero=True)
        check_encoder(self.encoder)

    def prepare(self, data: Any) -> Batch:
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

    def init(self, key: Array, data: Batch) -> PyTree:
        return self.encoder.init(key, data.rows.x[:1])

    @precise
    def _raw(self, params: PyTree, x: Any) -> Array:
        """h(x): (rows, width)."""
        variables = {**lax.stop_gradient(params), "params": params["params"]}
        h = self.encoder.apply(variables, as_floats("x", x))
        return h.reshape(len(h), -1)

    def transform(self, params: PyTree, x: Any) -> Array:
        h = self._raw(params, x)
        return h * _shrinkage(h)[:, None]

    def encode(self, params: PyTree, x: Array) -> Array:
        """f(x): (width,)."""
        return self.transform(params, jnp.asarray(x)[None])[0]

    def log_probs(self, params: PyTree, rows: PyTree) -> Array:
        x, other, similar = rows
        return jax.nn.log_sigmoid(similar * self._logits(params, x, other))

    def log_prob(self, params: PyTree, row: PyTree) -> Array:
        """log sigmoid(t f(x) . f(x')) for one row (x, x', t). The law of x is not modelled."""
        return self.log_probs(params, [jnp.asarray(part)[None] for part in row])[0]

    def loss(self, params: PyTree, data: Batch) -> Array:
        size = optax.tree.norm(params["params"], squared=True)
        return super().loss(params, data) + self.penalty * size / 2

    def sample_pairs(self, key: Array, params: PyTree, x: Array, other: Array) -> Pairs:
        """Draw `similar` (m,) for given rows x and `other`, both (m, ...)."""
        alike = jax.random.bernoulli(key, jax.nn.sigmoid(self._logits(params, x, other)))
        return Pairs(x, other, jnp.where(alike, 1, -1).astype(jnp.result_type(x)))

    def _logits(self, params: PyTree, x: Array, other: Array) -> Array:
        first, second = jnp.split(self._raw(params, jnp.concatenate([x, other])), 2)
        return jnp.sum(first * second, axis=1) * _shrinkage(first) * _shrinkage(second)


def _shrinkage(h: Array) -> Array:
    return lax.rsqrt(1 + jnp.sum(h**2, axis=1))
