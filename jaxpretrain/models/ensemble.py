"""Factor, spectral and Nystrom features side by side: the phase 1 that goes with `Blend`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.checks import as_matrix, as_row, check_count
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.em import em_step
from jaxpretrain.core.floats import divide, precise
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, static
from jaxpretrain.core.types import Blocks, Rows
from jaxpretrain.models.base import Featurizer, as_float_rows
from jaxpretrain.models.eigenmap import Eigenmap, fit_eigenmap, squared_distances
from jaxpretrain.models.factor import Factor, FactorParams
from jaxpretrain.numerics import lapack
from jaxpretrain.numerics.principal import FACTORS, denoiser, principal_axes

CLUSTERS, KERNEL = 200, 300
_MIXTURE_DIMENSIONS = 50
_IMPUTER_RANK, _IMPUTER_STEPS, _IMPUTER_ROWS = 10, 20, 4096


class EnsembleParams(NamedTuple):
    mean: Array
    inverse_deviation: Array  # zero for a constant column
    imputer: FactorParams | None
    damping: Array  # from standardised columns to the metric of the nonlinear blocks
    factors: Array
    axes: Array
    eigenmap: Eigenmap
    landmarks: Array
    sharpness: Array  # the RBF kernel's gamma; stored models fix this name
    kernel_map: Array
    block_scales: Array


class Ensemble(Featurizer):
    """Four representations side by side, each scaled to total variance 1, for `Blend` to weigh.

    - factors (30 wide): the denoised signal of probabilistic PCA. Directions that do not stand out
      from the noise are left at zero.
    - clusters (200): Laplacian eigenmap coordinates, on a graph made by many k-means clusterings.
    - kernel (300): Nystrom features of an RBF kernel (Williams and Seeger, 2001).
    - raw (d): the standardised columns.

    It needs no scaling of the columns. As a `Featurizer` it has no likelihood and no derivative.

    Attributes:
        members: how many mixtures.
        most_rows: pretraining looks at a sample of at most this many rows.
        missing: whether NaN marks a missing cell, which a factor model then fills in.

    >>> jp.Ensemble.layout(4)
    (('factors', 30), ('clusters', 200), ('kernel', 300), ('raw', 4))
    """

    members: int = static(default=8)
    most_rows: int = static(default=16_384)
    missing: bool = static(default=False)

    compiles_lightly = True

    def check_settings(self) -> None:
        check_count("members", self.members)
        check_count("most_rows", self.most_rows, least=16)

    @property
    def accepts_nan(self) -> bool:
        return self.missing

    def prepare(self, data: Data) -> Batch:
        return as_float_rows(data)

    @precise
    def encode(self, params: EnsembleParams, x: Array) -> Array:
        """The four blocks of one row: (530 + d,)."""
        x = _standardise(params, as_row(x, len(params.mean)))
        blocks = zip(params.block_scales, _blocks(params, x), strict=True)
        return jnp.concatenate([scale * block for scale, block in blocks])

    @staticmethod
    def layout(columns: int) -> Blocks:
        """The blocks for a table of so many columns."""
        return ("factors", FACTORS), ("clusters", CLUSTERS), ("kernel", KERNEL), ("raw", columns)

    def blocks(self, params: EnsembleParams) -> Blocks:
        return self.layout(params.mean.shape[-1])

    def transform(self, params: EnsembleParams, x: Rows) -> Array:
        x = as_matrix("x", x)
        # In chunks: each row meets thousands of centres.
        return lax.map(lambda row: self.encode(params, row), x, batch_size=min(len(x), 1024))

    def exact(self, key: Array, data: Batch) -> Solution:
        sample_key, imputer_key, axes_key, mixture_key, landmark_key = jax.random.split(key, 5)
        data = data.subsample(sample_key, self.most_rows)
        mean, deviation = data.mean(), jnp.sqrt(data.variance())
        inverse = divide(jnp.ones_like(mean), deviation)
        x, imputer = (data.rows - mean) * inverse, None
        if self.missing:
            imputer = _fit_imputer(imputer_key, Batch(x, data.weight))
            x = lax.map(lambda row: _fill(imputer, row), x, batch_size=256)

        # Standardising blows up columns that are nearly always the same, such as corner pixels,
        # and dividing by the range squashes those with outliers. Take the geometric mean.
        used = jnp.where(data.weight[:, None] > 0, x, 0)
        damping = jnp.sqrt(divide(jnp.ones_like(mean), jnp.ptp(used, axis=0)))
        share = jnp.sqrt(data.weight / data.count)[:, None]
        start = jax.random.normal(
            axes_key, (len(mean), min(len(mean), _MIXTURE_DIMENSIONS + 14)), x.dtype
        )
        variances, axes = lax.map(
            lambda scale: principal_axes(share * x * scale, start),
            jnp.stack([jnp.ones_like(mean), damping]),
        )
        factors = denoiser(
            variances[0], axes[0], jnp.sum((share * x) ** 2), jnp.sum(inverse > 0), data.count
        )
        axes = axes[1, :, :_MIXTURE_DIMENSIONS]
        eigenmap, _ = fit_eigenmap(
            mixture_key, Batch((x * damping) @ axes, data.weight), self.members, CLUSTERS
        )

        landmarks = data.replace(rows=x * damping).subsample(landmark_key, KERNEL)
        params = EnsembleParams(
            mean,
            inverse,
            imputer,
            damping,
            factors,
            axes,
            eigenmap,
            *_fit_kernel(landmarks),
            jnp.ones(4, x.dtype),
        )
        probe = data.replace(rows=x).subsample(landmark_key, 1024)
        blocks = jax.vmap(lambda row: _blocks(params, row))(probe.rows)
        totals = jnp.stack([jnp.sum(Batch(block, probe.weight).variance()) for block in blocks])
        # A block that is constant but for rounding must not be blown up into a feature.
        params = params._replace(block_scales=jnp.where(totals > 1e-10, lax.rsqrt(totals), 0))
        return Solution.judge(params)


def _blocks(params: EnsembleParams, x: Array) -> tuple[Array, ...]:
    damped = x * params.damping
    kernel = jnp.exp(-params.sharpness * squared_distances(damped, params.landmarks))
    blocks = x @ params.factors, params.eigenmap(damped @ params.axes), kernel @ params.kernel_map
    widths = zip(blocks, (FACTORS, CLUSTERS, KERNEL), strict=True)
    return *(jnp.pad(block, (0, width - len(block))) for block, width in widths), x


def _standardise(params: EnsembleParams, x: Array) -> Array:
    x = (x - params.mean) * params.inverse_deviation
    return x if params.imputer is None else _fill(params.imputer, x)


def _fill(imputer: FactorParams, x: Array) -> Array:
    return Factor(imputer.loadings.shape[1]).impute(imputer, x[None])[0]


def _fit_imputer(key: Array, data: Batch) -> FactorParams:
    data = data.subsample(key, _IMPUTER_ROWS)
    rank = min(_IMPUTER_RANK, max(1, data.row_shape[0] - 1))
    model = Factor(rank, "diagonal", missing=True, floor=1e-4)
    start = model.replace(noise="isotropic").init(key, data)
    start = start.replace(log_noise=jnp.log(start.noise_variance))
    return lax.fori_loop(0, _IMPUTER_STEPS, lambda _, params: em_step(model, params, data), start)


def _fit_kernel(landmarks: Batch) -> tuple[Array, Array, Array]:
    """Nystrom's features: landmarks, 1 / their median squared distance, and the whitening map."""
    points, used = landmarks.rows, landmarks.weight > 0
    distances = jax.vmap(squared_distances, (0, None))(points, points)
    typical = jnp.nanmedian(
        jnp.where(used & used[:, None] & (distances > 1e-6), distances, jnp.nan)
    )
    gamma = jnp.nan_to_num(1 / typical)
    values, vectors = lapack.eigh(jnp.exp(-gamma * distances) * used * used[:, None])
    return (
        points,
        gamma,
        used[:, None] * vectors * lax.rsqrt(jnp.maximum(values, 1e-6 * values[-1])),
    )
