"""Real labels: a warped Gaussian likelihood (Snelson et al., 2004) that sets outliers aside."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import divide, epsilon, square_root
from jaxpretrain.core.struct import Scalar
from jaxpretrain.core.types import PerRow, Value
from jaxpretrain.heads.gp.posterior import Marginals, Outputs
from jaxpretrain.heads.gp.prior import KernelPrior
from jaxpretrain.heads.gp.sites import Sites
from jaxpretrain.numerics.marginals import Sorted

PerOutput = Float[Array, " outputs"]
Spread = Float[Array, "n #outputs"]
TwoRows = Float[Array, "2 outputs"]

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_LEVELS = np.concatenate([np.linspace(0.1, 0.9, 9), [0.95, 0.975, 0.99]])
# The warp goes on as a straight line from this far outside [0, 1], so no prediction explodes.
_CURVED = 0.15
# The logarithm's pole lies beyond the last label by at least this share of its gap to the median.
_POLE = 0.3
# Extrapolation beyond the labels' range plus the margin is shrunk. It is halved where the
# leave-one-out squared error is `_SMALL_ERROR` of the labels' variance.
_MARGIN, _SMALL_ERROR = 0.03, 0.02
# Only about this share of the labels can be outliers. Each one's site gets this extra variance.
_OUTLIER_SHARE, _OUTLIER_VARIANCE = 0.03, 100
# With this many labels, the leave-one-out errors count as much as the model's own variance.
_CALIBRATION_LABELS = 100


class WarpedGaussian(NamedTuple):
    """log(1 + t (e^c - 1)) / c is normal about the latent function, for t = (y - low) / span.

    c = 0 gives the identity, c = log(y_max / y_min) gives the logarithm, and c < 0 stretches the
    upper tail.
    """

    low: PerOutput
    span: PerOutput
    positive: Bool[Array, " outputs"]  # whether nothing below zero is to be predicted
    quantiles: Float[Array, "quantiles outputs"]  # of t
    most_curvature: Float[Array, " 2"]  # upwards and downwards
    curvature: Value
    extrapolation: PerOutput  # the share that is kept of a prediction's step outside `limits`
    deviation_factor: PerOutput  # the leave-one-out errors' deviation, over the predicted one
    quantile_factors: Float[Array, "levels outputs"]  # the same for their quantiles
    moments: TwoRows  # the mean and the deviation of the warped labels
    limits: TwoRows  # the least and the greatest t that is no outlier
    bulk: TwoRows  # the range of t, less 2% of the labels at each end
    threshold: Value  # the prior's `outlier_threshold`
    # Whether intervals widen outside the labeled rows' range, or only outside that of all rows.
    widens_beyond_labels: Bool[Array, ""]

    @classmethod
    def of(cls, y: Outputs, weight: PerRow, prior: KernelPrior) -> tuple[Self, Sites]:
        dtype, ordered = weight.dtype, Sorted.of(Batch(y, weight))
        quantiles = ordered.quantiles(np.concatenate([[0], (np.arange(32) + 0.5) / 32, [1]]))
        clipped = jnp.clip(quantiles, *ordered.fences(3, 0.02))
        low, span = clipped[0], clipped[-1] - clipped[0]

        def scaled(labels: Array) -> Array:
            return jnp.clip(divide(labels - low, span), -1e3, 1e3).astype(dtype)

        t, inner = scaled(jnp.where(weight[:, None] > 0, y, low)), scaled(clipped[1:-1])
        # The Jacobian rewards stretching labels that are tied at one end without limit.
        tied = jnp.sum((weight[:, None] > 0) & (y == clipped[jnp.array([0, -1]), None]), (1, 2))
        most = prior.warp * jnp.exp(-8 * (tied - 1).clip(0) / ordered.count[0]) * (y.shape[1] == 1)
        median = jnp.mean(inner[15:17])
        most *= jnp.log1p(1 / (_POLE * jnp.stack([median, 1 - median])).clip(1e-3))
        skewed = jnp.mean((inner - jnp.mean(inner, axis=0)) ** 3, axis=0) > 0
        positive = (quantiles[0] == 0) | (quantiles[0] > 0) & skewed
        ones = jnp.ones((len(_LEVELS), y.shape[1]), dtype)
        zero_and_one = jnp.stack([jnp.zeros_like(ones[0]), ones[0]])
        self = cls(
            low,
            span,
            positive,
            inner,
            most.astype(dtype),
            # `at` and `calibrated` set the next six.
            curvature=ones[0, 0],
            extrapolation=ones[0],
            deviation_factor=ones[0],
            quantile_factors=ones,
            moments=zero_and_one,
            limits=zero_and_one,
            bulk=scaled(jnp.nan_to_num(ordered.fences(0, 0.02))),
            threshold=jnp.minimum(prior.outlier_threshold, 1e6).astype(dtype),
            widens_beyond_labels=jnp.array(True),
        )
        return self, Sites(t, weight, t, jnp.zeros_like(weight))

    @property
    def independent_outputs(self) -> int:
        return len(self.low)

    @property
    def tempering(self) -> float:
        return self.independent_outputs**-0.5

    @property
    def sweeps(self) -> int:
        return 3

    def at(self, hyperparameter: Value, sites: Sites) -> Self:
        up = jax.nn.sigmoid(4 * hyperparameter)
        curvature = jnp.tanh(0.4 * hyperparameter) * (jnp.stack([up, 1 - up]) @ self.most_curvature)
        # The warp is 0/0 at c = 0, so a tiny c becomes `least`, with a straight-through gradient.
        least = 3 * epsilon(curvature.dtype) ** 0.5
        shift = jnp.where(jnp.abs(curvature) < least, least - curvature, 0)
        self = self._replace(curvature=curvature + lax.stop_gradient(shift))
        inliers = Batch(self._warp(sites.labels)[0], _inlier_weight(sites))
        mean = inliers.average(inliers.rows)
        deviation = jnp.sqrt(inliers.average((inliers.rows - mean) ** 2) + 1e-3)
        return self._replace(moments=jnp.stack([mean, deviation]))

    def _curve(self, t: Array) -> Array:
        return jnp.log1p(t * jnp.expm1(self.curvature)) / self.curvature

    def _uncurve(self, curved: Array) -> tuple[Array, Array]:
        """The inverse of `_curve`, and its derivative."""
        growth, exponent = jnp.expm1(self.curvature), self.curvature * curved
        return jnp.expm1(exponent) / growth, self.curvature * jnp.exp(exponent) / growth

    def _warp(self, t: Array) -> tuple[Array, Array]:
        """`_curve` with straight ends, and the log of its derivative."""
        inner = jnp.clip(t, *self._uncurve(jnp.array([-_CURVED, 1 + _CURVED], t.dtype))[0])
        curved = self._curve(inner)
        derivative = self._uncurve(curved)[1]
        return curved + (t - inner) / derivative, -jnp.log(derivative)

    def _to_latent(self, t: Array) -> Array:
        mean, deviation = self.moments
        return (self._warp(t)[0] - mean) / deviation

    def _from_latent(self, values: Array) -> Array:
        mean, deviation = self.moments
        curved = mean + deviation * values
        inner = jnp.clip(curved, -_CURVED, 1 + _CURVED)
        t, derivative = self._uncurve(inner)
        return t + derivative * (curved - inner)

    def _as_labels(self, t: Array) -> Array:
        return jnp.maximum(self.low + self.span * t, jnp.where(self.positive, 0, -jnp.inf))

    def observations(self, sites: Sites) -> tuple[Outputs, Value]:
        inlier = _inlier_weight(sites)
        log_jacobian = self._warp(sites.labels)[1] - jnp.log(self.moments[1])
        return inlier[:, None] * self._to_latent(sites.labels), jnp.sum(inlier @ log_jacobian)

    def _outlier_scores(self, sites: Sites, cavity: Marginals) -> tuple[PerRow, Outputs]:
        """Scores, above 1 for an outlier; and the squared leave-one-out errors.

        An outlier's standardised error passes the threshold, and is twice that of all but a few
        labels. A label far outside the bulk inflates the variance, so that test cannot judge it. It
        is an outlier unless the other labels predict at least half of its distance from the bulk.
        """
        used, values = sites.weight > 0, self._to_latent(sites.labels)
        errors = used[:, None] * (values - cavity.mean) ** 2
        standardised = jnp.mean(errors, axis=1) / cavity.variance
        worst = lax.top_k(standardised, min(len(used), int(_OUTLIER_SHARE * len(used)) + 2))[0]
        usual = worst[(_OUTLIER_SHARE * jnp.sum(used)).astype(int) + 1]
        limit = self.threshold**2
        low, high = self._to_latent(self.bulk)
        distance = (values - (low + high) / 2) ** 2
        # In half-widths of the bulk, which are about 2 deviations.
        far = divide(distance, limit * ((high - low) / 2) ** 2)
        unexplained = _largest(jnp.minimum(far, 4 * errors / (distance + 1e-6)))
        near = jnp.clip(2 - _largest(far), 0, 1)
        return jnp.maximum(near * standardised / jnp.maximum(limit, 4 * usual), unexplained), errors

    def update_sites(self, sites: Sites, cavity: Marginals, noise: Value) -> Sites:
        variance = cavity.variance + noise / sites.weight.clip(1e-4)
        scores, _ = self._outlier_scores(sites, Marginals(cavity.mean, variance))
        return sites._replace(extra_variance=_OUTLIER_VARIANCE * jnp.clip(scores - 1, 0, 1) ** 2)

    def log_site_normalisers(self, sites: Sites, cavity: Marginals, noise: Value) -> Value:
        """An outlier costs what an error at the threshold would."""
        outliers = jnp.sum((sites.weight > 0) - _inlier_weight(sites))
        cost = self.threshold**2 - np.log(_OUTLIER_VARIANCE).item()
        return -outliers * self.independent_outputs * cost / 2

    def calibrated(self, sites: Sites, cavity: Marginals) -> tuple[Self, Bool[Array, " n"]]:
        pooled = _pooled(cavity)
        scores, errors = self._outlier_scores(sites, pooled)
        kept = (sites.weight > 0) & (scores <= 1)
        inliers = Batch(errors / pooled.variance[:, None], kept.astype(errors.dtype))
        trust = inliers.count / (inliers.count + _CALIBRATION_LABELS)
        normal = ndtri(0.5 + _LEVELS / 2).astype(errors.dtype)[:, None]
        factors = square_root(Sorted.of(inliers).quantiles(_LEVELS)) / normal
        t = jnp.where(kept[:, None], sites.labels, self.quantiles[16])
        return self._replace(
            extrapolation=1 / (1 + (inliers.average(errors) / _SMALL_ERROR) ** 2),
            deviation_factor=jnp.sqrt(1 + trust * (inliers.average(inliers.rows) - 1)),
            quantile_factors=1 + trust * (factors - 1),
            limits=jnp.stack([jnp.min(t, axis=0), jnp.max(t, axis=0)]),
        ), scores > 1

    def _normal(self, latent: Marginals, novelty: PerRow) -> tuple[Outputs, Spread, Spread]:
        """A new label's latent mean, its deviation, and the wider one that intervals use.

        `novelty` is 0 for a row within the range of the data, and nears 1 far outside it.
        """
        (mean, variance), (centre, unit) = _pooled(latent), self.moments
        low, high = self._warp(self.limits)[0]
        inside = jnp.clip(mean, (low - _MARGIN - centre) / unit, (high + _MARGIN - centre) / unit)
        withheld, variance = (1 - self.extrapolation) * (mean - inside), variance[:, None]
        # The trend may yet go on, so what the mean withholds is added to the variance.
        counted = jnp.where(self.widens_beyond_labels, 1, novelty[:, None])
        wider = variance + novelty[:, None] + counted * withheld**2
        return mean - withheld, jnp.sqrt(variance), jnp.sqrt(wider)

    def _mean_and_deviation(self, mean: Outputs, deviation: Spread) -> tuple[Outputs, Outputs]:
        """Of t, by Gauss-Hermite quadrature."""
        nodes = _NODES.astype(mean.dtype)[:, None, None]
        t = self._from_latent(mean + nodes * (deviation * self.deviation_factor))
        weights = (_NODE_WEIGHTS / _NODE_WEIGHTS.sum()).astype(mean.dtype)[:, None, None]
        centre = jnp.sum(weights * t, axis=0)
        return centre, square_root(jnp.sum(weights * (t - centre) ** 2, axis=0))

    def predict(self, latent: Marginals, novelty: PerRow) -> Outputs:
        mean, deviation, _ = self._normal(latent, novelty)
        return self._as_labels(self._mean_and_deviation(mean, deviation)[0])

    def deviation(self, latent: Marginals, novelty: PerRow) -> Outputs:
        mean, _, deviation = self._normal(latent, novelty)
        return self.span * self._mean_and_deviation(mean, deviation)[1]

    def interval(
        self, latent: Marginals, novelty: PerRow, level: Scalar
    ) -> Float[Array, "n outputs 2"]:
        mean, _, deviation = self._normal(latent, novelty)
        normal, wanted = ndtri(0.5 + _LEVELS / 2), ndtri(0.5 + level / 2)
        inner, calibrated = (
            jnp.clip(wanted, normal[0], normal[-1]),
            self.quantile_factors.T * normal,
        )
        quantile = jax.vmap(jnp.interp, (None, None, 0))(inner, normal, calibrated) * wanted / inner
        half = (deviation * quantile).astype(mean.dtype)
        ends = self._as_labels(self._from_latent(jnp.stack([mean - half, mean + half])))
        return jnp.moveaxis(ends, 0, -1)


def _largest(values: Outputs) -> PerRow:
    """Of each row. The derivative of `jnp.max` is NaN where XLA rounds a recomputed value anew."""
    return jnp.take_along_axis(values, jnp.argmax(values, axis=1, keepdims=True), axis=1)[:, 0]


def _inlier_weight(sites: Sites) -> PerRow:
    """1 for an ordinary label, falling to 0 for an outlier and for padding."""
    return (sites.weight > 0) * (1 - square_root(sites.extra_variance / _OUTLIER_VARIANCE))


def _pooled(draws: Marginals) -> Marginals:
    """The mean and the variance of the mixture of the draws."""
    between = jnp.mean(jnp.var(draws.mean, axis=0), axis=-1)
    return Marginals(jnp.mean(draws.mean, axis=0), jnp.mean(draws.variance, axis=0) + between)
