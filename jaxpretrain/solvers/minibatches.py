"""Where `Training` gets its minibatches, and what runs its loop: XLA, or Python."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Float, Int

from jaxpretrain.core.data import Batch, as_data
from jaxpretrain.core.floats import all_finite, any_lane, precise, select
from jaxpretrain.core.struct import Array, PyTree, Scalar, Struct
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import Count, Flag, Key, PerRow, Value
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.solvers import monitoring
from jaxpretrain.solvers.resuming import RunStore
from jaxpretrain.solvers.shuffling import Padding, batches_a_pass, minibatch, shuffle
from jaxpretrain.solvers.streams.source import Source

T = TypeVar("T")

# How long Ctrl-C may have to wait for the steps in flight.
_CHUNK_SECONDS = 0.25
# A block of steps draws its row numbers and keys at once, and checks for NaN once.
_BLOCK_STEPS, _BLOCK_ROWS = 32, 2**14


class TrainingState(NamedTuple):
    """With the key, all that a run needs to carry on."""

    params: PyTree
    memory: optax.OptState
    step: Array
    loss: Array  # of the last batch


class Run(NamedTuple):
    """A run's state, and what it has recorded."""

    state: TrainingState
    last_good: PyTree  # the last parameters whose loss was finite
    history: monitoring.History
    checks: monitoring.Checks
    opening_loss: Array  # of the first batch


class Rule(monitoring.Monitored, Protocol):
    """What the loops need of `Training`."""

    @property
    def steps(self) -> Scalar: ...

    @property
    def batch_size(self) -> int: ...

    def begin(self, target: Target, data: Batch, key: Key, start: PyTree) -> TrainingState: ...

    def advance(self, target: Target, run: Run, batch: Batch, key: Key, usual: Scalar) -> Run:
        """One step, with that step's `key`. `usual` is a full batch's mean weight."""


class Job(Struct):
    """What a run does not change."""

    rule: Rule
    target: Target
    key: Key
    padding: Padding | None = None

    @property
    def rows(self) -> Count | None:
        return None if self.padding is None else self.padding.rows

    def call(self, method: str, function: Callable[[Batch], T], data: Batch) -> T:
        """`function(data)`, where it evaluates the target's `method` on all the rows."""
        return function(data) if self.padding is None else self.padding.call(method, function, data)

    def batches_a_pass(self, size: int) -> int | Count:
        return batches_a_pass(size if self.rows is None else self.rows, self.rule.batch_size)

    def usual_weight(self, weight: PerRow) -> Value:
        """The mean weight in a full batch. Fewer rows than a batch holds count as a full one."""
        if self.rows is None:
            return jnp.mean(weight)
        size = min(self.rule.batch_size, len(weight))
        return jnp.sum(weight) / jnp.maximum(self.rows, size)

    def plan(self, weight: PerRow, step: Count) -> tuple[Batch, Key]:
        """The row numbers and weights of a step, and its key."""
        index = step % self.batches_a_pass(len(weight))
        order = self.pass_key(step - index)
        return minibatch(order, weight, self.rule.batch_size, index, self.rows), self.step_key(step)

    def step_key(self, step: Count) -> Key:
        return jax.random.fold_in(self.key, 2 * step + 2)

    def pass_key(self, first_step: int | Count) -> Key:
        return jax.random.fold_in(self.key, 2 * first_step + 1)

    def shuffled(self, weight: PerRow, first_step: int | Count) -> Batch:
        """The row numbers and weights of each batch of the pass that starts at `first_step`."""
        return shuffle(self.pass_key(first_step), weight, self.rule.batch_size)

    def step(self, run: Run, batch: Batch, usual: Scalar) -> Run:
        return self.rule.advance(self.target, run, batch, self.step_key(run.state.step), usual)

    def planned_step(self, run: Run, data: Batch, plan: tuple[Batch, Key], usual: Scalar) -> Run:
        numbers, key = plan
        batch = Batch(data.take(numbers.rows).rows, numbers.weight)
        return self.rule.advance(self.target, run, batch, key, usual)

    def end_losses(self, data: Batch, first: Run, last: Run) -> tuple[Value, Value, Value]:
        """The loss on all rows before the run, after it, and of the parameters that it returns.

        One compiled copy of the loss serves all three. Most runs need only the second.
        """
        candidates = last.state.params, first.state.params, last.last_good

        def is_suspect(after: Value) -> Flag:
            return ~(ended_well(last, after) & (after <= last.opening_loss))

        def measure(place: Count) -> Value:
            params = jax.tree.map(functools.partial(lax.select_n, place), *candidates)
            return self.call("loss", functools.partial(self.target.loss, params), data)

        def fill(place: Count, losses: Array) -> Array:
            wanted = (place == 0) | any_lane(is_suspect(losses[0]))
            return lax.cond(wanted, lambda: losses.at[place].set(measure(place)), lambda: losses)

        blank = jnp.zeros(3, jax.eval_shape(self.target.loss, candidates[0], data).dtype)
        after, before, kept = lax.fori_loop(0, 3, fill, blank)
        before = jnp.where(is_suspect(after), before, after)
        return before, after, jnp.where(ended_well(last, after), after, kept)


