"""Many trials at once: vmapped over seeds, in chunks that fit the memory, on every local device."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxpretrain.core.struct import Array
from jaxpretrain.experiments.sweeps.estimators import Hosted
from jaxpretrain.experiments.sweeps.fingerprint import code_of
from jaxpretrain.experiments.sweeps.metrics import Metric, measure
from jaxpretrain.experiments.sweeps.trials import Recipe, drawing, learn
from jaxpretrain.problems import Problem
from jaxpretrain.runtime.compiling import light_options
from jaxpretrain.runtime.devices import (
    device_memory,
    local_devices,
    map_lanes,
    on_cpu,
    over_devices,
    program_bytes,
)

# A CPU is fastest when a chunk's data stays in its cache.
_CPU_CHUNK_BYTES, _FEWEST_TOGETHER = 2**22, 8
# An accelerator's chunk gets this share of its memory for data; the fits take a multiple of that.
_DATA_SHARE = 1 / 64
# The most that a chunk may take. The next one is queued while it runs.
_MEMORY_SHARE = 0.45
_LEAST_TRIAL_BYTES = 2**14
# With less data than this in all its trials, optimising a cell takes longer than it saves.
_BRIEF_BYTES = 2**27
# Trials on the host are slow, so they are stored, and shown, in small chunks.
_HOSTED_CHUNK = 16

Metrics = tuple[tuple[str, Metric], ...]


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

    def draw(self) -> Any:
        return drawing(code_of(self.problem))

    def function(self, devices: Sequence[Any]) -> Any:
        """From (problem, traced learners, seeds) to a `Chunk`'s last three arrays."""
        code, sizes = code_of((self.traced, self.metrics)), (self.m, self.n)
        return _chunk_function(self.draw(), sizes, self.metrics, self.alike, tuple(devices), code)

    def trial_bytes(self) -> int:
        """Roughly what one trial's data takes. Raises if that is more than a device has."""
        shapes = jax.tree.leaves(self.draw().eval_shape(self.problem, self.m, self.n, np.uint32(0)))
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

    def _is_brief(self, count: int) -> bool:
        """Whether `count` trials take seconds at most. Of a user's learner that is not known."""
        named = all(isinstance(own, Recipe) and isinstance(own.source, str) for own in self.traced)
        return named and self.problem.compiles_lightly and count * self.trial_bytes() < _BRIEF_BYTES

    def lower(self, chunk: int | None, count: int) -> Callable[[], "Program"]:
        """Trace for `chunk` seeds a device, and return a function that compiles, on any thread.

        It takes fewer seeds if the memory asks for it. `count` is how many there are to run.
        """
        if len(self.traced) < len(self.learners):
            chunk = chunk or min(self.default_chunk(count), _HOSTED_CHUNK)
        size = chunk or self.default_chunk(count)
        if not self.traced:
            return lambda: Program(self, None, size, False)
        seeds = np.zeros(size * len(local_devices()), np.uint32)
        lowered = self.function(local_devices()).lower(self.problem, self.traced, seeds)
        brief = on_cpu() and self._is_brief(count)

        def finish() -> Program:
            compiled = lowered.compile(light_options(0) if brief else None)
            excess = program_bytes(compiled) / (_MEMORY_SHARE * device_memory())
            if excess > 1 and size > 1:
                return self.lower(max(1, int(size / excess)), count)()
            self._check_fits(program_bytes(compiled), "It")
            return Program(self, compiled, len(seeds), excess <= 1)

        return finish


class Program(NamedTuple):
    cell: Cell
    compiled: Any
    size: int  # seeds in one call
    room_for_two: bool

    def run(self, seeds: np.ndarray) -> Iterator[Chunk]:
        parts = (seeds[start : start + self.size] for start in range(0, len(seeds), self.size))
        queue, arguments = [], (self.cell.problem, self.cell.traced)
        for part in parts:
            results = self.compiled and self.compiled(*arguments, np.resize(part, self.size))
            queue.append((part, results))
            # The next chunk is queued before this one is read, so devices never wait for Python.
            if len(queue) > self.room_for_two:
                yield self._collect(*queue.pop(0))
        yield from (self._collect(*waiting) for waiting in queue)

    def _collect(self, seeds: np.ndarray, results: tuple[Array, ...] | None) -> Chunk:
        cell, parts = self.cell, [[np.asarray(column)[: len(seeds)] for column in results or ()]]
        on_host = np.array([isinstance(learner, Hosted) for learner in cell.learners])
        if not on_host.any():
            return Chunk(seeds, *parts[0])
        hosted = tuple(learner for learner in cell.learners if isinstance(learner, Hosted))
        settings = cell.draw(), (cell.m, cell.n), cell.metrics, cell.alike
        rows = [_one_seed(*settings, (cell.problem, hosted), seed) for seed in seeds]
        parts.append([np.stack(column) for column in zip(*rows, strict=True)])
        order = np.argsort(np.argsort(on_host, kind="stable"))
        columns = zip(*filter(None, parts), strict=True)
        return Chunk(seeds, *(np.concatenate(column, axis=1)[:, order] for column in columns))


def _one_seed(
    draw: Any,
    sizes: tuple[int, int],
    metrics: Metrics,
    alone: bool,
    shared: tuple[Problem, tuple[Any, ...]],
    seed: Array,
) -> tuple[Array, Array, Array]:
    problem, learners = shared
    drawn = draw(problem, *sizes, seed)
    trials = [learn(problem, learner, drawn, seed) for learner in learners]
    measured = measure(metrics, problem, list(zip(learners, trials, strict=True)), seed, alone)
    risks, statuses = zip(*((t.excess_risk, t.status) for t in trials), strict=True)
    return jnp.stack(risks), jnp.stack(statuses), measured


@functools.lru_cache(maxsize=256)
def _chunk_function(
    draw: Any,
    sizes: tuple[int, int],
    metrics: Metrics,
    alone: bool,
    devices: tuple[Any, ...],
    code: str,
) -> Any:
    def one_device(shared: Any, seeds: Array) -> tuple[Array, Array, Array]:
        one_seed = functools.partial(_one_seed, draw, sizes, metrics, alone, shared)
        return map_lanes(one_seed, seeds, len(seeds))

    lanes = over_devices(one_device, devices)
    return jax.jit(lambda problem, learners, seeds: lanes((problem, learners), seeds))
