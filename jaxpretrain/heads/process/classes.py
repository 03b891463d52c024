"""Class labels by a multinomial probit: the latent function that is highest after normal noise.

Expectation propagation replaces each label by normal values that move the belief about its row as
the label would. All classes share one variance a row, so one Cholesky factor serves them all.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.numerics import divide
from jaxpretrain.core.types import PerRow, Value
from jaxpretrain.heads.base import one_hot, testable_weight
from jaxpretrain.heads.process.posterior import Belief, Outputs
from jaxpretrain.heads.process.sites import Sites

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(8)
_DAMPING = 0.6
# Sharpnesses to weigh, in deviations of their prior, and that deviation.
_SHARPNESS_GRID, _SHARPNESS_DEVIATION = np.linspace(-4, 5, 19), 0.25
# A label is wild if the others give it this share of an even chance, in a class with so many.
_WILD, _KNOWN = 0.02, 5


class Classes(NamedTuple):
    """p(class | z) = softmax(sharpness mean / sqrt(1 + variance)), averaged over the samples."""

    shares: Float[Array, " classes"]  # the prior
    emphasis: Float[Array, " classes"]  # each class's mean weight, which multiplies its odds
    sharpness: Value

    @classmethod
    def of(cls, y: PerRow, weight: PerRow, classes: int) -> tuple[Self, Sites]:
        labels = one_hot(y, classes).astype(weight.dtype) * (weight > 0)[:, None]
        counts = jnp.sum(labels, axis=0)
        emphasis = jnp.where(counts > 0, divide(weight @ labels, counts), 1)
        # What makes the softmax agree with the probit.
        sharpness = jnp.asarray(1.6 + 0.2 * np.log(classes / 2), weight.dtype)
        self = cls((counts + 1) / jnp.sum(counts + 1), emphasis, sharpness)
        values = classes**0.5 * (labels - 1 / classes)
        extra = jnp.full_like(weight, classes / 2)
        return self, Sites(labels, divide(weight, labels @ emphasis), values, extra)

    @property
    def freedom(self) -> int:
        return len(self.shares) - 1

    @property
    def sweeps(self) -> int:
        return 5

    def tuned(self, setting: Value) -> Self:
        return self

    def observe(self, sites: Sites) -> tuple[Outputs, Value]:
        return sites.values, jnp.zeros_like(self.sharpness)

    def refresh(self, sites: Sites, left_out: Belief, noise: Value) -> Sites:
        variance = left_out.variance + noise
        slope, curvature = tilt(left_out.mean / jnp.sqrt(1 + variance)[:, None], sites.labels)
        curvature = jnp.clip(curvature / self.freedom, 1e-3, 0.95)
        extra = (1 + variance) / curvature - variance
        extra = 1 / (_DAMPING / extra + (1 - _DAMPING) / sites.extra)
        # Damping the pull, and not the values, keeps it bounded when a site's variance jumps.
        pull = (sites.values - left_out.mean) / (sites.extra + variance)[:, None]
        pull += _DAMPING * (slope / jnp.sqrt(1 + variance)[:, None] - pull)
        values = left_out.mean + pull * (extra + variance)[:, None]
        return sites._replace(values=values * (sites.weight > 0)[:, None], extra=extra)

    def _chances(self, beliefs: Belief, sharpness: Value) -> Outputs:
        logits = beliefs.mean * (sharpness * lax.rsqrt(1 + beliefs.variance))[..., None]
        return jnp.mean(jax.nn.softmax(logits), axis=0)

    def calibrated(self, sites: Sites, left_out: Belief) -> tuple[Self, Bool[Array, " n"]]:
        def own_chance(sharpness: Value) -> PerRow:
            return jnp.sum(self._chances(left_out, sharpness) * sites.labels, axis=1)

        grid = jnp.asarray(_SHARPNESS_GRID, sites.weight.dtype)
        options = self.sharpness * jnp.exp(_SHARPNESS_DEVIATION * grid)
        chances = lax.map(own_chance, options)
        fits = jnp.log(chances + 1e-6) @ testable_weight(sites.labels, sites.weight)
        shares = jax.nn.softmax(fits - grid**2 / 2)
        known = sites.labels @ jnp.sum(sites.labels, axis=0) >= _KNOWN
        wild = known & (shares @ chances < _WILD / len(self.shares))
        return self._replace(sharpness=shares @ options), wild

    def predict(self, beliefs: Belief, novelty: PerRow) -> Outputs:
        chances = self._chances(beliefs, self.sharpness)
        # The trace of the prior keeps every probability above zero.
        strange = jnp.maximum(novelty, 1e-4)[:, None]
        odds = self.emphasis * ((1 - strange) * chances + strange * self.shares)
        return odds / jnp.sum(odds, axis=1, keepdims=True)


def tilt(mean: Outputs, labels: Outputs) -> tuple[Outputs, PerRow]:
    """The gradient in `mean`, and minus the Hessian's trace, of log P(the label's draw is highest).

    The draws are N(mean, I). Given the label's own, the others are independent: one quadrature.
    """
    nodes = jnp.asarray(_NODES, mean.dtype)[:, None, None]
    lead = jnp.clip(jnp.sum(mean * labels, axis=1, keepdims=True) - mean, -6, 8) + nodes
    below = lax.erfc(-lead / 2**0.5) / 2
    hazard = (1 - labels) * jnp.exp(-(lead**2) / 2) / (2 * np.pi) ** 0.5 / below
    log_weights = np.log(_NODE_WEIGHTS).astype(mean.dtype)[:, None]
    shares = jax.nn.softmax(jnp.sum((1 - labels) * jnp.log(below), axis=2) + log_weights, axis=0)
    shares = shares[..., None]
    push = jnp.sum(shares * hazard, axis=0)
    rivals = jnp.sum(jnp.sum(shares * hazard * lead, axis=0) + push**2, axis=1)
    own = 1 - jnp.sum(shares * nodes**2, axis=0) + jnp.sum(shares * nodes, axis=0) ** 2
    return labels * jnp.sum(push, axis=1, keepdims=True) - push, rivals + own[:, 0]
