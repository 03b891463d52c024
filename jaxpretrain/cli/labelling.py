"""`jaxpretrain suggest`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxpretrain.cli import scoring
from jaxpretrain.cli.tables import TARGET, Request, Source, table_command
from jaxpretrain.storage.outputs import Writer

if TYPE_CHECKING:
    import numpy as np

    from jaxpretrain.tables.held_out import Refits


@table_command()
def suggest(
    request: Request,
    target: Annotated[str, typer.Option(help=f"{TARGET} It may be empty throughout.")],
    count: Annotated[int, typer.Option(min=1, help="How many rows to pick.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    random: Annotated[
        bool, typer.Option("--random", help="Draw a fair sample, for `compare` and `estimate`.")
    ] = False,
    new_rows: Annotated[
        bool, typer.Option("--new-rows", help="With --random: from the rows added since a draw.")
    ] = False,
    recheck: Annotated[
        bool, typer.Option("--recheck", help="Pick the labels that the others contradict most.")
    ] = False,
    group: scoring.Group = None,
) -> None:
    """Pick the rows that are most worth labeling or rechecking, or draw some at random."""
    if recheck and random:
        raise ValueError("--recheck picks labeled rows, and --random unlabeled ones. Pass one.")
    if out.suffix.lower() in (".xlsx", ".parquet", ".pq", ".npz"):
        raise ValueError(f"`suggest` writes CSV. Pass --out {out.with_suffix('.csv')}.")
    if new_rows and not random:
        raise ValueError("--new-rows is for a random draw. Add --random.")
    writer = Writer("suggest", lambda path: request.label_files().is_unfilled(path))
    with request.writing([out], writer):
        source = request.source(to_label=True, design=[group])
        group = group and source.column(group, "--group")
        records, doubts = None, None
        if random:
            rows, records = _draw(request, source, count, new_rows, out)
        else:
            refits, rows, doubts = _choose(source, count, request.seed, recheck)
        # Whoever labels the rows may need the columns that the model must not see.
        source.labeled.files.write(out, request.undropped or source.table, rows, records, doubts)
    if not random and refits.data.labeled.any():
        scored = scoring.measure(request, source, refits, group, rounds=True)
        scoring.print_score(source, scored, bool(group), full=False)
    if recheck:
        order = "the most doubtful first"
        use = "An answer replaces the row's earlier label, and an empty cell keeps it."
    elif random:
        order = "drawn at random"
        use = "Label them from the top: each one that is skipped widens an estimate's interval."
    else:
        order = "the most useful first"
        use = "These rows are no random sample: `compare` and `estimate` need --random ones too."
    grouping = ["--group", group] if group else []
    print(
        f"Wrote {len(rows):,} row(s) to {out}, {order}. {use}\nFill in {source.data.target!r} in "
        f"that file, and pass it to each command from now on, as in:\n  "
        + request.command("fit", *grouping, "--out", f"{request.table.stem}.model", labels=(out,))
    )


def _choose(
    source: Source, count: int, seed: int, recheck: bool
) -> tuple["Refits", "np.ndarray", tuple[list, list] | None]:
    """Phase 1, the rows' positions in the table, and for a recheck their two labels."""
    from jaxpretrain.tables.labelling import active_learning, rechecking

    data, labels, labeled = source.data, scoring.labels_of(source), source.labeled
    if recheck:
        among = rechecking.open_to_recheck(labels, count, source.in_data(labeled.rechecked))
    else:
        among = active_learning.open_to_label(labels, count, source.in_data(labeled.listed))
    print("Pretraining and choosing rows...", file=sys.stderr)
    refits, doubts = scoring.refits_of(source, labels, seed), None
    if recheck:
        places, likelier, _ = rechecking.doubts_of(refits, among, count, seed)
        spelt = [
            data.classes[int(own)] if data.classes else float(f"{own:.5g}") for own in likelier
        ]
        doubts = source.table.cells[data.target][data.frame.index[places]].tolist(), spelt
    else:
        places = active_learning.choose(refits, among, count, seed)
    return refits, source.table.cells.index.get_indexer(data.frame.index[places]), doubts


def _draw(
    request: Request, source: Source, count: int, new_rows: bool, out: Path
) -> tuple["np.ndarray", list[str]]:
    import numpy as np

    from jaxpretrain.tables.label_files.draws import draw_rows

    labeled, folder = source.labeled, request.table.parent
    among = np.ones(len(labeled.free), bool)
    if new_rows:
        among, lacking = labeled.new_rows()
        among = among if lacking else labeled.sampling.strata > 0
        if not among.any():
            raise ValueError(
                "--new-rows finds no row that is newer than a draw. Pass the earlier draw's file "
                "with --labels, or leave the flag out."
            )
    # A row with no feature and no label is in no estimate.
    held = ~labeled.free & ~labeled.sampling.suggested
    held |= ~source.table.cells.index.isin(source.data.frame.index)
    beside = labeled.files.drawn_beside([out.parent, folder], [out, *request.label_paths])
    for path, rows in beside.items():
        print(
            f"Left out the rows of {path}, an earlier draw. Pass it with --labels once filled in."
        )
        held[rows] = True
    # Each file gets its own order, so that two in different folders are not the same draw.
    name = f"{request.seed} {os.path.relpath(out, folder)}"
    return draw_rows(labeled.files.keys, among, held, ~labeled.free, count, name)
