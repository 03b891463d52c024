"""`Training` from the host: batches come from disk, progress shows, and a killed run carries on.

A Python loop over a compiled step is also several times faster for convolutions on a CPU than the
same steps inside `solve`.
"""

import itertools
import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.data import Batch, as_data
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import Key
from jaxpretrain.numerics.floats import precise
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.solvers import monitoring
from jaxpretrain.solvers.training import Training, TrainingState
from jaxpretrain.sources.source import Source
from jaxpretrain.storage.checkpoints import Checkpoints
from jaxpretrain.storage.files import PathLike


def train(
    key: Key,
    target: Target,
    source: Source,
    solver: Training,
    start: PyTree | None,
    checkpoint: PathLike | None = None,
    save_seconds: float = 60.0,
    progress: bool | str = True,
) -> Solution:
    weights, steps = jnp.asarray(source.columns[1], jnp.float32), math.ceil(solver.steps)
    if not (usual := float(np.mean(source.columns[1]))):
        raise ValueError("Every weight is zero. At least one must be positive.")
    read = source.take

    def batch_of(rows: PyTree, weight: Any) -> Batch:
        return target.prepare(Batch(as_data(rows).rows, weight))

    def plan(first: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        length = -(-len(weights) // solver.batch_size)
        for origin in range(first - first % length, steps, length):
            epoch = jax.device_get(_epoch(solver, key, weights, origin))
            for index in range(max(first - origin, 0), min(length, steps - origin)):
                yield epoch.rows[index], epoch.weight[index]

    def step(state: TrainingState, batch: Batch) -> TrainingState:
        return _update(solver, target, state, batch, key, usual)

    numbers, weight = next(plan(0))
    opening = batch_of(read(numbers), weight)
    state = first = _begin(solver, target, opening, key, start)
    monitor, _ = monitoring.Monitor.of(solver, target, source)
    best = _begin_monitor(monitor, state.params, solver.steps)
    curve = np.full(steps, np.nan, np.float32) if solver.history else None

    def notes() -> PyTree:
        return {"best": None if monitor.held is None else best, "history": curve}

    store = None if checkpoint is None else Checkpoints(checkpoint)
    if store and (latest := store.resume(state, notes())):
        state, kept = latest
        best, curve = kept["best"] or best, kept["history"]
    done, saved, stopped = int(state.step), time.monotonic(), bool(monitor.stopped(best))
    title = progress if isinstance(progress, str) else "Steps"
    with progress_bar(title, steps, bool(progress) and done < steps) as advance:
        advance(done)
        for batch, weight in in_threads(lambda part: (read(part[0]), part[1]), plan(done), 1):
            # Waiting for the step before keeps one in flight, and no more.
            if stopped or not math.isfinite(state.loss):
                break
            state, done = step(state, batch_of(batch, weight)), done + 1
            if curve is not None:
                curve[done - 1] = state.loss
            if not monitor.idle and (done % math.ceil(solver.every) == 0 or done == steps):
                best = _check(monitor, best, state.params, state.step, state.loss)
                stopped = bool(monitor.stopped(best))
            if store and (done == steps or stopped or time.monotonic() - saved >= save_seconds):
                store.save(done, state, notes())
                saved = time.monotonic()
            advance(1)

    def judged_on(batches: Iterable[Batch]) -> Solution:
        """The step's own program measures both ends of the run, so nothing more is compiled."""
        ends = first, first._replace(params=state.params)
        losses = sum(
            np.array([step(end, b).loss for end in ends]) * b.weight.sum() for b in batches
        )
        return _judge(state, losses, None if curve is None else jnp.asarray(curve))

    if (solution := judged_on([opening])).status == Status.NOT_CONVERGED:
        one_pass = itertools.islice(plan(0), -(-len(weights) // solver.batch_size))
        solution = judged_on(batch_of(read(numbers), weight) for numbers, weight in one_pass)
    return monitor.finish(solution, best)


@jax.jit
def _judge(state: TrainingState, losses: jax.Array, history: monitoring.Curve) -> Solution:
    solution = Solution.judge(state.params, state.loss, steps=state.step)
    return monitoring.judge_rise(solution.replace(history=history), *losses)


_epoch = jax.jit(Training.epoch)
_begin, _update = jax.jit(precise(Training.begin)), jax.jit(precise(Training.update))
_begin_monitor, _check = (
    jax.jit(precise(monitoring.Monitor.begin)),
    jax.jit(precise(monitoring.Monitor.check)),
)
