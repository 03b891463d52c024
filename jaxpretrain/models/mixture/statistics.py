"""A mixture's E-step: sums over rows, taken about each component's mean."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpretrain.core.data import Batch, chunk_rows
from jaxpretrain.core.floats import epsilon
from jaxpretrain.core.struct import Array
from jaxpretrain.models.mixture.covariances import (
    LOG_2PI,
    Dense,
    Family,
    Linear,
    MixtureParams,
    pairs,
)
from jaxpretrain.native import library
from jaxpretrain.native.mixture import Form, fused_pass
from jaxpretrain.native.reference import prefer
from jaxpretrain.runtime.lanes import map_lanes

# Numbers held for one chunk of rows; more would fall out of a processor's cache, and rows a power
# of two apart would evict each other.
_CHUNK_NUMBERS = 50_000
# The largest rounding error allowed in a squared distance, in variances.
_DISTANCE_ERROR = 1e-3
# With more columns, forming every product of two costs more than it saves.
_WIDEST_EXPANDED = 96


class Statistics(NamedTuple):
    """Weighted sums, which add over chunks of rows."""

    log_likelihood: Array
    counts: Array  # (K,)
    offsets: Array  # (K, d)
    scatter: Array

    def moved(self, family: Family, shift: Array) -> "Statistics":
        """The same sums, about origins moved by `shift` (K, d)."""
        offsets = self.offsets - self.counts[:, None] * shift
        scatter = self.scatter - family.outer(offsets, shift) - family.outer(shift, self.offsets)
        return self._replace(offsets=offsets, scatter=scatter)


def _expands(family: Family, width: int, missing: bool) -> bool:
    return not (missing or (family == Dense(tied=False) and width > _WIDEST_EXPANDED))


def runs_natively(family: Family, width: int, missing: bool) -> bool:
    """Whether `expect` takes the native pass."""
    fusable = _expands(family, width, missing) and family != Dense(tied=True)
    return fusable and library.level() is not None


def expect(family: Family, params: MixtureParams, data: Batch, missing: bool) -> Statistics:
    """Sum the statistics by matrix products, or by differences where those would lose digits."""
    log_prior = params.log_prior

    def chunk(expanded: bool) -> int:
        cost = family.row_cost(*params.means.shape, expanded=expanded, missing=missing)
        return chunk_rows(cost, _CHUNK_NUMBERS, least=16 if missing else 400)

    def by_differences(batch: Batch) -> Statistics:
        if isinstance(family, Dense) and not missing:
            return _by_components(family, params, batch)
        rows = jax.vmap(lambda x: family.condition(params, x, missing))(batch.rows)
        total, responsibilities = normalise((rows.log_density + log_prior).T, batch.weight)
        offsets = jnp.sum(responsibilities.T[..., None] * rows.residual, axis=0)
        return Statistics(
            total,
            jnp.sum(responsibilities, axis=1),
            offsets,
            family.scatter(responsibilities.T, rows),
        )

    if not _expands(family, params.means.shape[1], missing):
        return data.accumulate(by_differences, chunk(False), when=data.count != 0)

    origin = params.means[0] + params.weights @ (params.means - params.means[0])
    means = params.means - origin
    slopes = family.times_precision(params, means)
    normaliser = family.log_determinants(params) + len(origin) * LOG_2PI
    linear = Linear(slopes, log_prior - (jnp.sum(slopes * means, axis=1) + normaliser) / 2)

    safe = family.cancellation(params, means) * epsilon(means.dtype) < _DISTANCE_ERROR
    by_products = functools.partial(_by_products, family, chunk(True))
    if family != Dense(tied=True):
        by_products = functools.partial(prefer, functools.partial(_fused, family), by_products)
    fast = by_products(params, linear, origin, data, safe).moved(family, means)
    return jax.tree.map(jnp.add, fast, data.accumulate(by_differences, chunk(False), when=~safe))


def _by_products(
    family: Family,
    chunk: int,
    params: MixtureParams,
    linear: Linear,
    origin: Array,
    data: Batch,
    wanted: Array,
) -> Statistics:
    """Sums about `origin`, or zeros unless `wanted`."""

    def total_of(batch: Batch) -> tuple[Array, tuple[Array, ...]]:
        x = batch.rows - origin
        joint, products = family.expand(params, linear, x)
        total, responsibilities = normalise(joint, batch.weight)
        return total, family.sums(responsibilities, x, products)

    total, sums = data.accumulate(total_of, chunk, when=wanted)
    return Statistics(total, *family.unpack(sums, len(origin)))


def _fused(
    family: Family, params: MixtureParams, linear: Linear, origin: Array, data: Batch, wanted: Array
) -> Statistics:
    """`_by_products`, by the native pass."""
    width = len(origin)
    if isinstance(family, Dense):
        first, second, place = pairs(width)
        whiteners, halved = jnp.asarray(params.whiteners), np.where(first == second, 0.5, 1)
        form = Form.FULL
        curvature = -(whiteners @ whiteners.mT)[:, first, second] * halved.astype(origin.dtype)
    elif family.spherical:
        form, curvature = Form.SPHERICAL, -width / 2 / params.variances[:, :1]
    else:
        form, curvature = Form.DIAGONAL, -0.5 / params.variances
    coefficients = jnp.column_stack([linear.intercepts, linear.slopes, curvature])
    total, sums = fused_pass(form, data, origin, coefficients.T, wanted)
    counts, offsets, scatter = jnp.split(sums.T, [1, 1 + width], axis=1)
    return Statistics(
        total, counts[:, 0], offsets, scatter[:, place] if form == Form.FULL else scatter
    )


def _by_components(family: Dense, params: MixtureParams, batch: Batch) -> Statistics:
    """Two matrix products for each component, on the rows' differences from its mean."""
    x, means, whiteners = batch.rows, params.means, jnp.asarray(params.whiteners)

    def distances(index: Array) -> Array:
        return jnp.sum(((x - means[index]) @ whiteners[index % len(whiteners)]) ** 2, axis=1)

    def sums(component: tuple[Array, Array]) -> tuple[Array, Array]:
        residual = x - component[0]
        weighted = lax.optimization_barrier(residual.T * component[1])
        return jnp.sum(weighted, axis=1), weighted @ residual

    log_constants = params.log_prior - (family.log_determinants(params) + x.shape[1] * LOG_2PI) / 2
    joint = log_constants[:, None] - map_lanes(distances, jnp.arange(len(means))) / 2
    total, responsibilities = normalise(joint, batch.weight)
    offsets, scatter = map_lanes(sums, (means, responsibilities))
    return Statistics(total, jnp.sum(responsibilities, axis=1), offsets, family.pool(scatter))


def normalise(joint: Array, weight: Array) -> tuple[Array, Array]:
    """The weighted log-likelihood, and each row's weight shared out among the components.

    `joint` and the responsibilities are (K, rows), so sums over few components vectorise over rows.
    """
    peak = jnp.max(joint, axis=0)
    odds = jnp.exp(joint - peak)
    total = jnp.sum(odds, axis=0)
    return jnp.sum(weight * (peak + jnp.log(total))), odds * (weight / total)
