"""`jaxpretrain suggest` and `estimate`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxpretrain.cli.common import print_table, start_jax
from jaxpretrain.cli.tables import (
    FORMATS,
    TARGET,
    Seed,
    TaskFlag,
    Unlabeled,
    check_output,
    dataset_of,
    read_flagged,
    table_command,
)

FORMAT_VERSION = 1


@table_command()
def suggest(
    table: Annotated[Path, typer.Argument(help=FORMATS)],
    target: Annotated[str, typer.Option(help=f"{TARGET} It may be empty throughout.")],
    count: Annotated[int, typer.Option(min=1, help="How many rows to pick.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    task: TaskFlag = None,
    unlabeled: Unlabeled = None,
    seed: Seed = 0,
    **reading: Any,
) -> None:
    """Pick the unlabeled rows that are most worth labeling next."""
    start_jax()
    cells = read_flagged(table, **reading)
    data = dataset_of(cells, target, task, unlabeled, few_labels=True)
    check_output(out, table)
    _refuse_to_erase(out, data.target)
    from jaxpretrain.experiments.labelling import suggest
    from jaxpretrain.storage.files import write_csv

    print("Pretraining and choosing rows...", file=sys.stderr)
    places = suggest(data.frame, data.y, count, seed, task=data.task, column_kinds=data.kinds)
    lines = data.frame.index[places]
    if reading["drop"] and table.suffix.lower() != ".npz":
        # Whoever labels the rows may need the columns that the model must not see.
        reading["drop"] = None
        cells = read_flagged(table, **reading)
    rows = cells.cells.loc[lines].assign(**{data.target: ""})
    rows = rows.rename(columns={"line": "line (as given)"})
    write_csv(out, rows.reset_index(names="line"))
    print(
        f"Wrote {count:,} row(s) to {out}, the most useful first. Fill in {data.target!r} on those "
        f"lines of {table}.\nThese rows are no random sample. They serve `fit`; leave their labels "
        "out of `estimate` and `compare`."
    )


def _refuse_to_erase(out: Path, target: str) -> None:
    """An earlier batch may have been filled in, and saved again in any way."""
    if not out.exists():
        return
    try:
        earlier = read_flagged(out)
        empty = earlier.words(earlier.require(target, "--target")).isna().all()
    except ValueError:
        empty = False
    if not empty:
        raise ValueError(f"{out} may hold labels that you typed. Name another file, or delete it.")


@table_command()
def estimate(
    table: Annotated[Path, typer.Argument(help=FORMATS)],
    target: Annotated[str, typer.Option(help=TARGET)],
    out: Annotated[Path, typer.Option(help="The JSON file to write.")],
    level: Annotated[float, typer.Option(help="Of the intervals.")] = 0.95,
    beyond_table: Annotated[
        bool, typer.Option("--beyond-table", help="For the population that the rows came from.")
    ] = False,
    task: TaskFlag = None,
    unlabeled: Unlabeled = None,
    seed: Seed = 0,
    **reading: Any,
) -> None:
    """Estimate the target's mean, or each class's share, over all rows, from random labels."""
    start_jax()
    data = dataset_of(read_flagged(table, **reading), target, task, unlabeled)
    check_output(out, table)
    import numpy as np

    from jaxpretrain.experiments.labelling import estimate_mean
    from jaxpretrain.storage.files import write_json

    settings: dict[str, Any] = {"beyond_table": beyond_table, "column_kinds": data.kinds}
    found = estimate_mean(data.frame, data.y, level, seed, task=data.task, **settings)
    summary = found.summary() | {"classes": data.classes}
    about = {"target": data.target, "rows": len(data.y), "beyond_table": beyond_table}
    write_json(out, {"format_version": FORMAT_VERSION, **about, **summary, "notes": data.notes})

    def span(estimate: float, low: float, high: float) -> str:
        if data.classes:
            return f"{estimate:.1%} ({low:.1%} to {high:.1%})"
        digits = max(0, 1 - int(np.floor(np.log10(high - low or 1))))
        return "{:,.{d}f} ({:,.{d}f} to {:,.{d}f})".format(estimate, low, high, d=digits)

    figures = found.estimate, found.low, found.high, *found.labels_only, found.labels_worth
    lines = zip(data.classes or [data.target], *map(np.atleast_1d, figures), strict=True)
    over = "the population" if beyond_table else f"all {len(data.y):,} rows"
    print(f"\nOver {over}, with {100 * level:g}% intervals, from {found.labels:,} labels:")
    print_table(
        ["share of" if data.classes else "mean of", "with the model", "labels alone", "worth"],
        [[name, span(*row[:3]), span(*row[3:6]), f"{row[6]:,.0f} labels"] for name, *row in lines],
    )
    print(summary["assumption"], *(f"Warning: {text}" for text in found.warnings), sep="\n")
    print(f"Wrote {out}")
