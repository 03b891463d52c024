"""Finding a table's rows again in a copy that has been through a spreadsheet program."""

import contextlib
import decimal
import re
import warnings
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxpretrain.io.numerals import Numerals
from jaxpretrain.io.tables import MISSING

_DATE_LIKE = r"\d[-/.]\d{1,2}[-/.]\d|\d:\d\d|\d.*[a-z]{3}.*\d|^[a-z]{3,9}\W\d"
_DIGITS = re.compile(r"\d[\d.,]*(?:e[+-]?\d+)?")
_MINUTE = 1 / 1440


class Readings(NamedTuple):
    """All that some cells may stand for. A spreadsheet rounds numbers and respells dates.

    Attributes:
        text: without regard to letter case or spacing.
        values: as a number with either decimal mark, as a percentage, and as a date in either
            order, in a spreadsheet's days. NaN where a cell has no such reading.
        slack: how far each value may have been rounded.
    """

    text: np.ndarray
    values: Float[np.ndarray, "readings n"]
    slack: Float[np.ndarray, "readings n"]

    @classmethod
    def of(cls, cells: pd.Series, rounded: bool = False) -> Self:
        text = cells.astype("string").fillna("").str.normalize("NFKC").str.casefold()
        text = text.str.replace(r"\s+", " ", regex=True).str.strip().str.lstrip("'")
        text = text.mask(text.isin(MISSING), "").reset_index(drop=True)
        numerals = Numerals.read(text)
        percent = (numerals.units == "%").to_numpy(bool)
        plain = percent | numerals.currency | (numerals.units == "").to_numpy(bool)
        numbers = np.where(plain, [numerals.point, numerals.comma], np.nan)
        sizes = np.nan_to_num(np.abs(numbers), posinf=0)
        slack = np.maximum(np.minimum(1e-6 * sizes, 1e-4), 1e-14 * sizes)
        if rounded:
            slack += _rounding(text, numbers)
        days = _days(text.where(np.isnan(numbers).all(axis=0), ""))
        values = np.r_[numbers, np.where(percent, numbers / 100, np.nan), days]
        slack = np.r_[slack, slack / 100, np.full(days.shape, _MINUTE)]
        used = ~np.isnan(values).all(axis=1)
        return cls(text.to_numpy(object), values[used], slack[used])

    def at(self, rows: Int[np.ndarray, " k"]) -> "Readings":
        return Readings(self.text[rows], self.values[:, rows], self.slack[:, rows])

    def agree(self, other: "Readings") -> Bool[np.ndarray, " n"]:
        """Cell by cell, or every cell with a single other one."""
        same = self.text == other.text
        for ours, our_slack in zip(self.values, self.slack, strict=True):
            with np.errstate(invalid="ignore"):
                same |= (np.abs(ours - other.values) <= our_slack + other.slack).any(axis=0)
        return same


def _rounding(text: pd.Series, numbers: Float[np.ndarray, "2 n"]) -> Float[np.ndarray, "2 n"]:
    """Half a unit in the last place of a long number, or of a column with two decimals or more."""
    places, long = np.full(numbers.shape, np.nan), np.zeros(numbers.shape, bool)
    for mark, row in np.argwhere(np.isfinite(numbers)):
        digits = "".join(_DIGITS.findall(text[row])).replace(",."[mark], "").replace(",", ".")
        with contextlib.suppress(decimal.InvalidOperation):
            _, figures, exponent = decimal.Decimal(digits).as_tuple()
            places[mark, row] = min(int(exponent), 300)
            long[mark, row] = "e" in digits or (len(figures) >= 5 and int(exponent) < 0)
    finest = np.fmin.reduce(places, axis=1, initial=0, keepdims=True)
    return np.where(long, 10.0**places, np.where(finest <= -2, 10.0**finest, 0)) / 2


def _days(text: pd.Series) -> Float[np.ndarray, "2 n"]:
    days = np.full((2, len(text)), np.nan)
    dated = (text.str.contains(_DATE_LIKE) & (text.str.len() < 40)).to_numpy(bool)
    for order in range(2 * dated.any()):
        with warnings.catch_warnings(action="ignore"):
            moments = pd.to_datetime(
                text[dated].str.upper(), "coerce", dayfirst=bool(order), utc=True, format="mixed"
            )
        seconds = moments.dt.tz_localize(None).to_numpy("datetime64[s]")
        days[order, dated] = (seconds - np.datetime64("1899-12-30")) / np.timedelta64(1, "D")
    return days


class RowMatcher:
    """Compares copied rows with a table's, in the columns that they share. Rows are positions."""

    def __init__(self, table: pd.DataFrame, copies: pd.DataFrame) -> None:
        self.table = table
        # A search starts with the column that tells most rows apart.
        names = copies.nunique().sort_values(ascending=False, kind="stable").index
        self.copies = {name: Readings.of(copies[name], rounded=True) for name in names}
        self._whole: dict[str, Readings] = {}

    def differences(
        self, copies: Int[np.ndarray, " k"], rows: Int[np.ndarray, " k"]
    ) -> pd.DataFrame:
        """For each copy and each column, whether it differs from its row of the table."""
        return pd.DataFrame(
            {
                name: ~copied.at(copies).agree(Readings.of(self.table[name].iloc[rows]))
                for name, copied in self.copies.items()
            },
            copies,
            dtype=bool,
        )

    def search(
        self, copy: int | np.integer, among: np.ndarray | None = None
    ) -> Int[np.ndarray, " found"]:
        """The rows that agree with a copy; if several do, those that are spelt as it is."""
        rows = np.arange(len(self.table)) if among is None else among
        exact = np.ones(len(rows), bool)
        for name, copied in self.copies.items():
            if not len(rows):
                break
            if name not in self._whole:
                self._whole[name] = Readings.of(self.table[name])
            ours, theirs = self._whole[name].at(rows), copied.at(np.array([copy]))
            same = ours.agree(theirs)
            rows, exact = rows[same], (exact & (ours.text == theirs.text))[same]
        return rows[exact] if exact.any() else rows
