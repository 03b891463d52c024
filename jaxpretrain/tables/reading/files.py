"""A table from a file, whatever its format: whole, or in batches of rows."""

import contextlib
import itertools
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd

from jaxpretrain.storage.files import PathLike
from jaxpretrain.tables.columns.cells import sample
from jaxpretrain.tables.columns.dates import ORDERS
from jaxpretrain.tables.reading import columnar, grids
from jaxpretrain.tables.reading.delimited import DelimitedFile
from jaxpretrain.tables.reading.grids import ReadOptions
from jaxpretrain.tables.reading.layout import frames_under_header
from jaxpretrain.tables.reading.numerals import Numerals, marks_shown
from jaxpretrain.tables.reading.sheets import read_sheet
from jaxpretrain.tables.reading.table import Conventions, Table

_SAMPLED_CELLS = 20_000


def read_table(path: PathLike, options: ReadOptions | None = None) -> Table:
    """Read CSV, TSV or other delimited text, Parquet, xlsx or npz, and return its cells.

    >>> _ = open("t.csv", "w").write("size;side\\n1,5;up\\n2;down\\n")
    >>> jp.io.read_table("t.csv").numbers("size")
    array([1.5, 2. ])
    """
    (table,) = _tables(Path(path), options or ReadOptions(), None)
    return table


def read_batches(
    path: PathLike, options: ReadOptions | None = None, rows: int = 50_000
) -> Iterator[Table]:
    """Return the table that `read_table` gives, as an iterator over tables of at most `rows` rows.

    Delimited text and Parquet take flat memory, and may have any number of rows. The batches share
    one list of notes, and what one shows about decimal marks or dates holds for the later ones.
    A fault in the file is raised when the reading gets there.

    >>> _ = open("t.csv", "w").write("size;side\\n1,5;up\\n2;down\\n1,368;up\\n")
    >>> [batch.numbers("size") for batch in jp.io.read_batches("t.csv", rows=2)]
    [array([1.5, 2. ]), array([1.368])]
    """
    if rows < 1:
        raise ValueError(f"rows must be at least 1, not {rows}.")
    return _tables(Path(path), options or ReadOptions(), rows)


def _tables(path: Path, options: ReadOptions, rows: int | None) -> Iterator[Table]:
    _check_request(path, options)
    notes, conventions = list[str](), Conventions(folder=path.parent)
    with _reporting_damage(path):
        frames = (cells for cells in _frames(path, options, rows, notes, conventions) if cells.size)
        if (first := next(frames, None)) is None:
            raise ValueError(f"{path} has a header and no rows.")
        if first.columns.has_duplicates:
            raise ValueError(
                f"Two columns are called {first.columns[first.columns.duplicated()][0]!r}. Rename "
                "one. If the first row is no header, add one, or pass --skip-rows."
            )
        table = Table(first, options, notes)
        dropped = table.listed(options.drop, "--drop")
        notes.extend(f"Left out {name!r}: --drop." for name in dropped)
        if path.suffix.lower() != ".xlsx" and options.decimal is None:
            categorical = [table.find(name) for name in ",".join(options.categorical).split(",")]
            conventions.marks = _marks(first.drop(columns=dropped + categorical, errors="ignore"))
        for cells in itertools.chain([first], frames):
            kept = cells.drop(columns=dropped)
            yield Table(kept, options, notes, None, conventions, cells[list(set(dropped))])


def _check_request(path: Path, options: ReadOptions) -> None:
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , and not {options.decimal!r}.")
    if options.dates not in (None, *ORDERS):
        raise ValueError(f"--dates must be one of {', '.join(ORDERS)}, not {options.dates!r}.")
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    suffix = path.suffix.lower()
    if options.sheet is not None and suffix != ".xlsx":
        raise ValueError(f"--sheet is for xlsx workbooks, and {path} is none.")
    if suffix in (".xls", ".ods", ".gz", ".zip", ".json"):
        raise ValueError(
            f"{suffix} files are not read. Save the table as CSV, Parquet, xlsx or npz."
        )


def _frames(
    path: Path, options: ReadOptions, rows: int | None, notes: list[str], conventions: Conventions
) -> Iterator[pd.DataFrame]:
    suffix = path.suffix.lower()
    if rows is None:
        grids.check_bytes(path, path.stat().st_size)
    if suffix in (".parquet", ".pq"):
        yield from columnar.parquet_frames(path, options, rows, conventions.vectors)
    elif suffix == ".npz":
        frame = columnar.npz_frame(path, options)
        step = rows or max(len(frame), 1)
        yield from (frame.iloc[start : start + step] for start in range(0, len(frame), step))
    elif suffix == ".xlsx":
        sheet = read_sheet(path, options, notes)
        # A stored number says nothing about how the numbers that are stored as text were typed.
        conventions.marks = Numerals.read(pd.Series(sheet.typed_as_text, dtype="string")).shown
        yield from frames_under_header(sheet, notes, rows)
    else:
        file = DelimitedFile(path, options, notes)
        # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
        conventions.point_by_default = file.separator != ";"
        for frame in frames_under_header(file, notes, rows):
            if frame.shape[1] == 1 and not options.sep:
                _refuse_unsplit(frame)
            yield frame


def _refuse_unsplit(frame: pd.DataFrame) -> None:
    """Rows that split evenly at spaces or colons may be one column of text, or several columns."""
    for mark in " :":
        count = len(list(filter(None, frame.columns[0].split(mark))))
        if count > 1 and (frame.iloc[:100, 0].str.count(f"{mark}+") >= count - 1).mean() > 0.5:
            raise ValueError(
                "Each row was read as one cell. Name the separator with --sep, as in --sep space. "
                "If the table has one column, pass --sep ,"
            )


def _marks(frame: pd.DataFrame) -> frozenset[str]:
    texts = frame.loc[:, np.array([isinstance(t, pd.StringDtype) for t in frame.dtypes], bool)]
    rows = sample(len(texts), max(10, _SAMPLED_CELLS // max(texts.shape[1], 1)))
    return marks_shown(texts.iloc[rows].to_numpy(object)) if texts.size else frozenset()


@contextlib.contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, ParseError, KeyError) as error:
        raise ValueError(f"{path} is damaged, or is no {path.suffix} file: {error}.") from error
