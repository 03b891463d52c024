"""A few classes by a multinomial probit: the latent function that is highest after normal noise.

Expectation propagation replaces each label by normal values that move the belief about its row as
the label would. The classes share one variance a row, so one Cholesky factor serves them all.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpretrain.core.types import PerRow, Value
from jaxpretrain.heads.process.classes import Classes
from jaxpretrain.heads.process.posterior import Belief, Outputs
from jaxpretrain.heads.process.sites import Sites

# A label bears on its few rivals only. Shared among more classes, its precision is spread too thin.
MOST_CLASSES = 4
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(8)
_DAMPING = 0.6


class Probit(Classes):
    def stand_ins(self, labels: Outputs) -> tuple[Outputs, PerRow]:
        return 2 * (labels - 1 / len(self.shares)), jnp.ones_like(labels[:, 0])

    @property
    def credence(self) -> float:
        return 1

    @property
    def sweeps(self) -> int:
        return 5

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
