"""Many trials at once: vmapped over seeds, in chunks that fit the memory, on every local device."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.devices import (
    device_memory,
    local_devices,
    map_lanes,
    on_cpu,
    over_devices,
    program_bytes,
)
from jaxpretrain.core.struct import Array
from jaxpretrain.experiments.sweeps.trials import draw, learn
from jaxpretrain.problems import Problem

# A CPU is fastest when a chunk's data stays in its cache.
_CPU_CHUNK_BYTES, _FEWEST_TOGETHER = 2**22, 8
# An accelerator's chunk gets this share of its memory for data; the fits take a multiple of that.
_DATA_SHARE = 1 / 64
# The most that a chunk may take. The next one is queued while it runs.
_MEMORY_SHARE = 0.45
_LEAST_TRIAL_BYTES = 2**14


class Chunk(NamedTuple):
    """Finished trials: seeds (s,), and excess risks and statuses (s, learners)."""

    seeds: np.ndarray
    risks: np.ndarray
    statuses: np.ndarray


class Cell(NamedTuple):
    """One point of a sweep's grid."""

    problem: Problem
    learners: tuple[Any, ...]
    m: int
    n: int

    def function(self, devices: Sequence[Any]) -> Any:
        """From (problem, learners, seeds) to excess risks and statuses, both (seeds, learners)."""
        return _chunk_function(self.m, self.n, tuple(devices))

    def trial_bytes(self) -> int:
        """Roughly what one trial's data takes. Raises if that is more than a device has."""
        shapes = jax.tree.leaves(_draw.eval_shape(self.problem, self.m, self.n, np.uint32(0)))
        size = sum(shape.size * shape.dtype.itemsize for shape in shapes)
        self._check_fits(size, "Its data alone")
        # Baselines may form a matrix of n by n.
        return size + 4 * self.n * min(self.n, 1024) + _LEAST_TRIAL_BYTES

    def default_chunk(self, seeds: int) -> int:
        """Seeds a device. On a CPU it is free of their number, so more seeds compile nothing."""
        size = self.trial_bytes()
        if not on_cpu():
            # A lane costs as much idle as busy, so there are no more than the next power of two.
            wanted = 2 ** math.ceil(math.log2(max(seeds / len(local_devices()), 64)))
            return max(1, min(wanted, int(_DATA_SHARE * device_memory()) // size))
        # A large trial gains nothing from a few others beside it, and must wait for the slowest.
        return 1 if size * _FEWEST_TOGETHER > _CPU_CHUNK_BYTES else _CPU_CHUNK_BYTES // size

    def _check_fits(self, size: int, subject: str) -> None:
        if size > device_memory():
            raise ValueError(
                f"A trial with m={self.m:,} and n={self.n:,} does not fit. {subject} needs about "
                f"{size / 1e9:,.2f} GB, and each of the {len(local_devices())} devices has "
                f"{device_memory() / 1e9:,.2f} GB. Lower m, n or the dimension, or use fewer CPU "
                "devices (JAX_NUM_CPU_DEVICES=1)."
            )

    def compile(self, chunk: int | None, count: int) -> "Program":
        """Compile for `chunk` seeds a device, or for fewer if the memory asks for it.

        `count` is how many seeds there are to run.
        """
        chunk = chunk or self.default_chunk(count)
        while True:
            seeds = np.zeros(chunk * len(local_devices()), np.uint32)
            function = self.function(local_devices())
            compiled = function.lower(self.problem, self.learners, seeds).compile()
            excess = program_bytes(compiled) / (_MEMORY_SHARE * device_memory())
            if excess <= 1 or chunk == 1:
                self._check_fits(program_bytes(compiled), "It")
                return Program(self, compiled, len(seeds), excess <= 1)
            chunk = max(1, int(chunk / excess))


class Program(NamedTuple):
    cell: Cell
    compiled: Any
    size: int  # seeds in one call
    room_for_two: bool

    def run(self, seeds: np.ndarray) -> Iterator[Chunk]:
        parts = (seeds[start : start + self.size] for start in range(0, len(seeds), self.size))
        queue = []
        for part in parts:
            results = self.compiled(
                self.cell.problem, self.cell.learners, np.resize(part, self.size)
            )
            queue.append((part, results))
            # The next chunk is queued before this one is read, so devices never wait for Python.
            if len(queue) > self.room_for_two:
                yield _collect(*queue.pop(0))
        yield from (_collect(*waiting) for waiting in queue)


def _collect(seeds: np.ndarray, results: tuple[Array, Array]) -> Chunk:
    return Chunk(seeds, *(np.asarray(column)[: len(seeds)] for column in results))


_draw = jax.jit(draw, static_argnums=(1, 2))


@functools.cache
def _chunk_function(m: int, n: int, devices: tuple[Any, ...]) -> Any:
    def one_seed(shared: tuple[Problem, tuple[Any, ...]], seed: Array) -> tuple[Array, Array]:
        problem, learners = shared
        drawn = _draw(problem, m, n, seed)
        trials = [learn(problem, learner, drawn, seed) for learner in learners]
        return jnp.stack([t.excess_risk for t in trials]), jnp.stack([t.status for t in trials])

    def one_device(shared: Any, seeds: Array) -> tuple[Array, Array]:
        return map_lanes(functools.partial(one_seed, shared), seeds, len(seeds))

    lanes = over_devices(one_device, devices)
    return jax.jit(lambda problem, learners, seeds: lanes((problem, learners), seeds))
