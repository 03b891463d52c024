"""Multi-start optimisation: the best of several starts, by successive halving."""

import operator
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.data import Batch, Data, Moments
from jaxpretrain.core.floats import by_precision, take_best
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import PyTree, Scalar, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Count, DType, Flag, Key, Value
from jaxpretrain.solvers.driver import DrivenSolver, Driver
from jaxpretrain.solvers.em import EM, Iterate
from jaxpretrain.solvers.traced import Traced, driver_for

T = TypeVar("T")

_REDUCTION = 4  # one start in so many goes on to the next round
_SHORT_RUN = 5
_COLLAPSE_PENALTY = 1e3


class _Round(NamedTuple):
    number: Count
    losses: Float[Array, " starts"]
    candidates: PyTree


def best_of(
    driver: Driver,
    improve: Callable[[PyTree, Count], tuple[Value, T]],
    starts: PyTree,
    budgets: tuple[int, ...] = (1,),
) -> T:
    """Return the result with the least finite loss, of `improve(start, budget)` for stacked starts.

    With several budgets this is successive halving: every start gets the first budget, the best
    quarter of the results get the second, and so on. The others get a budget of zero.
    """
    if len(budgets) == 1:
        return take_best(*driver.map(lambda start: improve(start, np.int32(budgets[0])), starts))
    first = jax.tree.leaves(starts)[0]
    survivors = jnp.array([-(-len(first) // _REDUCTION**k) for k in range(len(budgets))])

    def next_round(last: _Round) -> _Round:
        ranks = last.losses.argsort().argsort()  # NaN comes last
        given = (ranks < survivors[last.number]) * jnp.array(budgets)[last.number]
        losses, results = driver.map(lambda lane: improve(*lane), (last.candidates, given))
        return _Round(last.number + 1, jnp.where(given > 0, losses, last.losses), results)

    # A loop, so that the rounds share one compiled copy of `improve`.
    opening = _Round(np.int32(0), jnp.zeros(len(first), first.dtype), starts)
    last = driver.loop(lambda state: state.number < len(budgets), next_round, opening)
    return take_best(last.losses, last.candidates)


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

    @property
    def differentiates_steps(self) -> bool:
        return self.solver.differentiates_steps

    def run(self, target: Target, data: Data | Driver, key: Key, start: PyTree | None) -> Solution:
        driver = driver_for(target, data)
        if start is not None:
            return driver.run(self.solver, key, start)

        def attempt(key: Key, _: Count) -> tuple[Value, Solution]:
            run = driver.run(self.solver, key, None)
            # A solver that seeks no optimum may report the loss of its last minibatch.
            loss = run.loss if self.seeks_optimum else driver.loss(run.params)
            return jnp.where(run.status == Status.NON_FINITE, np.inf, loss), run

        return best_of(driver, attempt, jax.random.split(key, self.count))


class _ShortEM(EM):
    """EM that stops early only if the loss stands still, and so need not measure its steps."""

    def _measures_steps(self, dtype: DType) -> bool:
        return False

    def _unconverged(self, state: Iterate, tol: Scalar) -> Flag:
        return (state.loss != state.earlier_loss) | (state.loss == np.inf)  # or is yet unknown


def best_after_short_em(driver: Driver, starts: PyTree) -> PyTree:
    """Return the best of stacked starts after five EM steps from each, with those steps taken."""
    if len(jax.tree.leaves(starts)[0]) == 1:
        return jax.tree.map(operator.itemgetter(0), starts)

    def improve(start: PyTree, steps: Count) -> tuple[Value, PyTree]:
        last = _ShortEM(0.0, steps).iterate(driver, start)  # type: ignore[arg-type]
        return last.loss, last.params

    return best_of(driver, improve, starts, (_SHORT_RUN,))


def successive_halving(
    target: Target, data: Batch, starts: PyTree, budgets: tuple[int, ...]
) -> PyTree:
    """Return the best of stacked starts, with `budgets` EM steps for each round of `best_of`.

    A start that the target's `boundary` finds on a floor owes its likelihood to a spike, so it wins
    only if every other has collapsed too.
    """
    driver, tol = Traced(target, data), by_precision(data.weight.dtype, single=1e-3, double=1e-4)
    spread = Moments(data.mean(), jnp.sqrt(data.variance())[None], data.count)

    def improve(start: PyTree, steps: Count) -> tuple[Value, PyTree]:
        last = EM(tol, steps).iterate(driver, start)  # type: ignore[arg-type]
        collapsed = target.boundary(last.params, spread).any()  # type: ignore[attr-defined]
        return last.loss + _COLLAPSE_PENALTY * collapsed, last.params

    return best_of(driver, improve, starts, budgets)
