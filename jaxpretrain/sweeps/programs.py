"""The compiled programs of a group of cells, and their run over chunks of seeds."""

import collections
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpretrain.core.data import Moments
from jaxpretrain.core.devices import local_devices
from jaxpretrain.core.struct import PyTree
from jaxpretrain.runtime.lanes import lane_sharding
from jaxpretrain.runtime.memory import device_memory, program_bytes
from jaxpretrain.runtime.threads import with_own_settings
from jaxpretrain.sweeps.chunks import Cell, Chunk
from jaxpretrain.sweeps.sharing import Group

# The most that a chunk may take. The next one is queued while it runs.
_MEMORY_SHARE = 0.45


class Programs(NamedTuple):
    """Each is None where there is nothing to compile. `size` counts the seeds of one call."""

    group: Group
    cells: dict[int, Cell]
    pretraining: Any
    compiled: dict[int, Any]
    size: int
    room_for_two: bool

    def run(self, seeds: np.ndarray) -> Iterator[tuple[int, Chunk]]:
        """Each cell's index, with a chunk of its trials."""
        queue = collections.deque[tuple[int, np.ndarray, Any]]()

        def oldest() -> tuple[int, Chunk]:
            index, part, results = queue.popleft()
            return index, self.cells[index].collect(part, results)

        problem = next(iter(self.cells.values())).problem
        for start in range(0, len(seeds), self.size):
            lanes = np.resize(part := seeds[start : start + self.size], self.size)
            firsts = self.pretraining and self.pretraining(problem, self.group.first_phases, lanes)
            for index, cell in self.cells.items():
                compiled, own = self.compiled[index], _picked(firsts, self.group.uses[index])
                queue.append(
                    (index, part, compiled and compiled(cell.problem, cell.traced, lanes, own))
                )
                # The next call is queued before this one is read, so devices never wait for Python.
                if len(queue) > self.room_for_two:
                    yield oldest()
        while queue:
            yield oldest()


def start_compiling(
    group: Group, cells: dict[int, Cell], chunk: int | None, count: int, pool: Executor
) -> Callable[[], Programs]:
    """Trace each program while the pool compiles the last. The result waits for all of them.

    A device takes `chunk` seeds at once, or fewer if the memory asks for it. `count` is how many
    seeds there are to run.
    """
    chunk = chunk or min(cell.chunk_size(count) for cell in cells.values())
    size, first = chunk * len(local_devices()), next(iter(cells.values()))

    def submit(cell: Cell, lowered: jax.stages.Lowered | None) -> Any:
        options = cell.compiler_options(count)
        return pool.submit(with_own_settings(lambda: lowered and lowered.compile(options)))

    pretraining, sharding = _lower_pretraining(group, first, size), lane_sharding(local_devices())
    shapes = pretraining and jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(
            leaf.shape, leaf.dtype, sharding=sharding, weak_type=leaf.weak_type
        ),
        pretraining.out_info,
    )
    futures = [submit(first, pretraining)] + [
        submit(cell, cell.lower(size, _picked(shapes, group.uses[index])))
        for index, cell in cells.items()
    ]

    def finish() -> Programs:
        programs = [future.result() for future in futures]
        most = max((program_bytes(program) for program in programs if program), default=0)
        if (excess := most / (_MEMORY_SHARE * device_memory())) > 1 and chunk > 1:
            return start_compiling(group, cells, max(1, int(chunk / excess)), count, pool)()
        first.check_fits(most, "It")
        compiled = dict(zip(cells, programs[1:], strict=True))
        return Programs(group, cells, programs[0], compiled, size, excess <= 1)

    return finish


def _lower_pretraining(group: Group, cell: Cell, size: int) -> jax.stages.Lowered | None:
    try:
        return group.lower(cell, size) if group.first_phases else None
    except Exception:
        # The model may need rows. A trial in its own cell finds that out, and names the remedy.
        if isinstance(
            cell.draw().eval_shape(cell.problem, cell.m, cell.n, np.uint32(0))[1], Moments
        ):
            return None
        raise


def _picked(pretrainings: PyTree, uses: tuple[int | None, ...]) -> tuple:
    return tuple(None if at is None else pretrainings[at] for at in uses) if pretrainings else ()
