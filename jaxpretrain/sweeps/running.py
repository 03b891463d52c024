"""Running the trials that a sweep still lacks."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import one_blas_thread, thread_count
from jaxpretrain.sweeps.chunks import Cell, Chunk
from jaxpretrain.sweeps.ledger import Ledger
from jaxpretrain.sweeps.programs import Programs, start_compiling
from jaxpretrain.sweeps.sharing import groups, ignores_m
from jaxpretrain.sweeps.store import Store

_WAITING = "Waiting for the other hosts. If one has died, JAX aborts the rest within two minutes."
_KEPT = " Finished trials are kept: start them all again to carry on."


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
    missing = [ledger.missing() for ledger in ledgers]
    # The grid starts with m, so a cell differs from the one at its index modulo this in m alone.
    period = sum(cell.m == cells[0].m for cell in cells)
    own = [
        _own_learners(cell, index >= period and _can_copy(missing, index, period))
        for index, cell in enumerate(cells)
    ]
    reduced = [
        c._replace(learners=tuple(c.learners[at] for at in kept))
        for c, kept in zip(cells, own, strict=True)
    ]

    # Compiled first, so that a trial too large for the memory is refused before any has run.
    programs = _compile(reduced, missing, chunk, -(-len(seeds) // hosts), progress)
    shares = [
        seeds[np.isin(seeds, np.concatenate([missing[index] for index in program.cells]))][
            jax.process_index() :: hosts
        ]
        for program in programs
    ]
    to_run = sum(
        np.isin(share, missing[index]).sum()
        for p, share in zip(programs, shares, strict=True)
        for index in p.cells
    )
    # How far the other hosts have come is not known.
    title, total = ("Trials", len(cells) * len(seeds)) if hosts == 1 else ("Trials here", to_run)
    with progress_bar(title, int(total), progress) as advance, one_blas_thread():
        advance(int(total - to_run))
        for program, share in zip(programs, shares, strict=True):
            with contextlib.ExitStack() as stack:
                writers = {i: stack.enter_context(store.writer(i)) for i in program.cells if store}
                for index, found in program.run(share):
                    if len(own[index]) < len(cells[index].learners):
                        found = _completed(found, own[index], ledgers[index % period])
                    if len((new := ledgers[index].enter(found)).seeds) and store:
                        writers[index](new)
                    advance(len(new.seeds))
    if progress and hosts > 1:
        print(_WAITING + _KEPT * bool(store), file=sys.stderr)
    for ledger in ledgers:
        ledger.share()
    return ledgers


def _compile(
    cells: list[Cell], missing: list[np.ndarray], chunk: int | None, count: int, progress: bool
) -> list[Programs]:
    wanted = [
        (group, {i: cells[i] for i in group.uses if len(missing[i])}) for group in groups(cells)
    ]
    wanted = [pair for pair in wanted if pair[1]]
    programs = []
    bar = progress_bar("Compiling", len(wanted), progress)
    with bar as advance, ThreadPoolExecutor(thread_count()) as pool:
        for finish in [start_compiling(*pair, chunk, count, pool) for pair in wanted]:
            programs.append(finish())
            advance(1)
    return programs


def _can_copy(missing: list[np.ndarray], index: int, period: int) -> bool:
    """Whether this host will hold the first m's trials for the seeds that it runs in this cell."""
    fresh = all(np.array_equal(own, missing[0]) for own in missing)
    return jax.process_count() == 1 or fresh or not len(missing[index % period])


def _own_learners(cell: Cell, copies: bool) -> list[int]:
    """The places of the learners that a cell fits itself. It always fits one."""
    fitted = [at for at, own in enumerate(cell.learners) if not (copies and ignores_m(own, cell))]
    return fitted or [0]


def _completed(found: Chunk, places: list[int], donor: Ledger) -> Chunk:
    """The donor's trials for these seeds, with those that were found at their learners' places."""
    whole = donor.of_seeds(found.seeds)
    for column, part in zip(whole[1:], found[1:], strict=True):
        column[:, places] = part
    return whole._replace(risks=whole.risks.astype(found.risks.dtype))
