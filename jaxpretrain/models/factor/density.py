"""The factor model's parameters, and inference for one row in O(d r)."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Struct
from jaxpretrain.core.types import Row, Value
from jaxpretrain.numerics import lapack


class FactorParams(Struct):
    """x ~ N(mean, B B' + diag(noise_variance)).

    Attributes:
        loadings: B, (d, r).
        mean: (d,), or None for zero.
        log_noise: the log of the noise variance: (d,), (1,) if shared, or None for unit noise.

    >>> jp.FactorParams(jnp.ones((2, 1))).covariance().tolist()
    [[2.0, 1.0], [1.0, 2.0]]
    """

    loadings: Float[Array, "*stack d r"]
    mean: Float[Array, "*stack d"] | None = None
    log_noise: Float[Array, "*stack #d"] | None = None

    @property
    def noise_variance(self) -> Float[Array, "*stack d"]:
        """Of each column."""
        ones = jnp.ones(self.loadings.shape[:-1], jnp.result_type(self.loadings))
        return ones if self.log_noise is None else ones * jnp.exp(self.log_noise)

    @property
    def centre(self) -> Float[Array, "*stack d"]:
        """The mean (d,), as zeros where the model has none."""
        return jnp.zeros_like(self.noise_variance) if self.mean is None else self.mean

    @precise
    def covariance(self) -> Float[Array, "d d"]:
        """Return B B' + diag(noise_variance)."""
        return self.loadings @ self.loadings.T + jnp.diag(self.noise_variance)


class Posterior(NamedTuple):
    """z given a row is N(mean, root root'), and log p(row) is -(normaliser + distance)."""

    mean: Float[Array, " r"]
    root: Float[Array, "r r"]
    normaliser: Value
    distance: Value
    log_volume: Value  # the part of the normaliser that is owed to the factors


@precise
def infer(params: FactorParams, offset: Row, missing: bool = False) -> Posterior:
    """Condition on `offset` = x - mean, (d,). With `missing`, NaN cells are integrated out."""
    width, rank = params.loadings.shape
    noise = params.noise_variance
    seen = ~jnp.isnan(offset) if missing else jnp.ones(width, bool)
    loadings = (seen / jnp.sqrt(noise))[:, None] * params.loadings
    whitened = jnp.where(seen, offset, 0) / jnp.sqrt(noise)
    # Woodbury's identity, as a least-squares residual: the usual difference of two quadratic forms
    # cancels when a noise variance is small.
    basis, triangle = lapack.qr(jnp.vstack([loadings, jnp.eye(rank, dtype=loadings.dtype)]))
    fitted = whitened @ basis[:width]
    mean = basis[width:] @ fitted
    distance = jnp.sum((whitened - basis[:width] @ fitted) ** 2) + mean @ mean
    normaliser = jnp.sum(seen * jnp.log(2 * math.pi * noise)) / 2
    log_volume = jnp.sum(jnp.log(jnp.abs(jnp.diag(triangle))))
    return Posterior(mean, basis[width:], normaliser + log_volume, distance / 2, log_volume)
