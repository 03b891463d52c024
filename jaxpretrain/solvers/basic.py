"""A target's own direct method, and restarts of any solver."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import PyTree, static
from jaxpretrain.core.target import DirectSolver, DrivenSolver, Solver, Target
from jaxpretrain.core.types import Key, Value
from jaxpretrain.solvers.traced import driver_for


class Exact(DirectSolver):
    """The target's own direct method: a closed form, an enumeration or Fisher scoring.

    >>> data = jnp.array([[1.0], [2.0]]), jnp.array([3.0, 6.0])
    >>> round(jp.solve(key, jp.Linear(), data, jp.Exact()).params.coef.item(), 3)
    3.0
    """

    def run(self, target: Target, data: Any, key: Key, start: PyTree | None) -> Solution:
        return target.exact(key, data)


class Restarts(DrivenSolver):
    """Run `solver` from `count` starts, and keep the finite run with the least loss on all rows.

    Given a `start`, it runs once from there.

    >>> rows = jnp.array([[0.0], [0.2], [9.8], [10.0]])
    >>> bool(jp.solve(key, jp.Mixture(2, start="random"), rows, jp.Restarts(jp.EM(), 4)).loss < 2)
    True
    """

    solver: Solver
    count: int = static(default=8)

    def check_settings(self) -> None:
        check_count("count", self.count)
        if isinstance(self.solver, Solver) and self.solver.samples is True:
            raise ValueError("Restarts compares fits, and a sampler returns draws. Add chains.")

    @property
    def seeks_optimum(self) -> bool:
        return self.solver.seeks_optimum

    def run(self, target: Target, data: Any, key: Key, start: PyTree | None) -> Solution:
        driver = driver_for(target, data)
        if start is not None:
            return driver.run(self.solver, key, start)

        def attempt(key: Key) -> tuple[Value, Solution]:
            run = driver.run(self.solver, key, None)
            # A solver that seeks no optimum may report the loss of its last minibatch.
            loss = run.loss if self.seeks_optimum else driver.loss(run.params)
            return jnp.where(run.status == Status.NON_FINITE, jnp.inf, loss), run

        return driver.best(attempt, jax.random.split(key, self.count))
