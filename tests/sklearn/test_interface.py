import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxpretrain.learners.default import default_learner
from jaxpretrain.sklearn import (
    FactorAnalysis,
    GaussianMixture,
    LatentClass,
    MixtureOfFactors,
    PretrainedClassifier,
    PretrainedRegressor,
)

pytestmark = pytest.mark.filterwarnings("ignore::jaxpretrain.BoundaryWarning")

ESTIMATORS = [
    FactorAnalysis(1),
    GaussianMixture(2, random_state=0),
    PretrainedRegressor(random_state=0),
    PretrainedClassifier(random_state=0),
]
every = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)


@pytest.fixture
def table(blobs):
    x = pd.DataFrame(blobs[0][:60], columns=["a", "b", "c"])
    return x, (x["a"] > 2).astype(int)


def output(estimator, x):
    return estimator.transform(x) if hasattr(estimator, "transform") else estimator.predict(x)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator", [*ESTIMATORS, LatentClass(), MixtureOfFactors()], ids=lambda e: type(e).__name__
)
def test_check_estimator(estimator, monkeypatch):
    def with_short_chains(*arguments, **settings):
        learner = default_learner(*arguments, **settings)
        return learner.replace(head=learner.head.replace(steps=20))

    monkeypatch.setattr("jaxpretrain.sklearn.choice.default_learner", with_short_chains)
    results = check_estimator(type(estimator)(), on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    if isinstance(estimator, PretrainedClassifier):
        assert "-1 marks an unlabeled row" in str(failed.pop("check_classifiers_classes"))
    assert len(results) > 35
    assert not failed


@pytest.mark.slow
@every
def test_pandas_jax_and_pickle(estimator, table):
    x, y = table
    fitted = clone(estimator).fit(x, y)
    assert fitted.feature_names_in_.tolist() == ["a", "b", "c"]
    assert not jax.config.jax_enable_x64
    np.testing.assert_array_equal(output(pickle.loads(pickle.dumps(fitted)), x), output(fitted, x))
    with pytest.raises(ValueError, match="feature names should match"):
        output(fitted, x[["b", "a", "c"]])
    with jax.enable_x64():
        on_device = jnp.asarray(x), jnp.asarray(y)
    np.testing.assert_allclose(
        output(clone(estimator).fit(*on_device), on_device[0]), output(fitted, x), atol=1e-9
    )


@pytest.mark.slow
@every
def test_cross_validation_compiles_nothing_after_the_first_fold(estimator, table, compilations):
    x, y = table
    pipeline = make_pipeline(StandardScaler(), estimator)
    clone(pipeline).fit(x[:51], y[:51]).score(x[51:], y[51:])
    compilations.clear()
    assert np.isfinite(cross_val_score(pipeline, x, y, cv=7)).all()
    assert not compilations


def test_grid_search_finds_the_covariance_type(blobs):
    search = GridSearchCV(GaussianMixture(1), {"covariance_type": ["identity", "full"]}, cv=2)
    assert search.fit(blobs[0][:200]).best_params_ == {"covariance_type": "full"}


@pytest.mark.slow
@every
def test_bad_input_names_the_cause_and_the_column(estimator, table):
    x, y = table
    for cell, message in [("oops", "'oops' in column 'b'"), (np.inf, "infinity in column 'b'")]:
        with pytest.raises(ValueError, match=message):
            clone(estimator).fit(x.assign(b=[cell, *x["b"][1:]]), y)
    with pytest.raises(ValueError, match="has 2 features"):
        output(clone(estimator).fit(x.to_numpy(), y), x.to_numpy()[:, :2])
    if not hasattr(estimator, "head"):
        with pytest.raises(ValueError, match="not negative"):
            clone(estimator).fit(x, sample_weight=-np.ones(len(x)))


@pytest.mark.slow
@every
@pytest.mark.parametrize("kind", ["constant", "duplicated", "huge", "tiny"])
def test_degenerate_data_gives_a_finite_fit(estimator, table, kind):
    x, y = table[0].to_numpy(), table[1]
    x = {
        "constant": 0 * x + 0.1,
        "duplicated": x[:, [0, 0, 1]],
        "huge": 1e100 * x,
        "tiny": 1e-100 * x,
    }[kind]
    fitted = clone(estimator).fit(x, y)
    assert np.isfinite(output(fitted, x)).all()
    assert np.isfinite(fitted.score(x, y))
