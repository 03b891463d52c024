"""A fixed budget of minibatch steps: how neural networks are trained."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree, Scalar, later, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, PerRow, Value
from jaxpretrain.solvers import monitoring, optimizers
from jaxpretrain.solvers.shuffling import shuffle

_RATE = 1e-3


def cosine(done: Array) -> Array:
    return (1 + jnp.cos(jnp.pi * done)) / 2


@dataclasses.dataclass(frozen=True)
class Drops:
    """A rate that is multiplied by `factor` at each of the given shares of the run.

    >>> jp.Drops((0.5,), 0.25)(0.7)
    Array(0.25, dtype=float32, weak_type=True)
    """

    at: tuple[float, ...] = ()
    factor: float = 0.1

    def __call__(self, done: Array) -> Array:
        # 60 / 100 rounds to just below 0.6.
        return self.factor ** jnp.sum(done + 1e-6 >= jnp.array(self.at))


class TrainingState(NamedTuple):
    """With the key, all that a run needs to carry on."""

    params: PyTree
    memory: optax.OptState
    step: Array
    loss: Array  # of the last batch


class Training(Solver):
    """`steps` updates on shuffled minibatches, for a loss that is random or compares rows.

    A run counts as converged if it is finite, and its loss on all rows has not ended far above
    where it began. It is no optimum, so it has no derivative.

    Attributes:
        learning_rate: for a factory: a number, an optax schedule of the step, or None for its own.
        optimizer: a factory such as `optax.adam`, called with `learning_rate`, or a built one.
        schedule: from the share of steps done to a factor on the rate. The default is a cosine for
            a rate that is a number, and otherwise 1.
        history: keep each step's loss, before its update, in `solution.history`: (steps,), with NaN
            after an early end.
        validation: rows of the same form as the data, or a share of the data to hold out. The run
            then returns the parameters of least loss on them.
        stop_after: end after this many checks without a new least validation loss.
        callback: called on the host at each check, with a dict of step, loss and validation_loss.
        every: steps from one check to the next.

    >>> data = jnp.array([[1.0], [2.0]]), jnp.array([3.0, 6.0])
    >>> solver = jp.Training(50, 2, optax.linear_schedule(0.2, 0.1, 50), optax.sgd)
    >>> round(jp.solve(key, jp.Linear(), data, solver).params.coef.item(), 3)
    3.0
    """

    steps: Scalar = 1000
    batch_size: int = static(default=128)
    learning_rate: optimizers.Rate = _RATE
    optimizer: optimizers.Optimizer = static(default=optax.adam)
    schedule: Callable[[Array], Array] = static(default=cosine)
    history: bool = later(default=False, static=True)
    validation: PyTree = later(default=None)
    stop_after: Scalar = later(default=10)
    callback: monitoring.Callback | None = later(default=None, static=True)
    every: Scalar = later(default=10)

    def check_settings(self) -> None:
        rate = self.learning_rate
        given = callable(rate) or (isinstance(rate, float) and rate != _RATE)
        object.__setattr__(
            self, "learning_rate", optimizers.checked_rate(self.optimizer, rate, given=given)
        )
        check_count("batch_size", self.batch_size)
        monitoring.check_monitoring(self, "steps")
        if _counts_steps(self.schedule):
            warnings.warn(
                "schedule is given the share of the run, from 0 to 1, but this one counts steps. "
                "Pass it as learning_rate.",
                stacklevel=4,
            )

    @property
    def seeks_optimum(self) -> bool:
        return False

    def begin(self, target: Target, data: Batch, key: Key, start: PyTree) -> TrainingState:
        """Return the state before the first step."""
        params = optimizers.first_params(target, jax.random.fold_in(key, 0), data, start)
        optimizer = optimizers.build(self.optimizer, self.learning_rate)
        memory = optimizer.init(optimizers.split(target, params)[0])
        return TrainingState(params, memory, jnp.int32(0), jnp.float32(0))

    def epoch(self, key: Key, weight: PerRow, step: int | Array) -> Batch:
        """Return the row indices and weights of each batch of the pass that starts at `step`."""
        return shuffle(jax.random.fold_in(key, 2 * step + 1), weight, self.batch_size)

    def update(
        self,
        target: Target,
        state: TrainingState,
        batch: Batch,
        key: Key,
        usual_weight: Scalar = 1.0,
    ) -> TrainingState:
        """Return the state after one step on `batch`."""
        free, whole = optimizers.split(target, state.params)
        key = jax.random.fold_in(key, 2 * state.step + 2)
        # A light batch, such as the last one, pulls less.
        share = jnp.mean(batch.weight) / usual_weight

        def objective(free: PyTree) -> tuple[Value, tuple[Value, PyTree]]:
            loss, refreshed = target.training_loss(whole(free), batch, key)
            return (share * loss).astype(loss.dtype), (loss, refreshed)

        (value, (loss, params)), gradient = jax.value_and_grad(objective, has_aux=True)(free)
        free, refreshed = optimizers.split(target, params)
        extras = {"value": value, "grad": gradient, "value_fn": lambda at: objective(at)[0]}
        updates, memory = self._step(state, gradient, free, extras)
        params = target.projection(batch)(refreshed(optax.apply_updates(free, updates)))
        memory = optax.tree.cast_like(memory, state.memory)
        return TrainingState(params, memory, state.step + 1, loss.astype(jnp.float32))

    def _step(
        self, state: TrainingState, gradient: PyTree, free: PyTree, extras: dict[str, Any]
    ) -> tuple[PyTree, optax.OptState]:
        rate, factor = self.learning_rate, self.schedule(state.step / monitoring.budget(self.steps))
        if callable(self.optimizer) and rate is not None and not callable(rate):
            optimizer = optimizers.build(self.optimizer, rate * factor)
            memory = optimizers.with_rate_of(optimizer.init(free), state.memory)
            return optimizer.update(gradient, memory, free, **extras)
        optimizer = optimizers.build(self.optimizer, rate)
        updates, memory = optimizer.update(gradient, state.memory, free, **extras)
        return (updates if self.schedule is cosine else optax.tree.scale(factor, updates)), memory

    def run(self, target: Target, data: Any, key: Key, start: PyTree | None) -> Solution:
        monitor, data = monitoring.Monitor.of(self, target, data)
        Carry = tuple[TrainingState, monitoring.Curve]

        def rest_of_pass(carry: Carry, until: Scalar) -> Carry:
            step, length = carry[0].step, -(-len(data.weight) // self.batch_size)
            origin = step - step % length
            batches = self.epoch(key, data.weight, origin)

            def body(index: Array, carry: Carry) -> Carry:
                batch = Batch(data.take(batches.rows[index]).rows, batches.weight[index])
                state = self.update(target, carry[0], batch, key, jnp.mean(data.weight))
                return state, monitoring.record(carry[1], carry[0].step, state.loss)

            end = jnp.minimum(length, jnp.ceil(until - origin)).astype(step.dtype)
            return lax.fori_loop(step - origin, end, body, carry)

        first = self.begin(target, data, key, start)
        (last, history), best = monitor.run(
            (first, monitoring.blank_curve(self.steps, first.loss.dtype)),
            self.steps,
            rest_of_pass,
            lambda carry: jnp.isfinite(carry[0].loss),
            lambda carry: (carry[0].params, carry[0].step, carry[0].loss),
        )
        before, after = (target.loss_value(state.params, data) for state in (first, last))
        after = jnp.where(jnp.isfinite(last.loss), after, jnp.nan)
        solution = Solution.judge(last.params, after, steps=last.step).replace(history=history)
        return monitor.finish(monitoring.judge_rise(solution, before, after), best)


def _counts_steps(schedule: Callable[[Array], Array]) -> bool:
    """Whether this is one of optax's, and does most of its changing after 1."""
    if not getattr(schedule, "__module__", "").startswith("optax"):
        return False
    with jax.ensure_compile_time_eval():
        first, last, *beyond = (float(schedule(jnp.float32(at))) for at in (0, 1, 10, 1e3, 1e6))
    return max(abs(value - last) for value in beyond) > abs(last - first)
