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
from jaxpretrain.sweeps.chunks import Cell
from jaxpretrain.sweeps.ledger import Ledger
from jaxpretrain.sweeps.planning import Planner
from jaxpretrain.sweeps.programs import MEMORY_SHARE, Programs, default_chunk
from jaxpretrain.sweeps.store import Store

_WAITING = "Waiting for the other hosts. If one has died, JAX aborts the rest within two minutes."
_KEPT = " Finished trials are kept: start them all again to carry on."

NewBar = Callable[[str, int], Callable[[int], None]]


def run_cells(
    cells: list[Cell], seeds: np.ndarray, chunk: int | None, store: Store | None, progress: bool
) -> list[Ledger]:
    """Each host takes an equal share of the missing seeds, and ends with every host's results."""
    order, hosts = np.argsort(seeds), jax.process_count()
    progress &= jax.process_index() == 0
    ledgers = [Ledger(seeds, order, len(cell.learners), len(cell.metrics)) for cell in cells]
    for index, ledger in enumerate(ledgers):
        for stored in store.chunks(index) if store else ():
            ledger.enter(stored)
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
        workers = _workers(cells, share, to_do, chunk, pool, new_bar) if to_run else []
        advance = new_bar(title, total)
        advance(total - to_run)
        kept = [store.writer(at, len(cells)) for at in range(len(cells))] if store else []
        writers = list(map(stack.enter_context, kept))
        for index, part, outcomes in stack.enter_context(contextlib.closing(interleaved(workers))):
            new = ledgers[index].enter(cells[index].collect(part, outcomes))
            if len(new.seeds) and store:
                writers[index](new)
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
) -> list[Iterator[schedule.Finished]]:
    """Each thread's part of the trials in `to_do` (seeds, cells). Refuses one that cannot fit."""
    wanted = {int(at): cells[at] for at in np.flatnonzero(to_do.any(axis=0))}
    planner, outcomes = Planner(list(wanted.values()), len(seeds)), {}
    advance = new_bar("Tracing", len(wanted))
    for index, cell in wanted.items():
        outcomes[index] = planner.outcomes(cell)
        advance(1)
    steps, devices = planner.plan.steps, local_devices()
    order = schedule.visits(planner.plan, outcomes)
    held = schedule.held_bytes(planner.plan, order)

    # A CPU device keeps about one core busy, so threads make up for too few devices.
    workers = max(1, core_count() // len(devices)) if on_cpu() else 1
    share = -(-len(seeds) // (workers * len(devices)))
    usual = min(cell.chunk_size(len(seeds)) for cell in wanted.values())
    size = chunk or default_chunk(steps, usual, share)
    brief = all(cell.is_brief(len(seeds)) for cell in wanted.values())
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
