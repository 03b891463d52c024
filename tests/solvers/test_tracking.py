import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxpretrain as jp
from tests.solvers.test_monitoring import DATA, HELD, descent, losses, solver_of


def held_error(params):
    return jnp.mean((HELD[0] @ params.coef - HELD[1]) ** 2)


TRACK = {"error": held_error, "params": lambda params: params}


@pytest.mark.parametrize(
    ("kind", "fit"),
    [
        ("optax", jp.solve),
        ("optax", jp.solve_stream),
        ("training", jp.solve),
        ("training", jp.train_stream),
    ],
)
def test_tracked_values_and_the_callbacks_parameters_are_those_of_plain_descent(key, kind, fit):
    log, path = [], descent(10)[[4, 8, 10]]
    solver = solver_of(kind, 10, every=4, track=TRACK, callback=log.append)
    solution = fit(key, jp.Linear(), DATA, solver, progress=False)
    assert solution.tracked_steps.tolist() == [4, 8, 10]
    np.testing.assert_allclose(solution.tracked["params"].coef, path, atol=1e-5)
    np.testing.assert_allclose(solution.tracked["error"], losses(path, HELD), rtol=1e-4)
    jax.effects_barrier()
    np.testing.assert_allclose([entry["params"].coef for entry in log], path, atol=1e-5)
    assert solution.history is None


@pytest.mark.parametrize("kind", ["optax", "training"])
def test_each_lane_has_its_own_values_and_nan_after_its_end(key, kind):
    def fit(patience):
        solver = solver_of(kind, 90, every=3, track=TRACK, validation=HELD, stop_after=patience)
        return jp.solve(key, jp.Linear(), DATA, solver)

    fits = jax.jit(jax.vmap(fit))(jnp.array([1, 100]))
    early, expected = int(fits.steps[0]) // 3, losses(descent(90)[3::3], HELD)
    assert 0 < early < 30
    np.testing.assert_allclose(fits.tracked["error"][1], expected, rtol=1e-4)
    np.testing.assert_allclose(fits.tracked["error"][0, :early], expected[:early], rtol=1e-4)
    assert np.isnan(fits.tracked["error"][0, early:]).all()
    assert fits.validation_history is None
    assert len(jp.plots.tracked(fits, "error").axes[0].lines) == 2


def test_a_checkpoint_keeps_the_tracked_values(key, tmp_path):
    for steps in (4, 10):
        solver = solver_of("training", steps, every=2, track=TRACK)
        fit = jp.train_stream(key, jp.Linear(), DATA, solver, checkpoint=tmp_path, progress=False)
    np.testing.assert_allclose(fit.tracked["params"].coef, descent(10)[2::2], atol=1e-5)


def test_what_cannot_be_tracked_is_named(key):
    with pytest.raises(TypeError, match="dict from names to functions"):
        jp.Training(track=held_error)
    with pytest.raises(ValueError, match="With track, every sizes an array"):
        jax.jit(lambda every: jp.Optax(every=every, track=TRACK).tol)(5)
    with pytest.raises(TypeError, match="'mine' runs under jit"):
        jp.solve(key, jp.Linear(), DATA, jp.Training(2, track={"mine": lambda p: float(p.coef[0])}))
    with pytest.raises(ValueError, match="did not track 'error'"):
        jp.plots.tracked(jp.Solution.judge(None), "error")


class Network(jp.Head):
    def init(self, key, data):
        return eqx.nn.MLP(24, "scalar", 8, 1, key=key)

    def predict(self, module, z):
        return jax.vmap(module)(z)

    def loss(self, module, data):
        return data.average((self.predict(module, data.rows[0]) - data.rows[1]) ** 2)


@pytest.mark.parametrize("kind", ["optax", "training"])
def test_an_equinox_module_is_trained_as_by_its_own_loop(key, kind):
    module = start = Network().init(key, None)
    gradient = eqx.filter_jit(eqx.filter_grad(Network().loss))
    for _ in range(5):
        step = optax.tree.scale(-0.02, gradient(module, jp.Batch(DATA, jnp.ones(20))))
        module = eqx.apply_updates(module, step)
    fitted = jp.solve(key, Network(), DATA, solver_of(kind, 5), start=start).params
    np.testing.assert_allclose(jax.vmap(fitted)(HELD[0]), jax.vmap(module)(HELD[0]), atol=1e-5)
    lanes = jax.vmap(lambda key: jp.solve(key, Network(), DATA, solver_of(kind, 5)))
    assert np.isfinite(lanes(jax.random.split(key)).loss).all()


def test_optax_refuses_complex_parameters(key):
    with pytest.raises(ValueError, match="is complex64"):
        jp.solve(key, Network(), DATA, jp.Optax(), start=jnp.ones(2, jnp.complex64))


def test_a_switch_among_the_parameters_is_named(key):
    start = Network().init(key, None), eqx.nn.Dropout()
    with pytest.raises(ValueError, match=r"params\[1\].inference is bool.*partition"):
        jp.solve(key, Network(), DATA, jp.Training(2), start=start)
