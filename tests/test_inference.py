import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.inference import bootstrap, estimate, influence, predict_interval

LEARNER = jp.TwoPhase(jp.Factor(2), jp.Linear())


def test_without_pretraining_the_errors_are_hc3s(key, factor_data):
    unlabeled, x, y = factor_data
    result = estimate(
        key,
        jp.TwoPhase(jp.Raw(), jp.Linear()),
        lambda fit: fit.downstream.params.coef,
        unlabeled,
        x,
        y,
    )
    scores = np.linalg.pinv(x) * (y - x @ np.linalg.lstsq(x, y)[0])
    errors = np.linalg.norm(scores / (1 - np.diag(x @ np.linalg.pinv(x))), axis=1)
    np.testing.assert_allclose(result.standard_error, errors, rtol=1e-3)
    np.testing.assert_allclose(
        result.high - result.value, stats.t.ppf(0.975, 22) * errors, rtol=1e-3
    )
    assert not result.pretraining_error.any()


@pytest.mark.slow
@pytest.mark.parametrize("n", [1000, 12])
def test_intervals_cover_and_with_many_labels_those_that_ignore_pretraining_do_not(key, n):
    problem = jp.problems.FactorProblem(6, 2, jnp.array([3.0, 2.0]), draw="rows")
    truth, point = problem.truth(key), jnp.ones((1, 6))

    def quantities(model, coef):
        prediction = problem.model.transform(model, point) @ coef
        return jnp.concatenate([prediction, coef, model.loadings[0]])

    def covers(key):
        first, second = jax.random.split(key)
        data = problem.unlabeled(first, truth, 200), *problem.labeled(second, truth, n)
        result = estimate(
            key,
            LEARNER,
            lambda fit: quantities(fit.pretraining.params, fit.downstream.params.coef),
            *data,
            reference=truth.model,
        )
        true = quantities(*truth)
        return (result.low < true) & (true < result.high), jnp.abs(
            result.value - true
        ) < 1.96 * result.head_error

    both, head_only = jax.jit(lambda keys: jax.lax.map(covers, keys, batch_size=50))(
        jax.random.split(key, 2000)
    )
    np.testing.assert_allclose(both.mean(0), 0.95, atol=0.02)
    assert n < 1000 or head_only.mean(0).max() < 0.85


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_influence_predicts_leave_one_out_refits(key, factor_data):
    unlabeled, x, y = factor_data
    x, y, x_held, y_held = x[:20], y[:20], x[20:], y[20:]

    def loss(fit):
        return jnp.mean((fit.predict(x_held) - y_held) ** 2)

    def refit(weight):
        return loss(
            LEARNER.fit(key, unlabeled, x, y, unlabeled_weight=weight[:400], weight=weight[400:])
        )

    changes = jax.jit(jax.vmap(refit))(1 - jnp.eye(420)) - refit(jnp.ones(420))
    result = influence(key, LEARNER, loss, unlabeled, x, y)
    assert np.corrcoef(result.unlabeled, changes[:400])[0, 1] > 0.99
    assert np.corrcoef(result.labeled, changes[400:])[0, 1] > 0.95
    np.testing.assert_allclose(
        result.unlabeled, changes[:400], atol=0.1 * np.abs(changes[:400]).max()
    )


@pytest.mark.slow
def test_centres_have_the_errors_of_cluster_means_by_both_methods(key, rng):
    cluster = np.arange(300) % 3
    x = 20 * np.eye(3)[cluster] + rng.normal(size=(300, 3))
    arguments = (
        key,
        jp.TwoPhase(jp.Mixture(3), jp.Linear(0.1), jp.EM()),
        lambda fit: fit.pretraining.params.means,
        x,
        x[:30],
        x[:30, 0],
    )
    reference = jp.MixtureParams(20 * jnp.eye(3))
    expected = [x[cluster == k].std(0) / 10 for k in range(3)]
    np.testing.assert_allclose(
        estimate(*arguments, reference=reference).standard_error, expected, rtol=1e-3
    )
    resampled = bootstrap(*arguments, replicates=300, reference=reference)
    assert not resampled.status.any()
    np.testing.assert_allclose(resampled.values.std(0), expected, rtol=0.15)


