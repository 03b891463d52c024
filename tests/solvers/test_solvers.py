import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.solvers.shuffling import permutation

SOLVERS = {
    "lbfgs": jp.Optax(),
    "adam": jp.Optax(optax.adam, 0.03),
    "minibatch": jp.Optax(optax.adam, 0.02, batch_size=48, max_steps=50_000),
}
TARGETS = {
    "factor": jp.Factor(2),
    "bounded factor": jp.Factor(2, bound=2.3),
    "factor analysis": jp.Factor(1, "diagonal", mean=True),
    "bounded mixture": jp.Mixture(3, bound=2.0),
    "full mixture": jp.Mixture(3, "full", "learned"),
    "truncated": jp.Truncated(level=4.0, bound=0.8),
}


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", TARGETS)
def test_optax_reaches_the_exact_optimum(key, rng, factor_data, blobs, name, solver):
    target, data, start = TARGETS[name], factor_data[0], None
    if "mixture" in name:
        data = blobs[0]
    if name == "full mixture":
        start = jp.MixtureParams(
            jnp.array(blobs[1]), jnp.zeros(3), None, jnp.tile(jnp.eye(3), (3, 1, 1))
        )
    if name == "truncated":
        z = rng.normal(size=(200, 2)) * [1, 0.3]
        data, start = (
            (z, z @ [1, 1] + 0.2 * rng.normal(size=200) + 9 * (z[:, 1] > 0.4)),
            jp.LinearParams(jnp.zeros(2)),
        )
    exact = jp.solve(key, target, data).check()
    fit = jp.solve(key, target, data, SOLVERS[solver], start=start).check()
    assert fit.steps > 2
    # Against a constraint the loss is as far off as the residual, whose tolerance differs.
    assert fit.loss == pytest.approx(float(exact.loss), abs=1e-3 if solver == "minibatch" else 1e-4)
    if name == "bounded factor":
        assert np.linalg.norm(fit.params.loadings, 2) == pytest.approx(2.3, abs=2e-3)
    if name == "bounded mixture":
        assert np.linalg.norm(fit.params.means, axis=1).max() == pytest.approx(
            2 * np.sqrt(3 * np.log(3)), abs=2e-3
        )
    if name == "truncated":
        np.testing.assert_allclose(fit.params.coef, exact.params.coef, atol=3e-3)


def test_a_built_optimizer_with_a_schedule_works(key, factor_data):
    optimizer = optax.chain(optax.clip(1.0), optax.sgd(optax.linear_schedule(0.5, 0.2, 100), 0.5))
    fit = jp.solve(key, jp.Factor(2), factor_data[0], jp.Optax(optimizer)).check()
    assert fit.loss == pytest.approx(
        float(jp.solve(key, jp.Factor(2), factor_data[0]).loss), abs=1e-4
    )


def test_the_status_comes_from_the_residual_not_from_the_step_count(key, factor_data):
    def run(**settings):
        return jp.solve(key, jp.Linear(), factor_data[1:], jp.Optax(optax.sgd, **settings))

    full = run(learning_rate=0.05)
    assert run(learning_rate=0.05, max_steps=int(full.steps)).converged
    short = run(learning_rate=0.05, max_steps=int(full.steps) - 1)
    with pytest.raises(jp.FitError, match="Raise max_steps"):
        short.check()
    assert run(learning_rate=1e6).status == jp.Status.NON_FINITE


def test_new_rates_and_number_types_compile_nothing(key, factor_data, compilations):
    def run(rate):
        return jp.solve(
            key, jp.Linear(ridge=rate), factor_data[1:], jp.Optax(optax.rmsprop, rate, max_steps=3)
        )

    first = float(run(0.1).loss)
    assert compilations
    compilations.clear()
    assert all(float(run(rate).loss) != first for rate in (1, np.float32(0.2), np.float64(0.3)))
    assert not compilations


@pytest.mark.parametrize("size", [1, 7, 64])
def test_a_shuffle_is_a_permutation_with_no_favoured_place_or_neighbour(key, size):
    orders = np.asarray(jax.vmap(lambda key: permutation(key, size))(jax.random.split(key, 20_000)))
    assert (np.sort(orders) == np.arange(size)).all()
    if size > 2:
        steps = (orders[:, 1] - orders[:, 0]) % size - 1
        assert min(stats.chisquare(np.bincount(v)).pvalue for v in (orders[:, 0], steps)) > 1e-3
