"""The options of every command that reads a table, and the way from them to a dataset."""

import contextlib
import dataclasses
import difflib
import enum
import functools
import inspect
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from jaxpretrain import io
from jaxpretrain.cli.common import options_of, parse_list, start_jax, with_options
from jaxpretrain.cli.outputs import Force
from jaxpretrain.storage.outputs import Writer, replacing

if TYPE_CHECKING:
    import numpy as np

    from jaxpretrain.tables.label_files.files import LabelFiles
    from jaxpretrain.tables.label_files.merging import Labeled
    from jaxpretrain.tables.reading.dataset import Dataset
    from jaxpretrain.tables.reading.grids import ReadOptions
    from jaxpretrain.tables.reading.table import Table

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadingFlags:
    """How a file is written. Each field is an option of every command that reads a table."""

    sep: Annotated[
        str | None, typer.Option(help="The separator, such as ';' or tab. Default: found.")
    ] = None
    decimal: Annotated[str | None, typer.Option(help="The decimal point: . or ,")] = None
    encoding: Annotated[str, typer.Option(help="Of a text file, such as cp1252 or utf-16.")] = (
        "utf-8-sig"
    )
    skip_rows: Annotated[int, typer.Option(min=0, help="Lines to skip at the top.")] = 0
    skip_lines: Annotated[Many, typer.Option(help="Other lines to skip, such as 7,125-127.")] = None
    na: Annotated[Many, typer.Option(help="Another spelling of missing. Repeatable.")] = None
    drop: Annotated[Many, typer.Option(help="Columns to leave out, such as id,date.")] = None
    categorical: Annotated[Many, typer.Option(help="Columns to read as categories.")] = None
    keep: Annotated[
        Many, typer.Option(help="Columns to use though they look like identifiers.")
    ] = None
    dates: Annotated[Dates | None, typer.Option(help="How to read 01/02/03.")] = None
    sheet: Annotated[
        str | None, typer.Option(help="A sheet's name or number. Default: the largest visible.")
    ] = None
    embed: Annotated[
        Many,
        typer.Option(
            metavar="[COLUMN=]MODEL",
            help="Encode the free text, or a column of texts or image paths, with a model: a name "
            "on Hugging Face, or a folder. Repeatable.",
        ),
    ] = None

    def options(self, identifier: str | None) -> "ReadOptions":
        """The reader's options. `--drop` spares the column of `--id`, whose cells are needed."""
        flags = {
            field.name: getattr(self, field.name) for field in dataclasses.fields(ReadingFlags)
        }
        lines = flags["skip_lines"] = set[int]()
        for text in self.skip_lines or ():
            for span in parse_list("--skip-lines", text, lambda s: list(map(int, s.split("-")))):
                lines.update(range(span[0], min(span[-1], 10**7) + 1))
        if identifier is not None:
            items = [item.split(",") for item in self.drop or () if item != identifier]
            spared = identifier.casefold()
            kept = [[part for part in item if part.strip().casefold() != spared] for item in items]
            flags["drop"] = [",".join(item) for item in kept if item]
        return io.ReadOptions(**{name: value for name, value in flags.items() if value is not None})


def table_command(*without: str) -> Callable[[Callable[..., None]], Any]:
    """Make a command of a function whose first parameter is a `ReadingFlags` or a `Request`.

    That class's fields become options beside the function's other parameters. A parameter with a
    field's name takes its place in the help.
    """

    def register(run: Callable[..., None]) -> Any:
        first, *rest = options_of(run)
        own = {option.name: option for option in rest}
        shared = {o.name: o for o in options_of(first.annotation) if o.name not in without}

        def command(**given: Any) -> None:
            flags = first.annotation(**{name: given[name] for name in shared})
            run(flags, **{name: given[name] for name in own})

        # The help starts with what is required, and ends with how the file is written.
        options = [*own.values(), *(o for name, o in shared.items() if name not in own)]
        reading = ReadingFlags.__annotations__
        options.sort(key=lambda o: (o.default is not o.empty, o.name in reading, o.name == "out"))
        return app.command(run.__name__, help=inspect.getdoc(run))(with_options(command, options))

    return register


