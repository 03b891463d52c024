"""Running the trials that a sweep still lacks."""

import contextlib
import operator
import sys

import jax
import numpy as np

from jaxpretrain.experiments.sweeps.chunks import Cell
from jaxpretrain.experiments.sweeps.ledger import Ledger
from jaxpretrain.experiments.sweeps.store import Store
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import in_threads, one_blas_thread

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
    open_cells = [index for index, ledger in enumerate(ledgers) if len(ledger.missing())]

    # Compiled first, so that a trial too large for the memory is refused before any has run.
    programs = {}
    with progress_bar("Compiling", len(open_cells), progress) as advance:
        # One cell compiles while the next is traced.
        lowered = (cells[index].lower(chunk, -(-len(seeds) // hosts)) for index in open_cells)
        for index, program in zip(open_cells, in_threads(operator.call, lowered), strict=True):
            programs[index] = program
            advance(1)

    shares = {index: ledgers[index].missing()[jax.process_index() :: hosts] for index in programs}
    to_run = sum(map(len, shares.values()))
    # How far the other hosts have come is not known.
    title, total = ("Trials", len(cells) * len(seeds)) if hosts == 1 else ("Trials here", to_run)
    with progress_bar(title, total, progress) as advance, one_blas_thread():
        advance(total - to_run)
        for index, program in programs.items():
            writer = store.writer(index) if store else contextlib.nullcontext(lambda _: None)
            with writer as keep:
                for finished in program.run(shares[index]):
                    keep(finished)
                    ledgers[index].enter(finished)
                    advance(len(finished.seeds))
    if progress and hosts > 1:
        print(_WAITING + _KEPT * bool(store), file=sys.stderr)
    for index in programs:
        ledgers[index].share()
    return ledgers
