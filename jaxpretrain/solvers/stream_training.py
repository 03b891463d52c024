"""`Training` over a source, with progress and checkpoints."""

import dataclasses
import math

import jax
import numpy as np

from jaxpretrain.core.data import as_data
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, Unlabeled
from jaxpretrain.solvers.host import Host
from jaxpretrain.solvers.resuming import RunStore
from jaxpretrain.solvers.solve import solve
from jaxpretrain.solvers.streams.source import Source, is_batches
from jaxpretrain.solvers.training import Training
from jaxpretrain.storage.checkpoints import Checkpoints
from jaxpretrain.storage.files import PathLike

# The settings that a run may change when it carries on. `RunStore` looks at the steps itself.
_NO_PART_OF_A_RUN = ("steps", "history", "callback", "track")


class _Checkpointed(Solver):
    """`Training` over a stream, which saves its state in `folder` and carries on from there."""

    training: Training
    folder: PathLike | None = static()
    save_seconds: float = static()

    seeks_optimum = False

    def run_streamed(self, driver: Host, key: Key, start: PyTree | None) -> Solution:
        solver, store = self.training, None
        if self.folder is not None:
            names = (field.name for field in dataclasses.fields(solver))  # type: ignore[arg-type]
            rule = {name: getattr(solver, name) for name in names if name not in _NO_PART_OF_A_RUN}
            parts = {"key": key, "target": driver.target, "solver": rule, "start": start}
            checkpoints, steps = Checkpoints(self.folder), math.ceil(solver.steps)
            store = RunStore(
                checkpoints, parts, driver.source, steps, solver.factor, self.save_seconds
            )
        return solver.train_on_source(driver, key, start, store)


def train_stream(
    key: Key,
    target: Target,
    rows: Unlabeled,
    solver: Training | None = None,
    *,
    start: PyTree | None = None,
    checkpoint: PathLike | None = None,
    save_seconds: float = 60.0,
    progress: bool | str = True,
) -> Solution:
    """`solve` by `Training`, reading one batch at a time, with checkpoints. Not under jit.

    Returns a `Solution` whose loss is that of the last batch.

    Args:
        rows: what `solve_stream` takes. Batches are copied to a temporary file, to be shuffled.
        checkpoint: a folder for the state. A run that finds one there carries on from it, to the
            result of an unbroken run. The state of another run is refused.
        save_seconds: how often the state is saved.
        progress: whether to show it, or the title to show it under.

    >>> batches = (np.random.default_rng(seed).normal(size=(20, 3)) for seed in range(5))
    >>> int(jp.train_stream(key, jp.Factor(1), batches, jp.Training(8, 25), progress=False).steps)
    8
    """
    solver = solver or Training()
    if not isinstance(solver, Training):
        raise TypeError(f"solver must be a Training, not {type(solver).__name__}.")
    if isinstance(rows, list) and is_batches(rows) and _are_rows(key, target, rows):
        rows = np.asarray(rows)
    source = rows if isinstance(rows, Source) else Source(rows)
    checkpointed = _Checkpointed(solver, checkpoint, save_seconds)
    return solve(key, target, source, checkpointed, start=start, progress=progress)


def _are_rows(key: Key, target: Target, matrices: list[Unlabeled]) -> bool:
    """Whether each matrix is one row, such as a sequence, which the target then must accept."""
    if len({getattr(matrix, "shape", None) for matrix in matrices}) > 1:
        return False

    def loss(sample: PyTree) -> PyTree:
        batch = target.prepare(as_data(sample))
        return target.training_loss(target.init(key, batch), batch, key)

    try:
        jax.eval_shape(loss, np.asarray(matrices[:2]))
    except (ValueError, TypeError):
        return False
    return True
