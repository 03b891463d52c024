"""Dates and durations as features: time itself, and its place in the day, the week and the year."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd

from jaxpretrain.tables.columns import dates
from jaxpretrain.tables.columns.cells import Cells, Matrix, Name, Numbers, read_words
from jaxpretrain.tables.columns.kinds import Kind

_PERIODS = {"day": 1.0, "week": 7.0, "year": 365.2425}
_DAY = pd.Timedelta(days=1)


@dataclasses.dataclass(frozen=True)
class Duration(Kind):
    """A length of time in days, or a time of day.

    Attributes:
        cycles: which of "day", "week" and "year" give a sine and a cosine, and "weekend" a flag.
    """

    kind = "duration"
    cycles: tuple[str, ...] = ()

    @classmethod
    def fit(cls, name: Name, cells: Cells) -> Self:
        days = cls(name).read(cells)
        low, high = np.nanmin(days), np.nanmax(days)
        return cls(name, ("day",) if 0 <= low < high - 0.5 and high <= 1 else ())

    def read(self, cells: Cells) -> Numbers:
        if cells.dtype.kind != "m":
            words = read_words(cells)
            cells = _all_read(self, words, dates.parse_durations(words))
        return (pd.Series(cells) / _DAY).to_numpy(float, na_value=np.nan)

    def features(self, values: Numbers) -> Matrix:
        columns = [values]
        for cycle in self.cycles:
            if cycle == "weekend":
                columns.append(np.where(np.isnan(values), np.nan, _weekend(values)))
            else:
                angle = 2 * np.pi * (values % _PERIODS[cycle]) / _PERIODS[cycle]
                columns += [np.sin(angle), np.cos(angle)]
        return np.stack(columns, axis=1)

    @property
    def parts(self) -> list[int]:
        sizes = [1, *(1 if cycle == "weekend" else 2 for cycle in self.cycles)]
        return np.repeat(np.arange(len(sizes)), sizes).tolist()


@dataclasses.dataclass(frozen=True)
class Date(Duration):
    """A moment, in days since 1970 by the local clock.

    Attributes:
        order: how the fit's dates were written, if they were text that needed one of `ORDERS`.
        zone: the fit's time zone, to which other zones are converted.
    """

    kind = "date"
    order: str | None = None
    zone: str | None = None

    @classmethod
    def fit(cls, name: Name, cells: Cells) -> Self:
        moments, order = cls(name)._moments(cells)
        zone = moments.dt.tz
        known = getattr(zone, "key", None) or getattr(zone, "zone", None)
        self = cls(name, (), order, known or ("UTC" if str(zone) == "UTC" else None))
        days = np.unique(self.read(moments.dropna()))
        # A cycle needs to come round, and to be sampled more finely than its period.
        span, step = np.ptp(days), np.quantile(np.diff(days), 0.25) if len(days) > 1 else np.inf
        weekly = span > 7 and step < 28 and len(np.unique(np.floor(days) % 7)) > 1
        cycles = {
            "day": span > 1 and len(np.unique(np.round(days * 24) % 24)) > 2,
            "week": weekly,
            "weekend": weekly and 0 < _weekend(days).mean() < 1,
            # Within one turn, the seasons cannot be told from a trend.
            "year": span > 550 and step < 300,
        }
        return dataclasses.replace(self, cycles=tuple(c for c, seen in cycles.items() if seen))

    def read(self, cells: Cells) -> Numbers:
        moments = self._moments(cells)[0]
        if moments.dt.tz is not None:
            moments = moments.dt.tz_convert(self.zone or moments.dt.tz).dt.tz_localize(None)
        return (moments.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(
            1, "D"
        )

    def _moments(self, cells: Cells) -> tuple[pd.Series, str | None]:
        cells = pd.Series(cells)
        if isinstance(cells.dtype, pd.PeriodDtype):
            return cells.dt.to_timestamp(), None
        if cells.dtype.kind == "M":
            return pd.Series(pd.DatetimeIndex(cells), cells.index), None
        words = read_words(cells)
        try:
            moments, order = dates.parse_dates(words, self.order)
        except dates.AmbiguousDates as error:
            raise ValueError(
                f"In column {self.name!r}, {error}. Convert the column first, with "
                "pd.to_datetime(column, dayfirst=True or False)."
            ) from error
        return _all_read(self, words, moments), order


def _weekend(days: Numbers) -> np.ndarray:
    return (days + 3) % 7 >= 5  # 1970 began on a Thursday


def _all_read(column: Kind, words: pd.Series, read: pd.Series) -> pd.Series:
    if len(stray := words[words.notna().to_numpy() & read.isna().to_numpy()]):
        raise ValueError(
            f"X holds {stray.iloc[0]!r} in column {column.name!r}, which is not a {column.kind} "
            'like the others. Use None for a missing cell, or give the column the dtype "category".'
        )
    return read
