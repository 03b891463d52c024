"""`jaxpretrain suggest`."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxpretrain.cli.common import start_jax
from jaxpretrain.cli.tables import (
    FORMATS,
    TARGET,
    Id,
    Labels,
    Request,
    Seed,
    TaskFlag,
    Unlabeled,
    table_command,
)
from jaxpretrain.storage.outputs import check_output


@table_command()
def suggest(
    table: Annotated[Path, typer.Argument(help=FORMATS)],
    target: Annotated[str, typer.Option(help=f"{TARGET} It may be empty throughout.")],
    count: Annotated[int, typer.Option(min=1, help="How many rows to pick.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    random: Annotated[
        bool, typer.Option("--random", help="Draw a fair sample, for `compare` and `estimate`.")
    ] = False,
    labels: Labels = None,
    identifier: Id = None,
    task: TaskFlag = None,
    unlabeled: Unlabeled = None,
    seed: Seed = 0,
    **reading: Any,
) -> None:
    """Pick the unlabeled rows that are most worth labeling next, or draw them at random."""
    start_jax()
    from jaxpretrain.experiments.labelling import suggest
    from jaxpretrain.io.label_files import may_hold_labels, write_label_file

    request = Request(table, target, labels or [], identifier, task, unlabeled, reading)
    cells, data, _ = request.source(few_labels=True)
    check_output(out, *request.inputs)
    if may_hold_labels(out, data.target):
        raise ValueError(f"{out} may hold labels that you typed. Name another file, or delete it.")
    if out.suffix.lower() in (".xlsx", ".parquet", ".pq", ".npz"):
        raise ValueError(f"`suggest` writes CSV. Pass --out {out.with_suffix('.csv')}.")
    if not random:
        print("Pretraining and choosing rows...", file=sys.stderr)
    places = suggest(
        data.frame,
        data.y,
        count,
        seed,
        task=data.task,
        column_kinds=data.kinds,
        random=random,
        embed=data.embed,
    )
    if reading["drop"] and table.suffix.lower() != ".npz":
        # Whoever labels the rows may need the columns that the model must not see.
        cells = dataclasses.replace(request, reading=reading | {"drop": None}).read()
    write_label_file(out, cells.cells.loc[data.frame.index[places]], data.target, random)
    if random:
        order, use = "drawn at random", "Label them from the top, and skip none."
    else:
        order = "the most useful first"
        use = "These rows are no random sample: `compare` and `estimate` need --random ones too."
    print(
        f"Wrote {count:,} row(s) to {out}, {order}. {use}\nFill in {data.target!r} in that file, "
        f"and pass it to each command from now on, as in:\n  "
        + request.command("fit", "--out", f"{table.stem}.model", labels=(out,))
    )
