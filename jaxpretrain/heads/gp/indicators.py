"""Many classes: least-squares classification, with temperature scaling on leave-one-out scores.

See Rasmussen and Williams (2006), section 6.5, and Guo et al. (2017).
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.floats import divide
from jaxpretrain.core.struct import Struct
from jaxpretrain.core.types import PerRow, Value
from jaxpretrain.heads.base import one_hot, testable_weight
from jaxpretrain.heads.gp.posterior import Marginals, Outputs
from jaxpretrain.heads.gp.sites import Sites

# The inverse temperature at which a softmax matches a probit, and its logarithm's prior deviation.
_INVERSE_TEMPERATURE, _LOG_DEVIATION = 1.7, 0.3
_GRID = np.linspace(-4, 6, 21)
# A label is an outlier if the others give it under this share of a uniform probability, and its
# class has at least this many labels.
_OUTLIER_SHARE, _LEAST_IN_CLASS = 0.02, 5
# With this many labels, half of each prediction is the uniform distribution.
_SMOOTHING_LABELS = 4


def indicator_scale(classes: int) -> float:
    """The factor that gives each class's indicator a variance near 10."""
    return (10 * classes) ** 0.5


class Indicators(Struct):
    """p(class | z) = softmax(b mean / sqrt(1 + variance)), averaged over the draws.

    That is mixed with the uniform distribution, shrunk to `class_prior` for a row outside the range
    of the data, and multiplied by `class_weight`.

    Attributes:
        class_prior: each class's smoothed share of the labels.
        class_weight: the mean weight of each class's labels, which multiplies its odds.
        inverse_temperature: b.
        smoothing: the share of the uniform distribution in every prediction.
    """

    class_prior: Float[Array, "*stack classes"]
    class_weight: Float[Array, "*stack classes"]
    inverse_temperature: Float[Array, "*stack"]
    smoothing: Float[Array, "*stack"]

    @classmethod
    def of(cls, y: PerRow, weight: PerRow, classes: int) -> tuple[Self, Sites]:
        labels = one_hot(y, classes).astype(weight.dtype) * (weight > 0)[:, None]
        counts = jnp.sum(labels, axis=0)
        class_weight = jnp.where(counts > 0, divide(weight @ labels, counts), 1)
        smoothing = jnp.maximum(1 / (1 + (jnp.sum(counts) / _SMOOTHING_LABELS) ** 2), 1e-4)
        start = jnp.asarray(_INVERSE_TEMPERATURE, weight.dtype)
        self = cls((counts + 1) / jnp.sum(counts + 1), class_weight, start, smoothing)
        return self, Sites(labels, divide(weight, labels @ class_weight), *self.first_sites(labels))

    def first_sites(self, labels: Outputs) -> tuple[Outputs, PerRow]:
        """The sites' values and extra variances before any update."""
        # The centre is halfway from the shares to uniform.
        classes = labels.shape[1]
        centre = (jnp.sum(labels, axis=0) / jnp.sum(labels) + 1 / classes) / 2
        return indicator_scale(classes) * (labels - centre), jnp.zeros_like(labels[:, 0])

    @property
    def independent_outputs(self) -> int:
        return len(self.class_prior) - 1

    @property
    def tempering(self) -> float:
        # One label sets all the indicators, so they are far from independent evidence.
        return self.independent_outputs**-0.7

    @property
    def sweeps(self) -> int:
        return 0

    def at(self, hyperparameter: Value, sites: Sites) -> Self:
        return self

    def observations(self, sites: Sites) -> tuple[Outputs, Value]:
        return sites.values, jnp.zeros_like(self.smoothing)

    def update_sites(self, sites: Sites, cavity: Marginals, noise: Value) -> Sites:
        return sites

    def log_site_normalisers(self, sites: Sites, cavity: Marginals, noise: Value) -> Value:
        return jnp.zeros_like(noise)

    def _probabilities(self, latent: Marginals, inverse_temperature: Value) -> Outputs:
        logits = latent.mean * (inverse_temperature * lax.rsqrt(1 + latent.variance))[..., None]
        return jnp.mean(jax.nn.softmax(logits), axis=0)

    def calibrated(self, sites: Sites, cavity: Marginals) -> tuple[Self, Bool[Array, " n"]]:
        """With the posterior mean of b over a grid, given the leave-one-out probabilities."""

        def of_labels(inverse_temperature: Value) -> PerRow:
            return jnp.sum(self._probabilities(cavity, inverse_temperature) * sites.labels, axis=1)

        grid = jnp.asarray(_GRID, sites.weight.dtype)
        options = self.inverse_temperature * jnp.exp(_LOG_DEVIATION * grid)
        probabilities = lax.map(of_labels, options)
        scores = jnp.log(probabilities + 1e-6) @ testable_weight(sites.labels, sites.weight)
        posterior = jax.nn.softmax(scores - grid**2 / 2)
        common = sites.labels @ jnp.sum(sites.labels, axis=0) >= _LEAST_IN_CLASS
        outliers = common & (posterior @ probabilities < _OUTLIER_SHARE / len(self.class_prior))
        return self.replace(inverse_temperature=posterior @ options), outliers

    def predict(self, latent: Marginals, novelty: PerRow) -> Outputs:
        probabilities = self._probabilities(latent, self.inverse_temperature)
        probabilities += self.smoothing * (1 / len(self.class_prior) - probabilities)
        probabilities += novelty[:, None] * (self.class_prior - probabilities)
        odds = self.class_weight * probabilities
        return odds / jnp.sum(odds, axis=1, keepdims=True)
