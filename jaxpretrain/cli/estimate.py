"""`jaxpretrain estimate`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxpretrain.cli.common import print_table, start_jax
from jaxpretrain.cli.tables import (
    FORMATS,
    TARGET,
    Id,
    Labels,
    Request,
    Seed,
    Source,
    TaskFlag,
    Unlabeled,
    table_command,
)
from jaxpretrain.storage.outputs import check_output

if TYPE_CHECKING:
    import pandas as pd

    from jaxpretrain.experiments.labelling.mean import Figure, MeanEstimate
    from jaxpretrain.io.features import Dataset

FORMAT_VERSION = 1
_MOST_PRINTED_PAIRS = 15


@table_command()
def estimate(
    table: Annotated[Path, typer.Argument(help=FORMATS)],
    target: Annotated[str, typer.Option(help=TARGET)],
    out: Annotated[Path, typer.Option(help="The JSON file to write.")],
    labels: Labels = None,
    identifier: Id = None,
    by: Annotated[
        str | None,
        typer.Option(help="A column: estimate for each of its values, and compare them."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="A column, such as the site, by which labels were drawn.")
    ] = None,
    weight: Annotated[
        str | None, typer.Option(help="A column with 1 over each label's chance of being drawn.")
    ] = None,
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
    request = Request(table, target, labels or [], identifier, task, unlabeled, reading)
    source = request.source()
    check_output(out, *request.inputs)
    from jaxpretrain.experiments.labelling import estimate_mean
    from jaxpretrain.storage.files import write_json

    data = source.data
    by = by and source.column(by, "--by")
    group = group and source.column(group, "--group")
    weight = weight and source.column(weight, "--weight")
    with request.needing_random_labels():
        found = estimate_mean(
            data.frame,
            data.y,
            level,
            seed,
            task=data.task,
            beyond_table=beyond_table,
            column_kinds=data.kinds,
            by=_as_spelt(source, by) if by else None,
            groups=group or None,
            weight=weight or None,
            suggested=source.suggested,
            embed=data.embed,
        )
    summary = found.summary() | {"classes": data.classes}
    suggested = 0 if source.suggested is None else len(source.suggested)
    about = {
        "target": data.target,
        "rows": len(data.y),
        "beyond_table": beyond_table,
        "suggested_labels": suggested,
        "columns": {"by": by, "group": group, "weight": weight},
    }
    write_json(out, {"format_version": FORMAT_VERSION, **about, **summary, "notes": data.notes})

    over = "the population" if beyond_table else f"all {len(data.y):,} rows"
    basis = f"{found.labels:,} labels"
    basis += f" drawn at random and {suggested:,} suggested" if suggested else ""
    basis += f", in groups by {group!r}" if group else ""
    basis += f", weighted by {weight!r}" if weight else ""
    print(f"\nOver {over}, with {100 * level:g}% intervals, from {basis}:")
    header = ["share of" if data.classes else "mean of", "with the model", "labels alone", "worth"]
    print_table(header, _rows(data, found))
    if by:
        _print_subgroups(data, found, by, header)
    print(summary["assumption"], *(f"Warning: {text}" for text in found.warnings), sep="\n")
    print(f"Wrote {out}")


def _as_spelt(source: Source, name: str) -> "pd.Series":
    """A column with each value in its first spelling, where the dataset holds it in lower case."""
    typed = source.data.frame[name]
    if typed.dtype.kind in "iufmM":
        return typed
    return source.table.words(name)[typed.index].groupby(typed, observed=True).transform("first")


def _print_subgroups(data: "Dataset", found: "MeanEstimate", by: str, header: list[str]) -> None:
    print()
    print_table(
        [by, "labels", *header],
        [[name, part.labels, *row] for name, part in found.by.items() for row in _rows(data, part)],
    )
    if len(found.differences) > _MOST_PRINTED_PAIRS:
        print(f"The file holds the differences of all {len(found.differences):,} pairs.")
    elif found.differences:
        print("\nDifferences, each with its own interval (not adjusted for their number):")
        print_table(
            [by, header[0], "difference"],
            [
                [f"{first} minus {second}", name, _span(data, *ends)]
                for (first, second), gap in found.differences.items()
                for name, *ends in _by_class(data, *gap)
            ],
        )


def _rows(data: "Dataset", found: "MeanEstimate") -> list[list[str]]:
    figures = found.estimate, found.low, found.high, *found.labels_only, found.labels_worth
    return [
        [
            name,
            _span(data, *row[:3]),
            _span(data, *row[3:6]),
            f"{row[6]:,.0f} labels" if math.isfinite(row[6]) else "",
        ]
        for name, *row in _by_class(data, *figures)
    ]


def _by_class(data: "Dataset", *figures: "Figure") -> Iterator[tuple[Any, ...]]:
    import numpy as np

    return zip(data.classes or [data.target], *map(np.atleast_1d, figures), strict=True)


def _span(data: "Dataset", estimate: float, low: float, high: float) -> str:
    if math.isnan(estimate):
        return "no random label"
    if not math.isfinite(high - low):
        return f"{estimate:{'.1%' if data.classes else ',.4g'}} (no bounds)"
    if data.classes:
        return f"{estimate:.1%} ({low:.1%} to {high:.1%})"
    digits = max(0, 1 - math.floor(math.log10(high - low or 1)))
    return "{:,.{d}f} ({:,.{d}f} to {:,.{d}f})".format(estimate, low, high, d=digits)
