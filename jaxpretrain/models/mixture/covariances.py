"""A mixture's parameters, and the arithmetic of each kind of covariance.

Shared quantities keep an axis of length one and broadcast, so two families serve five kinds.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxpretrain.core.floats import divide, epsilon, precise, unit_rows
from jaxpretrain.core.struct import Scalar, Struct
from jaxpretrain.models.floors import on_floor
from jaxpretrain.numerics import lapack
from jaxpretrain.numerics.linalg import project_spectral

_WIDE, _NEGLIGIBLE_FLOOR = 256, 1e8
LOG_2PI = math.log(2 * math.pi)


class MixtureParams(Struct):
    """x ~ sum_k weights[k] N(means[k], Sigma_k).

    Attributes:
        means: (K, d).
        log_weights: (K,), up to a constant, or None for equal weights.
        log_variances: (K, d) for diagonal covariances, (K, 1) for spherical ones.
        whiteners: W_k with W_k W_k' the inverse of Sigma_k: (K, d, d), or (1, d, d) if tied.

    >>> jp.MixtureParams(jnp.zeros((2, 3))).weights.tolist()
    [0.5, 0.5]
    """

    means: Float[Array, "K d"]
    log_weights: Float[Array, " K"] | None = None
    log_variances: Float[Array, "K width"] | None = None
    whiteners: Float[Array, "#K d d"] | None = None

    @property
    def log_prior(self) -> Float[Array, " K"]:
        """The logs of the weights."""
        equal = jnp.zeros_like(self.means[..., 0])
        return jax.nn.log_softmax(equal if self.log_weights is None else self.log_weights)

    @property
    def weights(self) -> Float[Array, " K"]:
        """Each component's share of the rows."""
        return jnp.exp(self.log_prior)

    @property
    def variances(self) -> Float[Array, "K d"]:
        """The diagonal of each covariance."""
        ones = jnp.ones_like(self.means)
        if self.whiteners is not None:
            return ones * jnp.sum(lapack.inverse(self.whiteners) ** 2, axis=-2)
        return ones if self.log_variances is None else ones * jnp.exp(self.log_variances)

    @precise
    def covariances(self) -> Float[Array, "K d d"]:
        """Return each covariance in full, whatever its kind."""
        if self.whiteners is None:
            return jax.vmap(jnp.diag)(self.variances)
        roots = lapack.inverse(self.whiteners)
        return jnp.broadcast_to(roots.mT @ roots, (len(self.means), *roots.shape[1:]))


class Linear(NamedTuple):
    """The part of each component's log-density that is affine in x."""

    slopes: Array  # (K, d)
    intercepts: Array  # (K,)

    def __call__(self, x: Array) -> Array:
        return self.slopes @ x.T + self.intercepts[:, None]


class Conditional(NamedTuple):
    """One row under each component, with its missing cells integrated out."""

    log_density: Array  # (K,)
    residual: Array  # E[x - mean_k | seen cells], (K, d)
    uncertainty: Array | None  # the covariance of the missing cells


