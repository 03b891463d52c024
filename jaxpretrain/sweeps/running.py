"""Running the trials that a sweep still lacks."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

import jax
import numpy as np

from jaxpretrain.core.devices import local_devices, on_cpu
from jaxpretrain.runtime.memory import device_memory
from jaxpretrain.runtime.progress import progress_bars
from jaxpretrain.runtime.threads import core_count, interleaved, one_blas_thread, thread_count
from jaxpretrain.sweeps import schedule
from jaxpretrain.sweeps.chunks import Cell, Chunk, are_brief, usual_chunk
from jaxpretrain.sweeps.ledger import Ledger
from jaxpretrain.sweeps.metrics import Lacks, Outcome, check_suited
from jaxpretrain.sweeps.planning import Planner
from jaxpretrain.sweeps.programs import MEMORY_SHARE, Programs, default_chunk
from jaxpretrain.sweeps.store import Store

_WAITING = "Waiting for the other hosts. If one has died, JAX aborts the rest within two minutes."
_KEPT = " Finished trials are kept: start them all again to carry on."

NewBar = Callable[[str, int], Callable[[int], None]]


class _Suitability:
    """Refuses a metric as soon as every cell is known to lack what it reads."""

    def __init__(self, cells: list[Cell]) -> None:
        self._cells, self._lacks = cells, dict[int, Lacks]()

    def note(self, cell: int, outcome: Outcome) -> None:
        new = cell not in self._lacks
        self._lacks[cell] = outcome.lacks
        if new and len(self._lacks) == len(self._cells):
            check_suited(self._cells[0].metrics, self._lacks.values())


def run_cells(
    cells: list[Cell], seeds: np.ndarray, chunk: int | None, store: Store | None, progress: bool
) -> list[Ledger]:
    """Each host takes an equal share of the missing seeds, and ends with every host's results."""
    order, hosts = np.argsort(seeds), jax.process_count()
    progress &= jax.process_index() == 0
    ledgers = [Ledger(seeds, order, len(cell.metrics)) for cell in cells]
    for ledger, stored in zip(ledgers, store.stored() if store else [[]] * len(cells), strict=True):
        for finished in stored:
            ledger.enter(finished)
        ledger.share()
    to_do = np.stack([ledger.to_do() for ledger in ledgers], axis=1)
    own = np.flatnonzero(to_do.any(axis=1))[jax.process_index() :: hosts]
    share, to_do = seeds[own], to_do[own]
    # How far the other hosts have come is not known.
    to_run = int(to_do.sum())
    title, total = ("Trials", len(cells) * len(seeds)) if hosts == 1 else ("Trials here", to_run)

    with contextlib.ExitStack() as stack:
        pool = ThreadPoolExecutor(thread_count())
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        new_bar = stack.enter_context(progress_bars(progress))
        stack.enter_context(one_blas_thread())
        suits = _Suitability(cells)
        workers = _workers(cells, share, to_do, chunk, pool, new_bar, suits) if to_run else []
        advance = new_bar(title, total)
        advance(total - to_run)
        keep = stack.enter_context(store.writer()) if store else None
        for index, part, values in stack.enter_context(contextlib.closing(interleaved(workers))):
            if values is None:
                part = ledgers[index].missing(part)
                outcomes = cells[index].on_host(part)
                suits.note(index, outcomes[0])
                values = np.asarray([own.values for own in outcomes])
            new = ledgers[index].enter(Chunk.of(part, values))
            if len(new.seeds) and keep:
                keep(index, new)
            advance(len(new.seeds))
    if progress and hosts > 1:
        print(_WAITING + _KEPT * bool(store), file=sys.stderr)
    for ledger in ledgers:
        ledger.share()
    return ledgers


def _workers(
    cells: list[Cell],
    seeds: np.ndarray,
    to_do: np.ndarray,
    chunk: int | None,
    pool: Executor,
    new_bar: NewBar,
    suits: _Suitability,
) -> list[Iterator[schedule.Finished]]:
    """Each thread's part of the trials in `to_do` (seeds, cells). Refuses one that cannot fit."""
    wanted = {int(at): cells[at] for at in np.flatnonzero(to_do.any(axis=0))}
    planner, outcomes = Planner(list(wanted.values()), len(seeds)), dict[int, int | None]()
    advance = new_bar("Tracing", len(wanted))
    for index, cell in wanted.items():
        outcomes[index] = at = None if cell.hosted else planner.outcome(cell)
        if at is not None:
            suits.note(index, planner.plan.steps[at].shapes)
        advance(1)
    steps, devices = planner.plan.steps, local_devices()
    order = schedule.visits(planner.plan, outcomes)
    held = schedule.held_bytes(planner.plan, order)

    # A CPU device keeps about one core busy, so threads make up for too few devices.
    workers = max(1, core_count() // len(devices)) if on_cpu() else 1
    share = -(-len(seeds) // (workers * len(devices)))
    usual = usual_chunk(wanted.values(), len(seeds))
    size = chunk or default_chunk(steps, usual, share)
    brief = are_brief(wanted.values(), len(seeds))
    while True:
        done = new_bar("Compiling", len({step.jaxpr for step in steps}))
        programs = Programs(steps, size, bool(chunk), devices, brief, pool, done)
        needed = programs.bytes_needed(held, workers)
        room = MEMORY_SHARE * device_memory() / max(needed, 1)
        if room >= workers or size == 1:
            break
        size = max(1, int(size * room / workers))
    max(wanted.values(), key=lambda cell: (cell.m, cell.n)).check_fits(needed, "It")

    width = size * len(devices)
    workers = max(1, min(workers, int(room), -(-len(seeds) // width)))

    def chunks(worker: int) -> Iterator[tuple[np.ndarray, set[int]]]:
        for start in range(worker * width, len(seeds), workers * width):
            lacking = np.flatnonzero(to_do[start : start + width].any(axis=0))
            yield seeds[start : start + width], set(lacking.tolist())

    ahead = int(room >= workers)
    return [schedule.run_chunks(programs, order, chunks(at), ahead) for at in range(workers)]
