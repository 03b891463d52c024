"""The flags of every command that reads a table, and the way from them to a dataset."""

import contextlib
import dataclasses
import difflib
import enum
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jaxpretrain import io
from jaxpretrain.cli.common import options_of, parse_list, with_options

if TYPE_CHECKING:
    import numpy as np

    from jaxpretrain.io.features import Dataset
    from jaxpretrain.io.grids import ReadOptions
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
Labels = Annotated[
    list[Path] | None, typer.Option(help="A file from `suggest`, filled in. Repeatable.")
]
Id = Annotated[
    str | None, typer.Option("--id", help="A column that identifies the rows. It is no feature.")
]


def read_options(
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
    embed: Annotated[
        Many,
        typer.Option(
            metavar="[COLUMN=]MODEL",
            help="Encode the free text, or a column of texts or image paths, with a model: a name "
            "on Hugging Face, or a folder. Repeatable.",
        ),
    ] = None,
) -> "ReadOptions":
    lines: set[int] = set()
    for text in skip_lines or ():
        for span in parse_list("--skip-lines", text, lambda span: list(map(int, span.split("-")))):
            lines.update(range(span[0], min(span[-1], 10**7) + 1))
    return io.ReadOptions(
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
        embed=embed or (),
    )


def table_command(*without: str) -> Callable[[Callable[..., None]], Any]:
    """A command that takes `read_options`'s options too."""
    reading = [option for option in options_of(read_options) if option.name not in without]
    return lambda own: app.command()(with_options(own, [*options_of(own), *reading]))


def keeping(options: "ReadOptions", name: str | None) -> "ReadOptions":
    """The options, but without `name` among the columns to drop: `--id` needs its cells."""
    if name is None:
        return options
    items = [[item] if item == name else item.split(",") for item in options.drop]
    kept = [[part for part in item if part.strip().casefold() != name.casefold()] for item in items]
    return dataclasses.replace(options, drop=[",".join(item) for item in kept if item])


class Source(NamedTuple):
    """A table with the labels of its label files.

    Attributes:
        suggested: the positions in `data` of the labels that are not random, or None if none is.
    """

    table: "Table"
    data: "Dataset"
    suggested: "np.ndarray | None"

    def column(self, name: str, flag: str) -> str:
        """The column of `data.frame` that a flag names."""
        if (found := self.table.require(name, flag)) == self.data.target:
            raise ValueError(f"{flag} names the target. Name another column.")
        if found not in self.data.frame:
            raise ValueError(f"{flag} names the column of --id. Name another column.")
        return found


@dataclasses.dataclass(frozen=True)
class Request:
    """What a command's flags say about its table and the labels."""

    path: Path | None
    target: str
    labels: list[Path]
    identifier: str | None
    task: Task | None
    unlabeled: str | None
    reading: dict[str, Any]

    @property
    def inputs(self) -> list[Path | None]:
        return [self.path, *self.labels]

    def read(self) -> "Table":
        options = keeping(read_options(**self.reading), self.identifier)
        return io.read_table(self.path or "", options)

    def source(self, table: "Table | None" = None, few_labels: bool = False) -> Source:
        """Read the table and the label files, and print what was made of them."""
        import numpy as np

        from jaxpretrain.io.label_files import add_labels

        table = table or self.read()
        table = _with_target(table, self.target, bool(self.labels), few_labels)
        target = table.require(self.target, "--target")
        identifier = self.identifier and table.require(self.identifier, "--id")
        if identifier == target:
            raise ValueError("--id names the target. Name another column.")
        table, lines = add_labels(table, self.labels, target, identifier, self.unlabeled)
        features = table.with_cells(table.cells.drop(columns=identifier or []))
        task = self.task and self.task.value
        try:
            data = io.to_dataset(features, target, task, self.unlabeled, few_labels=few_labels)
        except ValueError as error:
            if not (self.labels and f"Column {target!r} holds" in str(error)):
                raise
            where = "The label may be in a label file, whose column 'line' gives the table's lines."
            raise ValueError(f"{error} {where}") from error
        print(*data.notes, sep="\n", flush=True)
        suggested = np.flatnonzero(data.frame.index.isin(lines))
        return Source(table, data, suggested if len(suggested) else None)

    def command(self, name: str, *more: str, labels: tuple[Path, ...] = ()) -> str:
        """Another command on the same table and labels, for the user to run."""
        words = ["jaxpretrain", name, str(self.path), "--target", self.target]
        defaults = {option.name: option.default for option in options_of(read_options)}
        flags = {"labels": [*self.labels, *labels], "id": self.identifier, "task": self.task}
        for flag, given in {**flags, "unlabeled": self.unlabeled, **self.reading}.items():
            if given != defaults.get(flag):
                for value in given if isinstance(given, list | tuple) else [given]:
                    words += [f"--{flag.replace('_', '-')}", str(value)]
        return shlex.join([*words, *more])

    @contextlib.contextmanager
    def needing_random_labels(self) -> Iterator[None]:
        """Say how many random labels are lacking, and with which command to draw them."""
        from jaxpretrain.tables.labels import TooFewRandomLabels

        try:
            yield
        except TooFewRandomLabels as error:
            names = (Path(f"random{number or ''}.csv") for number in range(10**6))
            out = str(next(name for name in names if not name.exists()))
            draw = self.command("suggest", "--random", "--count", str(error.lacking), "--out", out)
            raise ValueError(
                f"{error.cause} Draw at least {error.lacking} more (intervals are wide below about "
                f"100), fill them in, and add --labels {out}:\n  {draw}"
            ) from error


def _with_target(table: "Table", name: str, has_files: bool, few_labels: bool) -> "Table":
    """A table needs no target column before its first label, or if files hold all of them."""
    if table.find(name) is not None or table.options.drops(name) or not (has_files or few_labels):
        return table
    names = [column.casefold() for column in table.cells]
    if not has_files and difflib.get_close_matches(name.casefold(), names, cutoff=0.75):
        return table  # more likely a typing slip, which `require` reports
    table.note(f"The table has no column {name!r}, so it holds no label itself.")
    return table.with_cells(table.cells.assign(**{name: ""}))