def ended_well(run: Run, loss: Value) -> Flag:
    return all_finite((run.state.params, run.state.loss, loss))


def is_healthy(run: Run) -> Flag:
    return jnp.isfinite(run.state.loss)


class InMemory:
    """Rows on the devices, in a traced loop. It works under jit and vmap."""

    def __init__(self, job: Job, data: Batch) -> None:
        self.job, self.data = job, data

    def compute(self, function: Callable[..., T], *arguments: PyTree) -> T:
        return function(*arguments)

    def loop(self, unfinished: Callable[[Run], Flag], body: Callable[[Run], Run], run: Run) -> Run:
        return lax.while_loop(unfinished, body, run)

    def resume(self, run: Run) -> Run:
        return run

    def advance(self, run: Run, until: Scalar) -> Run:
        """Take steps up to step `until`, or until the loss is not finite."""
        return _steps_until(self.job, self.data, run, until)

    def end_losses(self, first: Run, last: Run) -> tuple[Value, Value, Value]:
        """The loss on all rows before and after the run, and the loss to report."""
        return self.compute(Job.end_losses, self.job, self.data, first, last)


def _steps_until(job: Job, data: Batch, run: Run, until: Scalar) -> Run:
    """Under vmap all lanes share one count of steps, so a step selects nothing lane by lane."""
    block = max(1, min(_BLOCK_STEPS, _BLOCK_ROWS // job.rule.batch_size))
    usual, first = job.usual_weight(data.weight), run.state.step

    def going(carry: tuple[Run, Array]) -> Flag:
        return is_healthy(carry[0]) & (carry[1] < until)

    def one_block(carry: tuple[Run, Array]) -> tuple[Run, Array]:
        before, origin = carry
        steps = origin + jnp.arange(block, dtype=origin.dtype)
        plans = jax.vmap(job.plan, (None, 0))(data.weight, steps)

        def one_step(index: Count, run: Run) -> Run:
            return job.planned_step(run, data, jax.tree.map(lambda leaf: leaf[index], plans), usual)

        count = jnp.clip(jnp.ceil(until - origin), 0, block).astype(origin.dtype)
        run = before._replace(state=before.state._replace(step=origin))
        run = lax.fori_loop(0, count, one_step, run)
        # The optimizer's memory is of no use to a lane that has failed.
        memory = run.state.memory
        run = select(going(carry), run, before)
        return run._replace(state=run.state._replace(memory=memory)), origin + count

    return lax.while_loop(lambda carry: any_lane(going(carry)), one_block, (run, first))[0]


class Differentiable(InMemory):
    """The same steps as a scan, which has a reverse-mode derivative.

    With two levels of rematerialisation, T steps store about 2 sqrt(T) states, and the backward
    pass recomputes each step twice.
    """

    def advance(self, run: Run, until: Scalar) -> Run:
        job, data, steps = self.job, self.data, int(self.job.rule.steps)
        usual, block = job.usual_weight(data.weight), math.isqrt(steps - 1) + 1

        def one_step(run: Run, step: Count) -> tuple[Run, None]:
            after = job.planned_step(run, data, job.plan(data.weight, step), usual)
            return select(is_healthy(run) & (step < steps), after, run), None

        def one_block(run: Run, numbers: Int[Array, " block"]) -> tuple[Run, None]:
            return lax.scan(jax.checkpoint(one_step, prevent_cse=False), run, numbers)

        numbers = jnp.arange(steps + -steps % block, dtype=jnp.int32).reshape(-1, block)
        return lax.scan(jax.checkpoint(one_block, prevent_cse=False), run, numbers)[0]

    def end_losses(self, first: Run, last: Run) -> tuple[Value, Value, Value]:
        # They judge the run, and `solve` takes the loss again with its derivative.
        return Job.end_losses(*lax.stop_gradient((self.job, self.data, first, last)))


class Interruptible(InMemory):
    """The same steps in compiled chunks, between which Python can act on Ctrl-C. Not under jit."""

    _chunk = 1

    def compute(self, function: Callable[..., T], *arguments: PyTree) -> T:
        return _compiled(function, *arguments)

    def loop(self, unfinished: Callable[[Run], Flag], body: Callable[[Run], Run], run: Run) -> Run:
        while unfinished(run):
            run = body(run)
        return run

    def advance(self, run: Run, until: Scalar) -> Run:
        while math.isfinite(run.state.loss) and (done := int(run.state.step)) < float(until):
            began, end = time.monotonic(), min(done + self._chunk, math.ceil(until))
            run = self.compute(_steps_until, self.job, self.data, run, np.int32(end))
            run.state.step.block_until_ready()
            pace = (end - done) / max(time.monotonic() - began, 1e-6)
            self._chunk = max(1, min(int(pace * _CHUNK_SECONDS), 16 * (end - done)))
        return run


class FromSource(Interruptible):
    """Rows read a batch at a time, with a progress bar and checkpoints. Not under jit.

    A Python loop over a compiled step is also several times faster for convolutions on a CPU.
    """

    _stored: int

    def __init__(
        self, job: Job, source: Source, report: Callable[[int], None], store: RunStore | None
    ) -> None:
        self.job, self.source, self.report, self.store = job, source, report, store
        self.usual = float(np.mean(source.columns[1]))
        if not self.usual:
            raise ValueError("Every weight is zero. At least one must be positive.")
        self.weight = jnp.asarray(source.columns[1], jnp.float32)
        self.length = batches_a_pass(len(self.weight), job.rule.batch_size)
        self.data = self._prepared(self._read(next(self._plan(0))))

    def _plan(self, first: int) -> Iterator[Batch]:
        """The row numbers and weights of each step from `first` on."""
        steps = math.ceil(self.job.rule.steps)
        for origin in range(first - first % self.length, steps, self.length):
            epoch = jax.device_get(self.compute(Job.shuffled, self.job, self.weight, origin))
            for index in range(max(first - origin, 0), min(self.length, steps - origin)):
                yield Batch(epoch.rows[index], epoch.weight[index])

    def _read(self, numbers: Batch) -> Batch:
        return Batch(self.source.take(numbers.rows), numbers.weight)

    def _prepared(self, batch: Batch) -> Batch:
        return self.job.target.prepare(Batch(as_data(batch.rows).rows, batch.weight))

    def _step(self, run: Run, batch: Batch) -> Run:
        return self.compute(Job.step, self.job, run, batch, self.usual)

    def _notes(self, run: Run) -> PyTree:
        (best, tracked), (history, terms) = run.checks, run.history
        kept = None if best.params is None else best
        return {"best": kept, "history": history, "terms": terms, "tracked": tracked}

    def _save(self, run: Run) -> None:
        if self.store and int(run.state.step) > self._stored:
            self._stored = int(run.state.step)
            self.store.save(run.state, self._notes(run))

    def resume(self, run: Run) -> Run:
        if self.store and (latest := self.store.resume(run.state, self._notes(run))):
            state, notes = jax.tree.map(jnp.asarray, latest[:2])
            history = monitoring.History(notes["history"], notes["terms"])
            checks = monitoring.Checks(notes["best"] or run.checks.best, notes["tracked"])
            run = Run(state, state.params, history, checks, run.opening_loss)
        self._stored = int(run.state.step)
        self._ahead = iter(in_threads(self._read, self._plan(self._stored), 1))
        self.report(self._stored)
        return run

    def advance(self, run: Run, until: Scalar) -> Run:
        for _ in range(int(run.state.step), math.ceil(until)):
            # Waiting for the step before keeps one in flight, and no more.
            if not math.isfinite(run.state.loss):
                break
            if self.store and self.store.due:
                self._save(run)
            run = self._step(run, self._prepared(next(self._ahead)))
            self.report(1)
        return run

    def end_losses(self, first: Run, last: Run) -> tuple[Value, Value, Value]:
        """Measured by the step's own program, so that nothing more is compiled."""
        self._ahead = iter(())
        self._save(last)
        ends = first, first._replace(state=first.state._replace(params=last.state.params))

        def total(batches: Iterable[Batch]) -> Float[np.ndarray, " 2"]:
            parts = (
                np.array([self._step(end, batch).state.loss for end in ends]) * batch.weight.sum()
                for batch in batches
            )
            return sum(parts, np.zeros(2))

        # One batch is enough, unless it says that the loss rose.
        if self.compute(monitoring.rose, *(losses := total([self.data]))):
            one_pass = itertools.islice(self._plan(0), self.length)
            losses = total(self._prepared(self._read(numbers)) for numbers in one_pass)
        return losses[0], losses[1], last.state.loss


@bounded_jit(static_argnums=(0,))
@precise
def _compiled(function: Callable[..., T], *arguments: PyTree) -> T:
    return function(*arguments)
