"""EM's loop and its stopping rules, for either driver."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.checks import check_positive, concrete
from jaxpretrain.core.data import Data
from jaxpretrain.core.em import check_em
from jaxpretrain.core.floats import by_precision
from jaxpretrain.core.protocols import SupportsEMStep
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Scalar
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import Count, DType, Flag, Key, Value
from jaxpretrain.solvers.driver import DrivenSolver, Driver
from jaxpretrain.solvers.traced import driver_for

# The least change that a mean log-likelihood shows reliably.
_FINEST_IN_FLOAT32 = 5e-5


class Iterate(NamedTuple):
    params: PyTree
    steps: Count
    moved: Value  # the length of the last step
    loss: Value  # before the last step
    earlier_loss: Value
    # Kept only in a loop that Python runs, where a state may grow.
    statistics: PyTree = None
    losses: list[Value] | None = None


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

    def check_settings(self) -> None:
        check_positive("tol", self.tol, or_zero=True)
        check_positive("max_steps", self.max_steps, or_zero=True)

    def tolerance(self, dtype: DType) -> Scalar:
        return by_precision(dtype, single=1e-3, double=1e-7) if self.tol is None else self.tol

    def _measures_steps(self, dtype: DType) -> bool:
        return True

    def _residual(self, state: Iterate) -> Value:
        return state.moved

    def _unconverged(self, state: Iterate, tol: Scalar) -> Flag:
        return self._residual(state) > tol

    def iterate(self, driver: Driver, params: PyTree, loss: Scalar = np.inf) -> Iterate:
        """Steps from `params`, whose last known loss is `loss`, until the stopping rule is met."""
        target, dtype = driver.target, _dtype(params)
        tol = self.tolerance(dtype)
        if whole_step := isinstance(target, SupportsEMStep):
            rows = driver.all_rows(f"Unlike jp.Optax(), {type(target).__name__}.em_step")
        else:
            check_em(target)

        def unfinished(state: Iterate) -> Flag:
            return self._unconverged(state, tol) & (state.steps < self.max_steps)

        def advance(state: Iterate) -> Iterate:
            if whole_step:
                params, moved = driver.compute(_em_step, target, state.params, rows)
                loss, kept = state.loss, None
            else:
                statistics = driver.expect(state.params)
                loss = -statistics.log_likelihood / driver.count
                params, kept, moved = driver.maximise(
                    state.params, statistics, self._measures_steps(dtype)
                )
            moved, loss = moved.astype(dtype), loss.astype(dtype)
            if (losses := state.losses) is not None:
                losses.append(loss)
            return Iterate(params, state.steps + 1, moved, loss, state.loss, kept, losses)

        endless = np.asarray(np.inf, dtype)
        before = loss.astype(dtype) if isinstance(loss, jax.Array) else np.asarray(loss, dtype)
        first = Iterate(params, np.int32(0), endless, before, -endless, None, driver.new_log())  # type: ignore[arg-type]
        return driver.loop(unfinished, advance, first)

    def _conclude(self, driver: Driver, last: Iterate) -> Solution:
        if isinstance(driver.target, SupportsEMStep):
            loss = driver.loss(last.params)
        else:  # a model's E-step is often much quicker than its differentiable loss
            total = driver.expect(last.params).log_likelihood
            loss = (-total / driver.count).astype(total.dtype)
        tol = self.tolerance(_dtype(last.params))
        return driver.compute(_judge, last.params, loss, self._residual(last), tol, last.steps)

    def run(self, target: Target, data: Data | Driver, key: Key, start: PyTree | None) -> Solution:
        driver = driver_for(target, data)
        params = driver.init(key) if start is None else start
        return self._conclude(driver, self.iterate(driver, params))


class LikelihoodEM(EM):
    """EM with scikit-learn's stopping rule: the mean log-likelihood changes by less than `tol`.

    Over a stream its solution keeps each step's loss as `history`, and the statistics as `state`.

    Attributes:
        last_loss: before the previous step, when carrying on from an earlier run.
    """

    last_loss: Scalar = np.inf

    def _measures_steps(self, dtype: DType) -> bool:
        """Whether rounding could hide a gain of `tol` in the loss."""
        tol = self.tolerance(dtype)
        return dtype == np.float32 and concrete(tol) and 0 < float(tol) < _FINEST_IN_FLOAT32

    def _residual(self, state: Iterate) -> Value:
        if self._measures_steps(state.loss.dtype):
            # A step of length s gains about s^2, and a length keeps its digits.
            return state.moved**2
        return abs(state.loss - state.earlier_loss)

    def _unconverged(self, state: Iterate, tol: Scalar) -> Flag:
        # scikit-learn goes on at a change of exactly tol, so tol=0 runs every step.
        return self._residual(state) >= tol

    def run(self, target: Target, data: Data | Driver, key: Key, start: PyTree | None) -> Solution:
        driver = driver_for(target, data)
        last = self.iterate(driver, driver.init(key) if start is None else start, self.last_loss)
        history = None if last.losses is None else np.array(last.losses, float)
        return self._conclude(driver, last).replace(history=history, state=last.statistics)


def _dtype(params: PyTree) -> DType:
    return jnp.result_type(*jax.tree.leaves(params))


def _em_step(target: SupportsEMStep, params: PyTree, rows: Data) -> tuple[PyTree, Value]:
    return target.em_step(params, rows)


def _judge(*arguments: PyTree) -> Solution:
    return Solution.judge(*arguments)
