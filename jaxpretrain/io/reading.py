"""A table from a file, whatever its format."""

import zipfile
from pathlib import Path

import pandas as pd

from jaxpretrain.columns.dates import ORDERS
from jaxpretrain.io import grids
from jaxpretrain.io.grids import ReadOptions
from jaxpretrain.io.layout import under_header
from jaxpretrain.io.sheets import sheet_grid
from jaxpretrain.io.tables import Table
from jaxpretrain.storage.files import PathLike


def read_table(path: PathLike, options: ReadOptions | None = None) -> Table:
    """Read CSV, TSV or other delimited text, Parquet, xlsx or npz, and return its cells.

    >>> _ = open("t.csv", "w").write("size;side\\n1,5;up\\n2;down\\n")
    >>> jp.io.read_table("t.csv", jp.io.ReadOptions(decimal=",")).numbers("size")
    array([1.5, 2. ])
    """
    path, options, notes = Path(path), options or ReadOptions(), list[str]()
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
    try:
        grids.check_bytes(path)
        if suffix in (".parquet", ".pq", ".npz"):
            cells = _typed_frame(path, options)
        else:
            grid = (sheet_grid if suffix == ".xlsx" else grids.text_grid)(path, options, notes)
            grids.check_size(*grid.shape)
            cells = under_header(grid, notes)
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is damaged, or is no {suffix} file: {error}.") from error
    if cells.columns.has_duplicates:
        twice = cells.columns[cells.columns.duplicated()][0]
        raise ValueError(
            f"Two columns are called {twice!r}. Rename one. If the first row is no header, add "
            "one, or pass --skip-rows."
        )
    if cells.empty:
        raise ValueError(f"{path} has a header and no rows.")
    table = Table(cells, options, notes)
    dropped = table.listed(options.drop, "--drop")
    notes.extend(f"Left out {name!r}: --drop." for name in dropped)
    table.cells = cells.drop(columns=dropped)
    return table


def _typed_frame(path: Path, options: ReadOptions) -> pd.DataFrame:
    try:
        frame = (grids.npz_frame if path.suffix.lower() == ".npz" else grids.parquet_frame)(
            path, options
        )
    except (ValueError, OSError) as error:
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
    frame.index, frame.columns = frame.index + 1, [str(name).strip() for name in frame.columns]
    return frame[[not options.skips(line) for line in frame.index]]
