import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.tables.labelling.active_learning import least_variance
from jaxpretrain.tables.labelling.randomness import two_sample_p_value


def told_apart(labeled, unlabeled):
    return two_sample_p_value(labeled, unlabeled) < 0.004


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


def test_a_random_batch_gives_every_unlabeled_row_the_same_chance():
    x, y = np.zeros((20, 1)), np.where(np.arange(20) < 4, np.arange(20) % 2, np.nan)
    batches = np.array([jp.suggest(x, y, 4, seed, random=True) for seed in range(400)])
    assert all(len(set(batch)) == 4 for batch in batches)
    counts = np.bincount(batches.ravel())
    assert not counts[:4].any()
    assert stats.chisquare(counts[4:]).pvalue > 0.01


def test_class_shares_are_sharpened_and_chosen_labels_are_warned_of(clusters):
    table, kind = clusters
    names = np.array(["in", "out"], object)[kind % 2]
    found = jp.estimate_mean(table, np.where(np.arange(200) < 50, names, None), progress=False)
    assert (found.classes.tolist(), found.warnings) == (["in", "out"], [])
    np.testing.assert_allclose(found.estimate, [0.6, 0.4], atol=0.04)
    # The model makes no error, so all that is left is what 50 labels of 200 may have missed.
    missed = np.argmax(stats.hypergeom.pmf(0, 200, np.arange(200), 50) < 0.05) / 200
    np.testing.assert_allclose(found.high - found.low, 2 * missed, atol=0.01)
    assert np.all(found.high - found.low < (found.labels_only[2] - found.labels_only[1]) / 2)
    chosen = np.where(table["c"].rank() > 150, names, None)
    found = jp.estimate_mean(table, chosen, progress=False)
    assert "not drawn at random" in found.warnings[0]
    np.testing.assert_allclose(found.high - found.low, 150 / 200)
