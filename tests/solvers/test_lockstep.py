"""Under vmap the lanes share one loop, and each must still end as it would alone."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxpretrain as jp
from jaxpretrain.core.floats import any_lane

Z = np.random.default_rng(0).normal(size=(20, 2)).astype("f")
DATA = Z, Z @ np.float32([1, -2])
SOLVERS = {
    "full": jp.Optax(optax.sgd, 0.1, max_steps=400, history=True),
    "minibatch": jp.Optax(optax.sgd, 0.1, batch_size=8, max_steps=400, history=True),
    "training": jp.Training(100, 8, 0.1, optax.sgd, history=True),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_lanes_that_end_early_late_or_on_nan_end_as_they_do_alone(key, name):
    def fit(rate):
        return jp.solve(key, jp.Linear(), DATA, SOLVERS[name].replace(learning_rate=rate))

    rates = np.float32([0.3, 0.02, 1e4])
    together, alone = jax.jit(jax.vmap(fit))(rates), jax.jit(lambda r: jax.lax.map(fit, r))(rates)
    assert together.status[2] == jp.Status.NON_FINITE
    assert np.isfinite(together.params.coef).all()
    assert len(set(together.steps.tolist())) == (2 if name == "training" else 3)
    for ours, theirs in zip(*map(jax.tree.leaves, (together, alone)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-2, atol=1e-5)


def test_any_lane_is_one_flag_for_every_level_of_vmap():
    flags = jnp.array([[False, False], [False, True]])
    nested = jax.vmap(jax.vmap(any_lane, out_axes=None), out_axes=None)
    assert (nested(flags), nested(flags[:1]), any_lane(flags[1, 1])) == (True, False, True)


@pytest.mark.parametrize("rate", [0.1, 1e4])
def test_training_reports_the_loss_of_the_parameters_that_it_returns(key, rate):
    fit = jp.solve(key, jp.Linear(), DATA, jp.Training(40, 8, rate, optax.sgd))
    with np.errstate(over="ignore"):
        expected = np.mean((Z @ np.asarray(fit.params.coef) - DATA[1]) ** 2)
    assert float(fit.loss) == pytest.approx(expected, rel=1e-2)
