import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.metrics import log_loss, mean_absolute_error
from sklearn.model_selection import GridSearchCV, cross_val_score

import jaxpretrain as jp
from jaxpretrain.sklearn import (
    LabeledKFold,
    PretrainedClassifier,
    PretrainedRegressor,
    labeled_scorer,
)


@pytest.fixture
def data(rng):
    x = rng.normal(size=(120, 2))
    return x, x[:, 0] + 0.3 * rng.normal(size=120), np.arange(120) % 4 == 0


@pytest.mark.parametrize("kind", ["integers", "words", "floats"])
def test_the_scorer_sees_labeled_rows_alone(data, kind):
    x, values, known = data
    y = {
        "integers": np.where(known, values > 0, -1),
        "words": pd.Series(np.where(values > 0, "up", "down")).where(known),
        "floats": np.where(known, values > 0, np.nan),
    }[kind]
    x, estimator = pd.DataFrame(x).add_prefix("x"), PretrainedClassifier(jp.Raw())
    scores = cross_val_score(
        estimator, x, y, cv=LabeledKFold(3), scoring=labeled_scorer("accuracy")
    )
    np.testing.assert_allclose(scores, cross_val_score(estimator, x, y, cv=LabeledKFold(3)))
    assert scores.mean() > 0.75
    scorer = pickle.loads(pickle.dumps(labeled_scorer("neg_log_loss")))
    expected = log_loss(values[known] > 0, estimator.fit(x, y).predict_proba(x[known]))
    assert scorer(estimator, x, y) == pytest.approx(-expected, rel=1e-5)


def test_a_search_over_a_regression(data):
    x, values, known = data
    y, scorer = np.where(known, values, np.nan), labeled_scorer("neg_mean_absolute_error")
    estimator = PretrainedRegressor(jp.Raw(), jp.Linear())
    grid = {"head__ridge": [1e3, 1e-3]}
    search = GridSearchCV(estimator, grid, scoring=scorer, cv=LabeledKFold(3)).fit(x, y)
    assert search.best_params_ == {"head__ridge": 1e-3}
    expected = mean_absolute_error(
        values[known], search.predict(x[known]), sample_weight=x[known, 1] ** 2
    )
    assert scorer(search, x, y, x[:, 1] ** 2) == pytest.approx(-expected, rel=1e-5)


@pytest.mark.parametrize("groups", [None, np.arange(120) // 10])
def test_folds_test_each_label_once_and_train_on_all_else(groups):
    y = np.r_[np.zeros(20, int), np.ones(10, int), np.full(90, -1)][np.arange(120) * 7 % 120]
    folds = list(LabeledKFold(5, shuffle=True, random_state=0).split(y[:, None], y, groups))
    assert sorted(np.concatenate([test for _, test in folds])) == list(np.flatnonzero(y >= 0))
    units = np.arange(120) if groups is None else groups
    for train, test in folds:
        assert set(units[train]) == set(units) - set(units[test])
        assert groups is not None or y[test].sum() == 2
    with pytest.raises(ValueError, match="30 labeled rows cannot fill 31"):
        next(LabeledKFold(31).split(y[:, None], y))


@pytest.mark.parametrize("several", [False, True])
def test_hard_input_87_weights_and_groups_reach_a_search_with_routing_or_without(data, several):
    (x, values, known), groups = data, np.arange(120) // 8
    weight = np.where(np.arange(120) % 3, 1.0, 1e-3)
    y = np.where(known, values + 5 * (weight < 1), np.nan)
    name = "neg_mean_absolute_error"
    scoring = (
        {"score": labeled_scorer(name), "r2": labeled_scorer("r2")}
        if several
        else labeled_scorer(name)
    )

    def search(routing):
        with config_context(enable_metadata_routing=routing):
            estimator = PretrainedRegressor(jp.Raw(), jp.Linear())
            estimator = estimator.set_fit_request(sample_weight=True) if routing else estimator
            found = GridSearchCV(estimator, {}, scoring=scoring, cv=LabeledKFold(3), refit=False)
            return found.fit(x, y, sample_weight=weight, groups=groups).cv_results_[
                "mean_test_score"
            ]

    errors = []
    for train, test in LabeledKFold(3).split(x, y, groups):
        fit = PretrainedRegressor(jp.Raw(), jp.Linear()).fit(x[train], y[train], weight[train])
        errors.append(
            mean_absolute_error(y[test], fit.predict(x[test]), sample_weight=weight[test])
        )
    np.testing.assert_allclose([search(False), search(True)], -np.mean(errors), 1e-5)
