"""A sweep's cells, how many of their seeds are run at a time, and the finished trials."""

import math
from collections.abc import Sequence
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
from jaxpretrain.sweeps.metrics import Metrics, check_suited, measure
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
    """Finished trials, and what was measured of each learner."""

    seeds: Int[np.ndarray, " seeds"]
    risks: Float[np.ndarray, "seeds learners"]
    statuses: Int[np.ndarray, "seeds learners"]
    metrics: Float[np.ndarray, "seeds learners metrics"]


class Cell(NamedTuple):
    """One point of a sweep's grid."""

    problem: Problem
    learners: tuple[Any, ...]
    m: int
    n: int
    metrics: Metrics = ()

    @property
    def traced(self) -> tuple[Any, ...]:
        return tuple(learner for learner in self.learners if not isinstance(learner, Hosted))

    @property
    def alike(self) -> bool:
        """Whether all the learners are traced, or else all are hosted."""
        return len(self.traced) in (0, len(self.learners))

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

    def is_brief(self, count: int) -> bool:
        """Whether `count` trials are known to take a CPU seconds at most."""
        named = all(isinstance(own, Recipe) and own.source in LEARNERS for own in self.traced)
        light = named and self.problem.compiles_lightly and on_cpu()
        return light and count * self.trial_bytes() < _BRIEF_BYTES

    def chunk_size(self, count: int) -> int:
        """Seeds a device, where there are `count` to run."""
        usual = self.default_chunk(count)
        return usual if len(self.traced) == len(self.learners) else min(usual, _HOSTED_CHUNK)

    def collect(self, seeds: np.ndarray, outcomes: Sequence[np.ndarray]) -> Chunk:
        """The traced learners' `Outcome` values for these seeds, with the hosted among them."""
        traced, hosted = iter(outcomes), iter(self._on_host(seeds))
        columns = [next(hosted if isinstance(own, Hosted) else traced) for own in self.learners]
        values = np.stack(columns, axis=1)
        return Chunk(seeds, values[..., 0], values[..., 1].astype(np.int32), values[..., 2:])

    def _on_host(self, seeds: np.ndarray) -> Float[np.ndarray, "learners seeds values"]:
        hosted = [own for own in self.learners if isinstance(own, Hosted)]
        if not hosted:
            return np.zeros((0, len(seeds), 0))
        problem, code, rows = self.problem, code_of(self.problem), []
        for seed in seeds:
            drawn = draw_compiled(problem, self.m, self.n, seed, code)
            outcomes = [
                measure(self.metrics, problem, own, learn(problem, own, drawn, seed), seed)
                for own in hosted
            ]
            if self.alike:
                check_suited(self.metrics, outcomes)
            rows.append([own.values for own in outcomes])
        return np.asarray(rows).swapaxes(0, 1)
