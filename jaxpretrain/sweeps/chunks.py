"""Many trials at once: vmapped over seeds, in chunks that bound memory, on every device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.devices import over_devices
from jaxpretrain.core.lapack import one_blas_thread
from jaxpretrain.core.struct import Array
from jaxpretrain.problems import Problem
from jaxpretrain.sweeps.trials import draw, learn

# Bytes of drawn data on one device at a time. A CPU is fastest when a chunk stays in its cache.
_CHUNK_BYTES = {"cpu": 2**22}
_ACCELERATOR_CHUNK_BYTES = 2**28
_LEAST_TRIAL_BYTES = 2**14


def default_chunk(problem: Problem, m: int, n: int) -> int:
    """Seeds a device. It does not depend on the number of seeds, so more seeds compile nothing."""
    shapes = jax.tree.leaves(_draw.eval_shape(problem, m, n, np.uint32(0)))
    size = sum(shape.size * shape.dtype.itemsize for shape in shapes)
    # Baselines may form a matrix of n by n.
    size += 4 * n * min(n, 1024) + _LEAST_TRIAL_BYTES
    return max(1, _CHUNK_BYTES.get(jax.default_backend(), _ACCELERATOR_CHUNK_BYTES) // size)


def run_cell(
    problem: Problem,
    learners: tuple[Any, ...],
    m: int,
    n: int,
    seeds: np.ndarray,
    chunk: int | None,
    advance: Callable[[int], None],
) -> tuple[np.ndarray, np.ndarray]:
    """Excess risks and statuses, both (seeds, learners)."""
    size = (chunk or default_chunk(problem, m, n)) * jax.local_device_count()
    risks = np.empty((len(seeds), len(learners)))
    statuses = np.empty(risks.shape, np.int8)

    def launch(start: int) -> tuple[Array, Array]:
        return _run_chunk(problem, learners, np.resize(seeds[start : start + size], size), m, n)

    with one_blas_thread():
        running = launch(0)
        for start in range(0, len(seeds), size):
            # The next chunk is queued before this one is read, so devices never wait for Python.
            finished, stop = running, min(start + size, len(seeds))
            if stop < len(seeds):
                running = launch(stop)
            risk, status = (np.asarray(column)[: stop - start] for column in finished)
            risks[start:stop], statuses[start:stop] = risk, status
            advance(stop - start)
    return risks, statuses


_draw = jax.jit(draw, static_argnums=(1, 2))


@jax.jit(static_argnums=(3, 4))
def _run_chunk(
    problem: Problem, learners: tuple[Any, ...], seeds: Array, m: int, n: int
) -> tuple[Array, Array]:
    def one_seed(shared: tuple[Problem, tuple[Any, ...]], seed: Array) -> tuple[Array, Array]:
        problem, learners = shared
        drawn = _draw(problem, m, n, seed)
        trials = [learn(problem, learner, drawn, seed) for learner in learners]
        return jnp.stack([t.excess_risk for t in trials]), jnp.stack([t.status for t in trials])

    return over_devices(jax.vmap(one_seed, (None, 0)))((problem, learners), seeds)
