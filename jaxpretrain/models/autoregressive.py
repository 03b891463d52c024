"""A language model (Bengio et al., 2003, "A neural probabilistic language model")."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxpretrain.core.checks import as_rows, check_choice, check_count, check_encoder, concrete
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import PyTree, static
from jaxpretrain.core.target import Solver, TrainingLoss
from jaxpretrain.core.types import Features, Key, PerRow, Rows, Value
from jaxpretrain.models.base import Model, chunked_loss
from jaxpretrain.solvers import Training

if TYPE_CHECKING:
    from jaxpretrain.encoders.modes import Encoder

Tokens = Int[Array, "n length"]

_PADDING = -1
# A guess at the numbers that a network holds for one token.
_NUMBERS_A_TOKEN = 64


class Autoregressive(Model):
    """log p(x) = sum_t log softmax(h(x_1, ..., x_(t-1)) W + b)[x_t], exactly (Bengio et al., 2003).

    Rows are tokens (m, length), from 0 to vocabulary - 1. A token of -1 is no part of its sequence.
    Nor is one whose mask is False, where the rows are a pair (tokens, mask), or a tokenizer's dict
    of "input_ids" and "attention_mask". The model holds the tokens' embedding, W, b and the first
    token's logits, so h only mixes positions.

    Attributes:
        network: h, a flax module from (rows, length, embedding) to (rows, length, width). It must
            be causal, which is checked: no output may depend on a later position.
        vocabulary: how many different tokens there are.
        embedding: the width of a token's vector. None gives the network the tokens themselves.
        pooling: the representation is h at the "last" token, or its "mean" over the tokens.

    >>> model = jp.Autoregressive(jp.encoders.Transformer(8, layers=1), vocabulary=3)
    >>> x = jnp.array([[0, 1, 2, 0], [1, 2, 0, -1]])
    >>> model.transform(jp.solve(key, model, x, jp.Training(2)).params, x).shape
    (2, 8)
    """

    network: "Encoder" = static()
    vocabulary: int = static()
    embedding: int | None = static(default=32)
    pooling: str = static(default="last")

    def check_settings(self) -> None:
        check_encoder(self.network)
        check_count("vocabulary", self.vocabulary, least=2)
        if self.embedding is not None:
            check_count("embedding", self.embedding)
        check_choice("pooling", self.pooling, ("last", "mean"))

    @property
    def ignores_padding(self) -> bool | tuple[str, ...]:  # type: ignore[override]
        from jaxpretrain.encoders.dependence import treats_rows_apart  # flax is slow to import

        return treats_rows_apart(self.network) or ("prepare", "init")

    def default_solver(self) -> Solver:
        return Training(steps=1000, batch_size=32, learning_rate=5e-3)

    def prepare(self, data: Data) -> Batch:
        return Batch(self._tokens(data.rows), data.weight)

    def init(self, key: Key, data: Batch) -> PyTree:
        from jaxpretrain.encoders import dependence, initialise, run

        tokens, table = self._tokens(jax.tree.map(lambda rows: rows[:1], data.rows)), None
        table_key, network_key = jax.random.split(key)
        if self.embedding is not None:
            table = jax.random.normal(table_key, (self.vocabulary, self.embedding))
        x = _embedded(table, tokens)
        dependence.check_causal(self.network, jax.ShapeDtypeStruct(x.shape, x.dtype))
        variables = initialise(self.network, network_key, x)
        width = jax.eval_shape(lambda: run(self.network, variables, x)[0]).shape[-1]
        zeros = jnp.zeros(self.vocabulary)
        readout = {"weight": jnp.zeros((width, self.vocabulary)), "bias": zeros, "first": zeros}
        return {"embedding": table, "network": variables, **readout}

    def trainable(self, params: PyTree) -> PyTree:
        from jaxpretrain.encoders import modes

        return jax.tree.map(lambda _: True, params) | {
            "network": modes.trainable(params["network"])
        }

    def log_prob(self, params: PyTree, row: PyTree) -> Value:
        """Return log p of one sequence (length,)."""
        return self.log_probs(params, jax.tree.map(lambda part: jnp.asarray(part)[None], row))[0]

    def log_probs(self, params: PyTree, rows: Rows) -> PerRow:
        return self._log_probs(params, self._tokens(rows), None)[0]

    def loss(self, params: PyTree, data: Batch) -> Value:
        """Return the weighted mean of -log p over the sequences."""
        return chunked_loss(self, params, data, _NUMBERS_A_TOKEN * math.prod(data.row_shape))

    def training_loss(self, params: PyTree, batch: Batch, key: Key) -> TrainingLoss:
        values, params = self._log_probs(params, batch.rows, key)
        return -batch.average(values), params

    def encode(self, params: PyTree, x: PyTree) -> Float[Array, " width"]:
        """Return the representation of one sequence."""
        return self.transform(params, jax.tree.map(lambda part: jnp.asarray(part)[None], x))[0]

    def transform(self, params: PyTree, x: Rows) -> Features:
        return self.training_transform(params, x)[0]

    @precise
    def training_transform(
        self, params: PyTree, x: Rows, key: Key | None = None
    ) -> tuple[Features, PyTree]:
        tokens = self._tokens(x)
        (h, params), present = self._states(params, tokens, key), tokens != _PADDING
        count = jnp.sum(present, axis=1, keepdims=True)
        last = jnp.arange(tokens.shape[1]) == count - 1
        share = last if self.pooling == "last" else present / jnp.maximum(count, 1)
        return jnp.einsum("nt,ntk->nk", share.astype(h.dtype), h), params

    @precise
    def _log_probs(self, params: PyTree, tokens: Tokens, key: Key | None) -> tuple[PerRow, PyTree]:
        h, params = self._states(params, tokens, key)
        first = jnp.broadcast_to(params["first"], (len(h), 1, self.vocabulary))
        logits = jnp.concatenate([first, h[:, :-1] @ params["weight"] + params["bias"]], axis=1)
        chosen = tokens[..., None] == jnp.arange(self.vocabulary)
        return jnp.sum(chosen * jax.nn.log_softmax(logits), axis=(1, 2)), params

    def _states(self, params: PyTree, tokens: Tokens, key: Key | None) -> tuple[Array, PyTree]:
        from jaxpretrain.encoders import run

        x = _embedded(params["embedding"], tokens)
        h, variables = run(self.network, params["network"], x, key)
        # Traced tokens cannot raise; NaN turns one out of range into a failed status.
        stray = jnp.any((tokens < _PADDING) | (tokens >= self.vocabulary), axis=1)
        return jnp.where(stray[:, None, None], jnp.nan, h), params | {"network": variables}

    def _tokens(self, rows: Rows) -> Tokens:
        """Each sequence from its start, with all the padding after it."""
        if isinstance(rows, Mapping) and "input_ids" in rows:
            rows = rows["input_ids"], rows["attention_mask"]
        rows = as_rows("x", rows)
        tokens, mask = rows if isinstance(rows, tuple) and len(rows) == 2 else (rows, True)
        if getattr(tokens, "ndim", None) != 2 or np.shape(mask) not in ((), tokens.shape):
            raise ValueError(
                "Autoregressive takes tokens of shape (rows, length), or a pair (tokens, mask) of "
                "two such arrays."
            )
        if concrete(tokens) and concrete(mask):
            known = np.isin(given := np.asarray(tokens), np.arange(_PADDING, self.vocabulary))
            if np.any(stray := ~known & np.asarray(mask, bool)):
                raise ValueError(
                    f"Tokens must be whole numbers from 0 to vocabulary - 1 = {self.vocabulary - 1}"
                    f", or -1 for padding, not {given[stray][0]}."
                )
        return _left_aligned(tokens, mask)


@jax.jit
def _left_aligned(tokens: Array, mask: Array) -> Tokens:
    tokens = jnp.where(mask, tokens.astype(jnp.int32), _PADDING)
    return jnp.take_along_axis(tokens, jnp.argsort(tokens == _PADDING, axis=1), axis=1)


def _embedded(table: Array | None, tokens: Tokens) -> Array:
    tokens = jnp.maximum(tokens, 0)
    return tokens if table is None else table[tokens]
