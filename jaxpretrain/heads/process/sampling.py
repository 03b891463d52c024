"""Draws of the kernel's settings from their posterior, by Langevin steps on the evidence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float

from jaxpretrain.core.types import Features, Key, PerRow, Value
from jaxpretrain.heads.process.kernel import Gram, Kernel
from jaxpretrain.heads.process.posterior import Belief, Outputs, exact
from jaxpretrain.heads.process.prior import Family, Settings
from jaxpretrain.heads.process.sites import Likelihood, Sites

# A step sees at most this many labels. Past that it takes the next block of them each time.
BLOCK = 256
_MOST_BLOCKS, _MOST_WEIGHT = 8, 4

_State = tuple[Settings, optax.OptState, Sites]


class _Motion(NamedTuple):
    steps: Array
    momentum: Settings
    squares: Settings


def langevin(key: Key, step: float = 0.6, memory: float = 0.85) -> optax.GradientTransformation:
    """Underdamped Langevin dynamics on one vector with a standard normal prior: Adam, with noise.

    p <- memory p - h g + sqrt(1 - memory^2) N(0, I), and the update is h p. At equilibrium E[g^2]
    is the mean curvature, so h = step / sqrt(E[g^2]) is one share of every posterior deviation.
    """

    def init(params: Settings) -> _Motion:
        return _Motion(jnp.zeros((), int), jnp.zeros_like(params), jnp.zeros_like(params))

    def update(gradient: Settings, state: _Motion, params: None = None) -> tuple[Settings, _Motion]:
        count, squares = state.steps + 1, optax.tree.update_moment(gradient, state.squares, 0.95, 2)
        length = step * lax.rsqrt(optax.tree.bias_correction(squares, 0.95, count).clip(1))
        kick = jax.random.normal(jax.random.fold_in(key, count), gradient.shape, jnp.float32)
        momentum = memory * state.momentum - length * gradient + (1 - memory**2) ** 0.5 * kick
        return length * momentum, _Motion(count, momentum, squares)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]


class Evidence(NamedTuple):
    """The marginal likelihood of the settings. The rows that weigh something come first."""

    family: Family
    kernel: Callable[[Settings], Kernel]
    likelihood: Likelihood
    z: Features

    def slope(
        self, settings: Settings, gram_of: Callable[[Kernel], Gram], sites: Sites
    ) -> tuple[Settings, Belief, Value]:
        """The gradient of -log p(labels | settings), the left-out beliefs, and the noise level."""

        def parts(settings: Settings) -> tuple[tuple[Gram, PerRow, Outputs, Value], Value]:
            kernel = self.kernel(settings)
            values, log_jacobian = self.likelihood.tuned(settings[0]).observe(sites)
            return (gram_of(kernel), sites.noise(kernel.noise), values, log_jacobian), kernel.noise

        derived: Any = jax.vjp(parts, settings, has_aux=True)
        (gram, noise, values, _), pull_back, level = derived
        (dual, root), left_out = exact(gram, sites.weight > 0, values, noise)
        # In closed form, which is several times cheaper than going back through Cholesky.
        by_gram = (self.likelihood.freedom * root.T @ root - dual @ dual.T) / 2
        (gradient,) = pull_back((by_gram, jnp.diag(by_gram), dual, -jnp.ones_like(level)))
        return gradient, left_out, level

    def chain(
        self, optimizer: optax.GradientTransformation, sites: Sites, steps: int
    ) -> tuple[Float[Array, "steps settings"], Sites]:
        """The settings after each step from the prior's mean, and the last sites."""
        whole = self.family.terms.between(self.z, self.z) if len(self.z) <= BLOCK else None
        pool = jnp.clip(jnp.sum(sites.weight > 0), BLOCK, _MOST_BLOCKS * BLOCK)
        # The blocks count as independent, so each stands for several.
        stands_for = jnp.minimum(pool / BLOCK, _MOST_WEIGHT).astype(self.z.dtype)
        power = stands_for * self.likelihood.credence

        def step(state: _State, index: Array) -> tuple[_State, Settings]:
            settings, memory, sites = state
            if whole:
                gradient, left_out, level = self.slope(settings, whole, sites)
                sites = self.likelihood.tuned(settings[0]).refresh(sites, left_out, level)
            else:
                rows = (index * BLOCK + jnp.arange(BLOCK)) % pool
                z, own = jax.tree.map(lambda leaf: leaf[rows], (self.z, sites))
                gradient, left_out, level = self.slope(
                    settings, self.family.terms.between(z, z), own
                )
                own = self.likelihood.tuned(settings[0]).refresh(own, left_out, level)
                sites = jax.tree.map(lambda leaf, new: leaf.at[rows].set(new), sites, own)
            updates, memory = optimizer.update(power * gradient + settings, memory, settings)
            settings = jnp.clip(settings + updates, -7, 7)
            return (settings, memory, sites), settings

        start = jnp.zeros(self.family.size, self.z.dtype)
        end, path = lax.scan(step, (start, optimizer.init(start), sites), jnp.arange(steps))
        return path, end[2]
