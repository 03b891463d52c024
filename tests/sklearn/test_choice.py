import tracemalloc

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

import jaxpretrain as jp
from jaxpretrain.learners.default import default_learner
from jaxpretrain.sklearn import PretrainedClassifier, PretrainedRegressor
from jaxpretrain.sklearn.choice import choose_learner
from jaxpretrain.tables.duplicates import WeightedRows


class HostRidge:
    """The least that a learner can be: no weights, no pytree, no status."""

    def fit(self, key, x_unlabeled, x, y):
        self.seen = x_unlabeled, x, y
        return Ridge().fit(x, y)


def test_a_learner_with_only_fit_sees_the_rows_as_they_are(blobs):
    x = blobs[0]
    y = np.where(np.arange(300) < 20, x[:, 0], np.nan)
    fitted = PretrainedRegressor(learner=(learner := HostRidge())).fit(x, y)
    for seen, given in zip(learner.seen, (x, x[:20], y[:20]), strict=True):
        np.testing.assert_array_equal(seen, given)
    np.testing.assert_allclose(fitted.predict(x), Ridge().fit(x[:20], y[:20]).predict(x))


def test_grid_search_finds_the_rank(factor_data):
    x, y = factor_data[1:]
    search = GridSearchCV(PretrainedRegressor(jp.Factor(1), jp.Linear()), {"model__rank": [1, 2]})
    assert search.set_params(cv=2).fit(x, x[:, :4].sum(1) + y).best_estimator_.model.rank == 2
    assert search.best_estimator_.represent(x).shape == (30, 2)


def test_solvers_reach_their_phases(factor_data):
    x, y = factor_data[1:]
    exact = PretrainedRegressor(jp.Raw(), jp.Linear(0.1)).fit(x, y)
    stepped = PretrainedRegressor(jp.Raw(), jp.Linear(0.1), head_solver=jp.Optax()).fit(x, y)
    assert exact.fit_.downstream.steps == 0 < stepped.fit_.downstream.steps
    np.testing.assert_allclose(stepped.predict(x), exact.predict(x), atol=1e-3)
    short = PretrainedRegressor(jp.Factor(2), solver=jp.Optax(optax.sgd, 1e-3))
    with pytest.warns(UserWarning, match="Pretraining ended"):
        assert short.set_params(solver__max_steps=3).fit(x, y).fit_.pretraining.steps == 3


def test_a_learner_is_told_the_number_of_classes(blobs):
    x, centres = blobs
    y = np.linalg.norm(x[:, None] - centres, axis=2).argmin(1)
    fitted = PretrainedClassifier(learner=jp.TwoPhase(jp.Raw(), jp.Logistic())).fit(x, y)
    assert fitted.predict_proba(x).shape == (300, 3)
    assert fitted.score(x, y) > 0.95


@pytest.mark.parametrize(
    ("model", "head"),
    [(jp.Ensemble(), jp.Blend), (jp.ColumnViews(), jp.GaussianProcess), (jp.Raw(), jp.TunedRidge)],
)
def test_a_model_alone_gets_the_head_that_suits_it(key, blobs, model, head):
    learner, x = choose_learner(PretrainedRegressor(model).get_params(), None), blobs[0][:60]
    assert type(jax.eval_shape(learner.fit, key, x, x, x[:, 0]).head) is head


def test_too_many_labels_are_refused_before_pretraining(rng, compilations):
    with pytest.raises(ValueError, match="at most 131,072 labels"):
        PretrainedRegressor(jp.Ensemble()).fit(rng.normal(size=(140_000, 2)), np.arange(140_000))
    assert len(compilations) < 5  # those that make a key


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (PretrainedRegressor(jp.Raw(), learner=HostRidge()), "but not both"),
        (PretrainedRegressor(learner=HostRidge(), solver=jp.Exact()), "no setting 'solver'"),
        (PretrainedRegressor(learner=jp.Factor(1)), "must have fit"),
        (PretrainedRegressor(jp.Raw(), jp.Logistic()), "Use PretrainedClassifier"),
        (PretrainedClassifier(jp.Raw(), jp.Linear()), "does not predict classes"),
    ],
)
def test_arguments_that_do_not_go_together_are_named(blobs, estimator, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator.fit(blobs[0], np.arange(300) % 2)


def test_weights_give_weighted_least_squares(rng):
    x, y, weight = rng.normal(size=(40, 3)), rng.normal(size=40), rng.integers(0, 4, 40) / 3
    fitted = PretrainedRegressor(jp.Raw(), jp.Linear(0, True)).fit(x, y, sample_weight=weight)
    np.testing.assert_allclose(fitted.predict(x), Ridge(0).fit(x, y, weight).predict(x), atol=1e-8)
    with pytest.raises(ValueError, match="takes no sample_weight"):
        PretrainedRegressor(learner=HostRidge()).fit(x, y, sample_weight=weight)


@pytest.mark.slow
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_many_rows_are_predicted_in_pieces(rng, form, monkeypatch):
    monkeypatch.setattr("jaxpretrain.tables.fit._CELLS_AT_ONCE", 2**14)
    x = rng.normal(size=(50_000, 40)) * (rng.random((50_000, 40)) < 0.5)
    fitted, table = PretrainedRegressor(learner=HostRidge()).fit(form(x[:99]), x[:99, 0]), form(x)
    tracemalloc.start()
    predicted = fitted.predict(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(predicted, Ridge().fit(x[:99], x[:99, 0]).predict(x), atol=1e-12)
    assert peak < x.nbytes / 4


def test_equal_rows_are_merged_only_where_they_must_be_copies(rng):
    x, y = rng.normal(size=(20, 2)), np.arange(20) % 2
    twice = rng.permutation(np.r_[:20, :5])
    merged = WeightedRows.of(x[twice], np.ones(25), y[twice]).merge_duplicates()
    np.testing.assert_array_equal(merged.x[merged.places], x[twice])
    np.testing.assert_array_equal(merged.weight[merged.places], 1 + (twice < 5))
    assert len(WeightedRows.of(x.round()[twice], np.ones(25), y[twice]).merge_duplicates().x) == 25


def test_class_weights_multiply_the_row_weights():
    class Listener(HostRidge):
        def fit(self, key, x_unlabeled, x, y, weight):
            self.weight = weight[:3].tolist()
            return super().fit(key, x_unlabeled, x, y)

    x, y, learner = np.eye(4), ["1", None, "1", "2"], Listener()
    for asked, expected in [("balanced", [0.625, 1.875, 2.5]), ({"1": 2}, [2, 6, 1])]:
        PretrainedClassifier(learner=learner, class_weight=asked).fit(x, y, [1, 9, 3, 1])
        assert learner.weight == expected
    with pytest.raises(ValueError, match=r"keys among \['1', '2'\]"):
        PretrainedClassifier(learner=learner, class_weight={1: 2}).fit(x, y)


@pytest.mark.parametrize(("labels", "sampler"), [(256, (1, 60)), (257, (2, 100))])
def test_the_default_learner_samples_longer_with_many_labels(key, labels, sampler):
    x = jax.ShapeDtypeStruct((labels, 2), np.float32)
    head = jax.eval_shape(default_learner(None).fit, key, x, x, np.zeros(labels)).head
    assert (head.chains, head.steps) == sampler
