"""Finding the table's row for each row of a label file: by its key, its identifier or its line."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxpretrain.tables.columns.cells import some
from jaxpretrain.tables.reading.numerals import Numerals
from jaxpretrain.tables.reading.respelling import DATE_LIKE, date_parts
from jaxpretrain.tables.reading.table import MISSING, Table

Rows = Int[np.ndarray, " n"]
Filled = Bool[np.ndarray, " n"]

UNPLACED = -1
_EXACT_DIGITS = 1e15  # a spreadsheet keeps 15 of them


class _Column(NamedTuple):
    """Cells as text, without regard to letter case or spacing, and as numbers where they are."""

    text: np.ndarray
    numbers: Float[np.ndarray, "marks n"]  # with either decimal mark
    rounding: Float[np.ndarray, " n"]  # half a unit in the last decimal place
    day: np.ndarray  # a full date's three numbers, in rising order, or ""
    fragile: Bool[np.ndarray, " n"]  # whether a spreadsheet may rewrite it past recognition

    @classmethod
    def of(cls, cells: pd.Series) -> Self:
        text = cells.astype("string").fillna("").str.normalize("NFKC").str.casefold()
        text = text.str.replace(r"\s+", " ", regex=True).str.strip().str.lstrip("'")
        text = text.mask(text.isin(MISSING), "").reset_index(drop=True)
        numerals = Numerals.read(text)
        plain = numerals.currency | (numerals.units == "").to_numpy(bool)
        numbers = np.where(plain, [numerals.point, numerals.comma], np.nan)
        decimals = text.str.extract(r"[.,](\d+)\D*$")[0].str.len().fillna(0).to_numpy(float)
        is_number = ~np.isnan(numbers).all(axis=0)
        dated = text.astype(object).str.fullmatch(DATE_LIKE).to_numpy(bool) & ~is_number
        day = np.full(len(text), "", object)
        day[dated] = [str(sorted(p[:3])) * (len(p) > 2) for p in map(date_parts, text[dated])]
        fragile = dated | (numerals.units == "%").to_numpy(bool)
        fragile |= (np.abs(numbers) >= _EXACT_DIGITS).any(axis=0)
        return cls(text.to_numpy(object), numbers, 10**-decimals / 2, day, fragile)

    def at(self, rows: Rows) -> "_Column":
        return _Column(*(field[..., rows] for field in self))

    def contradicts(self, copied: "_Column", verbatim: Bool[np.ndarray, " #n"]) -> Filled:
        """Cell by cell, or every cell beside one copy. A fragile cell counts only if `verbatim`."""
        with np.errstate(invalid="ignore"):
            gaps = np.abs(self.numbers[:, None] - copied.numbers)
            slack = copied.rounding * (self.numbers % 1 > 0) + 1e-6 * np.abs(self.numbers % 1)
            same = (self.text == copied.text) | (gaps <= slack[:, None]).any(axis=(0, 1))
        other_day = (self.day != copied.day) & (self.day != "") & (copied.day != "")
        return ~same & (~self.fragile | verbatim | other_day | (copied.text == ""))


class RowMatcher:
    """Compares a label file's rows, the copies, with the table's, in the columns that both have."""

    def __init__(self, table: pd.DataFrame, copies: pd.DataFrame) -> None:
        self.table, self.cells = table, copies
        # A search starts with the column that tells most rows apart.
        names = copies.nunique().sort_values(ascending=False, kind="stable").index
        self.copies = {name: _Column.of(copies[name]) for name in names}
        self._verbatim = {
            name: copies[name].astype("string").isin(table[name].astype("string")).to_numpy(bool)
            if table[name].dtype.kind not in "iuf"
            else np.zeros(len(copies), bool)
            for name in names
        }
        self._whole: dict[str, _Column] = {}

    def differences(self, rows: Rows) -> pd.DataFrame:
        """For each copy and each column, whether it contradicts its row of the table."""
        differ = {
            name: _Column.of(self.table[name].iloc[rows]).contradicts(copied, self._verbatim[name])
            for name, copied in self.copies.items()
        }
        return pd.DataFrame(differ, range(len(rows)), dtype=bool)

    def search(self, copy: int | np.integer, among: np.ndarray | None = None) -> np.ndarray:
        """The rows that a copy does not contradict; if several, those that are spelt as it is."""
        rows = np.arange(len(self.table)) if among is None else among
        exact, own = np.ones(len(rows), bool), np.array([copy])
        for name, copied in self.copies.items():
            if not len(rows):
                break
            if name not in self._whole:
                self._whole[name] = _Column.of(self.table[name])
            ours, theirs = self._whole[name].at(rows), copied.at(own)
            same = ~ours.contradicts(theirs, self._verbatim[name][own])
            rows, exact = rows[same], (exact & (ours.text == theirs.text))[same]
        return rows[exact] if exact.any() else rows

    def difference(self, copy: int | np.integer, rows: Rows) -> str:
        """A sentence on the first cell in which a copy contradicts its row, if there is one."""
        if rows[copy] == UNPLACED or not (differs := self.differences(rows).loc[copy]).any():
            return ""
        name, row = differs.idxmax(), rows[copy]
        ours, theirs = str(self.table[name].iloc[row])[:60], str(self.cells[name].iloc[copy])[:60]
        return f"Line {self.table.index[row]} has {ours!r} in {name!r}, and the file {theirs!r}. "


def check_keys(table: Table, copies: pd.DataFrame, rows: Rows, filled: Filled) -> None:
    """Refuse a file in which the cells have been sorted apart from their keys."""
    keyed = filled & (rows != UNPLACED)
    matcher, rows = RowMatcher(table.cells, copies[keyed]), rows[keyed]
    for copy in np.flatnonzero(matcher.differences(rows).any(axis=1))[:10]:
        if len(matcher.search(copy)):
            raise ValueError(
                f"Its line {matcher.cells.index[copy]} has the key of one row and the cells of "
                f"another. {matcher.difference(copy, rows)}If only some columns were sorted, undo "
                "that, or delete the column of keys."
            )


def match_by_line(
    table: Table, file: Table, copies: pd.DataFrame, lines: pd.Series, filled: Filled, moved: bool
) -> Rows:
    """Each copy's row: at its line, or if rows have moved, the only one with its content."""
    lines = lines.str.replace(r"[.,]0{1,2}$|[.,'\s](?=\d{3})", "", regex=True)
    numbers = pd.to_numeric(lines, errors="coerce").to_numpy(float, na_value=np.nan)
    stated = table.cells.index.get_indexer(numbers)
    matcher, everyone = RowMatcher(table.cells, copies), np.arange(len(copies))
    astray = matcher.differences(stated).any(axis=1).to_numpy() | (stated == UNPLACED)
    rows = np.where(astray, UNPLACED, stated)
    # Once a row has moved, another that agrees at its old line may do so by chance.
    if moved or any(len(matcher.search(copy)) for copy in everyone[astray]):
        whole = len(copies.columns) >= len(table.cells.columns) - 1
        found = map(matcher.search, everyone)
        rows = np.array([each[0] if len(each) == 1 else UNPLACED for each in found])
        rows = np.where(whole | (rows == stated), rows, UNPLACED)
    if (lost := filled & (rows == UNPLACED)).any():
        first = np.argmax(lost & astray if (lost & astray).any() else lost)
        raise ValueError(
            f"The table has changed under it, or its rows were edited. {lost.sum():,} label(s) "
            f"match no single row: those with line {_listed(lines.fillna('(empty)')[lost])}. "
            f"{matcher.difference(first, stated)}Undo the change, or match by a column of "
            "identifiers with --id. If those rows have left the table, empty their labels."
        )
    if (shifted := filled & (rows != stated)).any():
        file.note(
            f"The table has changed. The rows with line {_listed(lines[shifted])} were found by "
            f"their content, on lines {_listed(table.cells.index[rows[shifted]])}."
        )
    return rows


