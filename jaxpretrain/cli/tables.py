"""`jaxpretrain fit` and `predict`, and the flags of every command that reads a table."""

import enum
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxpretrain import io
from jaxpretrain.cli.common import (
    options_of,
    parse_list,
    start_jax,
    with_options,
)
from jaxpretrain.storage.outputs import check_output as check_output

if TYPE_CHECKING:
    from jaxpretrain.io.features import Dataset
    from jaxpretrain.io.tables import Table

app = typer.Typer()


class Task(enum.StrEnum):
    classification = "classification"
    regression = "regression"


class Dates(enum.StrEnum):
    day_first = "day-first"
    month_first = "month-first"
    year_first = "year-first"


FORMATS = "CSV, TSV, Parquet, xlsx or npz."
TARGET = "The column to predict. An empty cell is an unlabeled row."
Many = list[str] | None
TaskFlag = Annotated[Task | None, typer.Option(help="Default: inferred.", case_sensitive=False)]
Unlabeled = Annotated[str | None, typer.Option(help="A target value that marks an unlabeled row.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seeds every random choice.")]


def read_flagged(
    path: Path,
    sep: Annotated[
        str | None, typer.Option(help="The separator, such as ';' or tab. Default: found.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal point: . or ,")] = None,
    encoding: Annotated[
        str, typer.Option(help="Of a text file, such as cp1252 or utf-16.")
    ] = "utf-8-sig",
    skip_rows: Annotated[int, typer.Option(min=0, help="Lines to skip at the top.")] = 0,
    skip_lines: Annotated[
        Many, typer.Option(help="Other lines to skip, such as 7,125-127.")
    ] = None,
    na: Annotated[Many, typer.Option(help="Another spelling of missing. Repeatable.")] = None,
    drop: Annotated[Many, typer.Option(help="Columns to leave out, such as id,date.")] = None,
    categorical: Annotated[Many, typer.Option(help="Columns to read as categories.")] = None,
    keep: Annotated[
        Many, typer.Option(help="Columns to use though they look like identifiers.")
    ] = None,
    dates: Annotated[Dates | None, typer.Option(help="How to read 01/02/03.")] = None,
    sheet: Annotated[
        str | None, typer.Option(help="A sheet's name or number. Default: the largest visible.")
    ] = None,
) -> "Table":
    lines: set[int] = set()
    for text in skip_lines or ():
        for span in parse_list("--skip-lines", text, lambda span: list(map(int, span.split("-")))):
            lines.update(range(span[0], min(span[-1], 10**7) + 1))
    options = io.ReadOptions(
        sep=sep,
        decimal=decimal,
        encoding=encoding,
        skip_rows=skip_rows,
        skip_lines=lines,
        na=na or (),
        drop=drop or (),
        categorical=categorical or (),
        keep=keep or (),
        dates=dates and dates.value,
        sheet=sheet,
    )
    return io.read_table(path, options)


def table_command(*without: str) -> Callable[[Callable[..., None]], Any]:
    """A command that takes `read_flagged`'s options too."""
    reading = [option for option in options_of(read_flagged)[1:] if option.name not in without]
    return lambda own: app.command()(with_options(own, [*options_of(own), *reading]))


@table_command()
def fit(
    table: Annotated[Path, typer.Argument(help=FORMATS)],
    target: Annotated[str, typer.Option(help=TARGET)],
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    task: TaskFlag = None,
    unlabeled: Unlabeled = None,
    seed: Seed = 0,
    **reading: Any,
) -> None:
    """Pretrain on every row, fit a head on the labeled ones, and save the model."""
    start_jax()
    data = dataset_of(read_flagged(table, **reading), target, task, unlabeled)
    check_output(out, table)
    print("Pretraining and fitting the head...", file=sys.stderr)
    model = io.TableModel.fit(data, seed)
    io.save_model(model, out)
    print(*model.summary(), f"Wrote {out}", sep="\n")


@table_command("categorical", "keep")
def predict(
    model: Annotated[Path, typer.Argument(help="A file that `fit` wrote.")],
    table: Annotated[Path, typer.Argument(help=FORMATS)],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    level: Annotated[
        float, typer.Option(help="The chance that a value lies between low and high.")
    ] = 0.9,
    **reading: Any,
) -> None:
    """Write a prediction for each row of a table, in the rows' order."""
    start_jax()
    import pandas as pd

    from jaxpretrain.storage.files import write_csv

    loaded = io.load_model(model)
    fitted: Any = loaded if isinstance(loaded, io.TableModel) else io.TableModel.around(loaded)
    cells = read_flagged(table, **reading)
    check_output(out, table, model)
    predictions = pd.DataFrame({**fitted.predict(cells, level), "line": cells.cells.index})
    write_csv(out, predictions)
    print(
        *cells.notes,
        f"Wrote {len(predictions):,} predictions of {fitted.target!r} to {out}",
        sep="\n",
    )


def dataset_of(
    table: "Table", target: str, task: Task | None, unlabeled: str | None, few_labels: bool = False
) -> "Dataset":
    data = io.to_dataset(table, target, task and task.value, unlabeled, few_labels=few_labels)
    print(*data.notes, sep="\n", flush=True)
    return data
