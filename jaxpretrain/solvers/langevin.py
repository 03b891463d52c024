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
from jaxpretrain.core.floats import divide, select
from jaxpretrain.core.protocols import LossOptions
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import PyTree, Scalar, static, with_static_functions
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, Value
from jaxpretrain.runtime.lanes import map_lanes
from jaxpretrain.solvers.optimizers import check_continuous

Vector = Float[Array, " p"]
Energy = Callable[[Vector, PyTree, Int[Array, ""]], tuple[Value, PyTree]]

# The share of the momentum that survives a step. A rejection reverses it, so few are wanted.
_PERSISTENCE, _ACCEPTANCE = 0.85, 0.9
# The curvature and the squared gradient are running means over about this many steps.
_ADAPTATION_STEPS, _SQUARE_STEPS = 12, 20
# With no Metropolis test to reject a bad step, the scaled gradient is clipped.
_MOST_FORCE = 4
# A step whose energy errs by more than the first is taken again in halves, up to so many times. It
# has diverged if it then errs by more than the last.
_IMPRECISE, _MOST_HALVINGS, _DIVERGENCE = 2.0, 2, 10.0
# R-hat less 1: the classic limit, and that of Vehtari et al. (2021).
_USUAL_TOL, _STRICT_TOL = 0.1, 0.01


class _Point(NamedTuple):
    position: Vector
    energy: Value
    gradient: Vector
    state: PyTree  # the target's own


class _Move(NamedTuple):
    """Where a step ends, taken in 2^halvings parts, and the error in its total energy."""

    point: _Point
    momentum: Vector
    error: Value
    halvings: Int[Array, ""]

    @property
    def imprecise(self) -> Array:
        """A step beyond a constraint has infinite energy, and is only rejected."""
        return (self.point.energy != jnp.inf) & ~(jnp.abs(self.error) < _IMPRECISE)


class _Chain(NamedTuple):
    point: _Point
    momentum: Vector
    log_curvature: Vector
    mean_square: Vector  # of the gradient
    step_size: Value
    draws: Float[Array, "draws p"]
    energies: Float[Array, " draws"]
    divergences: Int[Array, ""]
    retaken: Int[Array, ""]


