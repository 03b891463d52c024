"""A fixed budget of minibatch steps: how neural networks are trained."""

import dataclasses
import math
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import select
from jaxpretrain.core.protocols import LossOptions
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import Array, PyTree, Scalar, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Flag, Key, Value
from jaxpretrain.runtime.compiling import is_outermost
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.solvers import minibatches, monitoring, optimizers
from jaxpretrain.solvers.host import Host
from jaxpretrain.solvers.minibatches import Job, Run, TrainingState
from jaxpretrain.solvers.monitoring import Monitor
from jaxpretrain.solvers.resuming import RunStore
from jaxpretrain.solvers.shuffling import Padding
from jaxpretrain.solvers.tracking import Track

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


class Training(Solver):
    """`steps` updates on shuffled minibatches, for a loss that is random or compares rows.

    A run counts as converged if it is finite, and its loss on all rows has not ended far above
    where it began. After a NaN it returns the last parameters whose loss was finite.

    Attributes:
        learning_rate: for a factory: a number, an optax schedule of the step, or None for its own.
            The default is the factory's own if it has one, as Prodigy does, and otherwise 1e-3.
        optimizer: a factory such as `optax.adam`, called with `learning_rate`, or a built one.
        schedule: from the share of steps done to a factor on the rate. The default is a cosine for
            a rate that is a number, and otherwise 1.
        history: keep each step's loss, before its update, in `solution.history`: (steps,), with NaN
            after an early end.
        validation: rows of the same form as the data, or a share of the data to hold out. The run
            then returns the parameters of least loss on them.
        stop_after: end after this many checks without a new least validation loss.
        callback: called on the host at each check, with a dict of step, loss, validation_loss and
            params.
        every: steps from one check to the next.
        differentiable: give the fit a derivative through its steps (unrolled differentiation), in
            the data, the start, the learning rate and the target's fields. A run is no optimum, so
            otherwise it has none. Rematerialisation keeps memory to about 2 sqrt(steps) states.
        track: a dict from names to functions of the parameters. `solution.tracked[name]` holds
            the value at each check: (ceil(steps / every), ...), with NaN after an early end.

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
    history: bool = static(default=False)
    validation: PyTree = None
    stop_after: Scalar = 10
    callback: monitoring.Callback | None = static(default=None)
    every: Scalar = 10
    differentiable: bool = static(default=False)
    track: Track | None = None

    seeks_optimum = False
    loops_in_python = True

    def check_settings(self) -> None:
        rate = self.learning_rate
        # The very object tells the default from a rate of 1e-3 that was asked for.
        rate = None if rate is _RATE and optimizers.has_own_rate(self.optimizer) else rate
        given = callable(rate) or (isinstance(rate, float) and rate != _RATE)
        object.__setattr__(
            self, "learning_rate", optimizers.checked_rate(self.optimizer, rate, given=given)
        )
        check_count("batch_size", self.batch_size)
        monitoring.check_monitoring(self, "steps")
        if self.differentiable:
            monitoring.fix_length(self, "steps", "differentiable=True")
            if any(own is not None for own in (self.validation, self.callback, self.track)):
                raise ValueError(
                    "differentiable=True takes a fixed number of steps, without checks between "
                    "them. Leave validation, callback and track out."
                )
        if _counts_steps(self.schedule):
            warnings.warn(
                "schedule is given the share of the run, from 0 to 1, but this one counts steps. "
                "Pass it as learning_rate.",
                stacklevel=4,
            )

    @property
    def differentiates_steps(self) -> bool:
        return self.differentiable

    @property
    def reports_loss(self) -> bool:
        plain = self.validation is None and not self.differentiable
        return plain and type(self).run is Training.run

    def begin(self, target: Target, data: Batch, key: Key, start: PyTree) -> TrainingState:
        """Return the state before the first step."""
        params = optimizers.first_params(target, jax.random.fold_in(key, 0), data, start)
        optimizer = self._build(self.learning_rate)
        free = optimizers.split(target, params)[0]
        optimizers.check_continuous(target, free, jnp.inexact)
        return TrainingState(params, optimizer.init(free), jnp.int32(0), jnp.float32(0))

    def advance(self, target: Target, run: Run, batch: Batch, key: Key, usual: Scalar) -> Run:
        """Return the run after one step on `batch`, with that step recorded."""
        state, terms = self.update(target, run.state, batch, key, usual)
        good = select(jnp.isfinite(state.loss), run.state.params, run.last_good)
        history = run.history.record(run.state.step, state.loss, terms)
        opening = jnp.where(run.state.step == 0, state.loss, run.opening_loss)
        return Run(state, good, history, run.checks, opening)

    def update(
        self,
        target: Target,
        state: TrainingState,
        batch: Batch,
        key: Key,
        usual_weight: Scalar = 1.0,
    ) -> tuple[TrainingState, dict[str, Value]]:
        """Return the state after one step on `batch` with its own `key`, and the loss's terms."""
        free, whole = optimizers.split(target, state.params)
        # A light batch, such as the last one, counts for less.
        share = jnp.mean(batch.weight) / usual_weight

        def objective(free: PyTree) -> tuple[Value, PyTree]:
            loss, *rest = optimizers.training_loss(target, whole(free), batch, key, state.step)
            return (share * loss).astype(loss.dtype), (loss, *rest)

        (value, (loss, params, terms)), gradient = jax.value_and_grad(objective, has_aux=True)(free)
        free, refreshed = optimizers.split(target, params)
        extras = {"value": value, "grad": gradient, "value_fn": lambda at: objective(at)[0]}
        updates, memory = self._step(state, gradient, free, extras)
        params = target.projection(batch)(refreshed(optax.apply_updates(free, updates)))
        memory = optax.tree.cast_like(memory, state.memory)
        return TrainingState(params, memory, state.step + 1, loss.astype(jnp.float32)), terms

    def factor(self, done: Array) -> Array | float:
        """Return what the rate is multiplied by, when this share of the steps is done."""
        return 1.0 if self.schedule is cosine and not self._has_plain_rate else self.schedule(done)

    @property
    def _has_plain_rate(self) -> bool:
        rate = self.learning_rate
        return callable(self.optimizer) and rate is not None and not callable(rate)

    def _build(self, rate: optimizers.Rate) -> optax.GradientTransformationExtraArgs:
        return optimizers.build(self.optimizer, rate, differentiable=self.differentiable)

    def _step(
        self, state: TrainingState, gradient: PyTree, free: PyTree, extras: dict[str, PyTree]
    ) -> tuple[PyTree, optax.OptState]:
        rate, factor = self.learning_rate, self.factor(state.step / monitoring.budget(self.steps))
        if self._has_plain_rate:
            optimizer = self._build(rate * factor)  # type: ignore[operator]
            memory = optimizers.with_rate_of(optimizer.init(free), state.memory)
            return optimizer.update(gradient, memory, free, **extras)
        optimizer = self._build(rate)
        updates, memory = optimizer.update(gradient, state.memory, free, **extras)
        return optax.tree.scale(factor, updates), memory

    def run(
        self,
        target: Target,
        data: Data,
        key: Key,
        start: PyTree | None,
        padding: Padding | None = None,
    ) -> Solution:
        """Return the fit. With `padding`, only the real rows are shuffled."""
        rows = None if padding is None else padding.rows
        monitor, fitted = Monitor.of(self, target, Batch(data.rows, data.weight), rows)
        kind = minibatches.Differentiable if self.differentiable else minibatches.InMemory
        if is_outermost((self, target, data, key, start)):
            kind = minibatches.Interruptible
        return _train(kind(Job(self, target, key, padding), fitted), monitor, start)

    def run_streamed(self, driver: Host, key: Key, start: PyTree | None) -> Solution:
        solution = self.train_on_source(driver, key, start)
        if LossOptions(driver.target).stochastic:
            solution = solution.replace(loss=driver.loss(solution.params))
        return solution

    def train_on_source(
        self, driver: Host, key: Key, start: PyTree | None, store: RunStore | None = None
    ) -> Solution:
        """Return the fit to the driver's rows, with the loss of the last batch."""
        title = driver.progress if isinstance(driver.progress, str) else "Steps"
        monitor, _ = Monitor.of(self, driver.target, driver.source)
        with progress_bar(title, math.ceil(self.steps), bool(driver.progress)) as report:
            job = Job(self, driver.target, key)
            return _train(minibatches.FromSource(job, driver.source, report, store), monitor, start)


