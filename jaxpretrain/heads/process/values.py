"""Real labels: normal on a learned scale, with the wild ones set aside."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.data import Batch
from jaxpretrain.core.struct import Scalar
from jaxpretrain.core.types import PerRow, Value
from jaxpretrain.features.marginals import Sorted
from jaxpretrain.heads.process.posterior import Belief, Outputs
from jaxpretrain.heads.process.sites import Sites
from jaxpretrain.numerics.floats import divide

PerOutput = Float[Array, " outputs"]

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_LEVELS = np.concatenate([np.linspace(0.1, 0.9, 9), [0.95, 0.975, 0.99]])
# The scale is straight from this far outside the labels' range, so that no prediction explodes.
_CURVED, _POLE = 0.15, 0.3
# Predictions go farther outside that range than this only if the left-out error is about so small.
_SAFE, _CLOSE = 0.03, 0.02
# A wild label misses by this many deviations, and by twice as many as all but a few of the others.
_WILD, _FEW = 4.5, 0.03
# The left-out errors count as much as the model does once there are this many labels.
_TRUSTED = 100


class Values(NamedTuple):
    """With t a label's place in the labels' range, log(1 + t (e^bend - 1)) / bend is normal.

    A bend of 0 is the labels' own scale, log(greatest / least) is their logarithm, and a negative
    one stretches the top of the range.
    """

    low: PerOutput
    span: PerOutput
    positive: Bool[Array, " outputs"]  # whether nothing below zero is to be predicted
    probe: Float[Array, "quantiles outputs"]  # of t: they standardise the bent labels
    reach: Float[Array, " 2"]  # the greatest bend, each way
    bend: Value
    daring: PerOutput  # the share that is kept of a prediction's step outside the labels' range
    spread: PerOutput  # the left-out errors' deviation, over the one that was predicted
    stretch: Float[Array, "levels outputs"]  # the same for their quantiles

    @classmethod
    def of(cls, y: Outputs, weight: PerRow) -> tuple[Self, Sites]:
        dtype, ordered = weight.dtype, Sorted.of(Batch(y, weight))
        quantiles = ordered.quantiles(np.concatenate([[0], (np.arange(32) + 0.5) / 32, [1]]))
        clipped = jnp.clip(quantiles, *ordered.fences(3, 0.02))
        low, span = clipped[0], clipped[-1] - clipped[0]
        places = jnp.clip(divide(y - low, span), -1e3, 1e3).astype(dtype)
        probe = divide(clipped[1:-1] - low, span).astype(dtype)
        # Ties at one end would reward an endless stretch of it.
        ties = jnp.sum((weight[:, None] > 0) & (y == clipped[jnp.array([0, -1]), None]), (1, 2))
        reach = jnp.exp(-8 * (ties - 1).clip(0) / ordered.count[0]) * (y.shape[1] == 1)
        # So would a pole at the last label. It stays a share of that label's way to the median off.
        middle = jnp.mean(probe[15:17])
        reach *= jnp.log1p(1 / (_POLE * jnp.stack([middle, 1 - middle])).clip(1e-3))
        skewed = jnp.mean((probe - jnp.mean(probe, axis=0)) ** 3, axis=0) > 0
        positive = (quantiles[0] == 0) | (quantiles[0] > 0) & skewed
        ones = jnp.ones((len(_LEVELS), y.shape[1]), dtype)
        self = cls(
            low, span, positive, probe, reach.astype(dtype), ones[0, 0], ones[0], ones[0], ones
        ).tuned(jnp.zeros((), dtype))
        # Until the other labels vouch for it, a label far from them all is doubted.
        inside = divide(jnp.clip(y, *ordered.fences(1, 0.02)) - low, span).astype(dtype)
        doubt = jnp.mean((self._bent(places)[0] - self._bent(inside)[0]) ** 2, axis=1)
        return self, Sites(places, weight.astype(dtype), places, 10 * doubt)

    @property
    def freedom(self) -> int:
        return len(self.low)

    @property
    def credence(self) -> float:
        return self.freedom**-0.5

    @property
    def sweeps(self) -> int:
        return 2

    def tuned(self, setting: Value) -> Self:
        bend = jnp.tanh(0.4 * setting) * jnp.where(setting > 0, self.reach[0], self.reach[1])
        return self._replace(bend=jnp.where(jnp.abs(bend) < 0.01, 0.01, bend))

    def _curve(self, places: Array) -> Array:
        return jnp.log1p(places * jnp.expm1(self.bend)) / self.bend

    def _uncurve(self, curved: Array) -> tuple[Array, Array]:
        """The inverse of `_curve`, and its slope."""
        growth = jnp.expm1(self.bend)
        return jnp.expm1(self.bend * curved) / growth, self.bend * jnp.exp(
            self.bend * curved
        ) / growth

    def _unit(self) -> tuple[PerOutput, PerOutput]:
        curved = self._curve(self.probe)
        return jnp.mean(curved, axis=0), jnp.sqrt(jnp.var(curved, axis=0) + 1e-3)

    def _bent(self, places: Outputs) -> tuple[Outputs, Outputs]:
        """The standardised labels on the learned scale, and the log of that map's slope."""
        inner = jnp.clip(
            places, *self._uncurve(jnp.array([-_CURVED, 1 + _CURVED], places.dtype))[0]
        )
        curved = self._curve(inner)
        slope, (mean, deviation) = self._uncurve(curved)[1], self._unit()
        values = (curved + (places - inner) / slope - mean) / deviation
        return jnp.clip(values, -1e3, 1e3), -jnp.log(slope * deviation)

    def _unbent(self, values: Array) -> Array:
        """Places in the labels' range, from values (..., outputs)."""
        mean, deviation = self._unit()
        curved = mean + deviation * values
        inner = jnp.clip(curved, -_CURVED, 1 + _CURVED)
        places, slope = self._uncurve(inner)
        return places + slope * (curved - inner)

    def _as_labels(self, places: Array) -> Array:
        return jnp.maximum(self.low + self.span * places, jnp.where(self.positive, 0, -jnp.inf))

    def observe(self, sites: Sites) -> tuple[Outputs, Value]:
        values, log_slope = self._bent(sites.labels)
        return values, jnp.sum(((sites.weight > 0) & (sites.extra == 0)) @ log_slope)

    def _misses(self, sites: Sites, mean: Outputs, variance: PerRow) -> tuple[Outputs, Value]:
        """Squared errors over their variances, and the size from which they are wild."""
        used = sites.weight > 0
        misses = used[:, None] * (self._bent(sites.labels)[0] - mean) ** 2 / variance[:, None]
        worst = lax.top_k(jnp.mean(misses, axis=1), min(len(used), int(_FEW * len(used)) + 2))[0]
        usual = worst[(_FEW * jnp.sum(used)).astype(int) + 1]
        return misses, jnp.maximum(_WILD**2, 4 * usual)

    def refresh(self, sites: Sites, left_out: Belief, noise: Value) -> Sites:
        variance = left_out.variance + noise / sites.weight.clip(1e-4)
        misses, limit = self._misses(sites, left_out.mean, variance)
        excess = jnp.maximum(jnp.mean(misses, axis=1) - limit, 0)
        return sites._replace(extra=10 * excess * variance * sites.weight)

    def calibrated(self, sites: Sites, left_out: Belief) -> tuple[Self, Bool[Array, " n"]]:
        misses, limit = self._misses(sites, *_pooled(left_out))
        wild = jnp.mean(misses, axis=1) > limit
        tame = Batch(misses, ((sites.weight > 0) & ~wild).astype(misses.dtype))
        trust = tame.count / (tame.count + _TRUSTED)
        normal = ndtri(0.5 + _LEVELS / 2).astype(misses.dtype)[:, None]
        stretch = jnp.sqrt(Sorted.of(tame).quantiles(_LEVELS)) / normal
        spread = jnp.sqrt(1 + trust * (tame.average(misses) - 1))
        errors = (self._bent(sites.labels)[0] - _pooled(left_out).mean) ** 2
        daring = 1 / (1 + (tame.average(errors) / _CLOSE) ** 2)
        return self._replace(daring=daring, spread=spread, stretch=1 + trust * (stretch - 1)), wild

    def _normal(self, beliefs: Belief, novelty: PerRow) -> tuple[Outputs, Outputs]:
        """The mean and the deviation of a new label on the learned scale."""
        (mean, variance), (centre, unit) = _pooled(beliefs), self._unit()
        inside = jnp.clip(mean, (-_SAFE - centre) / unit, (1 + _SAFE - centre) / unit)
        held = (1 - self.daring) * (mean - inside)
        return mean - held, jnp.sqrt(variance[:, None] + novelty[:, None] * (1 + held**2))

    def _moments(self, beliefs: Belief, novelty: PerRow) -> tuple[Outputs, Outputs]:
        mean, deviation = self._normal(beliefs, novelty)
        deviation *= self.spread
        places = self._unbent(mean + _NODES.astype(mean.dtype)[:, None, None] * deviation)
        shares = (_NODE_WEIGHTS / _NODE_WEIGHTS.sum()).astype(mean.dtype)[:, None, None]
        centre = jnp.sum(shares * places, axis=0)
        return centre, jnp.sqrt(jnp.sum(shares * (places - centre) ** 2, axis=0))

    def predict(self, beliefs: Belief, novelty: PerRow) -> Outputs:
        return self._as_labels(self._moments(beliefs, jnp.zeros_like(novelty))[0])

    def deviation(self, beliefs: Belief, novelty: PerRow) -> Outputs:
        return self.span * self._moments(beliefs, novelty)[1]

    def interval(
        self, beliefs: Belief, novelty: PerRow, level: Scalar
    ) -> Float[Array, "n outputs 2"]:
        mean, deviation = self._normal(beliefs, novelty)
        normal = ndtri(0.5 + _LEVELS / 2)[:, None]
        knots = normal[:, 0], self.stretch * normal
        wanted = ndtri(0.5 + level / 2)
        inner = jnp.clip(wanted, knots[0][0], knots[0][-1])
        reach = jax.vmap(jnp.interp, (None, None, 1))(inner, *knots) * wanted / inner
        reach = (deviation * reach).astype(mean.dtype)
        ends = self._as_labels(self._unbent(jnp.stack([mean - reach, mean + reach])))
        return jnp.moveaxis(ends, 0, -1)


def _pooled(beliefs: Belief) -> Belief:
    """The mean and the variance of the samples' mixture."""
    between = jnp.mean(jnp.var(beliefs.mean, axis=0), axis=-1)
    return Belief(jnp.mean(beliefs.mean, axis=0), jnp.mean(beliefs.variance, axis=0) + between)
