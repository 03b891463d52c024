"""Carrying a `Training` run on from a checkpoint, but only where that ends as a fresh run would."""

import hashlib
import math
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.solvers.streams.source import Source
from jaxpretrain.storage.checkpoints import Checkpoint, Checkpoints
from jaxpretrain.storage.fingerprint import fingerprint
from jaxpretrain.storage.folders import another_run, check_same

# Of larger data, evenly spaced rows of this size in all are read for the checksum.
_MOST_BYTES, _BYTES_AT_ONCE = 2**30, 2**24
_STEPS_COMPARED = 64


class RunStore:
    """The checkpoints of one run.

    Args:
        parts: all that the run's steps depend on, but for the rows and the number of steps.
        factor: from the share of the run that is done to the factor on the rate.
        seconds: between saves.
    """

    def __init__(
        self,
        checkpoints: Checkpoints,
        parts: dict[str, Any],
        source: Source,
        steps: int,
        factor: Callable[[Array], Array | float],
        seconds: float,
    ) -> None:
        self.seconds, self._saved = seconds, time.monotonic()
        self.checkpoints, self.steps, self.factor = checkpoints, steps, factor
        self.settings = fingerprint(parts | {"data": _describe(source)})

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved >= self.seconds

    def save(self, state: PyTree, notes: PyTree) -> None:
        self.checkpoints.save(state, notes, {"settings": self.settings, "steps": self.steps})
        self._saved = time.monotonic()

    def resume(self, like: PyTree, notes: PyTree) -> Checkpoint | None:
        """The stored state, if there is one. That of another run is refused."""
        folder = self.checkpoints.folder
        found = self.checkpoints.resume(
            like, notes, lambda run: check_same(folder, run["settings"], self.settings)
        )
        if found is None:
            return None
        done = int(found.state.step)
        if found.run is None:
            message = f"{folder} has no record of its run, so it is taken for this one's."
            warnings.warn(message, stacklevel=1)
        planned = found.run["steps"] if found.run else max(self.steps, done)
        if done > self.steps or not self._same_rates(planned, done):
            cause = (
                f"{done:,} are done" if done > self.steps else "the rate's schedule follows them"
            )
            difference = f"steps was {planned:,} and is now {self.steps:,}, and {cause}"
            raise another_run(folder, difference)
        return found

    def _same_rates(self, planned: int, done: int) -> bool:
        past = np.unique(np.linspace(0, done - 1, _STEPS_COMPARED).round())
        return planned == self.steps or all(
            self.factor(jax.numpy.float32(step / planned))
            == self.factor(jax.numpy.float32(step / self.steps))
            for step in past
        )


def _describe(source: Source) -> str:
    weight = np.asarray(source.columns[1], float)
    total = hashlib.sha256(weight.tobytes())

    def content(numbers: np.ndarray) -> bytes:
        return b"".join(
            np.asarray(part).tobytes() for part in jax.tree.leaves(source.take(numbers))
        )

    first = content(np.arange(1))
    # A reader that augments at random gives other rows each time, and is known by its size alone.
    if first == content(np.arange(1)):
        rows = np.arange(0, len(weight), math.ceil(len(weight) * len(first) / _MOST_BYTES))
        for numbers in np.array_split(rows, math.ceil(len(rows) * len(first) / _BYTES_AT_ONCE)):
            total.update(content(numbers) if len(numbers) else b"")
    return f"{len(weight):,} rows with digest {total.hexdigest()[:12]}"
