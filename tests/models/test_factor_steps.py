"""The factor likelihood as `Optax` evaluates it: in closed form, where that keeps its digits."""

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.models.factor import discrepancy, woodbury

MODEL = jp.Factor(2, "diagonal", mean=True)


def drawn(rng, noise):
    """Rows, and parameters near their fit. Two columns are copies but for this much `noise`."""
    loadings, variance = rng.normal(size=(20, 2)), np.ones(20)
    loadings[1], variance[:2] = loadings[0], noise
    x = rng.normal(size=(300, 2)) @ loadings.T + rng.normal(size=(300, 20)) * variance**0.5
    return x, jp.FactorParams(loadings, x.mean(axis=0) + 0.1 * variance**0.5, np.log(variance))


def single(tree):
    return jax.tree.map(np.float32, tree)


@pytest.mark.parametrize("path", ["kernel", "jax"])
def test_each_lane_has_the_gaussian_loss_and_gradient_whatever_its_condition(
    rng, monkeypatch, path
):
    if path == "jax":
        monkeypatch.setattr(discrepancy, "prefer", lambda _, reference, *given: reference(*given))
    problems = []
    for noise in (1.0, 1e-6):
        x, params = drawn(rng, noise)
        root = np.linalg.qr(x - x.mean(axis=0), "r") / len(x) ** 0.5
        problems.append(single((jp.Moments(x.mean(axis=0), root, len(x)), params)))

    def closed(moments, params):
        return jax.value_and_grad(MODEL.loss_on(moments))(params)

    def dense(params, x):
        logpdf = jax.scipy.stats.multivariate_normal.logpdf
        return -logpdf(x, params.mean, params.covariance()).mean()

    losses, gradients = jax.jit(jax.vmap(closed))(*jax.tree.map(lambda *a: np.stack(a), *problems))
    for lane, problem in enumerate(problems):
        with jax.enable_x64():
            moments, params = jax.tree.map(np.float64, problem)
            x = moments.mean + 20**0.5 * np.vstack([moments.root, -moments.root])
            law = stats.multivariate_normal(params.mean, params.covariance())
            expected = jax.device_get(jax.jit(jax.grad(dense))(params, x))
        assert losses[lane] == pytest.approx(-law.logpdf(x).mean(), abs=1e-3)
        for ours, theirs in zip(*map(jax.tree.leaves, (gradients, expected)), strict=True):
            np.testing.assert_allclose(ours[lane], theirs, atol=1e-2 * np.abs(theirs).max())


@pytest.mark.parametrize(("noise", "sound"), [(1.0, True), (1e-6, False)])
def test_the_closed_form_is_trusted_only_where_it_is_accurate(rng, noise, sound):
    x, params = drawn(rng, noise)
    arrays = np.cov(x.T, bias=True), np.zeros(20), np.exp(-params.log_noise / 2), params.loadings
    (value, *_), trusted = jax.jit(woodbury.discrepancy)(*single(arrays))
    covariance = arrays[2][:, None] * arrays[0] * arrays[2]
    inner = np.eye(20) + (scaled := arrays[2][:, None] * arrays[3]) @ scaled.T
    exact = (np.linalg.slogdet(inner)[1] + np.trace(np.linalg.solve(inner, covariance))) / 2
    assert bool(trusted) == (abs(value - exact) < 1e-4) == sound


def test_optax_descends_a_subclasss_own_loss(key, factor_data):
    class Shrunk(jp.Factor):
        def loss(self, params, data):
            return super().loss(params, data) + 100 * (params.loadings**2).sum()

    fit = jp.solve(key, Shrunk(2), factor_data[0], jp.Optax(optax.lbfgs))
    assert np.abs(fit.params.loadings).max() < 1e-2