def match_by_id(table: Table, file: Table, copies: pd.DataFrame, name: str, filled: Filled) -> Rows:
    """Each copy's row. Content decides among identifiers that a spreadsheet has rewritten."""
    names = copies[name].astype("string").fillna("")
    by_id = RowMatcher(table.cells, copies[[name]])
    by_content = RowMatcher(table.cells, copies.drop(columns=name))
    spelt = table.cells[name].astype("string").fillna("").reset_index(drop=True)
    places = spelt[spelt.isin(names)].groupby(spelt).groups
    rows = np.full(len(copies), UNPLACED)
    for copy in np.flatnonzero(names != ""):
        text = names.iloc[copy]
        found = np.asarray(places[text]) if text in places else by_id.search(copy)
        found = by_content.search(copy, found) if len(found) > 1 else found
        rows[copy] = found[0] if len(found) == 1 else UNPLACED
    if (lost := filled & (rows == UNPLACED)).any():
        raise ValueError(
            f"No single row of the table has the {name!r} {some(names[lost].tolist())}. Mend the "
            "identifiers, or if those rows have left the table, empty their labels."
        )
    differences = by_content.differences(rows)
    changed = np.flatnonzero(filled & differences.any(axis=1).to_numpy())
    # After a renumbering, an identifier leads to another row, and its own row is elsewhere.
    others = [c for c in changed if differences.loc[c].mean() > 0.5 or len(by_content.search(c))]
    if others:
        raise ValueError(
            f"The table has changed under it: the {name!r} {some(names.iloc[others].tolist())} now "
            f"seem to name other rows. {by_content.difference(others[0], rows)}If they are the "
            "same rows, delete the columns that changed from the label file."
        )
    if len(changed):
        file.note(
            f"Warning: the rows with the {name!r} {some(names.iloc[changed].tolist())} have "
            f"changed. {by_content.difference(changed[0], rows)}They keep their labels."
        )
    return rows


def _listed(lines: pd.Series | pd.Index) -> str:
    return some(lines.tolist(), 10).replace("'", "")
