"""The parameters of a mixture of factor analysers, and its E-step in O(K d r) a row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxpretrain.core.data import Batch, chunk_rows
from jaxpretrain.core.struct import Struct
from jaxpretrain.core.types import PerRow, Row, Value
from jaxpretrain.models.factor import FactorParams, incomplete
from jaxpretrain.models.factor.density import infer
from jaxpretrain.runtime.lanes import map_lanes

_CHUNK_NUMBERS = 2**15


class FactorMixtureParams(Struct):
    """x ~ sum_k weights[k] N(means[k], loadings[k] loadings[k]' + diag(exp(log_noise[k]))).

    Attributes:
        log_weights: (K,), up to a constant.
        means: (K, d).
        loadings: (K, d, r).
        log_noise: (K, d), with an axis of length 1 where components or columns share a variance.

    >>> shapes = (2,), (2, 5), (2, 5, 1), (1, 1)
    >>> jp.FactorMixtureParams(*map(jnp.zeros, shapes)).factors().noise_variance.shape
    (2, 5)
    """

    log_weights: Float[Array, " K"]
    means: Float[Array, "K d"]
    loadings: Float[Array, "K d r"]
    log_noise: Float[Array, "#K #d"]

    @property
    def weights(self) -> Float[Array, " K"]:
        """Each component's share of the rows."""
        return jax.nn.softmax(self.log_weights)

    def factors(self) -> FactorParams:
        """Return each component's factor model, stacked along a first axis."""
        log_noise = jnp.broadcast_to(self.log_noise, self.means.shape)
        return FactorParams(self.loadings, self.means, log_noise)


class Statistics(NamedTuple):
    """A factor model's sums for each component, with the rows weighed by P(k | x)."""

    log_likelihood: Value
    factors: incomplete.Statistics


def condition(
    params: FactorMixtureParams, x: Row, missing: bool
) -> tuple[Float[Array, " K"], Float[Array, "K r"]]:
    """log p(x, k), and E[z | x, k]."""
    posterior = jax.vmap(lambda one: infer(one, x - one.centre, missing))(params.factors())
    log_density = -posterior.normaliser - posterior.distance
    return jax.nn.log_softmax(params.log_weights) + log_density, posterior.mean


def expect(params: FactorMixtureParams, data: Batch, missing: bool) -> Statistics:
    if not missing:
        return _expect_complete(params, data)

    def total_of(batch: Batch) -> Statistics:
        joint = jax.vmap(lambda x: condition(params, x, True)[0], out_axes=1)(batch.rows)
        total, responsibilities = _responsibilities(joint, batch.weight)
        lanes = params.factors(), responsibilities
        sums = map_lanes(
            lambda own: incomplete.expect(own[0], Batch(batch.rows, own[1]), True), lanes
        )
        return Statistics(total, sums)

    return data.accumulate(
        total_of, chunk_rows(params.loadings.size, 16 * _CHUNK_NUMBERS, least=32)
    )


def _expect_complete(params: FactorMixtureParams, data: Batch) -> Statistics:
    """All rows share each component's posterior covariance, so a few thin products suffice."""
    factors = params.factors()
    noise, loadings = factors.noise_variance, factors.loadings
    posterior = jax.vmap(lambda one: infer(one, 0 * one.centre))(factors)
    spread = posterior.root @ posterior.root.mT
    gains = loadings / noise[..., None] @ spread
    log_constants = jax.nn.log_softmax(params.log_weights) - posterior.normaliser

    def total_of(batch: Batch) -> tuple[Array, ...]:
        # With the rows along the last axis, where a CPU vectorises over them.
        columns = lax.optimization_barrier(batch.rows.T)

        def explain(own: tuple[Array, ...]) -> tuple[Array, ...]:
            mean, gain, loading, variance = own
            offsets = columns - mean[:, None]
            z = gain.T @ offsets
            residual = offsets - loading @ z
            return z, residual, (1 / variance) @ residual**2 + jnp.sum(z * z, axis=0)

        z, residual, distances = map_lanes(explain, (params.means, gains, loadings, noise))
        total, responsibilities = _responsibilities(
            log_constants[:, None] - distances / 2, batch.weight
        )
        regressors = jnp.pad(z, ((0, 0), (0, 1), (0, 0)), constant_values=1)
        weighted = (responsibilities[:, None] * regressors).mT
        squares = jnp.sum(responsibilities[:, None] * residual**2, axis=2)
        return total, regressors @ weighted, residual @ weighted, squares

    chunk = chunk_rows(params.means.shape[1], _CHUNK_NUMBERS, least=100)
    total, latent, cross, squares = data.accumulate(total_of, chunk)
    counts = latent[:, -1, -1]
    posterior_scatter = counts[:, None, None] * jnp.pad(spread, ((0, 0), (0, 1), (0, 1)))
    squares += counts[:, None] * jnp.sum((loadings @ posterior.root) ** 2, axis=2)
    latent, cross = latent + posterior_scatter, cross - loadings @ posterior_scatter[:, :-1]
    return Statistics(
        total, incomplete.Statistics(0 * counts, latent, latent[:, None], cross, squares)
    )


def _responsibilities(
    joint: Float[Array, "K n"], weight: PerRow
) -> tuple[Value, Float[Array, "K n"]]:
    totals = jax.nn.logsumexp(joint, axis=0)
    return weight @ totals, weight * jnp.exp(joint - totals)