def _train(batches: minibatches.InMemory, monitor: Monitor, start: PyTree | None) -> Solution:
    """The training loop, wherever the rows are and whatever runs it."""
    job, compute = batches.job, batches.compute

    def steps_and_check(run: Run) -> Run:
        # Under vmap a lane that has finished still runs this, and must stay silent.
        due = compute(_unfinished, job, monitor, run)
        run = batches.advance(
            run, compute(Monitor.next_check, monitor, run.state.step, job.rule.steps)
        )
        state = run.state
        now = state.params, state.step, state.loss
        return run._replace(checks=compute(Monitor.check, monitor, run.checks, *now, due))

    first = compute(_first_run, job, monitor, batches.data, start)
    run = batches.resume(first)
    if monitor.idle:
        run = batches.advance(run, monitoring.budget(job.rule.steps))
    else:
        run = batches.loop(
            lambda run: compute(_unfinished, job, monitor, run), steps_and_check, run
        )
    return compute(_finish, monitor, run, *batches.end_losses(first, run))


def _first_run(job: Job, monitor: Monitor, data: Batch, start: PyTree | None) -> Run:
    solver, target = job.rule, job.target
    state = job.call("init", lambda data: solver.begin(target, data, job.key, start), data)
    names = {}
    if solver.history:
        some = data.take(jnp.arange(min(solver.batch_size, data.size)))
        shapes = jax.eval_shape(optimizers.training_loss, target, state.params, some, job.key, None)
        names = shapes[2]
    history = monitoring.History.begin(solver, solver.steps, state.loss, names)
    checks = monitor.begin(solver, state.params, solver.steps)
    return Run(state, state.params, history, checks, state.loss)


def _unfinished(job: Job, monitor: Monitor, run: Run) -> Flag:
    return minibatches.is_healthy(run) & monitor.going(run.checks, run.state.step, job.rule.steps)


def _finish(monitor: Monitor, run: Run, before: Value, after: Value, reported: Value) -> Solution:
    healthy = minibatches.ended_well(run, after)
    params = select(healthy, run.state.params, run.last_good)
    solution = Solution.judge(params, reported, steps=run.state.step)
    solution = solution.replace(status=jnp.where(healthy, solution.status, Status.NON_FINITE))
    solution = monitoring.judge_rise(run.history.attach(solution), before, after)
    return monitor.finish(solution, run.checks)


def _counts_steps(schedule: Callable[[Array], Array]) -> bool:
    """Whether this is one of optax's, and does most of its changing after 1."""
    if not getattr(schedule, "__module__", "").startswith("optax"):
        return False
    with jax.ensure_compile_time_eval():
        first, last, *beyond = (float(schedule(jnp.float32(at))) for at in (0, 1, 10, 1e3, 1e6))
    return max(abs(value - last) for value in beyond) > abs(last - first)
