"""The driver for rows that are on the devices: every loop is traced, and a fit has a derivative."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.data import Data
from jaxpretrain.core.em import expectation, maximisation
from jaxpretrain.core.floats import all_finite, all_floats, precise
from jaxpretrain.core.protocols import (
    FitOptions,
    LossOptions,
    SupportsBoundary,
    SupportsConditioning,
)
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import PyTree, Scalar
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Flag, Key, Value
from jaxpretrain.runtime.compiling import is_outermost, jit_by_effort
from jaxpretrain.runtime.lanes import map_lanes
from jaxpretrain.solvers.driver import Driver
from jaxpretrain.solvers.implicit import at_optimum

T = TypeVar("T")


class Traced:
    """A `Driver` for use under jit, vmap and grad."""

    def __init__(self, target: Target, data: Data) -> None:
        self.target, self.data = target, data

    @property
    def count(self) -> Scalar:
        return self.data.count

    def run(self, solver: Solver, key: Key, start: PyTree | None) -> Solution:
        return solver.run(self.target, self.data, key, start)

    def init(self, key: Key) -> PyTree:
        return self.target.init(key, self.data)

    def loss(self, params: PyTree) -> Value:
        return self.target.loss(params, self.data)

    def expect(self, params: PyTree) -> PyTree:
        return expectation(self.target, params, self.data)

    def maximise(
        self, params: PyTree, statistics: PyTree, measured: bool = True
    ) -> tuple[PyTree, PyTree, Value]:
        new, _, length = maximisation(self.target, params, statistics, self.data)
        return new, None, length

    def all_rows(self, purpose: str) -> Data:
        return self.data

    def compute(self, function: Callable[..., T], *arguments: PyTree) -> T:
        return function(*arguments)

    def loop(self, unfinished: Callable[[T], Flag], advance: Callable[[T], T], state: T) -> T:
        return lax.while_loop(unfinished, advance, state)

    def new_log(self) -> None:
        return None

    def map(self, function: Callable[[PyTree], T], stacked: PyTree) -> T:
        return map_lanes(function, stacked)


def driver_for(target: Target, data: Data | Driver) -> Driver:
    """Over a stream, a solver is handed the host's driver in place of rows."""
    return Traced(target, data) if isinstance(data, Data) else data


@jit_by_effort()
@precise
def solve_traced(key: Key, target: Target, data: Data, solver: Solver, start: PyTree) -> Solution:
    given = solver, target, data, start
    given = given if solver.differentiates_steps else lax.stop_gradient(given)
    return _conclude(given[0].run(given[1], given[2], key, given[3]), target, data, solver)


def solve_in_memory(
    key: Key, target: Target, data: Data, solver: Solver, start: PyTree | None
) -> Solution:
    """As one compiled program, unless the solver has a loop in Python and nothing is traced."""
    if solver.loops_in_python and is_outermost((key, target, data, solver, start)):
        solution = precise(solver.run)(target, data, key, start)
        return _conclude_eagerly(solution, target, data, solver)
    return solve_traced(key, target, data, solver, start)


def _conclude(solution: Solution, target: Target, data: Data, solver: Solver) -> Solution:
    """Attach the derivative, the loss on all rows, the boundary flags and the final status."""
    fixed_target, fixed_data = lax.stop_gradient((target, data))
    # A saturating encoder or a truncated loss can hide an infinity in the data.
    finite = all_finite(data, allow_nan=target.accepts_nan) & all_finite(solution.loss)
    draws = solver.samples is True  # a user's solver may have a count of that name
    if draws:
        solution = solution.replace(differentiable=jnp.array(False))
    else:
        params, smooth = solution.params, jnp.array(True)
        if not solver.differentiates_steps:
            params = at_optimum(params, target, data, solver.seeks_optimum)
            smooth = FitOptions(fixed_target).smooth_at(solution.params, fixed_data)
            smooth &= target.differentiable and solver.seeks_optimum and all_floats(params)
        known = solver.reports_loss or not LossOptions(target).has_loss
        solution = solution.replace(
            params=params,
            loss=solution.loss if known else target.loss(params, data),
            differentiable=smooth & finite & solution.converged,
        )
        if isinstance(fixed_target, SupportsBoundary):
            boundary = fixed_target.boundary(lax.stop_gradient(params), fixed_data)
            solution = solution.replace(boundary=boundary)
    params = solution.params
    if isinstance(target, SupportsConditioning):
        params = target.conditioned(params, data, draws)
        finite &= all_finite(params)
    status = jnp.where(finite, solution.status, Status.NON_FINITE)
    return solution.replace(params=params, status=status)


_conclude_eagerly = jit_by_effort()(precise(_conclude))
