import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss

import jaxpretrain as jp
from jaxpretrain.sklearn import PretrainedClassifier, PretrainedRegressor
from jaxpretrain.tables.columns.target_array import read_classes, read_values


def hide(y, keep, mark):
    return np.where(np.arange(len(y)) < keep, y, mark)


def test_on_two_moons_ten_labels_beat_a_linear_model_with_all_of_them():
    x, y = datasets.make_moons(456, noise=0.06, random_state=0)
    fit = PretrainedClassifier(random_state=0).fit(x[:256], hide(y[:256], 10, -1))
    with_every_label = LogisticRegression().fit(x[:256], y[:256]).score(x[256:], y[256:])
    assert fit.score(x[256:], y[256:]) > with_every_label + 0.02
    assert fit.score(x, hide(y, 10, -1)) == 1


@pytest.mark.slow
def test_without_clusters_the_classifier_keeps_up_with_logistic_regression(rng):
    gaps, surprises = [], []
    for _ in range(8):
        x = rng.normal(size=(756, 12))
        y = (x[:, :3].sum(1) + 0.5 * rng.normal(size=756) > 0).astype(int)
        ours, peer = (
            PretrainedClassifier(random_state=0).fit(x[:256], hide(y[:256], 50, -1)),
            LogisticRegression().fit(x[:50], y[:50]),
        )
        gaps.append(ours.score(x[256:], y[256:]) - peer.score(x[256:], y[256:]))
        surprises.append([log_loss(y[256:], fit.predict_proba(x[256:])) for fit in (ours, peer)])
    assert np.mean(gaps) > -0.015
    assert np.divide(*np.mean(surprises, 0)) < 1.25


@pytest.mark.slow
def test_on_a_factor_model_the_regressor_beats_ridge(rng):
    gaps = []
    for _ in range(24):
        z = rng.normal(size=(756, 2))
        x, y = (
            z @ (3 * np.linalg.qr(rng.normal(size=(80, 2)))[0].T) + rng.normal(size=(756, 80)),
            z.sum(1),
        )
        ours = PretrainedRegressor(random_state=0).fit(x[:256], hide(y[:256], 20, np.nan))
        ridge = RidgeCV(np.geomspace(1e-3, 1e4, 30)).fit(x[:20], y[:20])
        gaps.append(ours.score(x[256:], y[256:]) - ridge.score(x[256:], y[256:]))
    assert min(gaps) > 0
    # The gap is about 0.075, with a standard error of 0.008.
    assert np.mean(gaps) > 0.06


@pytest.mark.slow
def test_several_targets_missing_cells_and_units(rng):
    z = rng.normal(size=(256, 2))
    x = np.repeat(z, 4, axis=1) + 0.2 * rng.normal(size=(256, 8))
    x[rng.random(x.shape) < 0.2] = np.nan
    y = np.where(np.arange(256)[:, None] < 30, z * [1, 1000], np.nan)
    fit = PretrainedRegressor(random_state=0).fit(x, y)
    assert fit.score(x[30:], z[30:] * [1, 1000]) > 0.95
    rescaled = x * 2.0 ** np.arange(-12, 12, 3) + 100
    np.testing.assert_allclose(
        PretrainedRegressor(random_state=0).fit(rescaled, y).predict(rescaled) / [1, 1000],
        fit.predict(x) / [1, 1000],
        atol=0.01,
    )


def test_any_model_and_head(blobs):
    x, centres = blobs
    truth = np.array(["a", "b", "c"], object)[
        np.linalg.norm(x[:, None] - centres, axis=2).argmin(1)
    ]
    fit = PretrainedClassifier(jp.Mixture(3), jp.ClusterLabels(), random_state=0).fit(
        x, hide(truth, 15, None)
    )
    assert fit.score(x, truth) > 0.97
    np.testing.assert_allclose(fit.predict_proba(x).sum(1), 1)
    with pytest.raises(ValueError, match="NaN in column 1"):
        fit.predict([[0, np.nan, 0]])


@pytest.mark.parametrize(
    "y",
    [
        ["a", -1, -1, -1, -1, "b"],
        pd.Series(["a", None, None, np.nan, pd.NA, "b"], dtype="string"),
        pd.Categorical(["a", None, None, None, None, "b"]),
        pd.array([3, None, None, None, None, 5], dtype="Int64"),
    ],
)
def test_hard_input_15_unlabeled_marks_are_never_a_class(y):
    labels, labeled = read_classes(y, 6)
    assert labels.tolist() == [y[0], y[5]]
    assert labeled.tolist() == [True, False, False, False, False, True]


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (PretrainedClassifier, np.array(["a", -1, -1, -1, -1, "b"]), '"-1".* as text'),
        (PretrainedClassifier, [-1, 1, -1, 1, -1, 1], "If -1 is a class, recode"),
        (PretrainedClassifier, [-1] * 6, "no labeled row"),
        (PretrainedClassifier, [1, 1, None, 1, 1, 1], "only one class"),
        (PretrainedRegressor, [np.nan] * 6, "no labeled row"),
        (PretrainedRegressor, list("abcdef"), "PretrainedClassifier"),
        (PretrainedRegressor, [[1, np.nan]] * 6, "Row 0 of y has some targets"),
    ],
)
def test_hard_inputs_15_and_16_ambiguous_labels_are_refused(rng, estimator, y, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(rng.normal(size=(6, 2)), y)


def test_a_doubtful_minus_one_draws_a_warning():
    with pytest.warns(UserWarning, match="NaN marks an unlabeled row"):
        read_values([0.5, 2.5, -1, -1, -1], 5)
    with pytest.warns(UserWarning, match="If -1 is a class"):
        read_classes([-1, 0, 1] * 3, 9)


def test_a_fit_compiles_its_tables_prediction_ahead(rng, compilations):
    x = rng.normal(size=(1500, 5))
    fitted = PretrainedRegressor(random_state=0).fit(x, hide(x[:, 0], 30, np.nan))
    compilations.clear()
    assert np.corrcoef(fitted.predict(x), x[:, 0])[0, 1] > 0.95
    assert not compilations


@pytest.mark.slow
def test_ten_rounds_of_labelling_compile_the_head_at_most_three_times(rng, compilations):
    x = rng.normal(size=(300, 5))
    rounds = []
    for labels in range(20, 201, 20):
        compilations.clear()
        PretrainedRegressor(random_state=0).fit(x, hide(x[:, 0], labels, np.nan)).predict(x)
        rounds.append(bool(compilations))
    assert sum(rounds) <= 3
