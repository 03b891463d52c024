"""The rows of a workbook's sheet, as text that means what each cell shows."""

import contextlib
import dataclasses
import decimal
import functools
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from jaxpretrain.tables.columns.cells import some
from jaxpretrain.tables.reading import grids
from jaxpretrain.tables.reading.grids import ReadOptions, Row
from jaxpretrain.tables.reading.numerals import unambiguous

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

# Stands in the table until the column is read, since one that is never read does no harm.
UNCOMPUTED = "#UNCOMPUTED"
# A sheet whose cells span more places than this must fill a hundredth of them.
_MOST_SCATTERED = 10_000_000


class _Cell(TypedDict):
    row: int
    column: int
    value: object
    data_type: str
    style_id: int


@dataclasses.dataclass
class Sheet:
    """A sheet's filled cells. Iterating gives its rows, without the columns that are empty.

    Attributes:
        rows: the text of each cell, by row number and column number.
        typed_as_text: the first of the values that are stored as text, and not as numbers.
        valueless: whether a cell is in the file with no value, as an uncomputed formula is.
    """

    rows: dict[int, dict[int, str]] = dataclasses.field(default_factory=dict)
    typed_as_text: list[str] = dataclasses.field(default_factory=list)
    valueless: bool = False

    @property
    def size(self) -> int:
        return sum(map(len, self.rows.values()))

    def __iter__(self) -> Iterator[Row]:
        columns = sorted({column for row in self.rows.values() for column in row})
        grids.check_size(len(self.rows), len(columns))
        if len(self.rows) * len(columns) > max(_MOST_SCATTERED, 100 * self.size):
            raise ValueError(
                f"The sheet scatters {self.size:,} cells over {len(self.rows):,} rows and "
                f"{len(columns):,} columns; the limit for so empty a sheet is {_MOST_SCATTERED:,} "
                "places. Copy the table to a sheet of its own."
            )
        for number, row in sorted(self.rows.items()):
            yield number, [row.get(column, "") for column in columns]


def read_sheet(path: Path, options: ReadOptions, notes: list[str]) -> Sheet:
    """The sheet asked for, or else the largest visible one."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    grids.check_bytes(path, size)
    grids.check_expansion(path, size, "Save the table as CSV.")
    with _opened(path) as book:
        found = {tab: _values(path, tab, options) for tab in _candidates(book, options, notes)}
        if not any(sheet.size for sheet in found.values()):
            raise ValueError(f"{path} is empty. To read a hidden sheet, name it with --sheet.")
        tab, sheet = max(found.items(), key=lambda item: item[1].size)
        if (filled := sum(other.size > 0 for other in found.values())) > 1:
            notes.append(
                f"Read the largest of {filled} sheets, {tab.title!r}. --sheet names another."
            )
        if sheet.valueless:
            _mark_uncomputed(tab, sheet, options)
    return sheet


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["Workbook"]:
    import openpyxl

    # Its warnings are about styles and extensions, which hold no data.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        yield openpyxl.load_workbook(file, read_only=True, keep_links=False)


def _candidates(
    book: "Workbook", options: ReadOptions, notes: list[str]
) -> list["ReadOnlyWorksheet"]:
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


def _stored_cells(tab: "ReadOnlyWorksheet", options: ReadOptions, values: bool) -> Iterator[_Cell]:
    """Only the cells that the file holds.

    openpyxl's `iter_rows` runs this parser too, and then pads each row up to its last cell, which
    a stray style can put 16,384 columns away.
    """
    from openpyxl.worksheet._reader import WorkSheetParser

    book = tab.parent
    formats = {"date_formats": book._date_formats, "timedelta_formats": book._timedelta_formats}
    with tab._get_source() as source:
        parser = WorkSheetParser(source, tab._shared_strings, values, book.epoch, **formats)
        for number, cells in parser.parse():
            if not options.skips(number):
                yield from cells


def _values(path: Path, tab: "ReadOnlyWorksheet", options: ReadOptions) -> Sheet:
    sheet, size, limit = Sheet(), 0, min(grids.most_unpacked(path), grids.MOST_BYTES)
    number_format = functools.cache(functools.partial(_number_format, tab))
    for cell in _stored_cells(tab, options, values=True):
        if cell["value"] is None:
            sheet.valueless |= cell["data_type"] == "n"
            # A formula whose stored value is the empty text has been computed.
            if cell["data_type"] == "str":
                sheet.rows.setdefault(cell["row"], {})[cell["column"]] = ""
            continue
        text = _text(cell, number_format(cell["style_id"]), options)
        sheet.rows.setdefault(cell["row"], {})[cell["column"]] = text
        if cell["data_type"] == "s" and len(sheet.typed_as_text) < 100_000:
            sheet.typed_as_text.append(text)
        # A workbook stores each text once, however many cells show it.
        if (size := size + len(text)) > limit:
            grids.check_bytes(path, size)
            grids.check_expansion(path, size, "Remove the column that repeats a long text.")
    return sheet


def _number_format(tab: "ReadOnlyWorksheet", style: int) -> str:
    """A style's format for positive numbers, without its literal text."""
    from openpyxl.cell.read_only import ReadOnlyCell

    try:
        whole = ReadOnlyCell(tab, 1, 1, None, style_id=style).number_format
    except IndexError:  # a workbook need have no styles
        return ""
    return re.sub(r'"[^"]*"|[\\_*].|\[[^]]*]', "", whole).partition(";")[0]


def _text(cell: _Cell, number_format: str, options: ReadOptions) -> str:
    value = cell["value"]
    if cell["data_type"] == "e" and value != "#N/A" and value not in options.na:
        return f"{value} in cell {_address(cell)}"
    if cell["data_type"] == "n" and "%" in number_format:
        percent = float(decimal.Decimal(str(value)).scaleb(2))
        return unambiguous(percent, options.decimal) + "%"
    if type(value) is int and value >= 0 and set(number_format) == {"0"}:
        return str(value).zfill(len(number_format))  # a code such as 007
    if isinstance(value, float):
        return unambiguous(value, options.decimal)
    return str(value).removesuffix(" 00:00:00") if cell["data_type"] == "d" else str(value)


def _mark_uncomputed(tab: "ReadOnlyWorksheet", sheet: Sheet, options: ReadOptions) -> None:
    for cell in _stored_cells(tab, options, values=False):
        if cell["data_type"] == "f":
            row = sheet.rows.setdefault(cell["row"], {})
            row.setdefault(cell["column"], f"{UNCOMPUTED} in cell {_address(cell)}")


def _address(cell: _Cell) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(cell['column'])}{cell['row']}"
