import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.experiments.labelling.powered import powered_mean
from jaxpretrain.experiments.labelling.randomness import told_apart
from jaxpretrain.experiments.labelling.suggestion import least_variance


def interval(y, predicted, labeled, rows, shares=False):
    rest = predicted[~labeled]
    offsets = predicted[labeled] - rest.mean(axis=0)
    return powered_mean(y[labeled], offsets, rest.var(axis=0), len(rest), rows, 0.95, shares)


def test_beyond_the_table_the_interval_is_that_of_ppi_python():
    rng = np.random.default_rng(0)
    predicted = rng.normal(size=(5500, 1))
    y = 3 + 0.8 * predicted + 0.5 * rng.normal(size=(5500, 1))
    found = interval(y, predicted, np.arange(5500) < 500, np.inf)
    # ppi-python 0.2.3: ppi_mean_ci(y[:500], predicted[:500], predicted[500:], alpha=0.05)
    assert (found.low.item(), found.high.item()) == pytest.approx((2.9735, 3.0687), abs=1e-3)


def test_without_predictions_the_intervals_are_students_and_wilsons(rng):
    y, labeled = rng.normal(size=(60, 1)), np.arange(60) < 30
    values = interval(y, 0 * y, labeled, np.inf)
    student = stats.ttest_1samp(y[:30, 0], 0).confidence_interval()
    assert (values.low.item(), values.high.item()) == pytest.approx(student)
    shares = interval(1.0 * (y > 1), 0 * y, labeled, np.inf, shares=True)
    wilson = stats.binomtest(np.sum(y[:30] > 1), 30).proportion_ci(method="wilson")
    assert (shares.low.item(), shares.high.item()) == pytest.approx(wilson)
    assert values.worth == pytest.approx(30)


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("quality", [-1.0, 0.0, 3.0])
def test_intervals_cover_the_tables_mean_however_poor_or_biased_the_model(quality, shares, rng):
    def attempt():
        z = rng.normal(size=(400, 1))
        y, guess = (1.0 * (z > 0.5) if shares else z), quality * z + rng.normal(size=(400, 1))
        predicted = stats.norm.cdf(guess - 1) if shares else 5 + guess / 3
        *ends, worth = interval(y, predicted, np.arange(400) < 100, 400, shares)
        return *(end - y.mean() for end in ends), worth

    error, low, high, worth = np.squeeze([attempt() for _ in range(1500)]).T
    assert 0.935 < np.mean((low <= 0) & (high >= 0)) < 0.97
    assert abs(error.mean()) < 0.006
    assert worth.min() > 99.99
    assert (worth.mean() > 150) == (quality > 0)


def test_rows_that_were_not_drawn_at_random_are_told_apart(rng):
    x = np.c_[rng.normal(size=(600, 4)), rng.random(600) < 0.02]
    x[::7, 3] = np.nan
    assert sum(told_apart(*np.split(rng.permutation(x), [60])) for _ in range(20)) <= 1
    for merit in (x[:, 0] + rng.normal(size=600), np.abs(x[:, 1]), x[:, 0] * x[:, 1]):
        assert told_apart(*np.split(x[np.argsort(merit)], [60]))


@given(st.integers(0, 2**31))
def test_each_pick_removes_the_most_variance_given_those_before_it(seed):
    root = np.random.default_rng(seed).normal(size=(9, 4))
    covariance, taken = root @ root.T, [7, 8]

    def left(rows):
        seen = covariance[np.ix_(rows, rows)] + 0.3 * np.eye(len(rows))
        return np.trace(-covariance[:7, rows] @ np.linalg.solve(seen, covariance[rows, :7]))

    for pick in least_variance(covariance, 0.3, np.ones(7), 3):
        assert pick == min(set(range(7)) - set(taken), key=lambda row: left([*taken, row]))
        taken.append(pick)


@pytest.fixture
def clusters(rng):
    kind = rng.permutation(np.repeat(np.arange(4), [90, 60, 30, 20]))
    table = pd.DataFrame(8 * np.eye(4)[kind] + rng.normal(size=(200, 4)), columns=list("abcd"))
    return table, kind


def test_suggestions_reach_every_cluster_that_has_no_label_yet(clusters):
    table, kind = clusters
    assert set(kind[jp.suggest(table, np.full(200, np.nan), 5)]) == {0, 1, 2, 3}
    for known in (1, 2):
        rows = list(itertools.chain(*(np.flatnonzero(kind == k)[:6] for k in range(known))))
        y = np.full(200, None)
        y[rows] = np.array(["yes", "no"])[kind[rows]]
        picks = jp.suggest(table, y, 5)
        assert len(set(picks) - set(rows)) == 5
        assert set(kind[picks]) >= set(range(known, 4))
    with pytest.raises(ValueError, match="188 rows are unlabeled"):
        jp.suggest(table, y, 189)


def test_class_shares_are_sharpened_and_chosen_labels_are_warned_of(clusters):
    table, kind = clusters
    names = np.array(["in", "out"], object)[kind % 2]
    found = jp.estimate_mean(table, np.where(np.arange(200) < 50, names, None), progress=False)
    assert (found.classes.tolist(), found.warnings) == (["in", "out"], [])
    np.testing.assert_allclose(found.estimate, [0.6, 0.4], atol=0.04)
    assert np.all(found.high - found.low < (found.labels_only[2] - found.labels_only[1]) / 2)
    chosen = np.where(table["c"].rank() > 150, names, None)
    assert "not drawn at random" in jp.estimate_mean(table, chosen, progress=False).warnings[0]


def test_with_every_row_labeled_the_mean_is_exact(clusters):
    found = jp.estimate_mean(clusters[0], clusters[0]["a"])
    assert (found.low, found.estimate, found.high) == pytest.approx([clusters[0]["a"].mean()] * 3)
