"""Class labels: regression on their indicators, and probabilities calibrated on left-out rows."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.struct import Struct
from jaxpretrain.core.types import PerRow, Value
from jaxpretrain.heads.base import one_hot, testable_weight
from jaxpretrain.heads.process.posterior import Belief, Outputs
from jaxpretrain.heads.process.sites import Sites
from jaxpretrain.numerics.floats import divide

# The sharpness at which a softmax agrees with a probit, and the deviation of its logarithm.
_SHARPNESS, _SHARPNESS_DEVIATION = 1.7, 0.3
_GRID = np.linspace(-4, 6, 21)
# A label is wild if the others give it this share of an even chance, in a class with so many.
_WILD, _KNOWN = 0.02, 5
# So many labels count as much as an even guess.
_FEW = 4


class Classes(Struct):
    """p(class | z) = softmax(sharpness mean / sqrt(1 + variance)), averaged over the samples.

    Attributes:
        shares: the prior.
        emphasis: each class's mean weight, which multiplies its odds.
        doubt: the share of an even guess in every answer.
    """

    shares: Float[Array, " classes"]
    emphasis: Float[Array, " classes"]
    sharpness: Value
    doubt: Value

    @classmethod
    def of(cls, y: PerRow, weight: PerRow, classes: int) -> tuple[Self, Sites]:
        labels = one_hot(y, classes).astype(weight.dtype) * (weight > 0)[:, None]
        counts = jnp.sum(labels, axis=0)
        emphasis = jnp.where(counts > 0, divide(weight @ labels, counts), 1)
        doubt = jnp.maximum(1 / (1 + (jnp.sum(counts) / _FEW) ** 2), 1e-4)
        sharpness = jnp.asarray(_SHARPNESS, weight.dtype)
        self = cls((counts + 1) / jnp.sum(counts + 1), emphasis, sharpness, doubt)
        return self, Sites(labels, divide(weight, labels @ emphasis), *self.stand_ins(labels))

    def stand_ins(self, labels: Outputs) -> tuple[Outputs, PerRow]:
        """The sites' first values and extra variances."""
        # A variance near 10 an output, about a centre halfway between the shares and even ones.
        centre = (jnp.sum(labels, axis=0) / jnp.sum(labels) + 1 / len(self.shares)) / 2
        return (10 * len(self.shares)) ** 0.5 * (labels - centre), jnp.zeros_like(labels[:, 0])

    @property
    def freedom(self) -> int:
        return len(self.shares) - 1

    @property
    def credence(self) -> float:
        # One label sets all the indicators, so they are far from independent evidence.
        return self.freedom**-0.7

    @property
    def sweeps(self) -> int:
        return 1

    def tuned(self, setting: Value) -> Self:
        return self

    def observe(self, sites: Sites) -> tuple[Outputs, Value]:
        return sites.values, jnp.zeros_like(self.sharpness)

    def refresh(self, sites: Sites, left_out: Belief, noise: Value) -> Sites:
        return sites

    def _chances(self, beliefs: Belief, sharpness: Value) -> Outputs:
        logits = beliefs.mean * (sharpness * lax.rsqrt(1 + beliefs.variance))[..., None]
        return jnp.mean(jax.nn.softmax(logits), axis=0)

    def calibrated(self, sites: Sites, left_out: Belief) -> tuple[Self, Bool[Array, " n"]]:
        def own_chance(sharpness: Value) -> PerRow:
            return jnp.sum(self._chances(left_out, sharpness) * sites.labels, axis=1)

        grid = jnp.asarray(_GRID, sites.weight.dtype)
        options = self.sharpness * jnp.exp(_SHARPNESS_DEVIATION * grid)
        chances = lax.map(own_chance, options)
        fits = jnp.log(chances + 1e-6) @ testable_weight(sites.labels, sites.weight)
        shares = jax.nn.softmax(fits - grid**2 / 2)
        known = sites.labels @ jnp.sum(sites.labels, axis=0) >= _KNOWN
        wild = known & (shares @ chances < _WILD / len(self.shares))
        return self.replace(sharpness=shares @ options), wild

    def predict(self, beliefs: Belief, novelty: PerRow) -> Outputs:
        chances = self._chances(beliefs, self.sharpness)
        strange = novelty[:, None]
        chances += self.doubt * (1 / len(self.shares) - chances)
        odds = self.emphasis * ((1 - strange) * chances + strange * self.shares)
        return odds / jnp.sum(odds, axis=1, keepdims=True)
