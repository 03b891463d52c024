"""One cell of a sweep as a single program, to be timed or exported."""

from collections.abc import Callable, Sequence
from typing import Any

from jaxpretrain.core.devices import Device
from jaxpretrain.core.struct import Array
from jaxpretrain.problems import Problem
from jaxpretrain.sweeps.chunks import Cell
from jaxpretrain.sweeps.planning import Planner
from jaxpretrain.sweeps.programs import default_chunk, over_lanes, together


def chunk_of(cell: Cell, seeds: int, devices: Sequence[Device]) -> int:
    """The seeds that a sweep would give each device at a time."""
    planner, share = Planner([cell], seeds), -(-seeds // len(devices))
    planner.outcomes(cell)
    return min(share, default_chunk(planner.plan.steps, cell.chunk_size(seeds), share))


def cell_program(cell: Cell, devices: Sequence[Device]) -> Callable[..., list[Array]]:
    """From (problem, learners, seeds) to each learner's outcomes, by a sweep's own steps."""

    def run(problem: Problem, learners: tuple[Any, ...], seeds: Array) -> list[Array]:
        own = cell._replace(problem=problem, learners=learners)
        planner, results = Planner([own], len(seeds)), list[list[Array]]()
        outcomes = planner.outcomes(own)
        for step in planner.plan.steps:
            call = over_lanes(step.jaxpr, together(step, len(seeds) // len(devices)), devices)
            lanes = [seeds, *(leaf for at in step.inputs for leaf in results[at])]
            results.append(call(step.shared, lanes))
        return [results[at][0] for at in outcomes]

    return run
