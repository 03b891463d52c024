"""The marginal likelihood of the hyperparameters (Rasmussen and Williams, 2006, chapter 5).

Up to 256 labels it is that of all of them. Beyond that it is a composite likelihood: the mean
log-likelihood of up to 8 blocks of 256 labels, times min(n / 256, 4). Either is multiplied by the
likelihood's `tempering`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxpretrain.core.types import Features, Value
from jaxpretrain.heads.gp.kernel import Gram, Kernel, Terms
from jaxpretrain.heads.gp.posterior import gaussian_terms
from jaxpretrain.heads.gp.prior import Hyperparameters
from jaxpretrain.heads.gp.sites import Likelihood, Sites

BLOCK = 256
# How many blocks are used, and the cap on the effective sample size, in blocks.
_MOST_BLOCKS, _MOST_EXPONENT = 8, 4


class MarginalLikelihood(NamedTuple):
    """-log p(labels | hyperparameters). Among many labels, those of weight zero come last."""

    terms: Terms
    kernel: Callable[[Hyperparameters], Kernel]
    z: Features
    gram: Callable[[Kernel], Gram] | None  # of all the rows, if they are one block

    def after_sweeps(self, theta: Hyperparameters, likelihood: Likelihood, sites: Sites) -> Value:
        """Its value after the likelihood's fixed number of site updates, starting from `sites`."""

        def of_block(index: Array) -> Value:
            (gram, z, own, _), kernel = self._block(sites, index), self.kernel(theta)
            prior = self.terms.mean(kernel, z), gram(kernel)

            def sweep(own: Sites, _: None) -> tuple[Sites, Value]:
                value, normalisers, own = _evaluate(theta, kernel, prior, likelihood, own)
                return own, value - normalisers

            return lax.scan(sweep, own, length=likelihood.sweeps + 1)[1][-1]

        blocks = jnp.arange(min(-(-len(self.z) // BLOCK), _MOST_BLOCKS))
        return self._exponent(likelihood, sites) * jnp.mean(lax.map(of_block, blocks))

    def minibatch_step(
        self, theta: Hyperparameters, likelihood: Likelihood, sites: Sites, step: Int[Array, ""]
    ) -> tuple[Value, Sites]:
        """Its value on one block with the sites held fixed, and the sites after one sweep.

        A sampler moves slowly, so one sweep a step keeps them converged. At a fixed point of
        expectation propagation the gradient does not depend on how the sites move.
        """
        (gram, z, own, rows), kernel = self._block(sites, step), self.kernel(theta)
        prior = self.terms.mean(kernel, z), gram(kernel)
        value, normalisers, own = _evaluate(theta, kernel, prior, likelihood, own)
        if rows is not None:
            own = jax.tree.map(lambda leaf, new: leaf.at[rows].set(new), sites, own)
        value -= lax.stop_gradient(normalisers)
        return self._exponent(likelihood, sites) * value, own

    def _block(
        self, sites: Sites, index: Array
    ) -> tuple[Callable[[Kernel], Gram], Features, Sites, Array | None]:
        if self.gram:
            return self.gram, self.z, sites, None
        rows = (index * BLOCK + jnp.arange(BLOCK)) % _rows_used(sites)
        z, own = jax.tree.map(lambda leaf: leaf[rows], (self.z, sites))
        return self.terms.between(z, z), z, own, rows

    def _exponent(self, likelihood: Likelihood, sites: Sites) -> Value:
        blocks = jnp.minimum(_rows_used(sites) / BLOCK, _MOST_EXPONENT)
        return likelihood.tempering * blocks.astype(self.z.dtype)


def _rows_used(sites: Sites) -> Int[Array, ""]:
    return jnp.clip(jnp.sum(sites.weight > 0), BLOCK, _MOST_BLOCKS * BLOCK)


def _evaluate(
    theta: Hyperparameters,
    kernel: Kernel,
    prior: tuple[Array | float, Gram],
    likelihood: Likelihood,
    sites: Sites,
) -> tuple[Value, Value, Sites]:
    """-log of the pseudo-observations' density, the sites' log normalisers, and updated sites."""
    likelihood = likelihood.at(theta[0], sites)
    (values, log_jacobian), (mean, gram) = likelihood.observations(sites), prior
    log_determinant, quadratic, cavity = gaussian_terms(
        gram, sites.weight > 0, values - mean, sites.variance(kernel.noise)
    )
    cavity = cavity._replace(mean=mean + cavity.mean)
    return (
        (likelihood.independent_outputs * log_determinant + quadratic) / 2 - log_jacobian,
        likelihood.log_site_normalisers(sites, cavity, kernel.noise),
        likelihood.update_sites(sites, cavity, kernel.noise),
    )
