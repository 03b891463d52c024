"""Many trials at once: vmapped over seeds, in chunks that fit the memory, on every local device."""

import functools
import math
import sys
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxpretrain.core.devices import local_devices, on_cpu
from jaxpretrain.core.protocols import LossOptions
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array
from jaxpretrain.learners.base import model_of
from jaxpretrain.problems import Problem
from jaxpretrain.runtime.compiling import light_options
from jaxpretrain.runtime.lanes import map_lanes, over_devices
from jaxpretrain.runtime.memory import device_memory
from jaxpretrain.storage.fingerprint import code_of
from jaxpretrain.sweeps.estimators import Hosted
from jaxpretrain.sweeps.metrics import Metric, measure
from jaxpretrain.sweeps.trials import LEARNERS, Recipe, drawing, learn

# A CPU is fastest when a chunk's data stays in its cache.
_CPU_CHUNK_BYTES, _FEWEST_TOGETHER = 2**22, 8
# An accelerator's chunk gets this share of its memory for data; the fits take a multiple of that.
_DATA_SHARE = 1 / 64
_LEAST_TRIAL_BYTES = 2**14
# With less data than this in all its trials, optimising a cell takes longer than it saves.
_BRIEF_BYTES = 2**27
# Trials on the host are slow, so they are stored, and shown, in small chunks.
_HOSTED_CHUNK = 16

Metrics = tuple[tuple[str, Metric], ...]
# For each traced learner, its phase 1 if that was run beforehand.
Pretrainings = tuple[Solution | None, ...]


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

    def known(self, learner: Any) -> Any:
        """The learner as each trial will build it, or None for the two that ignore phase 1."""
        if not isinstance(learner, Recipe):
            return learner
        baseline = learner.source in ("oracle", "supervised")
        return None if baseline else learner.build(self.problem, None, self.n)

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
        # A large trial gains nothing from a few others beside it, and must wait for the slowest.
        return 1 if size * _FEWEST_TOGETHER > _CPU_CHUNK_BYTES else _CPU_CHUNK_BYTES // size

    def check_fits(self, size: int, subject: str) -> None:
        if size > device_memory():
            raise ValueError(
                f"A trial with m={self.m:,} and n={self.n:,} does not fit. {subject} needs about "
                f"{size / 1e9:,.2f} GB, and each of the {len(local_devices())} devices has "
                f"{device_memory() / 1e9:,.2f} GB. Lower m, n or the dimension, or use fewer CPU "
                "devices (JAX_NUM_CPU_DEVICES=1)."
            )

    def compiler_options(self, count: int) -> dict[str, Any] | None:
        """No optimisation, if `count` trials are known to take seconds at most."""
        named = all(isinstance(own, Recipe) and own.source in LEARNERS for own in self.traced)
        brief = (
            named and self.problem.compiles_lightly and count * self.trial_bytes() < _BRIEF_BYTES
        )
        return light_options(0) if brief and on_cpu() else None

    def chunk_size(self, count: int) -> int:
        """Seeds a device, where there are `count` to run."""
        # One network's activations already fill a processor's cache.
        models = [model_of(self.known(own)) for own in self.traced]
        if on_cpu() and any(LossOptions(model).stochastic for model in models if model is not None):
            return 1
        hosted = len(self.traced) < len(self.learners)
        return min(self.default_chunk(count), _HOSTED_CHUNK if hosted else sys.maxsize)

    def lower(self, size: int, pretrainings: Pretrainings = ()) -> jax.stages.Lowered | None:
        """The program for `size` seeds in all, or None if every learner runs on the host."""
        arguments = self.problem, self.traced, np.zeros(size, np.uint32), pretrainings
        return self.function(local_devices()).lower(*arguments) if self.traced else None

    def collect(self, seeds: np.ndarray, results: tuple[Array, ...] | None) -> Chunk:
        """The program's results for these seeds, with the trials on the host among them."""
        parts = [[np.asarray(column)[: len(seeds)] for column in results or ()]]
        on_host = np.array([isinstance(learner, Hosted) for learner in self.learners])
        if not on_host.any():
            return Chunk(seeds, *parts[0])
        hosted = tuple(learner for learner in self.learners if isinstance(learner, Hosted))
        settings = self.draw(), (self.m, self.n), self.metrics, self.alike
        rows = [_one_seed(*settings, (self.problem, hosted), (seed, ())) for seed in seeds]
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
    lane: tuple[Array, Pretrainings],
) -> tuple[Array, Array, Array]:
    (problem, learners), (seed, pretrainings) = shared, lane
    drawn = draw(problem, *sizes, seed)
    trials = [
        learn(problem, own, drawn, seed, first)
        for own, first in zip_longest(learners, pretrainings)
    ]
    measured = measure(metrics, problem, list(zip(learners, trials, strict=True)), seed, alone)
    risks, statuses = zip(*((t.excess_risk, t.status) for t in trials), strict=True)
    return jnp.stack(risks), jnp.stack(statuses), measured


@functools.lru_cache(maxsize=32)
def _chunk_function(
    draw: Any,
    sizes: tuple[int, int],
    metrics: Metrics,
    alone: bool,
    devices: tuple[Any, ...],
    code: str,
) -> Any:
    def one_device(shared: Any, lanes: tuple[Array, Pretrainings]) -> tuple[Array, Array, Array]:
        one_seed = functools.partial(_one_seed, draw, sizes, metrics, alone, shared)
        return map_lanes(one_seed, lanes, len(lanes[0]))

    lanes = over_devices(one_device, devices)
    return jax.jit(
        lambda problem, learners, seeds, firsts=(): lanes((problem, learners), (seeds, firsts))
    )
