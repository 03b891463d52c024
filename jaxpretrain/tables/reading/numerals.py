"""Numbers as people write them: with decimal commas, grouped thousands, currencies or units."""

import dataclasses
import re
from collections.abc import Collection
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

# These patterns are for Arrow, whose RE2 knows \p{Sc}, the currency signs.
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr\.?|Fr\.|zł|Kč"
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_CELL = (
    rf"^(?P<first>[+(-]?) ?(?P<currency>{_CURRENCY}|) ?(?P<second>[+(-]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?{_EXPONENT}|(?i:inf(?:inity)?))"
    r" ?(?P<third>[)-]?) ?(?P<unit>[\pL\p{Sc}%‰°℃℉][\pL\p{Sc}%°²³/.]*|)(?P<fourth>[)-]?)$"
)
# Checked apart: as a count in the pattern, it would take RE2 many times as long to compile.
_LONGEST_UNIT = 12
_TYPOGRAPHY = {"\N{MINUS SIGN}": "-", "[\xa0\u2009\u202f]": " ", "\u2019": "'"}
_THOUSANDS_OR_FRACTION = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


@dataclasses.dataclass(frozen=True)
class Numerals:
    """Some cells, each read with a decimal point and with a decimal comma.

    Attributes:
        point, comma: the two readings, with NaN where a cell cannot be read that way.
        units: each cell's currency or unit, or "".
        currency: whether that is a currency.
        accounting: whether brackets or a trailing minus make the cell negative.
        marks: for each cell, "." or "," if its digits hold only that one, else "".
    """

    point: Float[np.ndarray, " n"]
    comma: Float[np.ndarray, " n"]
    units: pd.Series
    currency: Bool[np.ndarray, " n"]
    accounting: Bool[np.ndarray, " n"]
    marks: np.ndarray

    @classmethod
    def read(cls, words: pd.Series) -> Self:
        texts = words.astype(pd.StringDtype("pyarrow")).fillna("")
        if (wide := texts.str.contains("[\uff01-\uff5e]")).any():
            texts = texts.mask(wide, texts[wide].str.normalize("NFKC"))
        cells = pa.array(texts)
        for typeset, plain in _TYPOGRAPHY.items():
            cells = pc.replace_substring_regex(cells, typeset, plain)
        matches = pc.extract_regex(cells, _CELL)
        is_short = pc.less_equal(pc.utf8_length(pc.struct_field(matches, "unit")), _LONGEST_UNIT)
        matches = pc.if_else(is_short, matches, None)

        def joined(*names: str) -> pa.Array:
            parts = [pc.struct_field(matches, name).cast(pa.string()) for name in names]
            return pc.binary_join_element_wise(*parts, "").fill_null("")

        digits, units = joined("digits"), joined("currency", "unit")
        signs = joined("first", "second", "third", "fourth")
        sign = np.select([_match(signs, r"\+?"), _match(signs, r"-|\(\)")], [1, -1], np.nan)
        has_point, has_comma = (np.asarray(pc.match_substring(digits, mark)) for mark in ".,")
        return cls(
            sign * _magnitudes(digits, ".", ","),
            sign * _magnitudes(digits, ",", "."),
            pd.Series(units, dtype="string"),
            _match(units, _CURRENCY),
            _match(joined("third", "fourth"), ".+"),
            np.where(has_point == has_comma, "", np.where(has_point, ".", ",")),
        )

    @property
    def ambiguous(self) -> Bool[np.ndarray, " n"]:
        """The cells, such as 1,368, that are one number with a point and another with a comma."""
        return ~np.isnan(self.point) & ~np.isnan(self.comma) & (self.point != self.comma)

    def shows(self, mark: str) -> Bool[np.ndarray, " n"]:
        """The cells that are a number only if `mark` is the decimal mark."""
        own, other = (self.point, self.comma) if mark == "." else (self.comma, self.point)
        return ~np.isnan(own) & np.isnan(other)

    @property
    def shown(self) -> frozenset[str]:
        return frozenset(mark for mark in ".," if self.shows(mark).any())

    def values(self, mark: str | None) -> Float[np.ndarray, " n"]:
        """Each cell's only reading. `mark` decides the ambiguous ones, or leaves them NaN."""
        only = np.where(np.isnan(self.point), self.comma, self.point)
        chosen = {".": self.point, ",": self.comma, None: np.nan * only}[mark]
        return np.where(self.ambiguous, chosen, only)

    def decimal_mark(self, elsewhere: Collection[str], point_by_default: bool) -> str | None:
        """The mark that decides the ambiguous cells, given those shown `elsewhere` in the file."""
        own, in_doubt = self.shown, set(self.marks[self.ambiguous])
        if len(shown := own.union(elsewhere)) == 1:
            return min(shown)
        if len(own) == 1 and (in_doubt <= own or self._shows_both_marks_in_a_cell()):
            return min(own)
        return "." if point_by_default and not shown and "," not in in_doubt else None

    def _shows_both_marks_in_a_cell(self) -> bool:
        return bool(((self.shows(".") | self.shows(",")) & (self.marks == "")).any())


def marks_shown(columns: np.ndarray) -> frozenset[str]:
    """The decimal marks in those columns of a matrix of text that are mostly numbers."""
    cells = pd.Series(columns.ravel(), dtype="string").fillna("")
    numerals = Numerals.read(cells)
    numbers = ~np.isnan(numerals.values(".")).reshape(columns.shape)
    filled = (cells != "").to_numpy(bool).reshape(columns.shape)
    numeric = 2 * numbers.sum(axis=0) > filled.sum(axis=0)
    return frozenset(m for m in ".," if (numerals.shows(m).reshape(columns.shape) & numeric).any())


def unambiguous(value: float, decimal: str | None) -> str:
    """A stored number as text that reads one way: 1.368 becomes 1.3680, which is not 1368."""
    text = str(value).removesuffix(".0")
    if decimal is None:
        return text + "0" * bool(_THOUSANDS_OR_FRACTION.fullmatch(text))
    return text.replace(".", decimal)


def _match(texts: pa.Array, pattern: str) -> Bool[np.ndarray, " n"]:
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def _magnitudes(digits: pa.Array, decimal: str, group: str) -> Float[np.ndarray, " n"]:
    # Thousands come in threes, or in India's twos before the last three.
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+" for mark in (group, " ", "'"))
    indian = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if group == "," else ""
    number = rf"(?:\d+|{grouped}{indian})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    valid = _match(digits, rf"(?:{number}){_EXPONENT}|(?i:inf(?:inity)?)")
    plain = pc.replace_substring_regex(pc.if_else(valid, digits, "nan"), f"[{group} ']", "")
    return np.asarray(pc.replace_substring(plain, decimal, ".").cast(pa.float64()))
