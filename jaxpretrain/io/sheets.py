"""A workbook's sheet as a grid of its stored values."""

import contextlib
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from jaxpretrain.columns.cells import some
from jaxpretrain.io.grids import ReadOptions, check_size

# Stands in the grid until the column is read, since one that is never read does no harm.
UNCOMPUTED = "#UNCOMPUTED"


def sheet_grid(path: Path, options: ReadOptions, notes: list[str]) -> pd.DataFrame:
    """The sheet asked for, or else the largest visible one, as text indexed by row number."""
    with _opened(path, values=True) as book:
        rows = {sheet.title: _texts(sheet, options) for sheet in _candidates(book, options, notes)}
    sizes = {name: sum(len(row) - row.count("") for row in rows[name]) for name in rows}
    if not any(sizes.values()):
        raise ValueError(f"{path} is empty. To read a hidden sheet, name it with --sheet.")
    name = max(sizes, key=sizes.__getitem__)
    if (filled := sum(map(bool, sizes.values()))) > 1:
        notes.append(f"Read the largest of {filled} sheets, {name!r}. --sheet names another.")
    if any(None in row for row in rows[name]):
        with _opened(path, values=False) as book:
            _mark_formulas(book[name], rows[name])
    kept = {n: row for n, row in enumerate(rows[name], 1) if any(row) and not options.skips(n)}
    check_size(len(kept), width := max(map(len, kept.values()), default=0))
    padded = [row + [""] * (width - len(row)) for row in kept.values()]
    return pd.DataFrame(padded, list(kept), dtype="string").fillna("")


@contextlib.contextmanager
def _opened(path: Path, values: bool) -> Any:
    import openpyxl

    # Its warnings are about styles and extensions, which hold no data.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        book = openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers state them wrongly
        yield book


def _candidates(book: Any, options: ReadOptions, notes: list[str]) -> list[Any]:
    sheets, names = book.worksheets, [sheet.title for sheet in book.worksheets]
    if options.sheet is None:
        if hidden := [sheet.title for sheet in sheets if sheet.sheet_state != "visible"]:
            notes.append(f"Passed over the hidden sheet(s) {some(hidden)}.")
        return [sheet for sheet in sheets if sheet.title not in hidden]
    for keys in (names, map(str.casefold, names), map(str, range(1, len(names) + 1))):
        by_key = dict(zip(keys, sheets, strict=True))
        if sheet := by_key.get(options.sheet) or by_key.get(options.sheet.casefold()):
            return [sheet]
    raise ValueError(f"--sheet: there is no sheet {options.sheet!r}. There are {some(names, 20)}.")


def _texts(sheet: Any, options: ReadOptions) -> list[list[str | None]]:
    return [[_text(cell, options) for cell in row] for row in sheet.iter_rows()]


def _text(cell: Any, options: ReadOptions) -> str | None:
    """None for a cell that is in the file and has no value, as an uncomputed formula is."""
    value = cell.value
    if value is None:
        return None if cell.data_type == "n" and hasattr(cell, "coordinate") else ""
    if cell.data_type == "e" and value != "#N/A" and value not in options.na:
        return f"{value} in cell {cell.coordinate}"
    if isinstance(value, float):
        return str(value).removesuffix(".0").replace(".", options.decimal or ".")
    return str(value).removesuffix(" 00:00:00") if cell.is_date else str(value)


def _mark_formulas(sheet: Any, rows: list[list[str | None]]) -> None:
    for texts, cells in zip(rows, sheet.iter_rows(), strict=True):
        for index, cell in enumerate(cells):
            if cell.data_type == "f" and texts[index] is None:
                texts[index] = f"{UNCOMPUTED} in cell {cell.coordinate}"
