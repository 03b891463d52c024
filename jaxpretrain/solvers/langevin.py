"""Markov chain Monte Carlo by underdamped Langevin dynamics."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.data import Data
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Scalar, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, Value
from jaxpretrain.numerics.floats import all_floats, divide
from jaxpretrain.runtime.devices import map_lanes

Vector = Float[Array, " p"]
Energy = Callable[[Vector, PyTree, Int[Array, ""]], tuple[Value, PyTree]]

# The share of the momentum that survives a step. A rejection reverses it, so few are wanted.
_PERSISTENCE, _ACCEPTANCE = 0.85, 0.9
# The curvature and the squared gradient are running means over about this many steps.
_ADAPTATION_STEPS, _SQUARE_STEPS = 12, 20
# With no Metropolis test to reject a bad step, the scaled gradient is clipped.
_MOST_FORCE = 4


class _Point(NamedTuple):
    position: Vector
    energy: Value
    gradient: Vector
    state: PyTree  # the target's own


class _Chain(NamedTuple):
    point: _Point
    momentum: Vector
    log_curvature: Vector
    mean_square: Vector  # of the gradient
    step_size: Value
    draws: Float[Array, "draws p"]
    energies: Float[Array, " draws"]


class Langevin(Solver):
    """Draws from the posterior p(theta) ~ exp(-rows * loss(theta)), on the first axis of `params`.

    `rows` is the data's total weight, so the loss must hold the prior: -log prior / rows. Each step
    partly refreshes the momentum and takes one leapfrog step (Horowitz, 1991). The warm-up adapts
    a diagonal preconditioner, and with `metropolis` the step size. A step that leaves a target's
    constraints is rejected.

    The solution's `residual` is the largest split R-hat of any parameter (Gelman et al., 2013),
    less 1. Its status is CONVERGED if that is within `tol`, that is, if the chains agree.

    Attributes:
        chains: how many. Each starts from its own `init`, or all from `start`.
        steps: of each chain, the warm-up included.
        draws: how many to keep of each chain, evenly spaced. By default every step after warm-up.
        warmup: how many steps adapt, and are discarded. By default 40% of them.
        metropolis: whether to correct each step by the Metropolis test. Without it the draws are
            slightly too wide, and the target's `sampler_loss` may be a noisy estimate.
        step_size: in posterior deviations. With `metropolis` it is only where adaptation starts.
        least_curvature: of -log posterior, if known: 1 under a standard normal prior. The steps are
            then scaled by the gradient's running root mean square (Li et al., 2016), which suits
            short chains and noisy gradients. It needs `metropolis=False`.

    >>> class Mean(jp.Target):
    ...     def init(self, key, data):
    ...         return jax.random.normal(key)
    ...
    ...     def loss(self, centre, data):
    ...         return data.average((data.rows - centre) ** 2) / 2
    >>> draws = jp.solve(key, Mean(), jnp.full(100, 3.0), jp.Langevin()).check().params
    >>> draws.shape, round(float(draws.mean()), 1), round(float(draws.std()), 1)
    ((2400,), 3.0, 0.1)
    """

    chains: int = static(default=4)
    steps: int = static(default=1000)
    draws: int | None = static(default=None)
    warmup: int | None = static(default=None)
    metropolis: bool = static(default=True)
    step_size: Scalar = 0.6
    tol: Scalar = 0.1
    least_curvature: Scalar | None = None

    def check_settings(self) -> None:
        check_count("chains", self.chains)
        check_count("steps", self.steps)
        check_count("warmup", self._warmup, least=0)
        check_count("draws", 1 if self.draws is None else self.draws)
        check_positive("step_size", self.step_size)
        check_positive("tol", self.tol)
        check_positive("least_curvature", self.least_curvature)
        if self.metropolis and self.least_curvature is not None:
            raise ValueError("least_curvature adapts at every step, so it needs metropolis=False.")
        if self._warmup + (self.draws or 1) > self.steps:
            raise ValueError(
                f"{self.steps} steps leave no room for {self.draws or 1} draw(s) after a warm-up "
                f"of {self._warmup}. Raise steps."
            )

    @property
    def _warmup(self) -> int:
        return 2 * self.steps // 5 if self.warmup is None else self.warmup

    @property
    def samples(self) -> bool:
        return True

    @property
    def seeks_optimum(self) -> bool:
        return False

    def run(self, target: Target, data: Data, key: Key, start: PyTree | None) -> Solution:
        project, (objective, state) = target.projection(data), target.sampler_loss(data)

        def chain(key: Key) -> tuple[PyTree, Array, Array]:
            first = project(target.init(key, data) if start is None else start)
            if not all_floats(first := jax.tree.map(jnp.asarray, first)):
                raise ValueError(f"{type(target).__name__} has discrete parameters: no gradient.")
            position, unravel = ravel_pytree(first)

            def energy(position: Vector, state: PyTree, step: Array) -> tuple[Value, PyTree]:
                loss, state = objective(unravel(position), state, step)
                gap = ravel_pytree(project(unravel(lax.stop_gradient(position))))[0] - position
                inside = jnp.all(jnp.abs(gap) <= 1e-4 * jnp.max(jnp.abs(position)))
                return jnp.where(inside, data.count * loss, jnp.inf).astype(position.dtype), state

            end = self._chain(jax.random.fold_in(key, 1), energy, position, state)
            return jax.vmap(unravel)(end.draws), end.draws, end.energies

        draws, flat, energies = map_lanes(chain, jax.random.split(key, self.chains))
        draws = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), draws)
        loss = jnp.mean(energies) / data.count
        return Solution.judge(draws, loss, split_r_hat(flat) - 1, self.tol, self.steps)

    def _chain(self, key: Key, energy: Energy, position: Vector, state: PyTree) -> _Chain:
        dtype, warmup = position.dtype, self._warmup
        kept = self.draws or self.steps - warmup

        def step(chain: _Chain, index: Array) -> tuple[_Chain, None]:
            old, first, adapting = chain.point, index == 0, (index > 0) & (index <= warmup)
            # The last two numbers make a standard exponential, for the Metropolis test.
            noise = jax.random.normal(jax.random.fold_in(key, index), (len(position) + 2,), "f")
            noise, threshold = noise[:-2].astype(dtype), jnp.sum(noise[-2:] ** 2) / 2
            # Momentum would make a chain that starts far from the mode overshoot it.
            persistence = jnp.where(first | self.metropolis & (3 * index < warmup), 0, _PERSISTENCE)
            momentum = persistence * chain.momentum + (1 - persistence**2) ** 0.5 * noise
            # Step 0 stays put and only evaluates the start, so the target is compiled once.
            curvature = jnp.exp(chain.log_curvature)
            if self.least_curvature is not None:
                # At equilibrium the mean squared gradient is the mean curvature.
                curvature = jnp.maximum(chain.mean_square, self.least_curvature)
            scaled_step = jnp.where(first, 0, chain.step_size) * lax.rsqrt(curvature)
            half_momentum = momentum - self._force(scaled_step * old.gradient) / 2
            moved = old.position + scaled_step * half_momentum
            (value, state), gradient = jax.value_and_grad(energy, has_aux=True)(
                moved, old.state, index
            )
            new = _Point(moved, value, gradient, state)
            new_momentum = half_momentum - self._force(scaled_step * gradient) / 2
            energy_error = (
                value - old.energy + (new_momentum @ new_momentum - momentum @ momentum) / 2
            )
            finite = jnp.isfinite(energy_error)
            accepted = first | (finite & (energy_error < threshold if self.metropolis else True))

            secant = divide(jnp.abs(gradient - old.gradient), jnp.abs(moved - old.position))
            change = jnp.where(
                secant > 0, jnp.clip(jnp.log(secant) - chain.log_curvature, -7, 7), 0
            )
            rate = adapting / jnp.clip(index + 1, 2, _ADAPTATION_STEPS).astype(dtype)
            log_curvature = chain.log_curvature + rate * jnp.where(jnp.isfinite(secant), change, 7)
            acceptance = jnp.where(finite, jnp.exp(-energy_error.clip(0)), 0)
            step_size = chain.step_size * jnp.exp(
                self.metropolis * rate * (acceptance - _ACCEPTANCE)
            )

            point = jax.tree.map(lambda a, b: jnp.where(accepted, a, b), new, old)
            # Each slot is overwritten until its last step, which thins the chain.
            slot = ((index - warmup - 1) * (kept / (self.steps - warmup)) + 1e-4).astype(int)
            slot = jnp.clip(slot, 0, kept - 1)
            return _Chain(
                point,
                jnp.where(accepted, new_momentum, -momentum),
                log_curvature,
                chain.mean_square
                + (point.gradient**2 - chain.mean_square) / jnp.minimum(index + 1, _SQUARE_STEPS),
                step_size,
                chain.draws.at[slot].set(point.position),
                chain.energies.at[slot].set(point.energy),
            ), None

        zeros, size = jnp.zeros_like(position), jnp.asarray(self.step_size, dtype)
        point = _Point(position, jnp.zeros((), dtype), zeros, state)
        start = _Chain(
            point, zeros, zeros, zeros, size, jnp.tile(zeros, (kept, 1)), jnp.zeros(kept, dtype)
        )
        return lax.scan(step, start, jnp.arange(self.steps + 1))[0]

    def _force(self, scaled_gradient: Vector) -> Vector:
        most = jnp.inf if self.metropolis else _MOST_FORCE
        return jnp.clip(scaled_gradient, -most, most)


def split_r_hat(draws: Float[Array, "chains draws p"]) -> Value:
    """The largest ratio of a parameter's deviation over all half-chains to that within them."""
    if (half := draws.shape[1] // 2) < 2:
        return jnp.array(jnp.inf, draws.dtype)
    halves = draws[:, -2 * half :].reshape(-1, half, draws.shape[2])
    within = jnp.mean(jnp.var(halves, axis=1, ddof=1), axis=0)
    between = jnp.var(jnp.mean(halves, axis=1), axis=0, ddof=1)
    # A chain that never moved has not mixed.
    return jnp.sqrt(jnp.max(jnp.where(within > 0, 1 - 1 / half + between / within, jnp.inf)))
