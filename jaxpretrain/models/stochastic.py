"""Models whose log-likelihood can only be estimated, such as by an evidence lower bound."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Shaped, UInt32

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.target import Objective, Solver, TrainingLoss, unwritten
from jaxpretrain.core.types import Key, PerRow, Value
from jaxpretrain.models.base import Model
from jaxpretrain.solvers import Training

Terms = dict[str, Array]

# How many estimates a reported value averages, and a guess at the numbers that one row holds.
_DRAWS, _NUMBERS_A_ROW = 4, 1024


class StochasticModel(Model):
    """Maximise E_key[estimate_log_prob(theta, x, key)]. Write that, `init` and `encode`.

    Under `Training` and `Optax` each row gets a fresh key at each step. `loss` and `log_prob` use
    keys that follow from the row's own cells, which training never sees, and equal rows get
    different ones. To anneal a field, write `at_step`.
    For a derivative of the fit, use `Training(differentiable=True)`.

    >>> class Jittered(jp.StochasticModel):
    ...     def init(self, key, data):
    ...         return jnp.zeros(())
    ...
    ...     def estimate_log_prob(self, centre, x, key):
    ...         return -jnp.sum((x + jax.random.normal(key) - centre) ** 2) / 2
    >>> round(float(jp.solve(key, Jittered(), jnp.full((50, 1), 2.0)).params), 1)
    2.0
    """

    stochastic = True
    differentiable = False
    ignores_padding = True

    def default_solver(self) -> Solver:
        return Training(steps=2000, learning_rate=1e-2)

    def estimate_log_prob(self, params: PyTree, x: PyTree, key: Key) -> Value | tuple[Value, Terms]:
        """Return one row's estimate, and optionally a dict of named terms for `term_history`."""
        unwritten(self, "estimate_log_prob(params, x, key)", "to be fitted")

    def _estimate(self, params: PyTree, x: PyTree, key: Key) -> tuple[Value, Terms]:
        result = self.estimate_log_prob(params, x, key)
        value, terms = result if isinstance(result, tuple) else (result, {})
        if jnp.ndim(value):
            raise ValueError(f"estimate_log_prob must return a scalar, not shape {value.shape}.")
        return value, terms

    def estimate_log_probs(self, params: PyTree, rows: PyTree, key: Key) -> tuple[PerRow, Terms]:
        """Return each row's estimate and terms, with independent noise from one key."""
        keys = jax.random.split(key, len(jax.tree.leaves(rows)[0]))
        return jax.vmap(self._estimate, (None, 0, 0))(params, rows, keys)

    def training_loss(self, params: PyTree, batch: Batch, key: Key) -> TrainingLoss:
        values, terms = self.estimate_log_probs(params, batch.rows, key)
        return -batch.average(values), params, jax.tree.map(batch.average, terms)

    def sampler_loss(self, data: Batch) -> tuple[Objective, PyTree]:
        def loss(params: PyTree, state: PyTree, step: Array) -> tuple[Value, PyTree]:
            key = jax.random.fold_in(jax.random.key(0), step)
            return self.training_loss(params, data, key)[0], state

        return loss, ()

    def _log_prob(self, params: PyTree, row: PyTree, key: Key) -> Value:
        keys = jax.random.split(key, _DRAWS)
        return jnp.mean(lax.map(lambda key: self._estimate(params, row, key)[0], keys))

    def log_prob(self, params: PyTree, row: PyTree) -> Value:
        """Return the mean of a few estimates."""
        return self._log_prob(params, row, _as_key(_hash(row)))

    @precise
    def log_probs(self, params: PyTree, rows: PyTree) -> PerRow:
        if type(self).log_prob is not StochasticModel.log_prob:
            return super().log_probs(params, rows)
        return jax.vmap(self._log_prob, (None, 0, 0))(params, rows, _as_key(_seeds(rows)))

    @precise
    def loss(self, params: PyTree, data: Batch) -> Value:
        """Return the weighted mean of -`estimate_log_prob`, under keys that training never saw."""

        def total(given: tuple[StochasticModel, PyTree], part: Batch) -> Value:
            rows, seeds = part.rows
            estimate = jax.vmap(lambda *own: StochasticModel._log_prob(*given, *own))
            values = estimate(rows, _as_key(seeds))
            return -part.weight.astype(values.dtype) @ values

        seeded = Batch((data.rows, _seeds(data.rows)), data.weight)
        return seeded.mean_of(total, (self, params), _NUMBERS_A_ROW)


def _hash(row: PyTree) -> UInt32[Array, " 2"]:
    """Of the cells, so that a row's estimate is the same in any batch and on any device."""
    cells = jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in jax.tree.leaves(row)])
    bits = lax.bitcast_convert_type(lax.stop_gradient(cells), jnp.uint32)
    odd = jax.random.bits(jax.random.key(0), (2, len(bits)), jnp.uint32) | 1
    return jnp.sum((bits ^ (bits >> 15)) * odd, axis=1, dtype=jnp.uint32)


def _seeds(rows: PyTree) -> UInt32[Array, "n 2"]:
    """Each row's hash, plus the number of equal rows before it."""
    hashes = jax.vmap(_hash)(rows)
    places = jnp.arange(len(hashes), dtype=jnp.uint32)
    first, second, order = lax.sort((*hashes.T, places), num_keys=2)
    starts = (first != jnp.roll(first, 1)) | (second != jnp.roll(second, 1))
    earlier = places - lax.cummax(jnp.where(starts, places, 0))
    return hashes.at[order, 0].add(earlier)


def _as_key(seeds: UInt32[Array, "*rows 2"]) -> Shaped[Array, "*rows"]:
    return jax.random.wrap_key_data(seeds, impl="threefry2x32")
