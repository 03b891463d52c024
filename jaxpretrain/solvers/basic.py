"""Solvers that run a target's own algorithm, and restarts of any solver."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.devices import map_lanes
from jaxpretrain.core.numerics import by_precision, take_best
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import Array, PyTree, Scalar, static
from jaxpretrain.core.target import Solver, Target


class Exact(Solver):
    """The target's own direct method: a closed form, an enumeration or Fisher scoring."""

    def run(self, target: Target, data: Any, key: Array, start: PyTree | None) -> Solution:
        return target.exact(key, data)


class EM(Solver):
    """Repeat the target's EM (or other majorise-minimise) step until it stands still.

    Attributes:
        tol: the longest last step that counts as converged, in the model's own standard
            deviations, so that it does not depend on the data's units. By default 1e-3 in float32
            and 1e-7 in float64.
        max_steps: the most steps to take.
    """

    tol: Scalar | None = None
    max_steps: Scalar = 2000

    def check_settings(self) -> None:
        check_positive("tol", self.tol, or_zero=True)
        check_positive("max_steps", self.max_steps)

    def tolerance(self, dtype: Any) -> Scalar:
        return by_precision(dtype, single=1e-3, double=1e-7) if self.tol is None else self.tol

    def run(self, target: Target, data: Any, key: Array, start: PyTree | None) -> Solution:
        params = target.init(key, data) if start is None else start
        dtype = jnp.result_type(*jax.tree.leaves(params))
        tol = self.tolerance(dtype)

        def advance(state: tuple[PyTree, Array, Array]) -> tuple[PyTree, Array, Array]:
            params, moved = target.em_step(state[0], data)
            return params, moved.astype(dtype), state[2] + 1

        params, moved, steps = lax.while_loop(
            lambda state: (state[1] > tol) & (state[2] < self.max_steps),
            advance,
            (params, jnp.array(jnp.inf, dtype), jnp.array(0)),
        )
        return Solution.judge(params, target.loss_value(params, data), moved, tol, steps)


class Restarts(Solver):
    """Run `solver` from `count` starts, and keep the finite run with the least loss.

    Given a `start`, it runs once from there.
    """

    solver: Solver
    count: int = static(default=8)

    def check_settings(self) -> None:
        check_count("count", self.count)

    @property
    def seeks_optimum(self) -> bool:
        return self.solver.seeks_optimum

    def run(self, target: Target, data: Any, key: Array, start: PyTree | None) -> Solution:
        if start is not None:
            return self.solver.run(target, data, key, start)
        keys = jax.random.split(key, self.count)
        runs = map_lanes(lambda key: self.solver.run(target, data, key, None), keys)
        return take_best(jnp.where(runs.status == Status.NON_FINITE, jnp.inf, runs.loss), runs)
