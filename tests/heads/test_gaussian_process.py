import jax
import numpy as np
import optax
import pytest
from scipy import stats
from sklearn.metrics import r2_score

import jaxpretrain as jp

HEAD = jp.GaussianProcess()


@pytest.fixture
def z(rng):
    return rng.normal(size=(512, 4)).astype(np.float32)


def fitted(key, head, z, y, weight=None):
    return jp.solve(key, head, (z[:60], y[:60]), weight=weight).check().params


@pytest.mark.slow
def test_it_finds_the_column_and_knows_its_error(key, rng, z):
    y = np.abs(z[:, 2]) + 0.1 * rng.normal(size=512)
    params = fitted(key, HEAD, z, y)
    assert HEAD.relevance(params)[2] > 0.9
    assert HEAD.relevance(params).sum() == pytest.approx(1, abs=1e-5)
    assert min(r2_score(y, HEAD.predict(params, z)), r2_score(y[:60], params.left_out)) > 0.9
    assert 0.08 < np.median(HEAD.predict_std(params, z)) < 0.14
    assert HEAD.predict_std(params, z + 50).min() > y.std()
    prior, posterior = (HEAD.covariance(p, z[:60], z[:60]) for p in (None, params))
    assert np.trace(posterior) < 0.1 * np.trace(prior)


@pytest.mark.slow
def test_intervals_cover_what_they_say_over_many_samples(key, rng):
    covered = []
    for seed in range(24):
        z = rng.normal(size=(512, 4)).astype(np.float32)
        y = np.abs(z[:, 2]) + z[:, 0] / 2 + (0.1, 0.5)[seed % 2] * rng.normal(size=512)
        params = fitted(jax.random.fold_in(key, seed), HEAD, z, y)
        ends = [HEAD.predict_interval(params, z, level).T for level in (0.5, 0.9)]
        covered.append([np.mean(((low < y) & (y < high))[60:]) for low, high in ends])
    np.testing.assert_allclose(np.mean(covered, axis=0), [0.5, 0.9], atol=0.03)


@pytest.mark.slow
def test_the_prior_is_the_users_to_set_and_a_new_one_compiles_nothing(key, z, compilations):
    prior, y = jp.KernelPrior.default(None), z[:, 0]
    for variance in (0.01, 0.5):
        compilations.clear()
        head = jp.GaussianProcess(prior=prior.replace(noise=(float(np.log(variance)), 0.0)))
        params = fitted(key, head, z, y)
        noise = np.asarray(params.processes.kernels.noise)
        assert noise.mean() == pytest.approx(variance, rel=1e-4)
    assert not compilations


@pytest.mark.parametrize("error", [4, -1e9], ids=["within the range", "huge"])
def test_an_outlying_label_is_flagged_and_does_no_harm(key, rng, z, error):
    y = z.sum(1) + 0.1 * rng.normal(size=512)
    row = y[:60].argmin()
    params = fitted(key, HEAD, z, y + error * (np.arange(512) == row))
    assert np.flatnonzero(HEAD.outliers(params)).tolist() == [row]
    assert r2_score(y, HEAD.predict(params, z)) > 0.97


def test_a_price_gets_the_intervals_of_its_logarithm(key, rng, z):
    y = np.exp(11 + z[:, 0] + 0.3 * rng.normal(size=512))
    params, usual = fitted(key, HEAD, z, y), np.abs(z[:, 0]) < 1
    truth = np.exp(11 + z[:, :1] + 0.3 * stats.norm.ppf([0.05, 0.95]))
    assert np.abs(np.log((HEAD.predict_interval(params, z) / truth)[usual])).mean() < 0.15
    assert HEAD.predict_interval(params, 5 * z, 0.999).min() >= 0


def test_weights_are_precisions_and_zero_removes_a_row(key, rng, z):
    deviation = np.where(np.arange(512) % 3, 3.0, 0.1)
    y, weight = z[:, 0] + deviation * rng.normal(size=512), deviation[:60] ** -2
    assert r2_score(z[:, 0], HEAD.predict(fitted(key, HEAD, z, y, weight), z)) > 0.9
    weight[40:] = 0
    other = np.where(np.arange(512)[:, None] < 40, z, 99), np.where(np.arange(512) < 40, y, -99)
    same = [HEAD.predict(fitted(key, HEAD, *rows, weight), z) for rows in ((z, y), other)]
    np.testing.assert_allclose(*same, atol=1e-5)


def test_constant_labels_are_predicted(key, z):
    params = fitted(key, HEAD, z, np.full(512, 7.0))
    np.testing.assert_array_equal(HEAD.predict_interval(params, z), 7)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 6])
def test_probabilities_are_calibrated_and_far_away_are_the_prior(key, rng, z, classes):
    edges = stats.norm.ppf(np.arange(1, classes) / (classes + 1))
    y = np.digitize(z[:, 0] + 0.2 * rng.normal(size=512), edges)
    head = jp.GaussianProcess(classes)
    params = fitted(key, head, z, y)
    chances = np.asarray(head.predict_proba(params, z))[60:]
    accuracy = np.mean(chances.argmax(1) == y[60:])
    assert accuracy > np.mean(np.digitize(z[:, 0], edges) == y) - 0.15
    assert chances.max(1).mean() == pytest.approx(accuracy, abs=0.1)
    prior = (np.bincount(y[:60]) + 1) / (60 + classes)
    np.testing.assert_allclose(head.predict_proba(params, z + 30) - prior, 0, atol=0.01)
    odds = chances * np.r_[5, np.ones(classes - 1)]
    weighed = head.predict_proba(fitted(key, head, z, y, np.where(y[:60], 1, 5)), z)[60:]
    # Not exactly, since the weights also move the columns' means and deviations.
    expected = odds / odds.sum(1, keepdims=True)
    assert np.abs(weighed - expected).mean() < 0.3 * np.abs(chances - expected).mean()


@pytest.mark.slow
def test_many_labels_and_many_targets_under_vmap_with_an_optimizer(key, rng, z):
    head = jp.GaussianProcess(chains=1, steps=30, inducing_points=64, optimizer=optax.adam(0.2))
    y = np.sin(2 * z[:, :1]) * np.arange(1, 10) + 0.1 * rng.normal(size=(512, 9))

    def predictions(y):
        return head.predict(jp.solve(key, head, (z[:300], y[:300])).params, z[300:])

    up, down = jax.jit(jax.vmap(predictions))(np.stack([y, -y]))
    assert min(r2_score(y[300:], up), r2_score(-y[300:], down)) > 0.95


def test_bad_use_is_refused_from_shapes_alone(key, z):
    many = jax.ShapeDtypeStruct((2**17 + 1, 1), np.float32)
    with pytest.raises(ValueError, match="at most 131,072 labels"):
        jax.eval_shape(lambda rows: jp.solve(key, HEAD, (rows, rows)), many)
    with pytest.raises(ValueError, match="each of the 4 columns"):
        jp.solve(key, jp.GaussianProcess(groups=np.arange(3)), (z, z[:, 0]))
    with pytest.raises(ValueError, match="only classes have probabilities"):
        HEAD.predict_proba(None, z)
    with pytest.raises(ValueError, match="between 0 and 1"):
        HEAD.predict_interval(None, z, 90)
