"""`jaxpretrain estimate`."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxpretrain.cli import outputs
from jaxpretrain.cli.common import parse_list, print_table
from jaxpretrain.cli.tables import Request, Source, table_command
from jaxpretrain.storage.files import write_json

if TYPE_CHECKING:
    import pandas as pd

    from jaxpretrain.tables.labelling.mean import Figure, MeanEstimate
    from jaxpretrain.tables.reading.dataset import Dataset

FORMAT_VERSION = 1
_MOST_PRINTED_PAIRS, _MOST_PRINTED_ROWS = 15, 5
_OTHER_CLASSES = "(any other)"


@table_command()
def estimate(
    request: Request,
    out: Annotated[Path, typer.Option(help="The JSON file to write.")],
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
    bounds: Annotated[
        str | None,
        typer.Option(metavar="LOW,HIGH", help="The values that a skipped row's target can take."),
    ] = None,
    level: Annotated[float, typer.Option(help="Of the intervals.")] = 0.95,
    beyond_table: Annotated[
        bool, typer.Option("--beyond-table", help="For the population that the rows came from.")
    ] = False,
) -> None:
    """Estimate the target's mean, or each class's share, over all rows, from random labels."""
    limits: Any = bounds and tuple(parse_list("--bounds", bounds, float))
    with request.writing([out], outputs.ESTIMATE):
        source = request.source(one_class=True, design=[group, weight])
        flags = {"by": by, "group": group, "weight": weight}
        columns = {flag: name and source.column(name, f"--{flag}") for flag, name in flags.items()}
        with request.needing_random_labels(source):
            found = _estimate(source, columns, level, request.seed, beyond_table, limits)
        found.warnings.extend(source.labeled.warnings)
        data, sampling = source.data, source.labeled.sampling
        if data.classes and len(data.classes) == 1:
            found = _with_other_classes(found)
            data = dataclasses.replace(data, classes=[*data.classes, _OTHER_CLASSES])
        suggested = int((sampling.suggested & source.labeled.answered).sum())
        about = {
            "target": data.target,
            "rows": len(data.y),
            "beyond_table": beyond_table,
            "suggested_labels": suggested,
            "skipped_rows": int(source.in_data(sampling.skipped).sum()),
            "skipped_lines": _skipped_lines(source),
            "columns": columns,
        }
        summary = found.summary() | {"classes": data.classes, "notes": data.notes}
        write_json(out, {"format_version": FORMAT_VERSION, **about, **summary})

    over = "the population" if beyond_table else f"all {len(data.y):,} rows"
    basis = f"{found.labels:,} labels"
    basis += f" drawn at random and {suggested:,} suggested" if suggested else ""
    basis += f", in {sampling.strata.max() + 1} strata by draw" if sampling.strata.any() else ""
    basis += f", in groups by {columns['group']!r}" if group else ""
    basis += f", weighted by {columns['weight']!r}" if weight else ""
    print(f"\nOver {over}, with {100 * level:g}% intervals, from {basis}:")
    header = ["share of" if data.classes else "mean of", "with the model", "labels alone", "worth"]
    print_table(header, _rows(data, found))
    if columns["by"]:
        _print_subgroups(data, found, columns["by"], header)
    print(summary["assumption"], *(f"Warning: {text}" for text in found.warnings), sep="\n")
    _print_skipped(source)
    if lacking := max((part.lacking for part in found.by.values()), default=0):
        count = min(lacking, source.labeled.free.sum())
        print(f"To get every subgroup's figure, draw {count:,} rows, {request.how_to_draw(count)}")
    print(f"Wrote {out}")


def _estimate(
    source: Source,
    columns: dict[str, str | None],
    level: float,
    seed: int,
    beyond_table: bool,
    bounds: tuple[float, float] | None,
) -> "MeanEstimate":
    from jaxpretrain.tables.labelling import estimate_mean
    from jaxpretrain.tables.labelling.design import LEAST_LABELS
    from jaxpretrain.tables.partly_labeled import TooFewRandomLabels

    data, sampling = source.data, source.labeled.sampling
    if not source.labeled.answered.any():
        raise TooFewRandomLabels("An estimate", LEAST_LABELS, 0)
    return estimate_mean(
        data.frame,
        data.y,
        level,
        seed,
        task=data.task,
        beyond_table=beyond_table,
        column_kinds=data.fitted_kinds,
        by=_as_spelt(source, columns["by"]) if columns["by"] else None,
        groups=columns["group"] or None,
        weight=columns["weight"] or None,
        suggested=source.in_data(sampling.suggested),
        strata=source.in_data(sampling.strata),
        skipped=source.in_data(sampling.skipped),
        bounds=bounds,
        proxy=data.proxy,
    )


def _with_other_classes(found: "MeanEstimate") -> "MeanEstimate":
    """Where the labels are all of one class, the share of the rest is what one wants to know."""
    import numpy as np

    def completed(estimate: "Figure", low: "Figure", high: "Figure", whole: int = 1) -> Any:
        pairs = (estimate, estimate), (low, high), (high, low)
        return [np.r_[own, whole - other] for own, other in pairs]

    estimate, low, high = completed(found.estimate, found.low, found.high)
    return dataclasses.replace(
        found,
        estimate=estimate,
        low=low,
        high=high,
        labels_only=tuple(completed(*found.labels_only)),
        labels_worth=np.tile(found.labels_worth, 2),
        by={name: _with_other_classes(part) for name, part in found.by.items()},
        differences={
            pair: type(gap)(*completed(*gap, whole=0)) for pair, gap in found.differences.items()
        },
    )


def _skipped_lines(source: Source) -> list[int]:
    sampling = source.labeled.sampling
    return source.data.frame.index[source.in_data(sampling.skipped & ~sampling.stand_ins)].tolist()


def _print_skipped(source: Source) -> None:
    labeled = source.labeled
    if lines := _skipped_lines(source):
        listed = ", ".join(map(str, lines[:_MOST_PRINTED_ROWS]))
        more = " and others, which the JSON file lists" * (len(lines) > _MOST_PRINTED_ROWS)
        print(f"The skipped rows are on the table's line(s) {listed}{more}.")
    if deleted := labeled.sampling.stand_ins.sum():
        print(f"{deleted:,} skipped row(s) were deleted from a label file. Restore them there.")
    elif unlisted := source.in_data(labeled.sampling.skipped & ~labeled.listed).sum():
        print(
            f"{unlisted:,} of them are in none of these label files. They were deleted from one, "
            "or are in one that --labels does not name, or are new or edited rows that the draw "
            "would have taken. You can type their labels in the table."
        )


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
        return "too few labels"
    if not math.isfinite(high - low):
        return f"{estimate:{'.1%' if data.classes else ',.4g'}} (no bounds)"
    if data.classes:
        return f"{estimate:.1%} ({low:.1%} to {high:.1%})"
    digits = max(0, 1 - math.floor(math.log10(high - low or 1)))
    return "{:,.{d}f} ({:,.{d}f} to {:,.{d}f})".format(estimate, low, high, d=digits)
