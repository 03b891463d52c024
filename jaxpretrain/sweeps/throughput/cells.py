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
    planner.outcome(cell)
    return min(share, default_chunk(planner.plan.steps, cell.default_chunk(seeds), share))


def cell_program(cell: Cell, devices: Sequence[Device]) -> Callable[..., Array]:
    """From (problem, learner, seeds) to the outcomes, by a sweep's own steps."""

    def run(problem: Problem, learner: Any, seeds: Array) -> Array:
        own = cell._replace(problem=problem, learner=learner)
        planner, results = Planner([own], len(seeds)), list[list[Array]]()
        outcome = planner.outcome(own)
        for step in planner.plan.steps:
            call = over_lanes(step.jaxpr, together(step, len(seeds) // len(devices)), devices)
            lanes = [seeds, *(leaf for at in step.inputs for leaf in results[at])]
            results.append(call(step.shared, lanes))
        return results[outcome][0]

    return run
