"""The order in which a chunk of seeds passes through the cells, and what it holds meanwhile."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxpretrain.core.struct import Array
from jaxpretrain.sweeps.plan import Plan
from jaxpretrain.sweeps.programs import Programs, result_bytes


class Visit(NamedTuple):
    """One cell's steps, the one that scores it, and those that no later cell needs."""

    cell: int
    steps: list[int]
    outcome: int | None
    spent: list[int]


class Finished(NamedTuple):
    """A cell's trials for some seeds: an array (seeds, values), or None if it is hosted."""

    cell: int
    seeds: np.ndarray
    outcomes: Any


def visits(plan: Plan, outcomes: dict[int, int | None]) -> list[Visit]:
    """The cells of one problem come together, so that its draws are soon given up."""
    needed = {cell: [] if at is None else plan.needed([at]) for cell, at in outcomes.items()}
    # A cell's first step draws its truth.
    order, later, found = sorted(needed, key=lambda cell: needed[cell][:1]), set[int](), []
    for cell in reversed(order):
        spent = [place for place in needed[cell] if place not in later]
        later.update(spent)
        found.append(Visit(cell, needed[cell], outcomes[cell], spent))
    return found[::-1]


def held_bytes(plan: Plan, order: Iterable[Visit]) -> int:
    """The most that one lane keeps from one cell for a later one."""
    held: dict[int, int] = {}
    most = 0
    for visit in order:
        held |= {place: result_bytes(plan.steps[place]) for place in visit.steps}
        for place in visit.spent:
            del held[place]
        most = max(most, sum(held.values()))
    return most


def run_chunks(
    programs: Programs,
    order: list[Visit],
    chunks: Iterable[tuple[np.ndarray, set[int]]],
    ahead: int,
) -> Iterator[Finished]:
    """Run each chunk of seeds through the cells that it names, `ahead` cells before it is read."""
    queue = collections.deque[Finished]()

    def read(keep: int) -> Iterator[Finished]:
        while len(queue) > keep:
            cell, seeds, values = queue.popleft()
            yield Finished(
                cell, seeds, None if values is None else np.asarray(values)[: len(seeds)]
            )

    for seeds, cells in chunks:
        lanes, results = programs.lanes(seeds), dict[int, list[Array]]()
        for visit in order:
            if visit.cell in cells:
                for place in visit.steps:
                    if not programs.of_step[place].ready:
                        yield from read(0)
                    if place not in results:
                        results[place] = programs.call(place, lanes, results)
                values = None if visit.outcome is None else results[visit.outcome][0]
                queue.append(Finished(visit.cell, seeds, values))
            for place in visit.spent:
                results.pop(place, None)
            # The next calls are queued before these are read, so devices never wait for Python.
            yield from read(ahead)
    yield from read(0)
