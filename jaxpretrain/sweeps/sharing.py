"""Work that several cells of a sweep have in common, so that it is done once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpretrain.core.devices import local_devices
from jaxpretrain.core.settings import same_settings
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array
from jaxpretrain.learners.base import SupportsPretraining, has_two_steps, model_of
from jaxpretrain.models import Raw
from jaxpretrain.problems import Problem
from jaxpretrain.runtime.lanes import lane_sharding, map_lanes, over_devices
from jaxpretrain.storage.fingerprint import code_of
from jaxpretrain.sweeps.chunks import Cell
from jaxpretrain.sweeps.trials import Recipe, is_traceable, pretrain


class Group(NamedTuple):
    """Cells with one problem and one m, and the distinct first phases that they use.

    Attributes:
        uses: for each cell's index, and each of its traced learners, a place in `first_phases`; or
            None for a learner that is fitted within its cell.
        first_phases: one learner for each.
    """

    uses: dict[int, tuple[int | None, ...]]
    first_phases: tuple[SupportsPretraining, ...] = ()

    def lower(self, cell: Cell, size: int) -> jax.stages.Lowered:
        """The program from (problem, first_phases, seeds) to their solutions, for `size` seeds."""
        devices, code = tuple(local_devices()), code_of(self.first_phases)
        function = _pretraining_function(cell.draw(), cell.m, cell.n, devices, code)
        return function.lower(cell.problem, self.first_phases, np.zeros(size, np.uint32))


def groups(cells: Sequence[Cell]) -> list[Group]:
    """Every cell in one group. A cell that shares no pretraining has a group to itself."""
    alike: list[list[int]] = []
    for index, cell in enumerate(cells):
        others = (own for own in alike if _same_unlabeled_rows(cells[own[0]], cell))
        if (found := next(others, None)) is None:
            alike.append(found := [])
        found.append(index)
    return [group for indices in alike for group in _share(cells, indices)]


def _same_unlabeled_rows(first: Cell, second: Cell) -> bool:
    return first.m == second.m and same_settings(first.problem, second.problem)


def _share(cells: Sequence[Cell], indices: list[int]) -> list[Group]:
    distinct: list[SupportsPretraining] = []

    def place(learner: SupportsPretraining | None) -> int | None:
        if learner is None:
            return None
        for at, other in enumerate(distinct):
            if same_settings(other.first_phase, learner.first_phase):
                return at
        distinct.append(learner)
        return len(distinct) - 1

    uses = {i: tuple(place(_pretrainer(own, cells[i])) for own in cells[i].traced) for i in indices}
    if sum(at is not None for own in uses.values() for at in own) == len(distinct):
        return [Group({index: ()}) for index in indices]
    return [Group(uses, tuple(distinct))]


def _pretrainer(learner: Any, cell: Cell) -> SupportsPretraining | None:
    """The learner as it will be built, if it has a first phase that is worth sharing."""
    learner = cell.known(learner)
    trivial = isinstance(model_of(learner), Raw)
    return learner if is_traceable(learner) and has_two_steps(learner) and not trivial else None


@functools.lru_cache(maxsize=64)
def _pretraining_function(draw: Callable, m: int, n: int, devices: tuple, code: str) -> Any:
    def one_device(shared: tuple[Problem, tuple], seeds: Array) -> tuple[Solution, ...]:
        def one_seed(seed: Array) -> tuple[Solution, ...]:
            drawn = draw(shared[0], m, n, seed)
            return tuple(pretrain(learner, drawn, seed) for learner in shared[1])

        return map_lanes(one_seed, seeds, len(seeds))

    lanes = over_devices(one_device, devices)
    return jax.jit(
        lambda problem, learners, seeds: lanes((problem, learners), seeds),
        out_shardings=lane_sharding(devices),
    )


def ignores_m(learner: Any, cell: Cell) -> bool:
    """Whether a learner never reads the unlabeled rows, so that one m's trials serve every m."""
    if cell.metrics or not isinstance(learner, Recipe):
        return False
    known_oracle = learner.source == "oracle" and type(cell.problem).oracle is Problem.oracle
    return known_oracle or learner.source == "supervised"
