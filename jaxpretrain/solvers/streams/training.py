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
from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.core.threads import in_threads
from jaxpretrain.solvers import Training
from jaxpretrain.solvers.driver import check_key
from jaxpretrain.storage.checkpoints import Checkpoints
from jaxpretrain.storage.files import PathLike


def train_stream(
    key: Array,
    target: Target,
    rows: Any,
    solver: Training | None = None,
    *,
    start: PyTree | None = None,
    checkpoint: PathLike | None = None,
    save_seconds: float = 60.0,
    progress: bool | str = True,
) -> Solution:
    """The steps of `solve(key, target, rows, solver)`, reading one batch at a time. Not under jit.

    Args:
        rows: a column, or a tuple of columns. A column has `len`, and gives an array when indexed
            by an array of row numbers: an array, a memory map, or a reader of files.
        checkpoint: a folder for the state. A run that finds one there carries on from it, to the
            result of an unbroken run. Give each run its own folder.
        save_seconds: how often the state is saved.
        progress: whether to show it, or the title to show it under.

    The solution's loss is that of the last batch.
    """
    check_key(key)
    solver = solver or Training()
    if not isinstance(solver, Training):
        raise TypeError(f"solver must be a Training, not {type(solver).__name__}.")
    # A data frame would take row numbers for the names of columns.
    rows = jax.tree.map(
        lambda c: np.asarray(c) if isinstance(c, list) or hasattr(c, "iloc") else c,
        rows,
        is_leaf=lambda node: isinstance(node, list),
    )
    sizes = {len(column) for column in jax.tree.leaves(rows)}
    if len(sizes) != 1 or 0 in sizes:
        raise ValueError(f"Every column must have one, positive, number of rows, not {sizes}.")
    ones, steps = jnp.ones(sizes.pop(), jnp.float32), math.ceil(solver.steps)

    def read(numbers: np.ndarray) -> PyTree:
        return jax.tree.map(lambda column: column[numbers], rows)

    def batch_of(rows: PyTree, weight: Any) -> Batch:
        return target.prepare(Batch(as_data(rows).rows, weight))

    def plan(first: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        length = -(-len(ones) // solver.batch_size)
        for origin in range(first - first % length, steps, length):
            epoch = jax.device_get(_epoch(solver, key, ones, origin))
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
            state, done = _update(solver, target, state, batch_of(batch, weight), key), done + 1
            if store and (done == steps or time.monotonic() - saved >= save_seconds):
                store.save(done, state)
                saved = time.monotonic()
            advance(1)
    return _judge(state.params, state.loss, steps=state.step)


_begin, _epoch, _update = jax.jit(Training.begin), jax.jit(Training.epoch), jax.jit(Training.update)
_judge = jax.jit(Solution.judge)
