"""Dates and durations that are written as text or as numbers."""

import numpy as np
import pandas as pd

# Where the year, the month and the day stand.
ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}

_TIME = r"(?:[T ,]+(\d{1,2}:\d\d.*))?"
_IN_DIGITS = rf"^(\d{{4}}|\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{{4}}|\d\d?)\.?{_TIME}$"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_IN_WORDS = (
    rf"(?i)(?:[a-z]{{3,9}},? )?(?:{_DAY}[ /-]?{_MONTH},?[ /-]?(?:\d\d){{1,2}}"
    rf"|{_MONTH}[ /-](?:{_DAY},?[ /-])?\d{{4}}){_TIME}|\d{{4}}[-/](?:0[1-9]|1[0-2])|\d\d?/\d{{4}}"
)
_OFFSET = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_DURATION = r"(?:-?\d+ days?,? ?\+?)?\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?|-?\d+ days?"
_CLOCK = r"(?i)\d\d?:[0-5]\d(?::[0-5]\d)? ?[ap]m"
# With fewer, the column is words, some of which look like dates.
_LEAST_SHARE = 0.6


class AmbiguousDates(ValueError):
    """The day and the month could stand either way round. The caller knows the remedy."""


def resemble_dates(words: pd.Series) -> bool:
    """Whether most of a few cells have the form of a date."""
    few = _few(words)
    return bool((few.str.match(_IN_DIGITS) | few.str.fullmatch(_IN_WORDS)).mean() >= _LEAST_SHARE)


def resemble_durations(words: pd.Series) -> bool:
    """Whether most of a few cells have the form of a duration or a time of day."""
    few = _few(words)
    return bool((few.str.fullmatch(_DURATION) | few.str.fullmatch(_CLOCK)).mean() >= _LEAST_SHARE)


def _few(words: pd.Series) -> pd.Series:
    present = words.dropna()
    return present.iloc[:: 1 + len(present) // 100].astype(object)


def parse_dates(words: pd.Series, order: str | None = None) -> tuple[pd.Series, str | None]:
    """The moments, NaT for what is none, and the one of `ORDERS` that was needed, if any.

    Times with an offset are given in UTC. The order is never guessed: without `order`, only one
    of them may make sense of the column.
    """
    codes, distinct = pd.factorize(words)
    texts = pd.Series(np.asarray(distinct, object), dtype=object)
    if texts.str.fullmatch(r"\d{8}").all():
        days = from_digits(texts.to_numpy(float))
        return days.reindex(codes).set_axis(words.index), None
    if texts.str.fullmatch(r"\d{5}(?:\.\d*)?").all() and are_serial(texts.to_numpy(float)):
        return from_serial(texts.astype(float)).reindex(codes).set_axis(words.index), None
    parts = texts.str.extract(_IN_DIGITS)
    readings = {name: _days(parts, name) for name in ([order] if order else _orders(texts, parts))}
    best = max(days.count() for days in readings.values())
    (order, days), *rivals = [(n, days) for n, days in readings.items() if days.count() == best]
    for other, rival in rivals:
        if (differs := days.notna() & (days != rival)).any():
            raise AmbiguousDates(f"{texts[differs].iloc[0]!r} could be {order} or {other}")
    clocks = _moments("2000-01-01 " + parts[3].fillna("00:00")) - pd.Timestamp("2000-01-01")
    moments = (days + clocks).fillna(_moments(texts[texts.str.fullmatch(_IN_WORDS).astype(bool)]))
    if texts.str.contains(_OFFSET).any():
        moments = moments.dt.tz_localize("UTC")
    needed = not rivals and (parts[0].str.len() < 4).any()
    return moments.reindex(codes).set_axis(words.index), order if needed else None


def _orders(texts: pd.Series, parts: pd.DataFrame) -> list[str]:
    # A year of two digits comes first only between hyphens.
    short = (parts[2].str.len() == 2) & texts.str.match(r"\d\d-")
    return [*ORDERS] if short.any() else ["day-first", "month-first"]


def _days(parts: pd.DataFrame, order: str) -> pd.Series:
    numbers = parts[[0, 1, 2]].astype(float).to_numpy()
    year, month, day = np.where(numbers[:, :1] > 99, numbers, numbers[:, ORDERS[order]]).T
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
    return from_digits(np.where(day < 32, year * 10_000 + month * 100 + day, np.nan))


def from_digits(numbers: np.ndarray) -> pd.Series:
    """The dates that numbers such as 20240131 spell, and NaT for the others."""
    fits = (numbers >= 1e7) & (numbers < 1e8) & (numbers % 1 == 0)
    digits = pd.Series(np.where(fits, numbers, 0).astype(int).astype(str), dtype=object)
    return pd.to_datetime(digits, format="%Y%m%d", errors="coerce").dt.as_unit("us")


def are_serial(numbers: np.ndarray) -> bool:
    """Whether, as a spreadsheet's days since 1900, they would all lie between 1954 and 2091."""
    present = numbers[~np.isnan(numbers)]
    return bool(len(present) and present.min() > 2e4 and present.max() < 7e4)


def from_serial(days: pd.Series) -> pd.Series:
    """The moments that a spreadsheet stores as these days since 1900."""
    return pd.to_datetime(days, unit="D", origin="1899-12-30").dt.round("s")


def _moments(texts: pd.Series) -> pd.Series:
    moments = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    # Many times slower, so it gets only what is left.
    rest = pd.to_datetime(texts[moments.isna()], format="mixed", errors="coerce", utc=True)
    return moments.fillna(rest.dt.as_unit("us")).dt.tz_localize(None)


def parse_durations(words: pd.Series) -> pd.Series:
    """The durations, NaT for what is none. A time of day is the time since midnight."""
    texts = words.astype(object).where(words.notna(), "").reset_index(drop=True)
    clocks = _moments("2000-01-01 " + texts[texts.str.fullmatch(_CLOCK).astype(bool)])
    plain = texts.where(texts.str.fullmatch(_DURATION).astype(bool), "")
    with_seconds = plain.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    spans = pd.to_timedelta(with_seconds, errors="coerce").dt.as_unit("us")
    return spans.fillna(clocks - pd.Timestamp("2000-01-01")).set_axis(words.index)
