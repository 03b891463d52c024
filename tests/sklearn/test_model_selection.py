import pickle

import numpy as np
import pandas as pd
import pytest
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
