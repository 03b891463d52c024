"""EM for rows with missing cells. Only z is treated as hidden; missing cells are integrated out."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxpretrain.core.data import Batch, chunk_rows
from jaxpretrain.core.floats import divide, epsilon
from jaxpretrain.core.struct import Array
from jaxpretrain.models.factor.density import FactorParams, infer
from jaxpretrain.numerics import lapack

_CHUNK_NUMBERS = 2**19


class Statistics(NamedTuple):
    """Weighted sums, with v = (z, 1) and e = x - mean - B z. They add over chunks of rows."""

    log_likelihood: Array
    latent: Array  # E[v v'] over all rows, (r + 1, r + 1)
    design: Array  # E[v v'] over the rows in which each column is seen, (d, r + 1, r + 1)
    cross: Array  # E[e v], (d, r + 1)
    squares: Array  # E[e^2], (d,)

    def moved(self, change: Array) -> "Statistics":
        """The same sums after `change` (d, r + 1) is added to the loadings and the mean."""
        cross = self.cross - jnp.einsum("dij,dj->di", self.design, change)
        squares = self.squares - jnp.sum(change * (self.cross + cross), axis=1)
        return self._replace(cross=cross, squares=squares)


def coefficients(params: FactorParams) -> Array:
    """The loadings with the mean as a last column: (d, r + 1)."""
    return jnp.column_stack([params.loadings, params.centre])


def expect(params: FactorParams, data: Batch, missing: bool) -> Statistics:
    loadings = params.loadings

    def total_of(batch: Batch) -> Statistics:
        offsets = batch.rows - params.centre
        posterior = jax.vmap(lambda offset: infer(params, offset, missing))(offsets)
        seen = ~jnp.isnan(offsets) if missing else jnp.ones(offsets.shape, bool)
        weights = seen * batch.weight[:, None]
        residual = jnp.where(seen, offsets - posterior.mean @ loadings.T, 0)
        regressors = jnp.pad(posterior.mean, ((0, 0), (0, 1)), constant_values=1)
        spread = jnp.pad(posterior.root @ posterior.root.mT, ((0, 0), (0, 1), (0, 1)))
        products = regressors[:, :, None] * regressors[:, None, :] + spread
        correction = jnp.einsum("nd,nij,dj->di", weights, spread[..., :-1], loadings)
        # B's spread as a sum of squares, which rounding cannot make negative.
        fit_variance = jnp.sum(jnp.einsum("di,nij->ndj", loadings, posterior.root) ** 2, axis=2)
        return Statistics(
            -batch.weight @ (posterior.normaliser + posterior.distance),
            jnp.tensordot(batch.weight, products, 1),
            jnp.tensordot(weights.T, products, 1),
            (weights * residual).T @ regressors - correction,
            jnp.sum(weights * (residual**2 + fit_variance), axis=0),
        )

    return data.accumulate(total_of, chunk_rows(loadings.size or 1, _CHUNK_NUMBERS, least=32))


def maximise(params: FactorParams, statistics: Statistics, floors: Array) -> FactorParams:
    new, squares = regress(params, statistics)
    if params.log_noise is None:
        return new
    counts = statistics.design[:, -1, -1]
    if params.log_noise.size < len(squares):
        squares, counts = jnp.sum(squares, keepdims=True), jnp.sum(counts, keepdims=True)
    return new.replace(log_noise=jnp.log(jnp.maximum(divide(squares, counts), floors)))


def regress(params: FactorParams, statistics: Statistics) -> tuple[FactorParams, Array]:
    """Regress each column on z; then absorb z's fitted mean and spread (parameter expansion).

    Returns the new loadings and mean, and each column's sum of squared residuals (d,).
    """
    rank = params.loadings.shape[1]
    size = rank + (params.mean is not None)
    design = statistics.design[:, :size, :size]
    # A column that is never seen keeps its values.
    design += epsilon(design.dtype) * (design[:, :1, :1] + (design[:, :1, :1] == 0)) * jnp.eye(size)
    change = (lapack.inverse(design) @ statistics.cross[:, :size, None])[..., 0]
    change = jnp.pad(change, ((0, 0), (0, rank + 1 - size)))
    loadings, mean = params.loadings + change[:, :rank], params.mean

    latent = statistics.latent / statistics.latent[-1, -1]
    spread = latent[:rank, :rank]
    if mean is not None:
        mean = mean + change[:, rank] + loadings @ latent[:rank, rank]
        spread -= jnp.outer(latent[:rank, rank], latent[:rank, rank])
    return FactorParams(loadings @ lapack.cholesky(spread), mean), statistics.moved(change).squares


def distance(old: FactorParams, new: FactorParams) -> Array:
    """How far the law of x moved, in its own standard deviations. O(d r^2)."""
    unit = jnp.sqrt(jnp.sum(new.loadings**2, axis=1) + new.noise_variance)
    moved = jnp.sum(((coefficients(new) - coefficients(old)) / unit[:, None]) ** 2, axis=1)
    return jnp.sqrt(jnp.sum(moved + ((new.noise_variance - old.noise_variance) / unit**2) ** 2))
