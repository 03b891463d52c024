"""Held-out predictions, and the figures that are made of them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import jaxpretrain as jp
from jaxpretrain.tables.held_out import Refits, make_folds
from jaxpretrain.tables.labelling.score import score_of
from jaxpretrain.tables.labelling.score_figures import difference, proportion, r_squared
from jaxpretrain.tables.partly_labeled import PartlyLabeled, TooFewRandomLabels
from jaxpretrain.tables.pipeline import Pipeline


class Nearest:
    """Remembers every label, so any leak into a fold shows as a perfect score."""

    def fit(self, key, x_unlabeled, x, y):
        return NearestFit(x, y)


class NearestFit:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def predict(self, rows):
        return self.y[np.sum((rows[:, None] - self.x) ** 2, axis=2).argmin(axis=1)]


@pytest.fixture
def independent_rows(monkeypatch):
    monkeypatch.setattr("jaxpretrain.tables.labelling.score_figures.VARIANCE_INFLATION", 1)


def scored(x, y, random=None, groups=None, latest=None):
    data = PartlyLabeled.read(x, y, None)
    refits = Refits.of(Pipeline(Nearest(), classes=data.classes), data, 0)
    return score_of(refits, data.labeled if random is None else random, groups, 0, latest)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(5, 60))
def test_a_tested_row_is_in_one_fold_and_its_group_trains_none_of_that(seed, count):
    rng = np.random.default_rng(seed)
    labeled, groups = rng.random(80) < 0.8, rng.integers(count, size=80)
    tested = np.flatnonzero(labeled & (rng.random(80) < 0.7))
    folds = make_folds(labeled, tested, groups, seed)
    assert sorted(np.concatenate([fold.test for fold in folds])) == tested.tolist()
    for test, train in folds:
        assert train.tolist() == np.flatnonzero(labeled & ~np.isin(groups, groups[test])).tolist()


def test_the_figures_for_classes_are_scikit_learns(rng):
    x = rng.normal(size=(25, 2))
    y = np.digitize(x[:, 0] + rng.normal(size=25), [-0.5, 0.5])
    guess = y[(np.sum((x[:, None] - x) ** 2, axis=2) + 1e9 * np.eye(25)).argmin(axis=1)]
    found = scored(x, y)
    assert (found.folds, found.score) == (25, pytest.approx(metrics.accuracy_score(y, guess)))
    assert found.confusion.tolist() == metrics.confusion_matrix(y, guess).tolist()
    np.testing.assert_allclose(found.precision, metrics.precision_score(y, guess, average=None))
    np.testing.assert_allclose(found.recall, metrics.recall_score(y, guess, average=None))
    balanced = metrics.balanced_accuracy_score(y, guess)
    auc = metrics.roc_auc_score(y, np.eye(3)[guess], multi_class="ovr")
    assert [figure.score for figure in found.others.values()] == pytest.approx([balanced, auc])


def test_coin_flips_score_chance(rng):
    found = [scored(rng.normal(size=(30, 2)), rng.integers(2, size=30)) for _ in range(30)]
    assert np.mean([each.score for each in found]) == pytest.approx(0.5, abs=0.06)
    assert np.mean([each.low < 0.5 < each.high for each in found]) >= 0.95


def test_only_random_labels_are_tested_and_the_last_round_is_credited():
    x, y = np.tile(np.arange(20.0), 2)[:, None], np.arange(40) % 2
    random = np.arange(40) < 20
    found = scored(x, y, random, latest=~random)
    # Each random row has a suggested twin, and without those its neighbours are of the other class.
    assert (found.tested, found.score, found.added.score) == (20, 1, 1)


def test_subjects_are_named_and_held_out(rng):
    firm = np.arange(120) % 30
    y = (firm % 2) ^ (rng.random(120) < 0.03)
    found = scored(pd.DataFrame({"firm": [f"f{own}" for own in firm]}), y)
    assert found.score > 0.85
    assert "--group 'firm'" in " ".join(found.warnings)
    assert found.by_subject["firm"].low < 0.5
    assert found.by_subject["firm"].score < 0.7


def test_a_wild_label_stays_in_the_score_and_is_named():
    x = np.arange(30.0)[:, None] ** 2
    found = scored(x, np.r_[np.arange(29) / 2, 1000])
    assert found.score < 0.1
    assert "One label, 1000, makes most of the error" in found.warnings[0]


def test_a_proportion_has_wilsons_interval_and_a_difference_students(rng, independent_rows):
    right, values = 1.0 * (np.arange(2000) < 1800), rng.normal(size=12)
    wilson = stats.binomtest(1800, 2000).proportion_ci(method="wilson")
    assert proportion(right, np.arange(2000), 2000)[1:] == pytest.approx(wilson, abs=1e-4)
    student = stats.ttest_1samp(values, 0).confidence_interval()
    assert difference(values, np.arange(12))[1:] == pytest.approx(student)
    # Ten copies of each row are worth no more than the rows.
    once = proportion(right[::50], np.arange(40), 40)
    assert proportion(right[::50].repeat(10), np.arange(400) // 10, 400) == pytest.approx(once)


@pytest.mark.parametrize("tails", [1000, 5])
def test_r_squared_is_unbiased_and_its_interval_covers(rng, tails, independent_rows):
    signal, noise = stats.t(tails).rvs((2, 400, 50), rng)
    found = [r_squared(f + e, f, np.arange(50)) for f, e in zip(2 * signal, noise, strict=True)]
    score, low, high = np.transpose(found)
    assert score.mean() == pytest.approx(0.8, abs=0.015)
    assert 0.92 < np.mean((low < 0.8) & (high > 0.8)) < 0.995


def test_bad_requests_are_refused_before_any_fit(rng):
    x, y = rng.normal(size=(40, 2)), np.arange(40) % 2
    with pytest.raises(TooFewRandomLabels, match="needs 10 labeled rows drawn at random"):
        jp.cross_validate(x, y, suggested=np.arange(35))
    with pytest.raises(ValueError, match="in 5 groups"):
        jp.cross_validate(x, y, groups=y)
    with pytest.raises(ValueError, match="for classes"):
        jp.cross_validate(x, x[:, 0], class_weight="balanced")
    with pytest.raises(ValueError, match="Every label has been rechecked"):
        jp.recheck(x, y, 1, exclude=np.arange(40))


@pytest.mark.slow
def test_wrong_labels_come_first_in_a_recheck(rng):
    truth = np.arange(200) % 2
    x, y = rng.normal(size=(200, 2)) + 4 * truth[:, None], np.array(["no", "yes"], object)[truth]
    y[[4, 9]], y[40:] = ["yes", "no"], None
    found = jp.recheck(x, y, 2, progress=False)
    assert dict(zip(found.rows, found.likelier, strict=True)) == {4: "no", 9: "yes"}
