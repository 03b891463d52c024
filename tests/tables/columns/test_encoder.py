import datetime
import decimal
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import jaxpretrain as jp
from jaxpretrain.tables.columns.encoder import ColumnEncoder


def kind_of(cells, name="c"):
    return ColumnEncoder.fit(pd.DataFrame({name: cells, "x": np.arange(len(cells)) / 3})).kinds[0]


def test_each_dtype_gives_its_features():
    table = pd.DataFrame(
        {
            "text": ["north", "south", None, "north"],
            "coded": pd.Categorical([10, 2, 2, 10]),
            "ranked": pd.Categorical(["low", "high", "mid", "low"], ["low", "mid", "high"], True),
            "flag": pd.array([True, False, None, True]),
            "count": pd.array([1, pd.NA, 3, 4], "Int64"),
            "money": [decimal.Decimal(v) for v in ("1.5", "2", "3", "4")],
            "same": "always",
            "wait": pd.to_timedelta([12, 24, 48, 72], "h"),
        }
    )
    encoder = ColumnEncoder.fit(table)
    expected = [
        [1, 0, 1, 0, 0, 1, 1, 1.5, 0.5],
        [0, 1, 0, 1, 2, 0, np.nan, 2, 1],
        [0, 0, 0, 1, 1, np.nan, 3, 3, 2],
        [1, 0, 1, 0, 0, 1, 4, 4, 3],
    ]
    np.testing.assert_array_equal(encoder.transform(table), expected)
    assert encoder.sources.tolist() == [0, 0, 1, 1, 2, 3, 4, 5, 7]
    assert encoder.groups.tolist() == [0, 0, 1, 1, 2, 3, 4, 5, 6]
    assert encoder.by_column(np.ones(9)).tolist() == [2, 2, 1, 1, 1, 1, 0, 1]
    for other in (table.convert_dtypes(dtype_backend="pyarrow"), table.astype({"count": object})):
        np.testing.assert_array_equal(ColumnEncoder.fit(other).transform(other), expected)


def test_polars_lists_and_pandas_agree():
    polars = pytest.importorskip("polars")
    days = [datetime.date(2024, 1, day) for day in (1, 6, 20)]
    columns = {"a": [1, None, 3], "b": ["x", "y", "x"], "c": [True, None, False], "d": days}
    expected = ColumnEncoder.fit(frame := pd.DataFrame(columns)).transform(frame)
    assert expected.shape == (3, 8)
    for other in (polars.DataFrame(columns), list(zip(*columns.values(), strict=True))):
        np.testing.assert_array_equal(ColumnEncoder.fit(other).transform(other), expected)


@given(st.integers(0, 2**31), st.integers(1, 59))
def test_a_rows_features_do_not_depend_on_the_rows_beside_it(seed, cut):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "x": rng.standard_cauchy(60),
            "side": rng.choice(["a", "b", "c"], 60),
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 9000, 60), "h"),
            "say": [
                " ".join(rng.choice(["red", "old", "big", "car", "hat"], 5)) for _ in range(60)
            ],
        }
    )
    encoder, holed = ColumnEncoder.fit(table), table.mask(rng.random(table.shape) < 0.2)
    parts = np.vstack([encoder.transform(holed[:cut]), encoder.transform(holed[cut:])])
    np.testing.assert_allclose(parts, encoder.transform(holed), atol=1e-8, equal_nan=False)


RNG = np.random.default_rng(0)
IDENTIFIERS = {
    "from one": np.arange(1, 16),
    "shuffled, from anywhere": 5000 + RNG.permutation(200),
    "a training fold of those": RNG.permutation(200)[:120],
    "row names with gaps": np.sort(RNG.choice(50_000, 200, replace=False)),
    "parcel numbers": RNG.integers(526_301_100, 1_007_100_110, 200),
    "codes": [f"P-{code:x}" for code in RNG.integers(2**40, size=200)],
}
MEASUREMENTS = {
    "years": np.arange(1950, 2020),
    "doses": np.arange(0, 500, 5),
    "prices": RNG.normal(4e5, 5e4, 200).round(),
    "sorted populations": np.sort(RNG.lognormal(12, 1, 200).round()),
    "revenues": RNG.lognormal(19, 1.5, 200).round(),
    "ages": RNG.integers(18, 90, 200),
}


@pytest.mark.parametrize("name", IDENTIFIERS | MEASUREMENTS)
def test_identifiers_are_told_from_measurements_by_their_values(name):
    expected = "left out" if name in IDENTIFIERS else "number"
    assert kind_of((IDENTIFIERS | MEASUREMENTS)[name]) == expected


def test_a_count_stays_if_it_is_a_time_or_alone_or_asked_for():
    assert kind_of(np.arange(50), "day") == "number"
    assert ColumnEncoder.fit(pd.DataFrame({"n": range(50)})).kinds == ["number"]
    table = pd.DataFrame({"n": range(50), "zip": [1, 2] * 25})
    assert ColumnEncoder.fit(table, {"n": "number", "zip": "category"}).kinds == [
        "number",
        "category",
    ]
    with pytest.raises(ValueError, match="'m', which is no column"):
        ColumnEncoder.fit(table, {"m": "number"})


