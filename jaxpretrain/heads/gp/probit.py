"""A few classes: the multinomial probit, by expectation propagation (Riihimaki et al., 2013).

The class is the latent function that is highest after normal noise is added. Here the classes share
one site variance a row, so one Cholesky factor serves them all.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpretrain.core.types import PerRow, Value
from jaxpretrain.heads.gp.indicators import Indicators
from jaxpretrain.heads.gp.posterior import Marginals, Outputs
from jaxpretrain.heads.gp.sites import Sites

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(8)
_DAMPING = 0.6


class Probit(Indicators):
    def first_sites(self, labels: Outputs) -> tuple[Outputs, PerRow]:
        return 2 * (labels - 1 / labels.shape[1]), jnp.ones_like(labels[:, 0])

    @property
    def tempering(self) -> float:
        return 1

    @property
    def sweeps(self) -> int:
        return 8

    def update_sites(self, sites: Sites, cavity: Marginals, noise: Value) -> Sites:
        """Match the moments of the tilted distribution, the cavity times the label's likelihood."""
        variance, old = cavity.variance + noise, sites.extra_variance
        deviation = jnp.sqrt(1 + variance)[:, None]
        _, gradient, curvature = tilted(cavity.mean / deviation, sites.labels)
        curvature = jnp.clip(curvature / self.independent_outputs, 1e-3, 0.95)
        extra = 1 / (_DAMPING / ((1 + variance) / curvature - variance) + (1 - _DAMPING) / old)
        # The site's gradient is damped, since its value is unbounded when its variance jumps.
        damped = (sites.values - cavity.mean) / (old + variance)[:, None]
        damped += _DAMPING * (gradient / deviation - damped)
        values = cavity.mean + damped * (extra + variance)[:, None]
        return sites._replace(values=values * (sites.weight > 0)[:, None], extra_variance=extra)

    def log_site_normalisers(self, sites: Sites, cavity: Marginals, noise: Value) -> Value:
        variance = cavity.variance + noise
        log_normaliser = tilted(cavity.mean / jnp.sqrt(1 + variance)[:, None], sites.labels)[0]
        total = cavity.variance + sites.variance(noise)
        squares = jnp.sum((sites.values - cavity.mean) ** 2, axis=1)
        log_density = -(self.independent_outputs * jnp.log(total) + squares / total) / 2
        return jnp.sum(sites.weight * log_normaliser - (sites.weight > 0) * log_density)


def tilted(mean: Outputs, labels: Outputs) -> tuple[PerRow, Outputs, PerRow]:
    """log P(the label's entry of N(mean, I) is highest), its gradient, and minus its Laplacian.

    Given the label's own entry the others are independent, so one quadrature over it is enough.
    """
    nodes = jnp.asarray(_NODES, mean.dtype)[:, None, None]
    lead = jnp.clip(jnp.sum(mean * labels, axis=1, keepdims=True) - mean, -6, 8) + nodes
    cdf = lax.erfc(-lead / 2**0.5) / 2
    log_cdf = jnp.log(cdf)
    hazard = (1 - labels) * jnp.exp(-(lead**2) / 2 - log_cdf) / (2 * np.pi) ** 0.5
    log_weights = np.log(_NODE_WEIGHTS / _NODE_WEIGHTS.sum()).astype(mean.dtype)[:, None]
    log_terms = jnp.sum((1 - labels) * log_cdf, axis=2) + log_weights
    weights = jax.nn.softmax(log_terms, axis=0)[..., None]
    mean_hazard = jnp.sum(weights * hazard, axis=0)
    others = jnp.sum(jnp.sum(weights * hazard * lead, axis=0) + mean_hazard**2, axis=1)
    own = 1 - jnp.sum(weights * nodes**2, axis=0) + jnp.sum(weights * nodes, axis=0) ** 2
    gradient = labels * jnp.sum(mean_hazard, axis=1, keepdims=True) - mean_hazard
    return jax.nn.logsumexp(log_terms, axis=0), gradient, others + own[:, 0]
