import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxpretrain as jp


class Regression(jp.Target):
    """y ~ N(x coef, 1) and coef ~ N(0, 100^2 I), whose posterior is normal."""

    def init(self, key, data):
        return {"coef": jax.random.normal(key, data.rows[0].shape[1:])}

    def loss(self, params, data):
        x, y = data.rows
        prior = jnp.sum((params["coef"] / 100) ** 2) / data.count
        return (data.average((y - x @ params["coef"]) ** 2) + prior) / 2


class Density(jp.Target):
    """One number with a given log density, whatever the data."""

    log_density: object = jp.static()
    spread: float = 1.0
    least: float = -np.inf

    def init(self, key, data):
        return 1 + self.spread * jax.random.normal(key)

    def projection(self, data):
        return lambda value: jnp.maximum(value, self.least)

    def loss(self, value, data):
        return -self.log_density(value) / data.count


@pytest.mark.parametrize("metropolis", [True, False])
def test_it_recovers_a_badly_scaled_gaussian_posterior(key, rng, metropolis):
    x = rng.normal(size=(50, 3)) @ [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]] * [0.01, 1, 30]
    y, weight = x @ [200, -3, 0.5] + rng.normal(size=50), rng.integers(1, 4, 50)
    covariance = np.linalg.inv((x.T * weight) @ x + 1e-4 * np.eye(3))
    mean, deviation = covariance @ (x.T * weight) @ y, np.sqrt(covariance.diagonal())
    solver = jp.Langevin(steps=4000, metropolis=metropolis)
    draws = jp.solve(key, Regression(), (x, y), solver, weight=weight).check().params["coef"]
    assert draws.shape == (4 * 2400, 3)
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / deviation, 0, atol=0.1)
    np.testing.assert_allclose(draws.std(axis=0) / deviation, 1, atol=0.06 if metropolis else 0.12)
    expected = covariance[0, 1] / deviation[0] / deviation[1]
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(expected, abs=0.06)


def test_a_skewed_posterior_behind_a_wall_has_its_quantiles(key):
    target = Density(lambda value: -(value**2) / 2, spread=0.1, least=0.5)
    draws = jp.solve(key, target, jnp.ones(1), jp.Langevin(steps=5000, draws=1000)).check().params
    levels = [0.1, 0.5, 0.9]
    assert draws.min() >= 0.499
    expected = stats.truncnorm(0.5, np.inf).ppf(levels)
    np.testing.assert_allclose(np.quantile(draws, levels), expected, atol=0.06)


def test_chains_in_different_modes_do_not_converge(key):
    target = Density(lambda value: -50 * (jnp.abs(value) - 5) ** 2, spread=20.0)
    solution = jp.solve(key, target, jnp.ones(1), jp.Langevin(chains=8, steps=300))
    assert set(np.round(solution.params).tolist()) == {-5, 5}
    assert solution.status == jp.Status.NOT_CONVERGED
    assert solution.residual > 10
    with pytest.raises(ValueError, match="no room for 50 draw"):
        jp.Langevin(steps=60, draws=50)


class Sites(jp.Target):
    """Rubin's eight schools, centred: the mean, the log of the half-Cauchy scale, the effects."""

    def init(self, key, data):
        return jax.random.normal(key, (10,))

    def loss(self, params, data):
        (y, error), (mean, log_scale), effects = data.rows, params[:2], params[2:]
        prior = mean**2 / 50 + jnp.log1p(jnp.exp(2 * log_scale) / 25) - log_scale
        spread = ((effects - mean) / jnp.exp(log_scale)) ** 2 / 2 + log_scale
        return (prior + jnp.sum(spread + ((y - effects) / error) ** 2 / 2)) / data.count


@pytest.mark.slow
def test_hard_input_84_a_run_that_converges_has_been_in_the_funnels_neck(key):
    y, error = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    scales = np.arange(0.01, 60, 0.02)
    normals = (stats.multivariate_normal(cov=25 + np.diag(error**2 + s**2)) for s in scales)
    density = np.array([normal.pdf(y) for normal in normals]) * stats.cauchy.pdf(scales, 0, 5)
    solver = jp.Langevin(steps=10_000)
    runs = jax.vmap(lambda key: jp.solve(key, Sites(), (y, error), solver))(
        jax.random.split(key, 10)
    )
    found = np.mean(runs.params[..., 1] < np.log(0.5), axis=1)
    right = np.abs(found - density[scales < 0.5].sum() / density.sum()) < 0.03
    assert np.all(right | ~runs.converged)
    assert np.all(runs.divergences > 0)


def test_steps_that_are_unstable_even_in_parts_are_counted_and_fail_the_run(key):
    cliff = Density(lambda value: -(value**2) / 2 - 1e6 * jnp.maximum(value - 1.5, 0) ** 2)
    solution = jp.solve(key, cliff, jnp.ones(1), jp.Langevin(), start=jnp.zeros(()))
    assert solution.residual < 0.1
    with pytest.raises(jp.FitError, match=f"had {solution.divergences} divergent step"):
        solution.check()