class Source(NamedTuple):
    """A table with the labels of its label files."""

    labeled: "Labeled"
    data: "Dataset"

    @property
    def table(self) -> "Table":
        return self.labeled.table

    def in_data(self, values: "np.ndarray") -> "np.ndarray":
        """Of a value for each of the table's rows, those of the rows in `data`."""
        return values[self.table.cells.index.get_indexer(self.data.frame.index)]

    def column(self, name: str, flag: str) -> str:
        """The column of `data.frame` that a flag names."""
        if (found := self.table.require(name, flag)) == self.data.target:
            raise ValueError(f"{flag} names the target. Name another column.")
        if found not in self.data.frame:
            raise ValueError(f"{flag} names the column of --id or --proxy. Name another column.")
        return found


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request(ReadingFlags):
    """The options that `compare`, `fit`, `suggest` and `estimate` share, and their shared steps."""

    table: Annotated[Path, typer.Argument(help=FORMATS)]
    target: Annotated[str, typer.Option(help=TARGET)]
    labels: Annotated[
        list[Path] | None, typer.Option(help="A file from `suggest`, filled in. Repeatable.")
    ] = None
    identifier: Annotated[
        str | None,
        typer.Option("--id", help="A column that identifies the rows. It is no feature."),
    ] = None
    task: Annotated[Task | None, typer.Option(help="Default: inferred.", case_sensitive=False)] = (
        None
    )
    unlabeled: Annotated[
        Many, typer.Option(help="A target value that marks an unlabeled row. Repeatable.")
    ] = None
    proxy: Annotated[
        str | None,
        typer.Option(help="A column of cheap guesses at the target. New rows need not have it."),
    ] = None
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seeds every random choice.")] = 0
    force: Force = False

    @property
    def label_paths(self) -> list[Path]:
        return self.labels or []

    def writing(self, paths: Sequence[Path], writer: Writer) -> contextlib.AbstractContextManager:
        """Start JAX, and refuse to replace an input or a file that is somebody's work."""
        start_jax()
        from jaxpretrain.cli.embedding import encoder_folders

        inputs = [self.table, *self.label_paths, *encoder_folders(self.embed or ())]
        return replacing(paths, writer, inputs, self.force)

    def read(self) -> "Table":
        return io.read_table(self.table, self.options(self.identifier))

    @functools.cached_property
    def undropped(self) -> "Table | None":
        """The table with the columns of `--drop` too, if there are any and they can be unpacked."""
        if self.drop and self.table and self.table.suffix.lower() != ".npz":
            with contextlib.suppress(ValueError):
                return dataclasses.replace(self, drop=None).read()
        return None

    def _for_keys(self, table: "Table") -> "Table":
        """A row's key takes in the dropped columns, which a Parquet file has left packed."""
        is_parquet = self.table and self.table.suffix.lower() in (".parquet", ".pq")
        if not is_parquet or self.undropped is None:
            return table
        whole = self.undropped.cells
        left_out = whole.columns.difference(table.cells.columns)
        return dataclasses.replace(table, dropped=whole[left_out]) if len(left_out) else table

    def label_files(self) -> "LabelFiles":
        from jaxpretrain.tables.label_files.files import LabelFiles

        table = _with_target(self._for_keys(self.read()), self.target, True, True)
        return LabelFiles(table, table.require(self.target, "--target"))

    def source(
        self,
        table: "Table | None" = None,
        to_label: bool = False,
        one_class: bool = False,
        design: Sequence[str | None] = (),
    ) -> Source:
        """Read the table and the label files, and print what was made of them.

        Args:
            to_label: rows are to be picked for labelling, so there need be no label yet.
            one_class: the labels may all be alike.
            design: the columns of `--group` and `--weight`, which give no feature.
        """
        from jaxpretrain.tables.label_files.merging import add_labels

        table = table or self.read()
        table = self._for_keys(table) if self.labels or to_label else table
        table = _with_target(table, self.target, bool(self.labels), to_label)
        target = table.require(self.target, "--target")
        identifier = self.identifier and table.require(self.identifier, "--id")
        if identifier == target:
            raise ValueError("--id names the target. Name another column.")
        if identifier and identifier == table.find(self.proxy or ""):
            raise ValueError("--proxy names the column of --id. Name another column.")
        labeled = add_labels(table, self.label_paths, target, identifier, self.unlabeled or ())
        features = labeled.table.with_cells(labeled.table.cells.drop(columns=identifier or []))
        data = io.to_dataset(
            features,
            target,
            self.task and self.task.value,
            self.unlabeled,
            few_labels=to_label or one_class,
            design=list(filter(None, design)),
            proxy=self.proxy,
        )
        if data.classes:
            labeled.check_spellings()
        print(*data.notes, sep="\n", flush=True)
        return Source(labeled, data)

    def command(self, name: str, *more: str, labels: tuple[Path, ...] = ()) -> str:
        """Another command on the same table and labels, for the user to run."""
        words = ["jaxpretrain", name, str(self.table), "--target", self.target]
        defaults = dataclasses.asdict(ReadingFlags())
        flags = {"labels": [*self.label_paths, *labels], "id": self.identifier, "task": self.task}
        flags |= {flag: getattr(self, flag) for flag in ["unlabeled", "proxy", *defaults]}
        for flag, given in flags.items():
            if given != defaults.get(flag):
                for value in given if isinstance(given, list | tuple) else [given]:
                    words += [f"--{flag.replace('_', '-')}", str(value)]
        return shlex.join([*words, *more])

    def how_to_draw(self, count: int, *more: str) -> str:
        """The end of a sentence, with the command that draws `count` rows at random."""
        names = (Path(f"random{number or ''}.csv") for number in range(10**6))
        out = str(next(name for name in names if not name.exists()))
        draw = self.command("suggest", "--random", *more, "--count", str(count), "--out", out)
        return f"fill them in, and add --labels {out}:\n  {draw}"

    @contextlib.contextmanager
    def needing_random_labels(self, source: Source) -> Iterator[None]:
        """Say how many random labels are lacking, and with which command to draw them."""
        from jaxpretrain.tables.label_files.merging import OUTDATED
        from jaxpretrain.tables.partly_labeled import TooFewRandomLabels

        labeled = source.labeled
        new, count = labeled.new_rows()
        if count:
            raise ValueError(
                f"The table has grown since its random labels were drawn, and {new.sum():,} of its "
                f"{len(new):,} rows have too few of their own. Draw {count:,} of those rows, "
                + self.how_to_draw(count, "--new-rows")
            )
        try:
            yield
        except TooFewRandomLabels as error:
            cause, count = error.cause, error.lacking
            if outdated := labeled.sampling.outdated:
                cause += f" Those of {', '.join(outdated)} no longer count. {OUTDATED}"
                count = max(
                    count, min(labeled.given["source"].isin(outdated).sum(), labeled.free.sum())
                )
            raise ValueError(
                f"{cause} Draw at least {error.lacking} more (intervals are wide below about 100), "
                + self.how_to_draw(count)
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
