import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.core.em import em_step

REAL = jp.Factor(2, noise="diagonal", mean=True)
seeds = st.integers(0, 2**31)


def draw(rng, rows=400):
    loadings, noise = rng.normal(size=(8, 2)) + np.eye(8, 2), rng.uniform(0.5, 1.5, 8)
    x = rng.normal(size=(rows, 2)) @ loadings.T + rng.normal(size=(rows, 8)) * np.sqrt(noise) + 3
    return x, jp.FactorParams(jnp.asarray(loadings), jnp.full(8, 3.0), jnp.log(noise))


def test_known_answer():
    params = jp.FactorParams(jnp.array([[2.0, 0], [1, 1], [0, -1]]))
    x = jnp.array([1, -2, 0.5])
    assert jp.Factor(2).log_prob(params, x) == pytest.approx(-5.695481, abs=2e-6)
    np.testing.assert_allclose(jp.Factor(2).encode(params, x), [0.147059, -0.882353], atol=1e-6)


@pytest.mark.parametrize("bound", [None, 2.5])
def test_the_mle_clips_the_second_moments_spectrum(key, factor_data, bound):
    x = factor_data[0] * np.r_[np.ones(2), np.full(6, 0.5)]
    values, vectors = np.linalg.eigh(x.T @ x / len(x))
    assert values[-5] < 1
    strengths = np.clip(values[-5:] - 1, 0, np.inf if bound is None else bound**2)
    loadings = jp.solve(key, jp.Factor(5, bound=bound), x).check().params.loadings
    expected = (vectors[:, -5:] * strengths) @ vectors[:, -5:].T
    np.testing.assert_allclose(loadings @ loadings.T, expected, atol=1e-4)


def test_samples_have_the_models_moments(key, rng):
    _, params = draw(rng)
    x, z = REAL.sample(key, params, 100_000)
    np.testing.assert_allclose(np.cov(x.T), params.covariance(), atol=0.1)
    np.testing.assert_allclose((x - 3).T @ z / len(z), params.loadings, atol=0.05)


@pytest.mark.usefixtures("float64")
def test_missing_cells_are_integrated_out(rng):
    x, params = draw(rng, 20)
    x[rng.random(x.shape) < 0.4] = np.nan
    x[0] = np.nan
    model, covariance = REAL.replace(missing=True), np.asarray(params.covariance())
    density, z, filled = (
        model.log_probs(params, x),
        model.transform(params, x),
        model.impute(params, x),
    )
    assert density[0] == pytest.approx(0, abs=1e-12)
    for index, row in enumerate(x[1:], 1):
        seen = ~np.isnan(row)
        block = covariance[np.ix_(seen, seen)]
        pull = np.linalg.solve(block, row[seen] - 3)
        assert density[index] == pytest.approx(
            stats.multivariate_normal(cov=block).logpdf(row[seen] - 3)
        )
        np.testing.assert_allclose(z[index], params.loadings[seen].T @ pull)
        np.testing.assert_allclose(filled[index], 3 + covariance[:, seen] @ pull)


def test_with_30_percent_missing_the_fit_beats_mean_imputation(key, rng):
    x, truth = draw(rng, 3000)
    x[rng.random(x.shape) < 0.3] = np.nan
    exact = jp.solve(key, REAL.replace(missing=True), x).check()
    imputed = jp.solve(key, REAL, np.where(np.isnan(x), np.nanmean(x, 0), x))
    errors = [
        np.linalg.norm(fit.params.covariance() - truth.covariance()) for fit in (exact, imputed)
    ]
    assert errors[0] < errors[1] / 4


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("noise", ["unit", "isotropic", "diagonal"])
def test_em_never_loses_likelihood_and_ends_where_the_gradient_is_zero(key, rng, noise):
    x, _ = draw(rng, 200)
    x[rng.random(x.shape) < 0.2] = np.nan
    model, data = (
        jp.Factor(2, noise, mean=True, missing=True),
        jp.Batch(jnp.asarray(x), jnp.ones(200)),
    )

    def step(params, _):
        return em_step(model, params, data), model.loss(params, data)

    params, losses = jax.lax.scan(step, jax.jit(model.init)(key, data), length=400)
    assert np.diff(losses).max() < 1e-12
    assert (
        max(np.abs(leaf).max() for leaf in jax.tree.leaves(jax.grad(model.loss)(params, data)))
        < 1e-5
    )


@given(seeds, st.floats(-1e3, 1e3), st.floats(0.1, 3))
def test_the_fit_follows_shifts_scales_and_row_order(seed, shift, spread):
    rng, key = np.random.default_rng(seed), jax.random.key(0)
    x, _ = draw(rng)
    scale = 10 ** rng.uniform(-spread, spread, 8)
    plain = jp.solve(key, REAL, x).params
    changed = jp.solve(key, REAL, rng.permutation((x + shift) * scale)).params
    np.testing.assert_allclose(
        changed.covariance() / np.outer(scale, scale), plain.covariance(), atol=0.02
    )
    np.testing.assert_allclose(changed.mean / scale - shift, plain.mean, atol=1e-3)


@given(seeds)
def test_whole_weights_equal_repeated_rows(seed):
    rng, key = np.random.default_rng(seed), jax.random.key(0)
    x, _ = draw(rng, 200)
    weight = rng.permutation(np.tile([0, 1, 2, 5], 50))
    weighted = jp.solve(key, REAL, x, weight=weight).params.covariance()
    repeated = jp.solve(key, REAL, np.repeat(x, weight, 0)).params.covariance()
    np.testing.assert_allclose(weighted, repeated, atol=0.02)


def test_hard_input_2_data_far_from_zero(key, rng):
    x, model = rng.normal(size=(500, 3)) * [3, 1, 0.5], jp.Factor(1, "isotropic", mean=True)
    moved = jp.solve(key, model, (x + 1e4).astype(np.float32)).check().params
    np.testing.assert_allclose(
        moved.covariance(), jp.solve(key, model, x).params.covariance(), atol=1e-3
    )
    with pytest.raises(ValueError, match="Column 0 of data lies so far from zero"):
        jp.solve(key, model, x + 1.7e9)


def test_hard_input_8_more_columns_than_rows(key, rng):
    x = rng.normal(size=(8, 40))
    fit = jp.solve(key, jp.Factor(3, "isotropic", mean=True), x).check()
    leftover = np.linalg.eigvalsh(np.cov(x.T, bias=True))[:37]
    np.testing.assert_allclose(fit.params.noise_variance, leftover.mean(), rtol=1e-4)
    with pytest.warns(jp.BoundaryWarning):
        jp.solve(key, jp.Factor(8, "isotropic", mean=True), x).check()


def test_hard_input_9_a_heywood_case_is_reported(key):
    root = np.linalg.cholesky([[1, 0.8, 0.7], [0.8, 1, 0.4], [0.7, 0.4, 1]]).T
    moments = jp.Moments(jnp.zeros(3), jnp.asarray(root), 100)
    with pytest.warns(jp.BoundaryWarning, match=r"\[0\]"):
        fit = jp.solve(key, jp.Factor(1, "diagonal"), moments).check()
    np.testing.assert_allclose(fit.params.noise_variance, [0, 0.36, 0.51], atol=1e-4)