@dataclasses.dataclass(frozen=True)
class AxisAligned:
    """Identity, spherical and diagonal covariances."""

    learned: bool = True
    spherical: bool = False

    def parameter_count(self, components: int, width: int) -> int:
        return self.learned * components * (1 if self.spherical else width)

    def row_cost(self, components: int, width: int, *, expanded: bool, missing: bool) -> int:
        """Roughly how many numbers an E-step holds for one row."""
        return components + width if expanded else components * width

    def pool(self, columns: Array) -> Array:
        return jnp.mean(columns, axis=-1, keepdims=True) if self.spherical else columns

    def from_residuals(self, params: MixtureParams, root: Array, floors: Array) -> MixtureParams:
        """Give every component the covariance root' root, from scaled residuals (m, d)."""
        if not self.learned:
            return params
        variances = self.pool(jnp.maximum(jnp.sum(root**2, axis=0), floors))
        return params.replace(log_variances=jnp.tile(jnp.log(variances), (len(params.means), 1)))

    def condition(self, params: MixtureParams, x: Array, missing: bool) -> Conditional:
        seen = ~jnp.isnan(x) if missing else jnp.ones(len(x), bool)
        variances = params.variances
        residual = jnp.where(seen, jnp.where(seen, x, 0) - params.means, 0)
        log_density = jnp.sum(residual**2 / variances, axis=1)
        log_density += jnp.sum(seen * (jnp.log(variances) + LOG_2PI), axis=1)
        return Conditional(-log_density / 2, residual, ~seen * variances if missing else None)

    def outer(self, left: Array, right: Array) -> Array:
        """The part of left_k right_k' that this kind keeps, from two (K, d) arrays."""
        return self.pool(left * right)

    def scatter(self, responsibilities: Array, rows: Conditional) -> Array:
        squares = rows.residual**2 + (0 if rows.uncertainty is None else rows.uncertainty)
        return self.pool(jnp.sum(responsibilities[..., None] * squares, axis=0))

    def times_precision(self, params: MixtureParams, vectors: Array) -> Array:
        return vectors / params.variances

    def log_determinants(self, params: MixtureParams) -> Array:
        return jnp.sum(jnp.log(params.variances), axis=1)

    def expand(self, params: MixtureParams, linear: Linear, x: Array) -> tuple[Array, Array]:
        """`linear`(x) - x' Sigma_k^-1 x / 2, (K, n), for rows (n, d); and products for `sums`."""
        squares = self.pool(x * x)
        if self.spherical:
            return linear(x) - (x.shape[1] / 2 / params.variances[:, :1]) * squares.T, squares
        return linear(x) - (0.5 / params.variances) @ squares.T, squares

    def sums(self, responsibilities: Array, x: Array, products: Array) -> tuple[Array, ...]:
        """Sums over the rows under responsibilities (K, n), in a form that `unpack` reads."""
        return jnp.sum(responsibilities, axis=1), responsibilities @ x, responsibilities @ products

    def unpack(self, sums: tuple[Array, ...], width: int) -> tuple[Array, ...]:
        """Each component's sums of 1, x and x x'."""
        return sums

    def cancellation(self, params: MixtureParams, offsets: Array) -> Array:
        """The size of the terms that cancel when distances are expanded about an origin."""
        return jnp.max(jnp.sum(offsets**2 / params.variances, axis=1))

    def fit(
        self, params: MixtureParams, scatter: Array, counts: Array, floors: Array, ridge: Scalar
    ) -> MixtureParams:
        if not self.learned:
            return params
        variances = jnp.maximum(divide(scatter, counts[:, None]) + ridge, self.pool(floors))
        return params.replace(log_variances=jnp.log(variances))

    def change(self, old: MixtureParams, new: MixtureParams) -> Array:
        """The squared Fisher distance between old and new covariances: (K,)."""
        return jnp.sum(jnp.log(new.variances / old.variances) ** 2, axis=1) / 2

    def project(self, params: MixtureParams, floors: Array) -> MixtureParams:
        if params.log_variances is None:
            return params
        lowest = jnp.log(self.pool(floors))
        return params.replace(log_variances=jnp.maximum(params.log_variances, lowest))

    def collapsed(self, params: MixtureParams, floors: Array, ridge: Scalar) -> Array | None:
        if params.log_variances is None:
            return None
        return jnp.any(on_floor(params.log_variances, self.pool(floors) + ridge), axis=1)


