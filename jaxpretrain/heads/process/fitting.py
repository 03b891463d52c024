"""One process from its labels: sample the settings, condition on each sample, and calibrate."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.types import Features, Key, Row
from jaxpretrain.heads.process.kernel import Kernel, Terms
from jaxpretrain.heads.process.posterior import Belief, Outputs, Posterior, conditioner
from jaxpretrain.heads.process.prior import Settings
from jaxpretrain.heads.process.sampling import BLOCK, Evidence
from jaxpretrain.heads.process.sites import Likelihood, Sites
from jaxpretrain.runtime.devices import map_lanes

# Samples times anchors: a prediction's cost, and with the anchors a model's size.
_MOST_SAMPLES, _SAMPLED_ANCHORS = 16, 4096
_BURN_IN = 0.3


class Process(NamedTuple):
    """Kernels and posteriors, with a first axis over samples, and what follows from them."""

    kernels: Kernel
    posteriors: Posterior
    likelihood: Likelihood
    relevance: Row
    left_out: Outputs
    wild: Bool[Array, " n"]

    def beliefs(self, terms: Terms, z: Features, anchors: Features) -> Belief:
        """Each sample's belief about a new label's latent value."""
        gram_of = terms.between(z, anchors)

        def of_sample(sample: tuple[Kernel, Posterior]) -> Belief:
            kernel, posterior = sample
            mean, variance = posterior.at(gram_of(kernel), terms.diagonal(kernel, z))
            return Belief(mean, variance + kernel.noise)

        return lax.map(of_sample, (self.kernels, self.posteriors))


def fit_process(
    keys: Key,
    optimizer: Callable[[Key], optax.GradientTransformation],
    evidence: Evidence,
    sites: Sites,
    steps: int,
    anchors: int,
) -> Process:
    """With a chain for each of `keys`."""
    paths, ends = map_lanes(lambda key: evidence.chain(optimizer(key), sites, steps), keys)
    path = paths[:, int(_BURN_IN * steps) :].reshape(-1, paths.shape[-1])
    count = min(max(_SAMPLED_ANCHORS // len(evidence.z), 1), _MOST_SAMPLES, len(path))
    stretches = path[len(path) % count :].reshape(count, -1, path.shape[-1])
    # Among many labels the settings wander mostly with the block at hand, which a mean removes.
    samples = stretches[:, -1] if len(evidence.z) <= BLOCK else jnp.mean(stretches, axis=1)
    # The samples share one scale for the labels, so that their beliefs can be pooled.
    likelihood = evidence.likelihood.tuned(jnp.mean(path[:, 0]))
    sites, used = jax.tree.map(lambda leaf: leaf[0], ends), sites.weight > 0

    def conditioned(settings: Settings) -> tuple[Kernel, Posterior, Belief]:
        kernel = evidence.kernel(settings)
        condition = conditioner(evidence.family.terms, kernel, evidence.z, used, anchors)

        def sweep(_: int, state: tuple[Sites, object]) -> tuple[Sites, tuple[Posterior, Belief]]:
            found = condition(likelihood.observe(state[0])[0], state[0].noise(kernel.noise))
            return likelihood.refresh(state[0], found[1], kernel.noise), found

        size, dtype = min(anchors, len(used)), sites.values.dtype
        blank = Posterior(jnp.zeros_like(sites.values[:size]), jnp.zeros((size, size), dtype))
        start = sites, (blank, Belief(sites.values, sites.extra))
        _, (posterior, (mean, variance)) = lax.fori_loop(0, likelihood.sweeps, sweep, start)
        return kernel, posterior, Belief(mean, variance + kernel.noise)

    kernels, posteriors, left_out = lax.map(conditioned, samples)
    likelihood, wild = likelihood.calibrated(sites, left_out)
    relevance: Float[Array, "steps d"] = jax.vmap(evidence.kernel)(path).relevance
    guesses = likelihood.predict(left_out, jnp.zeros_like(sites.weight))
    return Process(kernels, posteriors, likelihood, jnp.mean(relevance, axis=0), guesses, wild)