def test_outlying_cells_are_found_and_long_tails_are_left_alone(rng):
    x = np.c_[
        rng.normal(size=(500, 2)),
        rng.integers(0, 2, 500),
        rng.lognormal(0, 2, 500),
        rng.exponential(size=500) * (rng.random(500) < 0.05),
    ]
    np.testing.assert_array_equal(ColumnEncoder.fit(x).transform(x), x)
    dirty = x.copy()
    dirty[7, 0], dirty[[3, 9], 1], dirty[5, 2] = 99999, (-999, 80), 99
    encoder = ColumnEncoder.fit(dirty)
    assert [note.split(",")[0] for note in encoder.warnings] == [
        "Column 0 holds 99999 in row 7",
        "Column 1 holds -999 in row 3 (and 1 more like it)",
        "Column 2 holds 99 in row 5",
    ]
    features = encoder.transform(dirty)
    tamed, marks = features[:, [0, 2, 5, 7, 8]], features[:, [1, 3, 4, 6]]
    assert np.argwhere(marks.T).tolist() == [[0, 7], [1, 3], [2, 9], [3, 5]]
    np.testing.assert_array_equal(tamed[dirty == x], x[dirty == x])
    assert np.abs(tamed[dirty != x]).max() < 1
    np.testing.assert_array_equal(ColumnEncoder.fit(dirty, plain=True).transform(dirty), dirty)


def test_a_cell_missing_only_later_is_its_conditional_mean(rng):
    x = rng.normal(size=(4000, 4)) @ (np.eye(4) + 0.5) * [1, 10, 1e3, 1e-3] + 50
    holed = x[:50].copy()
    holed[:, [0, 2]] = np.nan
    design = np.c_[np.ones(4000), x[:, [1, 3]]]
    expected = (design @ np.linalg.lstsq(design, x[:, [0, 2]])[0])[:50]
    filled = ColumnEncoder.fit(x).transform(holed)
    np.testing.assert_allclose(filled[:, [0, 2]] / [1, 1e3], expected / [1, 1e3], atol=1e-4)
    np.testing.assert_array_equal(filled[:, [1, 3]], x[:50, [1, 3]])


def test_columns_that_go_missing_together_get_one_indicator(rng):
    x, gone = rng.normal(size=(100, 4)), np.arange(100) < 30
    x[gone, :2] = x[50, 3] = np.nan
    encoder = ColumnEncoder.fit(x)
    assert (encoder.sources.tolist(), encoder.groups.tolist()) == ([0, 0, 1, 2, 3], [0, 1, 2, 3, 4])
    np.testing.assert_array_equal(encoder.transform(x)[:, 1], gone)


def test_text_features_carry_a_label_to_words_that_no_labeled_row_holds(rng):
    topic = np.arange(400) % 2
    texts = [" ".join(f"w{word}" for word in 60 * t + rng.integers(0, 60, 5)) for t in topic]
    encoder = ColumnEncoder.fit(table := pd.DataFrame({"say": texts}))
    x = encoder.transform(table)
    assert encoder.kinds == ["text"]
    ours, plain = (
        LogisticRegression().fit(z[:10], topic[:10]).score(z, topic)
        for z in (x, TfidfVectorizer().fit_transform(texts))
    )
    assert ours > plain


def test_a_wide_sparse_matrix_is_never_dense(rng):
    side, size = rng.integers(0, 2, 2000), rng.normal(size=2000)
    words = 1 + 200 * side[:, None] + rng.integers(0, 200, (2000, 8))
    places = np.repeat(np.arange(2000), 9), np.c_[np.zeros(2000, int), 500 * words].ravel()
    x = sparse.coo_array((np.c_[size, np.ones((2000, 8))].ravel(), places), (2000, 10**6))
    tracemalloc.start()
    encoder = ColumnEncoder.fit(x)
    features = encoder.transform(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # of 16e9
    np.testing.assert_array_equal(features[:, 0], size)
    assert LogisticRegression().fit(features[:60, 1:], side[:60]).score(features[:, 1:], side) > 0.9
    shares = encoder.by_column(np.ones(features.shape[1]))
    assert (len(shares), shares[0], round(shares.sum())) == (10**6, 1, features.shape[1])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["?", *np.arange(20) / 3], r"'\?' in column 'c', which is not a number"),
        (["2024-01-05", "2024-02-07", "soon"], "'soon' in column 'c', which is not a date"),
        (["01/02/2024", "03/04/2024"], "day-first or month-first.*pd.to_datetime"),
        ([[1], [2]], "holds a list"),
        ([1j, 2j], "Complex data"),
    ],
)
def test_what_cannot_be_read_is_named(cells, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kind_of(cells)


def test_a_saved_encoder_reads_any_empty_row_as_the_fitted_one_does(rng, tmp_path):
    hours = pd.to_timedelta(rng.integers(0, 9000, 60), "h")
    table = pd.DataFrame(
        {
            "x": [1e9, *rng.normal(size=59)],
            "flag": rng.random(60) < 0.5,
            "side": rng.choice(["a", "b"], 60),
            "when": pd.Timestamp("2020-01-01", tz="Europe/Paris") + hours,
            "wait": hours,
            "say": [" ".join(rng.choice(["red", "old", "big", "car"], 5)) for _ in range(60)],
            "never": None,
        }
    )
    jp.io.save_model(encoder := ColumnEncoder.fit(table), tmp_path / "model")
    loaded = jp.io.load_model(tmp_path / "model")
    assert loaded.kinds == ["number", "boolean", "category", "date", "duration", "text", "left out"]
    np.testing.assert_array_equal(loaded.transform(table), encoder.transform(table))
    rows = [loaded.transform([[empty] * 7]) for empty in (None, np.nan, pd.NA, pd.NaT)]
    np.testing.assert_allclose(rows, [encoder.transform(table.reindex([99]))] * 4, equal_nan=False)
