"""A table's cells, read as numbers or as text."""

import dataclasses
import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from jaxpretrain.tables.columns.cells import some
from jaxpretrain.tables.reading.grids import ReadOptions
from jaxpretrain.tables.reading.numerals import Numerals
from jaxpretrain.tables.reading.sheets import UNCOMPUTED

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
# Among words these could be categories.
_MISSING_NUMBERS = ("none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")
_DECORATED = r"[+(-]?[^\w\s]?\s?[+-]?\d[\d.,'\s" "\xa0\u202f" r"]*(?:[^\d\s:/]{1,3}|\d)"
_DATE = r"\d{1,4}\.\d{1,2}\.\d{1,4}\.?"
ERROR = r"#(?:REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!)|#\S+ in cell [A-Z]+\d+"
_FULL_STOP = re.compile(r"(?<=[^\W\d]{2})\.$")
# Codes that are not the number that they look like, or that no float can hold.
_CODE = r"0\d+|\d{16,}"
# Up to this many whole numbers with a letter or a bracket, such as 5mg or 2-, are categories.
_MOST_CODES = 10


@dataclasses.dataclass
class Conventions:
    """What a file has shown about how it is written. All of its batches share this.

    Attributes:
        marks: the decimal marks that its columns of numbers show.
        point_by_default: whether 1.368 is a fraction if the file shows no decimal mark.
        column_marks, units, date_orders: what each column has shown.
        recognised: the columns in which a model has found one of its categories.
        warned: the columns that have had a warning about their cells.
        tallies: for each note that counts something, its count so far, place and wording.
        folder: where the file lies, for the paths in its cells.
        vectors: the columns that hold the coordinates of a Parquet column of long lists.
        fractions: the columns whose percentages a model takes as fractions, or does not.
        places: for a column whose cells came from other files, where each line's cell was typed.
        merged: the columns that hold cells of several files, each with its own decimal mark.
    """

    marks: frozenset[str] = frozenset()
    point_by_default: bool = True
    column_marks: dict[str, str] = dataclasses.field(default_factory=dict)
    units: dict[str, str] = dataclasses.field(default_factory=dict)
    date_orders: dict[str, str] = dataclasses.field(default_factory=dict)
    recognised: set[str] = dataclasses.field(default_factory=set)
    warned: set[str] = dataclasses.field(default_factory=set)
    merged: set[str] = dataclasses.field(default_factory=set)
    tallies: dict[str, tuple[int, int, str]] = dataclasses.field(default_factory=dict)
    folder: Path = Path()
    vectors: set[str] = dataclasses.field(default_factory=set)
    fractions: dict[str, bool] = dataclasses.field(default_factory=dict)
    places: dict[str, Callable[[int], str]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Table:
    """Cells under named columns, indexed by line number.

    Attributes:
        notes: what reading did that the user should know.
        target: the column that is being read as the target, which error messages must know.
        dropped: the columns that `options.drop` leaves out.
    """

    cells: pd.DataFrame
    options: ReadOptions
    notes: list[str]
    target: str | None = None
    conventions: Conventions = dataclasses.field(default_factory=Conventions)
    dropped: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)

    def place(self, name: str, line: int) -> str:
        """Where a cell was typed, as in "on line 5"."""
        return self.conventions.places.get(name, "on line {}".format)(line)

    def _where(self, name: str, cells: pd.Series) -> str:
        return f"Column {name!r} holds {cells.iloc[0][:200]!r} {self.place(name, cells.index[0])}"

    def note(self, text: str) -> None:
        """Add a note, unless an earlier column or batch gave the same one."""
        if text not in self.notes:
            self.notes.append(text)

    def tally(self, topic: str, count: int, wording: str) -> None:
        """Add a note that starts with a count, or raise the count that an earlier batch gave."""
        before, place, wording = self.conventions.tallies.get(topic, (0, len(self.notes), wording))
        if count:
            self.conventions.tallies[topic] = before + count, place, wording
            self.notes[place : place + 1] = [f"{before + count:,} {wording}"]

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

    def with_cells(self, cells: pd.DataFrame, **options: object) -> "Table":
        """A table that reads other cells in the same way, but for the given options."""
        changed = dataclasses.replace(self.options, **options)  # type: ignore[arg-type]
        return dataclasses.replace(self, cells=cells, options=changed)

    def words(self, name: str, *, among_numbers: bool = False) -> pd.Series:
        """A column as text, with NA for its missing cells."""
        cells = self.cells[name]
        if cells.dtype.kind == "f":
            cells = cells.astype("string").str.removesuffix(".0")
        cells = cells.astype("string").str.strip().str.normalize("NFC")
        marks = [*MISSING, *(mark.strip().lower() for mark in self.options.na)]
        cells = cells.mask(cells.str.lower().isin([*marks, *_MISSING_NUMBERS * among_numbers]))
        if len(errors := cells[cells.str.fullmatch(ERROR).fillna(False)]):
            _refuse_error(name, errors.iloc[0], self.place(name, errors.index[0]))
        return cells

    def keys(self, words: pd.Series) -> pd.Series:
        """Text that is equal for "Yes." and "yes", and for "1" and "1.0", but not "007" and "7"."""
        distinct = pd.Series(words.dropna().unique(), dtype="string")
        # As categories, 1,1 and 1,10 or $5 and 5 may well differ, so no form is inferred.
        numerals = Numerals.read(distinct)
        numbers = numerals.comma if self.options.decimal == "," else numerals.point
        codes = (numerals.units != "").to_numpy(bool) | numerals.accounting
        codes |= distinct.str.fullmatch(_CODE).to_numpy(bool)
        if self.options.decimal is None:
            codes |= distinct.str.contains("[,' ]").to_numpy(bool)
        numbers = np.where(codes, np.nan, numbers)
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
        numerals = Numerals.read(words)
        values, mark = self._values(name, numerals)
        if not required and _are_codes(numerals, values):
            values = np.where(_decorated(numerals), np.nan, values)
        cells = pd.Series(values, words.index)
        undecided = numerals.ambiguous & np.isnan(values)
        if len(stray := words[cells.isna() & words.notna() & ~undecided]):
            numbers = cells.mask(undecided, numerals.point).dropna()
            self._refuse_unless_words(name, stray, numbers, required)
            return None
        if undecided.any():
            raise ValueError(
                f"{self._where(name, words[undecided])}, which reads two ways. Pass --decimal , "
                "if the comma is the decimal mark and a point separates thousands, or --decimal . "
                "if the point is the decimal mark and a comma separates thousands. "
                f"{self._others(name)}"
            )
        self._check_units(name, words, numerals, values)
        self._note_forms(name, words, numerals, mark)
        return self._floats(name, cells)

    def plain_numbers(self, name: str) -> np.ndarray | None:
        """The quick path: a column as floats if each cell is a plain number or empty."""
        cells = self.cells[name]
        if cells.dtype.kind not in "iuf":
            if self.options.decimal == "," or not isinstance(cells.dtype, pd.StringDtype):
                return None
            if self._point_in_doubt and cells.str.contains(".", regex=False).any():
                return None
            try:
                cells = cells.mask(cells == "").astype("float64[pyarrow]")
            except ValueError:
                return None
        return self._floats(name, cells)

    @property
    def _point_in_doubt(self) -> bool:
        known = self.conventions
        commas = "," in known.marks or "," in known.column_marks.values()
        return not self.options.decimal and (commas or not (known.marks or known.point_by_default))

    def _floats(self, name: str, cells: pd.Series) -> np.ndarray:
        values = cells.to_numpy(float, na_value=np.nan, copy=True)
        if self.options.na:
            marks = self.parse(pd.Series(list(self.options.na), dtype="string"))
            values[np.isin(values, marks)] = np.nan
        if np.isinf(values).any():
            place = self.place(name, cells.index[np.isinf(values).argmax()])
            raise ValueError(
                f"Column {name!r} is infinite {place}. If that means missing, pass --na inf "
                "--na=-inf."
            )
        return values

    def parse(self, words: pd.Series) -> pd.Series:
        """Floats, with NaN for what is no number or reads two ways."""
        numerals = Numerals.read(words)
        values, _ = self._values(str(words.name), numerals)
        if _are_codes(numerals, values):
            values = np.where(_decorated(numerals), np.nan, values)
        return pd.Series(values, words.index, name=words.name)

    def _values(self, name: str, numerals: Numerals) -> tuple[np.ndarray, str | None]:
        """The numbers, and the decimal mark by which the ambiguous ones were read."""
        if given := self.options.decimal:
            return (numerals.comma if given == "," else numerals.point), given
        known = self.conventions
        elsewhere = known.column_marks.get(name) or known.marks
        mark = numerals.decimal_mark(elsewhere, known.point_by_default)
        return numerals.values(mark), mark

    def _check_units(
        self, name: str, words: pd.Series, numerals: Numerals, values: np.ndarray
    ) -> None:
        """A unit can be dropped only if the whole column is in it: 5k and 500 are not."""
        units, known = numerals.units, self.conventions.units
        # A zero needs no unit, and an amount with no sign is in the column's currency.
        bare = (units == "").to_numpy(bool) & ((values == 0) | numerals.currency.any())
        counted = ~np.isnan(values) & ~bare
        if not counted.any():
            return
        unit = known.get(name, units[counted].iloc[0])
        if (other := counted & (units != unit).to_numpy(bool)).any():
            found = some([text or "none" for text in dict.fromkeys([unit, *units[other]])])
            raise ValueError(
                f"{self._where(name, words[other])}: its numbers have different units ({found}). "
                f"Convert them to one unit. {self._others(name)}"
            )
        if unit:
            known[name] = unit
            self.note(f"Read {name!r} as numbers in {unit!r}, without the sign or unit.")

    def _note_forms(
        self, name: str, words: pd.Series, numerals: Numerals, mark: str | None
    ) -> None:
        if numerals.accounting.any():
            self.note(f"In {name!r}, brackets or a trailing minus make a number negative.")
        if self.options.decimal:
            return
        if mark and numerals.shown:
            self.conventions.column_marks[name] = mark
        if "," in numerals.shown or (mark == "," and numerals.ambiguous.any()):
            self.note("Read a comma in a number as its decimal mark, so 1,5 is one and a half.")
        elif words.str.contains(r"\d[,'\s" "\xa0\u202f" r"]\d").any():
            self.note("Read a comma, space or apostrophe between digits as a thousands separator.")
        if len(numerals.shown) == 2 and name not in self.conventions.merged:
            self.note(f"Column {name!r} has both decimal points and decimal commas.")
        if (grouped := numerals.ambiguous & (numerals.marks != mark)).any():
            first = int(grouped.argmax())
            self.note(
                f"In {name!r}, read {words.iloc[first]!r} as {numerals.values(mark)[first]:.0f}, "
                f"since the file's decimal mark is {mark!r}."
            )

    def _others(self, name: str) -> str:
        remedy = f"--categorical {name!r} reads the column as categories"
        return remedy + ("." if name == self.target else f", and --drop {name!r} leaves it out.")

    def _refuse_unless_words(
        self, name: str, stray: pd.Series, numbers: pd.Series, required: bool
    ) -> None:
        where, others = self._where(name, stray), self._others(name)
        decorated = (stray.str.fullmatch(_DECORATED) & ~stray.str.fullmatch(_DATE)).mean() > 0.5
        mixed = len(numbers) > 10 and numbers.nunique() > len(numbers) / 2
        if required or mixed or len(numbers) >= len(stray) or numbers.nunique() > stray.nunique():
            raise ValueError(
                f"{where}, where numbers belong. If it means missing, pass --na "
                f"{stray.iloc[0]!r}. If the row is broken or is no data, "
                f"mend it or pass --skip-lines {stray.index[0]}. " + ("" if required else others)
            )
        if decorated and (stray.nunique() > _MOST_CODES or stray.str.contains(r"[.,%]").any()):
            raise ValueError(
                f"{where}: a number with marks that cannot be read, or that --decimal does not "
                f"allow. Remove them. {others}"
            )


def _decorated(numerals: Numerals) -> np.ndarray:
    return numerals.accounting | ((numerals.units != "").to_numpy(bool) & ~numerals.currency)


def _are_codes(numerals: Numerals, values: np.ndarray) -> bool:
    """Whether numbers with letters or brackets are names, such as 5mg, 2-, or 12A beside 3rd."""
    if not _decorated(numerals).any() or numerals.currency.any() or (numerals.units == "%").any():
        return False
    distinct = np.unique(values[~np.isnan(values)])
    whole = bool((distinct == distinct.round()).all())
    return whole and (len(distinct) <= _MOST_CODES or numerals.units.nunique() > 2)


def _refuse_error(name: str, text: str, place: str) -> None:
    error, _, cell = text.partition(" in ")
    where = f"in {cell}" if cell else place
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