class Langevin(Solver):
    """Draws from the posterior p(theta) ~ exp(-rows * loss(theta)), on the first axis of `params`.

    `rows` is the data's total weight, so the loss must hold the prior: -log prior / rows. Each step
    partly refreshes the momentum and takes one leapfrog step (Horowitz, 1991). The warm-up adapts
    a diagonal preconditioner, and with `metropolis` the step size. A step that leaves a target's
    constraints is rejected. One that is too long for the curvature where it is, is taken in up to
    4 parts, if the way back would be too.

    The solution's `residual` is the largest split R-hat of any parameter (Gelman et al., 2013),
    less 1. Its `divergences` counts the steps after the warm-up whose energy blew up even so: the
    chains have then met a region, such as a funnel's neck, that they cannot enter. Its status is
    CONVERGED if the chains agree within `tol` and no step diverged. If a step blew up before it was
    retaken, they must agree within 0.01, unless `tol` has been raised. Where the energy is noisy,
    for a stochastic target or under `least_curvature`, divergences are not counted.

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
    tol: Scalar = _USUAL_TOL
    least_curvature: Scalar | None = None

    samples = True
    seeks_optimum = False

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

    def run(self, target: Target, data: Data, key: Key, start: PyTree | None) -> Solution:
        options, project = LossOptions(target), target.projection(data)
        objective, state = options.sampler_loss(data)

        def chain(key: Key) -> tuple[PyTree, _Chain]:
            first = project(
                with_static_functions(target.init(key, data)) if start is None else start
            )
            check_continuous(target, first := jax.tree.map(jnp.asarray, first))
            position, unravel = ravel_pytree(first)

            def energy(position: Vector, state: PyTree, step: Array) -> tuple[Value, PyTree]:
                loss, state = objective(unravel(position), state, step)
                gap = ravel_pytree(project(unravel(lax.stop_gradient(position))))[0] - position
                inside = jnp.all(jnp.abs(gap) <= 1e-4 * jnp.max(jnp.abs(position)))
                return jnp.where(inside, data.count * loss, jnp.inf).astype(position.dtype), state

            end = self._chain(jax.random.fold_in(key, 1), energy, position, state)
            return jax.vmap(unravel)(end.draws), end

        draws, ends = map_lanes(chain, jax.random.split(key, self.chains))
        draws = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), draws)
        loss = jnp.mean(ends.energies) / data.count
        # A narrow region is entered so seldom that chains which roughly agree may all miss it.
        strict = jnp.any(ends.retaken) & (self.tol <= _USUAL_TOL)
        tol = jnp.where(strict, jnp.minimum(self.tol, _STRICT_TOL), self.tol)
        solution = Solution.judge(draws, loss, split_r_hat(ends.draws) - 1, tol, self.steps)
        if options.stochastic or self.least_curvature is not None:
            return solution
        divergences = jnp.sum(ends.divergences)
        status = jnp.maximum(solution.status, (divergences > 0) * Status.NOT_CONVERGED)
        return solution.replace(status=status.astype(jnp.int32), divergences=divergences)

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

            def part(point: _Point, momentum: Vector, size: Vector) -> tuple[_Point, Vector]:
                momentum = momentum - self._force(size * point.gradient) / 2
                moved = point.position + size * momentum
                measure = jax.value_and_grad(energy, has_aux=True)
                (value, state), gradient = measure(moved, point.state, index)
                return _Point(moved, value, gradient, state), momentum - self._force(
                    size * gradient
                ) / 2

            def leapfrog(start: _Point, momentum: Vector, halvings: Array | None = None) -> _Move:
                if halvings is None:
                    end, after = part(start, momentum, scaled_step)
                else:
                    size = scaled_step / (parts := 1 << halvings).astype(dtype)
                    end, after = lax.fori_loop(
                        0, parts, lambda _, at: part(at[0], at[1], size), (start, momentum)
                    )
                error = end.energy - start.energy + (after @ after - momentum @ momentum) / 2
                return _Move(end, after, error, jnp.int32(0) if halvings is None else halvings)

            move = leapfrog(old, momentum)
            moved, gradient, energy_error = move.point.position, move.point.gradient, move.error
            finite = jnp.isfinite(energy_error)
            accepted = first | finite
            if self.metropolis:
                move, reversible = _refined(leapfrog, move, old, momentum, index > warmup)
                accepted = first | (
                    reversible & jnp.isfinite(move.error) & (move.error < threshold)
                )
            diverged = (index > warmup) & move.imprecise & ~(move.error < _DIVERGENCE)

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

            point = select(accepted, move.point, old)
            # Each slot is overwritten until its last step, which thins the chain.
            slot = ((index - warmup - 1) * (kept / (self.steps - warmup)) + 1e-4).astype(int)
            slot = jnp.clip(slot, 0, kept - 1)
            return _Chain(
                point,
                jnp.where(accepted, move.momentum, -momentum),
                log_curvature,
                chain.mean_square
                + (point.gradient**2 - chain.mean_square) / jnp.minimum(index + 1, _SQUARE_STEPS),
                step_size,
                chain.draws.at[slot].set(point.position),
                chain.energies.at[slot].set(point.energy),
                chain.divergences + diverged,
                chain.retaken + ((move.halvings > 0) & ~(energy_error < _DIVERGENCE)),
            ), None

        zeros, size = jnp.zeros_like(position), jnp.asarray(self.step_size, dtype)
        point = _Point(position, jnp.zeros((), dtype), zeros, state)
        records = jnp.tile(zeros, (kept, 1)), jnp.zeros(kept, dtype), jnp.int32(0), jnp.int32(0)
        start = _Chain(point, zeros, zeros, zeros, size, *records)
        return lax.scan(step, start, jnp.arange(self.steps + 1))[0]

    def _force(self, scaled_gradient: Vector) -> Vector:
        most = jnp.inf if self.metropolis else _MOST_FORCE
        return jnp.clip(scaled_gradient, -most, most)


def _refined(
    leapfrog: Callable[[_Point, Vector, Array], _Move],
    move: _Move,
    start: _Point,
    momentum: Vector,
    allowed: Array,
) -> tuple[_Move, Array]:
    """The step in the fewest parts that are precise, and whether the way back needs as many."""

    def halve(origin: _Point, momentum: Vector, last: _Move, most: Array) -> _Move:
        return lax.while_loop(
            lambda last: (last.imprecise | (last.halvings < 0)) & (last.halvings < most),
            lambda last: leapfrog(origin, momentum, last.halvings + 1),
            last,
        )

    move = halve(start, momentum, move, allowed * _MOST_HALVINGS)
    back = halve(
        move.point, -move.momentum, move._replace(halvings=jnp.int32(-1)), move.halvings - 1
    )
    return move, (move.halvings == 0) | back.imprecise


def split_r_hat(draws: Float[Array, "chains draws p"]) -> Value:
    """The largest ratio of a parameter's deviation over all half-chains to that within them."""
    if (half := draws.shape[1] // 2) < 2:
        return jnp.array(jnp.inf, draws.dtype)
    halves = draws[:, -2 * half :].reshape(-1, half, draws.shape[2])
    within = jnp.mean(jnp.var(halves, axis=1, ddof=1), axis=0)
    between = jnp.var(jnp.mean(halves, axis=1), axis=0, ddof=1)
    # A chain that never moved has not mixed.
    return jnp.sqrt(jnp.max(jnp.where(within > 0, 1 - 1 / half + between / within, jnp.inf)))