def test_a_fit_without_a_derivative_gets_no_interval(key, factor_data):
    result = estimate(
        key,
        jp.TwoPhase(jp.Raw(), jp.Linear(), None, jp.Optax(max_steps=1)),
        lambda fit: fit.downstream.loss,
        *factor_data,
    )
    assert not result.valid
    assert np.isnan(result.low)


@pytest.mark.slow
def test_as_many_labels_as_parameters_give_no_interval(key, factor_data):
    unlabeled, x, y = factor_data
    result = estimate(key, LEARNER, lambda fit: fit.predict(x[:1]), unlabeled, x[:2], y[:2])
    assert not result.valid
    assert np.isnan(result.standard_error).all()


@pytest.fixture(scope="module")
def truncated_study():
    """From a level to whether each of 2,000 seeds' interval is valid, and whether it covers."""
    problem = jp.problems.FactorProblem(6, 2, draw="rows")
    truth, point = problem.truth(jax.random.key(0)), jnp.ones((1, 6))
    best = problem.model.transform(truth.model, point) @ truth.head

    def covers(level, key):
        first, second = jax.random.split(key)
        data = problem.unlabeled(first, truth, 200), *problem.labeled(second, truth, 60)
        learner = jp.TwoPhase(jp.Factor(2), jp.Truncated(level, starts=4))
        result = estimate(key, learner, lambda fit: fit.predict(point), *data)
        return result.valid, ((result.low < best) & (best < result.high))[0]

    keys = jax.random.split(jax.random.key(1), 2000)
    return jax.jit(lambda level: jax.lax.map(lambda key: covers(level, key), keys, batch_size=50))


@pytest.mark.slow
@pytest.mark.parametrize("level", [1.0, 2.0])
def test_a_truncated_heads_valid_intervals_cover(truncated_study, level):
    valid, covered = truncated_study(level)
    assert valid.mean() > 0.9
    assert 0.93 < covered[valid].mean() < 0.97


def test_a_level_that_cuts_into_the_bulk_gives_no_interval(truncated_study):
    assert truncated_study(0.2)[0].mean() < 0.01


@pytest.mark.slow
def test_a_level_that_is_never_reached_gives_the_errors_of_least_squares(key, factor_data):
    plain, truncated = (
        estimate(key, LEARNER.replace(head=head), lambda f: f.predict(np.eye(8)), *factor_data)
        for head in (jp.Linear(), jp.Truncated(500.0, starts=1))
    )
    np.testing.assert_allclose(truncated.high, plain.high, rtol=1e-3)


def test_intervals_for_new_labels_cover_under_noise_that_is_not_normal(key):
    def covers(key):
        row_key, noise_key = jax.random.split(key)
        x, z = LEARNER.model.sample(row_key, jp.FactorParams(3 * jnp.eye(6, 2)), 130)
        y = z.sum(axis=1) + 3 * jax.random.laplace(noise_key, (130,))
        result = predict_interval(key, LEARNER, x[:4], x[30:], x[4:30], y[4:30], level=0.6)
        return (result.low < y[:4]) & (y[:4] < result.high), result

    covered, results = jax.lax.map(covers, jax.random.split(key, 1000), batch_size=50)
    assert results.valid.all()
    assert (results.pretraining_error > 0).all()
    # An interval that took the noise for normal would cover 0.7.
    assert covered.mean() == pytest.approx(0.6, abs=0.02)


def test_too_few_labels_for_the_level_give_no_interval_for_a_new_label(key, factor_data):
    result = predict_interval(key, LEARNER, factor_data[1][:1], *factor_data, level=0.99)
    assert not result.valid
    assert np.isnan(result.low).all()
