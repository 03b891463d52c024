"""A table's cells, read as numbers or as text."""

import dataclasses
import difflib
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxpretrain.io.grids import ReadOptions
from jaxpretrain.io.sheets import UNCOMPUTED

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
# Among words these could be categories.
_MISSING_NUMBERS = ("none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")
_WITH_COMMA = r"[+-]?[\d.]*\d,\d[\d.,]*(?:[eE][+-]?\d+)?"
_DECORATED = r"[+(-]?[^\w\s]?\s?[+-]?\d[\d.,'\s" "\xa0\u202f" r"]*(?:[^\d\s:/]{1,3}|\d)"
_DATE = r"\d{1,4}\.\d{1,2}\.\d{1,4}\.?"
_ERROR = r"#(?:REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!)|#\S+ in cell [A-Z]+\d+"
_FULL_STOP = re.compile(r"(?<=[^\W\d]{2})\.$")
# Codes that are not the number that they look like, or that no float can hold.
_CODE = r"0\d+|\d{16,}"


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

    def with_cells(self, cells: pd.DataFrame, **options: Any) -> "Table":
        """A table that reads other cells in the same way, but for the given options."""
        changed = dataclasses.replace(self.options, **options)
        return dataclasses.replace(self, cells=cells, options=changed)

    def words(self, name: str, *, among_numbers: bool = False) -> pd.Series:
        """A column as text, with NA for its missing cells."""
        cells = self.cells[name]
        if cells.dtype.kind == "f":
            cells = cells.astype("string").str.removesuffix(".0")
        cells = cells.astype("string").str.strip().str.normalize("NFC")
        marks = [*MISSING, *(mark.strip().lower() for mark in self.options.na)]
        cells = cells.mask(cells.str.lower().isin([*marks, *_MISSING_NUMBERS * among_numbers]))
        if len(errors := cells[cells.str.fullmatch(_ERROR).fillna(False)]):
            _refuse_error(name, errors.iloc[0], errors.index[0])
        return cells

    def keys(self, words: pd.Series) -> pd.Series:
        """Text that is equal for "Yes." and "yes", and for "1" and "1.0", but not "007" and "7"."""
        distinct = pd.Series(words.dropna().unique(), dtype="string")
        numbers = self.parse(distinct).mask(distinct.str.fullmatch(_CODE).astype(bool))
        keys = [
            _FULL_STOP.sub("", _plain(word)) if np.isnan(number) else f"{number:.17g}"
            for word, number in zip(distinct, numbers, strict=True)
        ]
        return words.map(dict(zip(distinct, keys, strict=True))).astype("string")

    def numbers(self, name: str, *, required: bool = False) -> np.ndarray | None:
        """A column as floats, or None if it holds words. A mix of the two is an error."""
        if (values := self.plain_numbers(name)) is not None:
            return values
        words = self.words(name, among_numbers=True)
        cells = self.parse(words)
        if len(stray := words[cells.isna() & words.notna()]):
            self._refuse_unless_words(name, stray, cells.dropna(), required)
            return None
        return self._floats(name, cells)

    def plain_numbers(self, name: str) -> np.ndarray | None:
        """The quick path: a column as floats if each cell is a plain number or empty."""
        cells = self.cells[name]
        if cells.dtype.kind not in "iuf":
            if self.options.decimal == "," or not isinstance(cells.dtype, pd.StringDtype):
                return None
            try:
                cells = cells.mask(cells == "").astype("float64[pyarrow]")
            except ValueError:
                return None
        return self._floats(name, cells)

    def _floats(self, name: str, cells: pd.Series) -> np.ndarray:
        values = cells.to_numpy(float, na_value=np.nan, copy=True)
        if self.options.na:
            marks = self.parse(pd.Series(list(self.options.na), dtype="string"))
            values[np.isin(values, marks)] = np.nan
        if np.isinf(values).any():
            raise ValueError(
                f"Column {name!r} is infinite on line {cells.index[np.isinf(values).argmax()]}. "
                "If that means missing, pass --na inf --na=-inf."
            )
        return values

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


def _refuse_error(name: str, text: str, line: int) -> None:
    error, _, cell = text.partition(" in ")
    where = f"in {cell}" if cell else f"on line {line}"
    if error == UNCOMPUTED:
        raise ValueError(
            f"Column {name!r} has a formula with no stored value {where}. Open the workbook in a "
            "spreadsheet program and save it, which stores the values."
        )
    raise ValueError(
        f"Column {name!r} holds the error {error} {where}. Mend it, or if it means missing, pass "
        f"--na {error!r}."
    )


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
