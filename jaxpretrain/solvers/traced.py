"""The driver for rows that are on the devices: every loop is traced, and a fit has a derivative."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.data import Data
from jaxpretrain.core.em import expectation, maximisation
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import PyTree, Scalar
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, Value
from jaxpretrain.numerics.floats import all_finite, all_floats, precise, take_best
from jaxpretrain.runtime.compiling import jit_by_effort
from jaxpretrain.runtime.devices import map_lanes
from jaxpretrain.solvers.implicit import at_optimum

T = TypeVar("T")


class Driver(Protocol):
    """A target with its rows, and the way to loop over them: what EM and restarts are built on."""

    @property
    def count(self) -> Scalar:
        """The rows' total weight."""

    def run(self, solver: Solver, key: Key, start: PyTree | None) -> Solution: ...

    def init(self, key: Key) -> PyTree: ...

    def loss(self, params: PyTree) -> Value: ...

    def expect(self, params: PyTree) -> PyTree: ...

    def maximise(
        self, params: PyTree, statistics: PyTree, measured: bool = True
    ) -> tuple[PyTree, PyTree, Value]:
        """New parameters, what is kept of the statistics, and, if `measured`, the step's length."""

    def em_step(self, params: PyTree) -> tuple[PyTree, Value]:
        """The target's own step, which needs all the rows at once."""

    def call(self, function: Callable[..., T], *arguments: PyTree) -> T: ...

    def loop(self, unfinished: Callable[[T], Any], advance: Callable[[T], T], state: T) -> T: ...

    def best(self, attempt: Callable[[Any], tuple[Value, T]], inputs: PyTree) -> T:
        """The result of the attempt with the least finite loss, over the first axis of `inputs`."""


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
        return self.target.loss_value(params, self.data)

    def expect(self, params: PyTree) -> PyTree:
        return expectation(self.target, params, self.data)

    def maximise(
        self, params: PyTree, statistics: PyTree, measured: bool = True
    ) -> tuple[PyTree, PyTree, Value]:
        new, _, length = maximisation(self.target, params, statistics, self.data)
        return new, None, length

    def em_step(self, params: PyTree) -> tuple[PyTree, Value]:
        return self.target.em_step(params, self.data)  # type: ignore[arg-type]

    def call(self, function: Callable[..., T], *arguments: PyTree) -> T:
        return function(*arguments)

    def loop(self, unfinished: Callable[[T], Any], advance: Callable[[T], T], state: T) -> T:
        return lax.while_loop(unfinished, advance, state)

    def best(self, attempt: Callable[[Any], tuple[Value, T]], inputs: PyTree) -> T:
        return take_best(*map_lanes(attempt, inputs))


def driver_for(target: Target, data: Data | Driver) -> Driver:
    """Over a stream, a solver is handed the host's driver in place of rows."""
    return Traced(target, data) if isinstance(data, Data) else data


@jit_by_effort()
@precise
def solve_traced(key: Key, target: Target, data: Data, solver: Solver, start: PyTree) -> Solution:
    solver, fixed_target, fixed_data, start = lax.stop_gradient((solver, target, data, start))
    solution = solver.run(fixed_target, fixed_data, key, start)
    # A saturating encoder or a truncated loss can hide an infinity in the data.
    finite = all_finite(data, allow_nan=target.accepts_nan) & all_finite(solution.loss)
    draws = solver.samples is True  # a user's solver may have a count of that name
    if draws:
        solution = solution.replace(differentiable=jnp.array(False))
    else:
        params = at_optimum(solution.params, target, data, solver.seeks_optimum)
        smooth = fixed_target.smooth_at(solution.params, fixed_data)
        smooth &= target.differentiable and solver.seeks_optimum and all_floats(params)
        solution = solution.replace(
            params=params,
            loss=target.loss(params, data) if target.has_loss else solution.loss,
            differentiable=smooth & finite & solution.converged,
            boundary=fixed_target.boundary(solution.params, fixed_data),
        )
    params = target.conditioned(solution.params, data, draws)
    if params is not solution.params:
        finite &= all_finite(params)
    status = jnp.where(finite, solution.status, Status.NON_FINITE)
    return solution.replace(params=params, status=status)
