"""EM's loop, its stopping rule and its choice among starts, for either driver."""

import math
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.checks import check_positive
from jaxpretrain.core.em import SupportsEM
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Scalar
from jaxpretrain.core.target import DrivenSolver, Target
from jaxpretrain.core.types import DType, Key, Value
from jaxpretrain.numerics.floats import by_precision
from jaxpretrain.solvers.traced import Driver, driver_for

_TRIAL_STEPS = 5


class Iterate(NamedTuple):
    params: PyTree
    steps: Any
    moved: Any  # the length of the last step
    loss: Any  # before the last step
    earlier_loss: Any
    statistics: PyTree = None  # kept by the host's driver


class EM(DrivenSolver):
    """Repeat the target's EM (or other majorise-minimise) step until it stands still.

    Attributes:
        tol: the longest last step that counts as converged. For our models it is in the model's own
            standard deviations, so that it does not depend on the data's units. By default 1e-3 in
            float32 and 1e-7 in float64.
        max_steps: the most steps to take.

    >>> rows = jnp.array([[0.0], [0.2], [9.8], [10.0]])
    >>> bool(jp.solve(key, jp.Mixture(2), rows, jp.EM(tol=1e-5)).converged)
    True
    """

    tol: Scalar | None = None
    max_steps: Scalar = 2000
    _measures_steps = True

    def check_settings(self) -> None:
        check_positive("tol", self.tol, or_zero=True)
        check_positive("max_steps", self.max_steps, or_zero=True)

    def tolerance(self, dtype: DType) -> Scalar:
        return by_precision(dtype, single=1e-3, double=1e-7) if self.tol is None else self.tol

    def _residual(self, state: Iterate) -> Value:
        return state.moved

    def climb(self, target: Target, driver: Driver, params: PyTree, loss: Any = np.inf) -> Iterate:
        """Steps from `params`, whose last known loss is `loss`, until the stopping rule is met."""
        dtype = _dtype(params)
        tol = self.tolerance(dtype)
        whole_step = not isinstance(target, SupportsEM) or (
            type(target).em_step is not Target.em_step
        )

        def unfinished(state: Iterate) -> Any:
            return (self._residual(state) > tol) & (state.steps < self.max_steps)

        def advance(state: Iterate) -> Iterate:
            if whole_step:
                (params, moved), loss, kept = driver.em_step(state.params), state.loss, None
            else:
                statistics = driver.expect(state.params)
                loss = -statistics.log_likelihood / driver.count
                params, kept, moved = driver.maximise(
                    state.params, statistics, self._measures_steps
                )
            moved, loss = moved.astype(dtype), loss.astype(dtype)
            return Iterate(params, state.steps + 1, moved, loss, state.loss, kept)

        endless = np.asarray(np.inf, dtype)
        first = Iterate(params, np.int32(0), endless, np.asarray(loss, dtype), -endless)
        return driver.loop(unfinished, advance, first)

    def _conclude(self, driver: Driver, last: Iterate) -> Solution:
        tol, loss = self.tolerance(_dtype(last.params)), driver.loss(last.params)
        return driver.call(_judge, last.params, loss, self._residual(last), tol, last.steps)

    def run(self, target: Target, data: Any, key: Key, start: PyTree | None) -> Solution:
        driver = driver_for(target, data)
        params = driver.init(key) if start is None else start
        return self._conclude(driver, self.climb(target, driver, params))


class LikelihoodEM(EM):
    """EM over a stream, whose residual is scikit-learn's: the change in the mean log-likelihood.

    Its solution keeps each step's loss as `history`, and the last statistics as `state`.

    Attributes:
        last_loss: before the previous step, when carrying on from an earlier run.
    """

    last_loss: Scalar = np.inf
    _measures_steps = False

    def tolerance(self, dtype: DType) -> Scalar:
        # scikit-learn goes on at a change of exactly tol, so tol=0 runs every step.
        return math.nextafter(super().tolerance(dtype), -math.inf)

    def _residual(self, state: Iterate) -> Any:
        return abs(float(state.loss) - float(state.earlier_loss))

    def run(self, target: Target, data: Any, key: Key, start: PyTree | None) -> Solution:
        params = data.init(key) if start is None else start
        last = self.climb(target, data, params, self.last_loss)
        history = np.array([state.loss for state in data.trail], float)
        return self._conclude(data, last).replace(history=history, state=last.statistics)


class _Trial(EM):
    """Steps until the loss stands still."""

    _measures_steps = False

    def _residual(self, state: Iterate) -> Any:
        return (state.loss != state.earlier_loss) | (state.loss == np.inf)  # or is yet unknown


def best_start(target: Target, driver: Driver, starts: PyTree) -> PyTree:
    """Of stacked starts, the one with the least loss after a few steps, which it keeps."""
    if len(jax.tree.leaves(starts)[0]) == 1:
        return jax.tree.map(operator.itemgetter(0), starts)

    def attempt(start: PyTree) -> tuple[Value, PyTree]:
        last = _Trial(0.0, _TRIAL_STEPS).climb(target, driver, start)
        return last.loss, last.params

    return driver.best(attempt, starts)


def _dtype(params: PyTree) -> DType:
    return jnp.result_type(*jax.tree.leaves(params))


def _judge(*arguments: PyTree) -> Solution:
    return Solution.judge(*arguments)
