"""Each file format as a grid of cells, by one library call."""

import contextlib
import dataclasses
import tempfile
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

MOST_BYTES = 2**30
MOST_CELLS = 100_000_000
MOST_COLUMNS = 10_000
_SEPARATORS: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The command line's flags for reading a table.

    Attributes:
        sep: the separator; by default DuckDB finds it.
        decimal: "." or ","; giving it also allows the other as a thousands separator.
        skip_rows: lines to skip at the top.
        skip_lines: numbers of other lines to skip, counted from 1.
        na: more spellings of a missing cell.
        drop: columns to leave out.
        categorical: columns to read as categories, whatever they hold.
        keep: columns to use though they look like identifiers.
        dates: "day-first", "month-first" or "year-first", for dates such as 01/02/03.
        sheet: a workbook's sheet, by name or by number from 1; by default the largest visible one.

    >>> _ = open("t.csv", "w").write("id,size\\na,lost\\nb,2\\n")
    >>> jp.io.read_table("t.csv", jp.io.ReadOptions(na=["lost"])).numbers("size")
    array([nan,  2.])
    """

    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    skip_rows: int = 0
    skip_lines: Collection[int] = ()
    na: Collection[str] = ()
    drop: Collection[str] = ()
    categorical: Collection[str] = ()
    keep: Collection[str] = ()
    dates: str | None = None
    sheet: str | None = None

    def skips(self, line: int) -> bool:
        return line <= self.skip_rows or line in self.skip_lines


def check_size(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise ValueError(
            f"The table has {rows:,} rows and {columns:,} columns; the limit is {MOST_COLUMNS:,} "
            f"columns and {MOST_CELLS:,} cells. Pass a sample of the rows, or fewer columns."
        )


def check_bytes(path: Path) -> None:
    size = path.stat().st_size
    if size <= MOST_BYTES and path.suffix.lower() in (".npz", ".xlsx"):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > MOST_BYTES:
        raise ValueError(
            f"{path} holds {size:,} bytes; the limit is 1 GiB. Pass a sample of the rows."
        )


def text_grid(path: Path, options: ReadOptions, notes: list[str]) -> pd.DataFrame:
    """Text cells, header included, indexed by line number."""
    try:
        text = path.read_text(encoding=options.encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not text in the encoding {options.encoding} ({error}). Name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16. Other formats: .parquet, .xlsx, .npz."
        ) from error
    except LookupError as error:
        raise ValueError(f"--encoding: {error}. Try utf-8, utf-16, cp1252 or latin-1.") from error
    kept = {
        n: line
        for n, line in enumerate(text.split("\n"), 1)
        if line.strip() and not options.skips(n)
    }
    if not kept:
        raise ValueError(f"{path} is empty.")
    numbers = np.array(list(kept))
    # An empty cell reads as "" and a cell that a short row lacks as NA, so none goes unnoticed.
    settings: dict[str, Any] = {"null_padding": True, "na_values": "\x01", "parallel": False}
    settings |= {"header": False, "auto_detect": False, "comment": "", "skiprows": 0}
    settings |= {"quotechar": '"', "escapechar": '"'}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        copy = Path(folder, "table.csv")
        copy.write_text("\n".join(kept.values()) + "\n", encoding="utf-8")
        try:
            separator = _SEPARATORS.get(options.sep, options.sep) or _separator(database, copy)
            widths = [line.count(separator) + 1 for line in kept.values()]
            check_size(len(widths), int(np.median(widths)))
            settings["columns"] = {f"c{index}": "VARCHAR" for index in range(max(widths))}
            grid = (
                database.read_csv(str(copy), sep=separator, **settings).to_arrow_table().to_pandas()
            )
        except duckdb.Error as error:
            cause = " ".join(str(error).replace(str(copy), path.name).splitlines()[:3])[:300]
            raise ValueError(
                f"The rows of {path} do not fit one layout. Look for an unclosed quote, "
                f"or name the separator with --sep. {cause}"
            ) from error
    spans = np.ones(len(grid), int)
    if len(grid) < len(numbers):  # a quoted cell spans lines
        spans += sum(grid[column].str.count("\n").fillna(0).to_numpy(int) for column in grid)
    if spans.sum() != len(numbers):
        raise ValueError(f"Some lines of {path} were not read. Look for an unclosed quote.")
    return grid.dropna(axis=1, how="all").set_axis(numbers[np.cumsum(spans) - spans])


def _separator(database: Any, path: Path) -> str:
    """DuckDB's finding. Its lenient mode trusts the first line, and its strict one skips titles."""

    def sniff(settings: str) -> tuple[str, int, int]:
        query = (
            f"SELECT Delimiter, len(Columns), SkipRows FROM sniff_csv(?, comment = '', {settings})"
        )
        return database.execute(query, [str(path)]).fetchall()[0]

    separator, columns, top = sniff("ignore_errors = true")
    if columns <= 2:
        strict = sniff("ignore_errors = false")
        separator, columns, top = (
            strict if strict[1] > columns + (columns > 1) else (separator, columns, top)
        )
    # Commas abound in names and numbers. Another mark that splits every row alike is no accident.
    with path.open(encoding="utf-8") as file:
        start = file.read(2**16) if separator == "," else ""
    for rival in filter(start.__contains__, ";\t|"):
        with contextlib.suppress(duckdb.Error):
            _, rival_columns, rival_top = sniff(f"delim = '{rival}'")
            if rival_columns > 1 and rival_top <= top:
                return rival
    return separator


def parquet_frame(path: Path, options: ReadOptions) -> pd.DataFrame:
    from pyarrow import parquet

    shape = parquet.read_metadata(path)
    check_size(shape.num_rows, shape.num_columns)
    frame = pd.read_parquet(path)
    return frame.reset_index(drop=not any(frame.index.names))


def npz_frame(path: Path, options: ReadOptions) -> pd.DataFrame:
    """An array x of shape (rows, k) becomes the columns x_0 to x_{k-1}."""
    with np.load(path, allow_pickle=False) as archive:
        dropped = [name for name in archive if name in ",".join(options.drop).split(",")]
        arrays = {name: archive[name] for name in archive if name not in dropped}
    lengths = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"the arrays differ in length: {lengths}. Leave some out with --drop")
    rows = max(lengths.values())
    check_size(rows, sum(array.size for array in arrays.values()) // max(rows, 1))
    parts = [
        pd.DataFrame(array.reshape(rows, -1)).add_prefix(f"{name}_")
        if array.size > rows
        else pd.DataFrame(
            {name: array.ravel().astype(str) if array.dtype.kind == "S" else array.ravel()}
        )
        for name, array in arrays.items()
    ]
    return pd.concat(parts, axis=1).assign(**dict.fromkeys(dropped, np.nan))
