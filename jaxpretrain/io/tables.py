"""A table from a file: its header found, and its cells read as numbers or as text."""

import dataclasses
import difflib
import unicodedata
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from jaxpretrain.io import grids
from jaxpretrain.io.grids import ReadOptions
from jaxpretrain.io.layout import under_header
from jaxpretrain.storage.files import PathLike

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
# Among words these could be categories.
_MISSING_NUMBERS = ("none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")
_WITH_COMMA = r"[+-]?[\d.]*\d,\d[\d.,]*(?:[eE][+-]?\d+)?"
_DECORATED = r"[+(-]?[^\w\s]?\s?[+-]?\d[\d.,'\s" "\xa0\u202f" r"]*(?:[^\d\s:/]{1,3}|\d)"
_DATE = r"\d{1,4}\.\d{1,2}\.\d{1,4}\.?"


@dataclasses.dataclass
class Table:
    """Cells under named columns, indexed by line number.

    Attributes:
        notes: what reading did that the user should know.
        target: the column that is being read as the target, which error messages must know.
    """

    cells: pd.DataFrame
    options: ReadOptions
    notes: list[str]
    target: str | None = None

    def find(self, name: str) -> str | None:
        """The column called `name`, in any letter case."""
        if name in self.cells:
            return name
        matches = [column for column in self.cells if _plain(column) == _plain(name)]
        return matches[0] if len(matches) == 1 else None

    def require(self, name: str, flag: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        if _plain(name) in map(_plain, ",".join(self.options.drop).split(",")) and flag != "--drop":
            raise ValueError(f"{flag} needs column {name!r}, which --drop leaves out.")
        names = {_plain(column): column for column in self.cells}
        near = difflib.get_close_matches(_plain(name), names, n=3, cutoff=0.5)
        listed = ", ".join(repr(names[plain][:40]) for plain in near or list(names)[:8])
        hint = f"Did you mean {listed}?" if near else f"The columns start with {listed}."
        raise ValueError(
            f"{flag}: there is no column {name!r}. {hint} If the first row is no header, add one "
            "or pass --skip-rows."
        )

    def listed(self, items: Iterable[str], flag: str) -> list[str]:
        """The columns that `items` name, each being one name or several with commas between."""
        groups = ([item] if self.find(item) else item.split(",") for item in items)
        return [self.require(name.strip(), flag) for group in groups for name in group]

    def words(self, name: str) -> pd.Series:
        """A column as text, with NA for its missing cells."""
        cells = self.cells[name]
        if cells.dtype.kind == "f":
            cells = cells.astype("string").str.removesuffix(".0")
        cells = cells.astype("string").str.strip().str.normalize("NFC")
        marks = [*MISSING, *(mark.strip().lower() for mark in self.options.na)]
        return cells.mask(cells.str.lower().isin(marks))

    def keys(self, words: pd.Series) -> pd.Series:
        """Text that is equal for "Yes" and "yes", and for "1" and "1.0"."""
        distinct = pd.Series(words.dropna().unique(), dtype="string")
        keys = [
            _plain(word) if np.isnan(number) else f"{number:.17g}"
            for word, number in zip(distinct, self.parse(distinct), strict=True)
        ]
        return words.map(dict(zip(distinct, keys, strict=True))).astype("string")

    def numbers(self, name: str, *, required: bool = False) -> np.ndarray | None:
        """A column as floats, or None if it holds words. A mix of the two is an error."""
        cells = self.cells[name]
        if cells.dtype.kind not in "iuf" and (quick := self._all_numbers(cells)) is not None:
            cells = quick
        if cells.dtype.kind not in "iuf":
            words = self.words(name)
            words = words.mask(words.str.lower().isin(_MISSING_NUMBERS))
            cells = self.parse(words)
            stray = words[cells.isna() & words.notna()]
            if len(stray):
                self._refuse_unless_words(name, stray, cells.dropna(), required)
                return None
        values = cells.to_numpy(float, na_value=np.nan, copy=True)
        values[np.isin(values, self.parse(pd.Series(list(self.options.na), dtype="string")))] = (
            np.nan
        )
        if np.isinf(values).any():
            raise ValueError(
                f"Column {name!r} is infinite on line {cells.index[np.isinf(values).argmax()]}. "
                "If that means missing, pass --na inf --na=-inf."
            )
        return values

    def _all_numbers(self, cells: pd.Series) -> pd.Series | None:
        """The quick path, for a column of plain numbers."""
        if self.options.decimal == "," or not isinstance(cells.dtype, pd.StringDtype):
            return None
        try:
            return cells.astype("float64[pyarrow]")
        except ValueError:
            return None

    def parse(self, words: pd.Series) -> pd.Series:
        """Floats, with NaN for what is no number."""
        words = words.str.replace("\N{MINUS SIGN}", "-")
        if (point := self.options.decimal) is not None:
            mark = "." if point == "," else ","
            grouped = words.str.fullmatch(
                rf"[+-]?[1-9]\d{{0,2}}(?:[{mark} ]\d{{3}})+(?:[{point}]\d*)?"
            )
            words = words.mask(
                grouped.fillna(False), words.str.replace(f"[{mark} ]", "", regex=True)
            )
            words = words.mask(words.str.contains(mark, regex=False).fillna(False)).str.replace(
                point, "."
            )
        return pd.to_numeric(words, errors="coerce").astype(float)

    def _refuse_unless_words(
        self, name: str, stray: pd.Series, numbers: pd.Series, required: bool
    ) -> None:
        where = f"Column {name!r} holds {stray.iloc[0]!r} on line {stray.index[0]}"
        others = f"--categorical {name!r} reads the column as categories"
        others += "." if name == self.target else f", and --drop {name!r} leaves it out."
        if self.options.decimal is None and stray.str.fullmatch(_WITH_COMMA).all():
            raise ValueError(
                f"{where}. Pass --decimal , if the comma is a decimal point, or --decimal . if it "
                f"separates thousands. {others}"
            )
        decorated = (stray.str.fullmatch(_DECORATED) & ~stray.str.fullmatch(_DATE)).mean() > 0.5
        mixed = len(numbers) > 10 and numbers.nunique() > len(numbers) / 2
        if required or mixed or len(numbers) >= len(stray) or numbers.nunique() > stray.nunique():
            raise ValueError(
                f"{where}, where numbers belong. If it means missing, pass --na "
                f"{stray.iloc[0]!r}. If the row is broken, "
                f"mend it or pass --skip-lines {stray.index[0]}. " + ("" if required else others)
            )
        if decorated and (stray.nunique() > 10 or stray.str.contains(r"[.,%]").any()):
            raise ValueError(
                f"{where}: a number with a unit, or with other marks than --decimal allows. Remove "
                f"them. {others}"
            )


def read_table(path: PathLike, options: ReadOptions | None = None) -> Table:
    """Read CSV, TSV or other delimited text, Parquet, xlsx or npz."""
    path, options, notes = Path(path), options or ReadOptions(), list[str]()
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , and not {options.decimal!r}.")
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".gz", ".zip", ".json"):
        raise ValueError(
            f"{suffix} files are not read. Save the table as CSV, Parquet, xlsx or npz."
        )
    try:
        grids.check_bytes(path)
        if suffix in (".parquet", ".pq", ".npz"):
            cells = _typed_frame(path, options)
        else:
            grid = (grids.sheet_grid if suffix == ".xlsx" else grids.text_grid)(
                path, options, notes
            )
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


def some(names: list[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _typed_frame(path: Path, options: ReadOptions) -> pd.DataFrame:
    try:
        frame = (grids.npz_frame if path.suffix.lower() == ".npz" else grids.parquet_frame)(
            path, options
        )
    except (ValueError, OSError) as error:
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
    frame.index, frame.columns = frame.index + 1, [str(name).strip() for name in frame.columns]
    return frame[[not options.skips(line) for line in frame.index]]
