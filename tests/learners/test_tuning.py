import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

import jaxpretrain as jp

RAW = jp.TwoPhase(jp.Raw(), jp.Linear(1.0))
RNG = np.random.default_rng(0)
X = RNG.normal(size=(230, 10))
Y = X[:, :2].sum(axis=1) + RNG.normal(size=230)
DATA, HELD = (X, X[:30], Y[:30]), (X[30:], Y[30:])


def best_log_ridge(loss):
    return optimize.minimize_scalar(lambda at: loss(np.exp(at)), bounds=(-8, 3))


def test_a_tuned_ridge_is_the_one_that_a_search_finds(key):
    def loss(ridge):
        fit = Ridge(30 * ridge, fit_intercept=False).fit(*DATA[1:])
        return np.mean((fit.predict(HELD[0]) - HELD[1]) ** 2)

    tuned, best = jp.tune(key, RAW, "head__ridge", *DATA, validation=HELD), best_log_ridge(loss)
    assert np.log(tuned.learner.head.ridge) == pytest.approx(best.x, abs=0.15)
    assert tuned.search.history[0] == pytest.approx(loss(1.0), rel=1e-4)
    assert np.mean((tuned.fit.predict(HELD[0]) - HELD[1]) ** 2) == pytest.approx(best.fun, rel=1e-3)


@pytest.mark.slow
def test_a_classifier_is_tuned_on_its_log_loss(key):
    def loss(ridge):
        fit = LogisticRegression(C=1 / ridge).fit(X[:30], Y[:30] > 0)
        return log_loss(Y[30:] > 0, fit.predict_proba(X[30:]))

    learner, held = jp.TwoPhase(jp.Raw(), jp.Logistic(2, 1.0)), (X[30:], Y[30:] > 0)
    tuned = jp.tune(key, learner, "head__ridge", X, X[:30], Y[:30] > 0, validation=held)
    assert tuned.search.loss == pytest.approx(best_log_ridge(loss).fun, abs=2e-3)


def test_tuned_scales_silence_the_columns_that_say_nothing(key):
    learner = jp.Scaled(RAW, np.ones(10))
    scales = jp.tune(key, learner, "scales", *DATA, validation=HELD).settings["scales"]
    assert scales[:2].min() > 3 * np.median(scales[2:])


@pytest.mark.slow
def test_tuned_weights_find_the_source_from_another_model_through_both_phases(key):
    model, sources = jp.Factor(1), np.arange(300) // 100

    def tuned_weights(key):
        x, z = model.sample(key, jp.FactorParams(jnp.array([[2.0], [0], [0], [0]])), 500)
        unlabeled = x[:300].at[200:].set(x[200:300] @ jnp.full((4, 4), 0.5))
        learner = jp.Reweighted(jp.TwoPhase(model, jp.Linear()), sources)
        held = x[330:], z[330:, 0]
        return jp.tune(
            key, learner, "weights", unlabeled, x[300:330], z[300:330, 0], validation=held
        ).settings["weights"]

    weights = jax.jit(jax.vmap(tuned_weights))(jax.random.split(key, 3))
    assert np.all(weights[:, 2] < 0.15 * weights.sum(axis=1))


@pytest.mark.parametrize(
    ("learner", "settings", "message"),
    [
        (RAW, "head__intercept", "not a traced setting.*head__ridge"),
        (RAW, "head__bound", "Give it a start"),
        (RAW, {"head__ridge": 0}, "Give it a start"),
        (RAW, [], "at least one"),
        (jp.Scaled(RAW, np.ones(3)), "scales", "10 columns"),
    ],
)
def test_what_cannot_be_tuned_is_named(key, learner, settings, message):
    with pytest.raises(ValueError, match=message):
        jp.tune(key, learner, settings, *DATA, validation=HELD)


def test_a_search_that_meets_nan_says_so(key):
    with pytest.raises(jp.FitError, match="not finite"):
        jp.tune(key, RAW, "head__ridge", *DATA, validation=(HELD[0], np.nan * HELD[1]))


def test_a_source_without_a_weight_is_refused():
    with pytest.raises(ValueError, match="one number for each"):
        jp.Reweighted(RAW, [0, 2], [1.0, 1.0])
