import numpy as np
import pandas as pd
import pytest

from jaxpretrain.tables.columns.dates import AmbiguousDates, parse_dates, parse_durations
from jaxpretrain.tables.columns.encoder import ColumnEncoder

DAYS = pd.Series(pd.date_range("2023-01-01", periods=400))


def features(cells, later=None):
    encoder = ColumnEncoder.fit(pd.DataFrame({"when": cells}))
    return encoder.transform(pd.DataFrame({"when": cells if later is None else later}))


def test_a_date_gives_time_and_its_cycles():
    days = pd.Series(pd.date_range("2023-01-01", periods=600))
    time, sine, cosine, weekend, _, season = features(days).T
    np.testing.assert_array_equal(time, 19358 + np.arange(600))
    np.testing.assert_array_equal(weekend, days.dt.day_of_week >= 5)
    np.testing.assert_allclose(sine + 1j * cosine, 1j * np.exp(-2j * np.pi * time / 7), atol=1e-9)
    np.testing.assert_allclose(season, np.cos(2 * np.pi * np.arange(600) / 365), atol=0.02)


@pytest.mark.parametrize(
    ("step", "cycles"),
    [("h", ("day",)), ("D", ("week", "weekend")), ("W", ("year",)), ("MS", ("year",)), ("YS", ())],
)
def test_only_cycles_that_the_rows_can_show_are_features(step, cycles):
    table = pd.DataFrame({"when": pd.date_range("1950-01-01", periods=100, freq=step)})
    assert ColumnEncoder.fit(table).columns[0].cycles == cycles


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d %b %Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%a, %d %b %Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_every_usual_spelling_gives_the_same_features(spelling):
    written = DAYS.dt.strftime(spelling)
    np.testing.assert_array_equal(features(written), features(DAYS))
    # Alone, the 2nd of January would be ambiguous.
    np.testing.assert_array_equal(features(written, written[1:2]), features(DAYS)[1:2])


def test_other_types_and_zones():
    for cells in (DAYS.dt.date, DAYS.dt.to_period("D"), DAYS.dt.tz_localize("Asia/Tokyo")):
        np.testing.assert_array_equal(features(cells), features(DAYS))
    np.testing.assert_array_equal(features(cells, cells.dt.tz_convert("UTC")), features(DAYS))


@pytest.mark.parametrize(
    ("cells", "order", "first"),
    [
        (["01/02/2024", "03/04/2024"], "day-first", "2024-02-01"),
        (["01/02/2024", "03/04/2024"], "month-first", "2024-01-02"),
        (["13/02/2024", "02/13/2024"], "day-first", "2024-02-13"),
        (["24-02-13", "24-03-15"], "year-first", "2024-02-13"),
    ],
)
def test_the_order_of_day_and_month_is_never_guessed(cells, order, first):
    with pytest.raises(AmbiguousDates, match=cells[0]):
        parse_dates(pd.Series(cells))
    assert parse_dates(pd.Series(cells), order)[0][0] == pd.Timestamp(first)


def test_durations_and_times_of_day():
    cells = [
        "1:30",
        "01:30:36",
        "1 days 02:00:00",
        "2 days",
        "1 day, 2:00:00",
        "1:30 PM",
        "x",
        None,
    ]
    hours = parse_durations(pd.Series(cells)) / pd.Timedelta(hours=1)
    np.testing.assert_allclose(hours, [1.5, 1.51, 26, 48, 26, 13.5, np.nan, np.nan])
    late, early, noon = features(["23:59", "00:01", "12:00"])[:, 1:]
    assert np.linalg.norm(late - early) < 0.01 < 1.99 < np.linalg.norm(late - noon)