@dataclasses.dataclass(frozen=True)
class Dense:
    """Tied and full covariances. The methods are those of `AxisAligned`."""

    tied: bool = False

    def parameter_count(self, components: int, width: int) -> int:
        return (1 if self.tied else components) * width * (width + 1) // 2

    def row_cost(self, components: int, width: int, *, expanded: bool, missing: bool) -> int:
        if expanded:
            return components + (width if self.tied else width * width // 2)
        return components * width * (width if missing else 1)

    def pool(self, matrices: Array) -> Array:
        return jnp.sum(matrices, axis=0, keepdims=True) if self.tied else matrices

    def from_residuals(self, params: MixtureParams, root: Array, floors: Array) -> MixtureParams:
        # Correlations are kept: without them a partition across a slanted band would be forgotten.
        covariance = root.T @ root + jnp.diag(1e-3 * jnp.sum(root**2, axis=0) + floors)
        whitener = lapack.whitener(covariance).T
        copies = 1 if self.tied else len(params.means)
        return params.replace(whiteners=jnp.tile(whitener, (copies, 1, 1)))

    def condition(self, params: MixtureParams, x: Array, missing: bool) -> Conditional:
        whiteners = _whiteners(params)
        normaliser = self.log_determinants(params) + len(x) * LOG_2PI
        residual, uncertainty = x - params.means, None
        if missing:
            lost = jnp.isnan(x)
            residual = jnp.where(lost, 0, jnp.where(lost, 0, x) - params.means)
            block = lost[:, None] & lost
            identity = jnp.eye(len(x), dtype=residual.dtype)
            precision = jnp.where(block, whiteners @ whiteners.mT, identity)
            uncertainty = block * lapack.inverse(precision)
            residual -= _apply(uncertainty, self.times_precision(params, residual))
            normaliser += lapack.log_determinant(precision) - jnp.sum(lost) * LOG_2PI
        distance = jnp.sum(_apply(whiteners.mT, residual) ** 2, axis=1)
        return Conditional(-(distance + normaliser) / 2, residual, uncertainty)

    def outer(self, left: Array, right: Array) -> Array:
        return self.pool(left[:, :, None] * right[:, None, :])

    def scatter(self, responsibilities: Array, rows: Conditional) -> Array:
        total = jnp.einsum(
            "nki,nkj->kij", responsibilities[..., None] * rows.residual, rows.residual
        )
        if rows.uncertainty is not None:
            total += jnp.sum(responsibilities[..., None, None] * rows.uncertainty, axis=0)
        return self.pool(total)

    def times_precision(self, params: MixtureParams, vectors: Array) -> Array:
        return _apply(_whiteners(params), _apply(_whiteners(params).mT, vectors))

    def log_determinants(self, params: MixtureParams) -> Array:
        return -2 * lapack.log_determinant(_whiteners(params))

    def expand(self, params: MixtureParams, linear: Linear, x: Array) -> tuple[Array, Array]:
        whiteners = _whiteners(params)
        if self.tied:
            return linear(x) - jnp.sum((x @ whiteners[0]) ** 2, axis=1) / 2, x
        # Every product of two of (x, 1), once. With the rows along the last axis a CPU forms
        # them, and multiplies by them, half as fast again.
        first, second, _ = pairs(x.shape[1] + 1)
        padded = lax.optimization_barrier(jnp.pad(x.T, ((0, 1), (0, 0)), constant_values=1))
        products = padded[first] * padded[second]
        form = jnp.pad(-whiteners @ whiteners.mT, ((0, 0), (0, 1), (0, 1)))
        form = form.at[:, :-1, -1].set(linear.slopes).at[:, -1, -1].set(2 * linear.intercepts)
        halved = np.where(first == second, 0.5, 1).astype(x.dtype)
        return (form[:, first, second] * halved) @ products, products

    def sums(self, responsibilities: Array, x: Array, products: Array) -> tuple[Array, ...]:
        if self.tied:
            scatter = (jnp.sum(responsibilities, axis=0)[:, None] * x).T @ x
            return jnp.sum(responsibilities, axis=1), responsibilities @ x, scatter[None]
        return (products @ responsibilities.T,)

    def unpack(self, sums: tuple[Array, ...], width: int) -> tuple[Array, ...]:
        if self.tied:
            return sums
        square = sums[0].T[:, pairs(width + 1)[2]]
        return square[:, -1, -1], square[:, :-1, -1], square[:, :-1, :-1]

    def cancellation(self, params: MixtureParams, offsets: Array) -> Array:
        # Correlated columns cancel among themselves, even about the component's own mean.
        extent = jnp.abs(offsets) + jnp.sqrt(params.variances)
        return jnp.max(jnp.sum(extent**2 * jnp.sum(_whiteners(params) ** 2, axis=2), axis=1))

    def fit(
        self, params: MixtureParams, scatter: Array, counts: Array, floors: Array, ridge: Scalar
    ) -> MixtureParams:
        covariances = divide(scatter, self.pool(counts)[:, None, None])
        covariances += ridge * jnp.eye(len(floors), dtype=floors.dtype)
        unit = jnp.sqrt(floors)
        scaled = covariances / unit / unit[:, None]
        if not _is_wide(scaled):
            return params.replace(whiteners=_raised_to_floor(scaled) / unit[:, None])
        negligible = jnp.min(jnp.trace(scaled, axis1=1, axis2=2)) > _NEGLIGIBLE_FLOOR * len(unit)
        whiteners = lax.cond(negligible, _low_rank_plus_floor, _raised_to_floor, scaled)
        return params.replace(whiteners=whiteners / unit[:, None])

    def change(self, old: MixtureParams, new: MixtureParams) -> Array:
        ratio = lapack.inverse(_whiteners(new)) @ _whiteners(old)
        return jnp.sum((ratio.mT @ ratio - jnp.eye(ratio.shape[1])) ** 2, axis=(1, 2)) / 2

    def project(self, params: MixtureParams, floors: Array) -> MixtureParams:
        unit = jnp.sqrt(floors)[:, None]
        scaled = unit * _whiteners(params)
        excess = scaled - jax.vmap(project_spectral, (0, None))(scaled, 1.0)
        return params.replace(whiteners=_whiteners(params) - excess / unit)

    def collapsed(self, params: MixtureParams, floors: Array, ridge: Scalar) -> Array | None:
        scaled = jnp.sqrt(floors + ridge)[:, None] * _whiteners(params)
        sizes = _largest_singular_value if _is_wide(scaled) else lapack.singular_values
        values = sizes(scaled) ** -2
        flat = jnp.any(values <= 1.1 * _lowest(values), axis=1)
        return jnp.broadcast_to(flat, (len(params.means),))


def _whiteners(params: MixtureParams) -> Array:
    if params.whiteners is None:
        raise ValueError("Tied and full covariances need params.whiteners.")
    return params.whiteners


def _apply(matrices: Array, vectors: Array) -> Array:
    """matrices[k] @ vectors[k], where one matrix may serve every k."""
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return jnp.einsum("kij,kj->ki", matrices, vectors)


def _is_wide(matrices: Array) -> bool:
    """Whether a spectrum would cost most of a step, and the type leaves room to do without it."""
    return matrices.shape[-1] >= _WIDE and matrices.dtype == jnp.float64


def _raised_to_floor(covariances: Array) -> Array:
    """The whiteners after each eigenvalue is raised to the floor, which is 1 in these units."""
    values, vectors = lapack.eigh(covariances)
    return vectors / jnp.sqrt(jnp.maximum(values, _lowest(values)))[:, None, :]


def _low_rank_plus_floor(covariances: Array) -> Array:
    """The same by Cholesky, where adding the floor changes only the eigenvalues that are zero."""
    floor = _lowest(jnp.trace(covariances, axis1=1, axis2=2)[:, None])
    return lapack.whitener(covariances + floor[..., None] * jnp.eye(covariances.shape[1])).mT


def _largest_singular_value(matrices: Array) -> Array:
    """(K, 1), by power iteration. A direction on the floor stands far above all the others."""

    def step(_: int, vectors: Array) -> Array:
        return unit_rows(_apply(matrices.mT, _apply(matrices, vectors)))

    start = jnp.cos(jnp.arange(matrices[:, 0].size, dtype=matrices.dtype) ** 2)
    vectors = lax.fori_loop(0, 8, step, start.reshape(len(matrices), -1))
    return jnp.linalg.norm(_apply(matrices, vectors), axis=1, keepdims=True)


def _lowest(values: Array) -> Array:
    """The floor, which is 1 in its own units, or the rounding error of the eigenvalues."""
    return jnp.maximum(1, 16 * epsilon(values.dtype) * jnp.max(values, axis=1, keepdims=True))


def pairs(width: int) -> tuple[np.ndarray, ...]:
    """The i and j of each pair i <= j, and the place among them of every (i, j)."""
    first, second = np.triu_indices(width)
    place = np.empty((width, width), int)
    place[first, second] = place[second, first] = np.arange(len(first))
    return first, second, place


Family = AxisAligned | Dense

FAMILIES: dict[str, Family] = {
    "identity": AxisAligned(learned=False, spherical=True),
    "spherical": AxisAligned(spherical=True),
    "diagonal": AxisAligned(),
    "tied": Dense(tied=True),
    "full": Dense(),
}
