"""A sweep's cells, how many of their seeds are run at a time, and the finished trials."""

import math
from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxpretrain.core.devices import local_devices, on_cpu
from jaxpretrain.problems import Problem
from jaxpretrain.runtime.footprint import size_of
from jaxpretrain.runtime.memory import device_memory
from jaxpretrain.storage.fingerprint import code_of
from jaxpretrain.sweeps.estimators import Hosted
from jaxpretrain.sweeps.metrics import Metrics, Outcome, measure
from jaxpretrain.sweeps.plan import identity
from jaxpretrain.sweeps.trials import LEARNERS, Recipe, draw_compiled, learn

# On a CPU, calls on this much data take far longer than Python needs to start them.
_CPU_CHUNK_BYTES = 2**23
# An accelerator's chunk gets this share of its memory for data; the fits take a multiple of that.
_DATA_SHARE = 1 / 64
_LEAST_TRIAL_BYTES = 2**14
# With less data than this in all its trials, optimising a cell takes longer than it saves.
_BRIEF_BYTES = 2**27
# Trials on the host are slow, so they are stored, and shown, in small chunks.
_HOSTED_CHUNK = 16


class Chunk(NamedTuple):
    """Finished trials of one cell."""

    seeds: Int[np.ndarray, " seeds"]
    risks: Float[np.ndarray, " seeds"]
    statuses: Int[np.ndarray, " seeds"]
    metrics: Float[np.ndarray, "seeds metrics"]

    @classmethod
    def of(cls, seeds: np.ndarray, outcomes: Float[np.ndarray, "seeds values"]) -> "Chunk":
        """From each seed's `Outcome.values`."""
        return cls(seeds, outcomes[:, 0], outcomes[:, 1].astype(np.int32), outcomes[:, 2:])

    @classmethod
    def joined(cls, chunks: Iterable["Chunk"]) -> "Chunk":
        return cls(*map(np.concatenate, zip(*chunks, strict=True)))

    def take(self, places: np.ndarray | slice) -> "Chunk":
        return Chunk(*(column[places] for column in self))


class Cell(NamedTuple):
    """One learner at one point of a sweep's grid."""

    problem: Problem
    learner: Any
    m: int
    n: int
    metrics: Metrics = ()

    @property
    def hosted(self) -> bool:
        return isinstance(self.learner, Hosted)

    @property
    def draws(self) -> Hashable:
        """Equal for cells whose trials have the same data."""
        return identity(self.problem), self.m, self.n

    def trial_bytes(self) -> int:
        """Roughly what one trial's data takes. Raises if that is more than a device has."""
        code = code_of(self.problem)
        shapes = jax.eval_shape(
            lambda problem, seed: draw_compiled(problem, self.m, self.n, seed, code),
            self.problem,
            np.uint32(0),
        )
        size = sum(map(size_of, jax.tree.leaves(shapes)))
        self.check_fits(size, "Its data alone")
        # Baselines may form a matrix of n by n.
        return size + 4 * self.n * min(self.n, 1024) + _LEAST_TRIAL_BYTES

    def default_chunk(self, seeds: int) -> int:
        """Seeds a device. On a CPU it is free of their number, so more seeds compile nothing."""
        size = self.trial_bytes()
        if not on_cpu():
            # A lane costs as much idle as busy, so there are no more than the next power of two.
            wanted = 2 ** math.ceil(math.log2(max(seeds / len(local_devices()), 64)))
            return max(1, min(wanted, int(_DATA_SHARE * device_memory()) // size))
        return 2 ** max(0, round(math.log2(_CPU_CHUNK_BYTES / size)))

    def check_fits(self, size: int, subject: str) -> None:
        if size > device_memory():
            raise ValueError(
                f"A trial with m={self.m:,} and n={self.n:,} does not fit. {subject} needs about "
                f"{size / 1e9:,.2f} GB, and each of the {len(local_devices())} devices has "
                f"{device_memory() / 1e9:,.2f} GB. Lower m, n or the dimension, or use fewer CPU "
                "devices (JAX_NUM_CPU_DEVICES=1)."
            )

    @property
    def is_light(self) -> bool:
        """Whether a trial is known to take little beyond a pass over its data."""
        named = isinstance(self.learner, Recipe) and self.learner.source in LEARNERS
        return self.hosted or (named and self.problem.compiles_lightly)

    def on_host(self, seeds: np.ndarray) -> list[Outcome]:
        """The trials of a hosted learner."""
        problem, learner, code, outcomes = self.problem, self.learner, code_of(self.problem), []
        for seed in seeds:
            trial = learn(
                problem, learner, draw_compiled(problem, self.m, self.n, seed, code), seed
            )
            outcomes.append(measure(self.metrics, problem, learner, trial, seed))
        return outcomes


def distinct_draws(cells: Iterable[Cell]) -> list[Cell]:
    """One cell for each problem and sizes."""
    return list({cell.draws: cell for cell in cells}.values())


def usual_chunk(cells: Collection[Cell], seeds: int) -> int:
    """Seeds a device, where there are so many to run."""
    usual = min(cell.default_chunk(seeds) for cell in distinct_draws(cells))
    return min(usual, _HOSTED_CHUNK) if any(cell.hosted for cell in cells) else usual


def are_brief(cells: Collection[Cell], seeds: int) -> bool:
    """Whether so many trials of each cell are known to take a CPU seconds at most."""
    if not (on_cpu() and all(cell.is_light for cell in cells)):
        return False
    return all(seeds * cell.trial_bytes() < _BRIEF_BYTES for cell in distinct_draws(cells))
