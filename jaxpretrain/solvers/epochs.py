"""`Training` from the host: batches come from disk, progress shows, and a killed run carries on.

A Python loop over a compiled step is also several times faster for convolutions on a CPU than the
same steps inside `solve`.
"""

import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.data import Batch, as_data
from jaxpretrain.core.progress import progress_bar
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.sources.source import Source
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.core.threads import in_threads
from jaxpretrain.core.types import Key
from jaxpretrain.solvers.training import Training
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

    numbers, weight = next(plan(0))
    state = _begin(solver, target, batch_of(read(numbers), weight), key, start)
    store = None if checkpoint is None else Checkpoints(checkpoint)
    state = (store and store.latest(state)) or state
    done, saved = int(state.step), time.monotonic()
    title = progress if isinstance(progress, str) else "Steps"
    with progress_bar(title, steps, bool(progress) and done < steps) as advance:
        advance(done)
        for batch, weight in in_threads(lambda part: (read(part[0]), part[1]), plan(done), 1):
            # Waiting for the step before keeps one in flight, and no more.
            if not math.isfinite(state.loss):
                break
            state = _update(solver, target, state, batch_of(batch, weight), key, usual)
            done += 1
            if store and (done == steps or time.monotonic() - saved >= save_seconds):
                store.save(done, state)
                saved = time.monotonic()
            advance(1)
    return _judge(state.params, state.loss, steps=state.step)


_begin, _epoch, _update = jax.jit(Training.begin), jax.jit(Training.epoch), jax.jit(Training.update)
_judge = jax.jit(Solution.judge)
