"""Running the trials that a sweep still lacks."""

import contextlib

import jax
import numpy as np

from jaxpretrain.core.progress import progress_bar
from jaxpretrain.core.threads import one_blas_thread
from jaxpretrain.experiments.sweeps.chunks import Cell
from jaxpretrain.experiments.sweeps.ledger import Ledger
from jaxpretrain.experiments.sweeps.store import Store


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
    open_cells = [index for index, ledger in enumerate(ledgers) if len(ledger.missing())]

    # Compiled first, so that a trial too large for the memory is refused before any has run.
    programs = {}
    with progress_bar("Compiling", len(open_cells), progress) as advance:
        for index in open_cells:
            programs[index] = cells[index].compile(chunk, -(-len(seeds) // hosts))
            advance(1)

    total = len(cells) * len(seeds)
    with progress_bar("Trials", total, progress) as advance, one_blas_thread():
        advance(total - sum(len(ledger.missing()) for ledger in ledgers))
        for index, program in programs.items():
            ledger, left = ledgers[index], len(ledgers[index].missing())
            writer = store.writer(index) if store else contextlib.nullcontext(lambda _: None)
            with writer as keep:
                for finished in program.run(ledger.missing()[jax.process_index() :: hosts]):
                    keep(finished)
                    ledger.enter(finished)
                    advance(done := min(left, hosts * len(finished.seeds)))
                    left -= done
            ledger.share()
    return ledgers
