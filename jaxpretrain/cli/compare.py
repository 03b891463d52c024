"""`jaxpretrain compare`."""

import dataclasses
import enum
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxpretrain import io
from jaxpretrain.cli import outputs
from jaxpretrain.cli.common import parse_list, print_table, whole_number
from jaxpretrain.cli.tables import FORMATS, TARGET, Request, table_command

if TYPE_CHECKING:
    from jaxpretrain.tables.comparison import Comparison
    from jaxpretrain.tables.reading.table import Table


class Example(enum.StrEnum):
    digits = "digits"


@table_command()
def compare(
    request: Request,
    out: Annotated[Path, typer.Option(help="The folder for report.html and summary.json.")],
    table: Annotated[Path | None, typer.Argument(help=FORMATS)] = None,
    target: Annotated[str | None, typer.Option(help=TARGET)] = None,
    example: Annotated[Example | None, typer.Option(help="Data in place of a table.")] = None,
    budgets: Annotated[
        str | None, typer.Option(help="Numbers of labels, such as 20,50,100.")
    ] = None,
    draws: Annotated[int, typer.Option(help="Draws of labels at each budget.")] = 9,
    metric: Annotated[
        str | None,
        typer.Option(help="The verdict's: accuracy, balanced-accuracy, auc, log-loss, r2 or mae."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="A column, such as the subject, whose rows stay together.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="A column of dates or numbers: test on later rows.")
    ] = None,
    baselines: Annotated[
        str | None, typer.Option(help="Run only these, such as linear,ExtraTrees.")
    ] = None,
) -> None:
    """Measure whether pretraining helps on a table, and how many labels it saves."""
    if (table is None) == (example is None) or (table is None) != (target is None):
        raise ValueError("Give a TABLE with --target COLUMN, or --example digits alone.")
    sizes = None if budgets is None else parse_list("--budgets", budgets, whole_number)
    request = dataclasses.replace(request, target=target or "digit")
    written = [out / name for name in ("report.html", "summary.json", "curves.png")]
    with request.writing(written, outputs.COMPARE):
        cells = _digits() if table is None else request.read()
        if group:
            cells.notes.append(f"Column {group!r} groups the rows, and is no feature.")
        source = request.source(cells, design=[group])
        data, untested = source.data, source.in_data(source.labeled.train_only())
        if skipped := source.labeled.sampling.skipped.sum():
            data.notes.append(f"The scores are of rows that get a label: {skipped:,} were skipped.")
            print(data.notes[-1])
        from jaxpretrain.tables.comparison import compare

        with request.needing_random_labels(source):
            result = compare(
                data.frame,
                data.y,
                task=data.task,
                budgets=sizes,
                draws=draws,
                seed=request.seed,
                metric=metric and metric.lower().replace("_", "-"),
                groups=group and source.column(group, "--group"),
                time=time and source.column(time, "--time"),
                baselines=None if baselines is None else parse_list("--baselines", baselines, str),
                column_kinds=data.kinds,
                suggested=untested if untested.any() else None,
                embed=data.embed,
                proxy=data.proxy,
            )
        result.warnings.extend(source.labeled.warnings)
        if data.classes is not None:
            import numpy as np

            result = dataclasses.replace(
                result,
                picture_labels=np.array(data.classes)[result.picture_labels.astype(int)],
                class_counts=dict(zip(data.classes, result.class_counts.values(), strict=True)),
            )
        title = f"{data.target} in {table.name if table else 'the digits example'}"
        command = shlex.join(["jaxpretrain", *sys.argv[1:]])
        io.save_comparison(result, out, title=title, notes=data.notes, command=command)
    _print(result)
    print(f"Wrote report.html, summary.json and curves.png in {out}")


def _print(result: "Comparison") -> None:
    rows = [[name, *map(result.format, curve["score"])] for name, curve in result.curves.items()]
    rows.append(["a constant guess", *[result.format(result.guess[0])] * len(result.budgets)])
    print()
    print_table([f"{result.metric} at labels:", *map(str, result.budgets)], rows)
    print("\nLabels that the best baseline needs to match the pretrained learner (95% interval):")
    print_table(
        ["pretrained", "baseline"], [[r["labels"], r["in_words"]] for r in result.labels_saved]
    )
    print(f"\n{result.sentence}")
    for part, size in result.parts.items():
        print(f"  {part}: {size}.")
    print(result.recommendation, *(f"Warning: {text}" for text in result.warnings), sep="\n")


def _digits() -> "Table":
    from sklearn.datasets import load_digits

    from jaxpretrain.tables.reading.table import Table

    credit = "Handwritten digits by Alpaydin and Kaynak (UCI), as shipped with scikit-learn."
    return Table(
        load_digits(as_frame=True).frame.rename(columns={"target": "digit"}),
        io.ReadOptions(),
        [credit],
    )
