"""From draws of the hyperparameters to a calibrated mixture of Gaussian-process posteriors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.types import Features, Row
from jaxpretrain.heads.gp.kernel import Kernel, Terms
from jaxpretrain.heads.gp.marginal_likelihood import MarginalLikelihood
from jaxpretrain.heads.gp.posterior import Marginals, Outputs, Posterior, condition
from jaxpretrain.heads.gp.sites import Likelihood, Sites

# A prediction's cost and a model's size grow with draws times labels.
_MOST_DRAWS, _MOST_DRAWS_TIMES_LABELS = 64, 4096


class Process(NamedTuple):
    """One target's kernels and posteriors, with a first axis over draws, and its likelihood."""

    kernels: Kernel
    posteriors: Posterior
    likelihood: Likelihood
    ard: Row
    leave_one_out: Outputs | None
    outliers: Bool[Array, " n"] | None

    def marginals(
        self, terms: Terms, z: Features, inducing_points: Float[Array, "m k"]
    ) -> Marginals:
        """For each draw, the distribution of the latent function plus noise at the rows z."""
        gram = terms.between(z, inducing_points)

        def of_draw(draw: tuple[Kernel, Posterior]) -> Marginals:
            kernel, posterior = draw
            mean, variance = posterior.at(gram(kernel), terms.diagonal(kernel, z))
            return Marginals(terms.mean(kernel, z) + mean, variance + kernel.noise)

        return lax.map(of_draw, (self.kernels, self.posteriors))


def condition_on_draws(
    model: MarginalLikelihood,
    draws: Float[Array, "draws hyperparameters"],
    likelihood: Likelihood,
    sites: Sites,
    inducing_points: int,
) -> Process:
    """Update the sites at the mean of the draws, thin the draws, and give each its posterior.

    The draws thus share one scale for the labels, so their predictions can be pooled.
    """
    count = min(max(_MOST_DRAWS_TIMES_LABELS // len(model.z), 1), _MOST_DRAWS, len(draws))
    centre, batches = jnp.mean(draws, axis=0), draws[len(draws) % count :]
    batches = batches.reshape(count, -1, len(centre))
    # Draws made on minibatches are averaged with their neighbours, which removes that noise.
    draws = batches[:, -1] if model.gram else jnp.mean(batches, axis=1)
    sweeps, used = likelihood.sweeps, sites.weight > 0

    def step(sites: Sites, item: tuple[Array, Array]) -> tuple[Sites, tuple]:
        kernel, settling = model.kernel(item[0]), item[1]
        current = likelihood.at(centre[0], sites)
        values, variance = current.observations(sites)[0], sites.variance(kernel.noise)
        mean = model.terms.mean(kernel, model.z)
        posterior, cavity = condition(
            model.terms, kernel, model.z, used, values - mean, variance, inducing_points
        )
        cavity = cavity._replace(mean=mean + cavity.mean)
        updated = current.update_sites(sites, cavity, kernel.noise)
        sites = jax.tree.map(lambda new, old: jnp.where(settling, new, old), updated, sites)
        return sites, (kernel, posterior, Marginals(cavity.mean, cavity.variance + kernel.noise))

    # One loop for both stages, so that conditioning is compiled once.
    thetas = jnp.concatenate([jnp.tile(centre, (sweeps, 1)), draws])
    sites, results = lax.scan(step, sites, (thetas, jnp.arange(len(thetas)) < sweeps))
    kernels, posteriors, cavities = jax.tree.map(lambda leaf: leaf[sweeps:], results)
    likelihood, outliers = likelihood.at(centre[0], sites).calibrated(sites, cavities)
    predictions = likelihood.predict(cavities, jnp.zeros_like(sites.weight))
    ard = jnp.mean(kernels.ard, axis=0)
    return Process(kernels, posteriors, likelihood, ard, predictions, outliers)
