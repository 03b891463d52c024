import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV

import jaxpretrain as jp
from jaxpretrain.core.data import as_data
from jaxpretrain.heads.logistic import cross_validated_path

seeds = st.integers(0, 2**31)
KEY = jax.random.key(0)


@pytest.mark.parametrize("shape", [(30, 4), (6, 10)])
@given(seeds, st.floats(1e-3, 10))
def test_ridge_is_scikit_learns(shape, seed, ridge):
    rng = np.random.default_rng(seed)
    z, y, weight = (
        rng.normal(size=shape) + 2,
        rng.normal(size=(shape[0], 2)),
        rng.uniform(0.1, 3, shape[0]),
    )
    params = jp.solve(KEY, jp.Linear(ridge, intercept=True), (z, y), weight=weight).params
    expected = Ridge(ridge * weight.sum()).fit(z, y, sample_weight=weight)
    np.testing.assert_allclose(params.coef, expected.coef_.T, atol=1e-4)
    np.testing.assert_allclose(params.intercept, expected.intercept_, atol=1e-3)


def test_least_squares_takes_the_shortest_solution(rng):
    z, y = rng.normal(size=(5, 8)), rng.normal(size=5)
    z[:, 0], z[4] = 0, z[3]
    coef = jp.solve(KEY, jp.Linear(), (z, y)).check().params.coef
    np.testing.assert_allclose(coef, np.linalg.pinv(z) @ y, atol=1e-5)


@given(seeds, st.floats(0.01, 5))
def test_the_bounded_fit_is_scipys(seed, bound):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(20, 3)) * [3, 1, 0.2]
    y = z @ [1, 1, 2] + rng.normal(size=20)
    fit = jp.solve(KEY, jp.Linear(bound=bound), (z, y))
    inside = {"type": "ineq", "fun": lambda coef: bound**2 - coef @ coef}
    best = optimize.minimize(
        lambda coef: np.mean((y - z @ coef) ** 2), np.zeros(3), constraints=inside, tol=1e-10
    )
    np.testing.assert_allclose(fit.params.coef, best.x, atol=2e-3)


@pytest.mark.parametrize("width", [5, 60])
@pytest.mark.parametrize("intercept", [False, True])
def test_tuned_ridge_has_the_least_leave_one_out_error(rng, width, intercept):
    z = rng.normal(size=(30, width))
    y = z[:, :5].sum(1) + rng.normal(size=30) + 3 * intercept
    ridge = float(jp.solve(KEY, jp.TunedRidge(intercept), (z, y)).params.ridge)
    ours = RidgeCV([30 * ridge], fit_intercept=intercept).fit(z, y).best_score_
    best = RidgeCV(np.geomspace(1e-2, 1e4, 200), fit_intercept=intercept).fit(z, y).best_score_
    assert ours == pytest.approx(best, rel=0.01)


def test_the_truncated_fit_ignores_gross_outliers(rng):
    z = rng.normal(size=(60, 3))
    y = z @ [1, -1, 0.5] + 0.1 * rng.normal(size=60)
    y[:15] += 100 + 30 * z[:15, 0]
    fit = jp.solve(KEY, jp.Truncated(level=1.0, bound=2.0), (z, y)).check()
    np.testing.assert_allclose(fit.params.coef, np.linalg.lstsq(z[15:], y[15:])[0], atol=1e-4)


def test_a_truncated_fit_with_every_row_beyond_the_level_has_not_converged(rng):
    fit = jp.solve(
        KEY, jp.Truncated(level=1.0, bound=1.0), (rng.normal(size=(9, 2)), np.full(9, 50.0))
    )
    assert fit.status == jp.Status.NOT_CONVERGED


def errors(labels, z, y, classes):
    return np.mean((z @ np.eye(classes)[list(labels)]).argmax(1) != y)


@pytest.mark.parametrize("classes", [2, 3])
@given(seeds)
def test_cluster_labels_are_the_best_of_all_labelings(classes, seed):
    rng = np.random.default_rng(seed)
    z, y = rng.dirichlet(np.ones(5), 25), rng.integers(classes, size=25)
    fit = jp.solve(KEY, jp.ClusterLabels(classes), (z, y))
    best = min(
        errors(labels, z, y, classes) for labels in itertools.product(range(classes), repeat=5)
    )
    assert errors(np.asarray(fit.params), z, y, classes) == best


def test_local_search_beats_the_vote_and_no_single_change_helps(rng):
    z, y = rng.dirichlet(np.full(16, 0.3), 80), rng.integers(3, size=80)
    labels = np.asarray(jp.solve(KEY, jp.ClusterLabels(3), (z, y)).check().params)
    found = errors(labels, z, y, 3)
    assert found < errors((z.T @ np.eye(3)[y]).argmax(1), z, y, 3)
    for cluster, label in itertools.product(range(16), range(3)):
        assert errors(np.where(np.arange(16) == cluster, label, labels), z, y, 3) >= found


def test_the_kernel_classifier_is_kernel_ridge_and_learns_a_ring(rng):
    z = rng.normal(size=(400, 2))
    y, head = (np.linalg.norm(z, axis=1) > 1.2).astype(int), jp.KernelClassifier()
    params = jp.solve(KEY, head, (z[:100], y[:100])).check().params
    peer = KernelRidge(float(params.ridge), kernel="rbf", gamma=float(params.sharpness))
    expected = peer.fit(z[:100], y[:100] - y[:100].mean()).predict(z[100:]) + y[:100].mean()
    np.testing.assert_allclose(head.scores(params, z[100:])[:, 1], expected, atol=5e-3)
    assert np.mean(head.predict(params, z[100:]) == y[100:]) > 0.92


def test_logistic_is_scikit_learns(rng):
    z = rng.normal(size=(80, 4))
    y = (z[:, :3] + rng.gumbel(size=(80, 3))).argmax(1)
    head = jp.Logistic(3, ridge=0.01)
    params = jp.solve(KEY, head, (z, y)).check().params
    peer = LogisticRegression(C=1 / (2 * 80 * 0.01), tol=1e-8).fit(z, y)
    np.testing.assert_allclose(head.predict_proba(params, z), peer.predict_proba(z), atol=1e-3)


@pytest.mark.slow
def test_the_logistic_path_is_scikit_learns_at_each_penalty(rng):
    z = rng.normal(size=(80, 4)) @ (np.eye(4) + 0.5) + 3
    z /= z.std(0)
    y = (z[:, :3] + rng.gumbel(size=(80, 3))).argmax(1)
    path = cross_validated_path(jp.Logistic(3).prepare(as_data((z, y))), 3)
    for strength, coef in zip((0.03, 0.3, 3, 30), path.coef, strict=True):
        np.testing.assert_allclose(
            coef.T, LogisticRegression(C=strength, tol=1e-8).fit(z, y).coef_, atol=0.01
        )
