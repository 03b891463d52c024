"""Each way of passing an optimizer, against a hand-written optax loop, step for step."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxpretrain as jp

STEPS = 6
DECAY = optax.linear_schedule(0.2, 0.02, STEPS)
CHAIN = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1, weight_decay=0.3))
INJECTED = optax.inject_hyperparams(optax.sgd)
# What the solver is given, and the optimizer that it stands for.
WAYS = {
    "factory": (optax.adam, 0.1, optax.adam(0.1)),
    "schedule": (optax.adam, DECAY, optax.adam(DECAY)),
    "chain": (CHAIN, None, CHAIN),
    "injected factory": (INJECTED, DECAY, optax.sgd(DECAY)),
    "injected and built": (INJECTED(learning_rate=0.1, momentum=0.5), None, optax.sgd(0.1, 0.5)),
    "lbfgs": (optax.lbfgs, None, optax.lbfgs()),
    "polyak": (optax.polyak_sgd(), None, optax.polyak_sgd()),
}
RNG = np.random.default_rng(0)
Z = (RNG.normal(size=(16, 8)) * np.linspace(0.3, 1.5, 8)).astype(np.float32)
Y = (Z.sum(axis=1) + 0.1 * RNG.normal(size=16)).astype(np.float32)


def by_hand(optimizer):
    optimizer = optax.with_extra_args_support(optimizer)

    def loss(coef):
        return jnp.mean((Z @ coef - Y) ** 2)

    def step(carry, _):
        coef, state = carry
        value, grad = jax.value_and_grad(loss)(coef)
        updates, state = optimizer.update(grad, state, coef, value=value, grad=grad, value_fn=loss)
        return (coef + updates, state), value

    (coef, _), losses = jax.lax.scan(
        step, (jnp.zeros(8), optimizer.init(jnp.zeros(8))), None, STEPS
    )
    return coef, losses


def assert_same_steps(fit, optimizer):
    coef, losses = by_hand(optimizer)
    np.testing.assert_allclose(fit.history, losses, rtol=1e-3)
    np.testing.assert_allclose(fit.params.coef, coef, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_both_solvers_take_the_steps_of_a_hand_written_loop(key, way):
    optimizer, rate, meant = WAYS[way]
    constant = {"schedule": jp.Drops()} if way == "factory" else {}
    for solver in (
        jp.Optax(optimizer, rate, max_steps=STEPS, history=True),
        jp.Training(STEPS, 16, rate, optimizer, history=True, **constant),
    ):
        assert_same_steps(jp.solve(key, jp.Linear(), (Z, Y), solver), meant)


def halving(done):
    return 0.5 ** (STEPS * done)


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ({"optimizer": optax.sgd, "learning_rate": 0.1}, optax.cosine_decay_schedule(0.1, STEPS)),
        ({"optimizer": INJECTED, "learning_rate": 0.1}, optax.cosine_decay_schedule(0.1, STEPS)),
        ({"optimizer": optax.sgd(0.1), "schedule": halving}, lambda step: 0.1 * 0.5**step),
    ],
)
def test_schedule_is_a_factor_by_the_share_of_the_run_in_memory_and_streamed(key, settings, rate):
    solver = jp.Training(STEPS, 16, history=True, **settings)
    assert_same_steps(jp.solve(key, jp.Linear(), (Z, Y), solver), optax.sgd(rate))
    streamed = jp.train_stream(key, jp.Linear(), (Z, Y), solver, progress=False)
    assert_same_steps(streamed, optax.sgd(rate))


def test_mistaken_optimizers_are_named():
    with pytest.warns(UserWarning, match="Pass it as learning_rate"):
        jp.Training(schedule=optax.cosine_decay_schedule(0.1, 1000))
    for solver in (jp.Optax, jp.Training):
        with pytest.raises(ValueError, match="has its own rate"):
            solver(optimizer=optax.adam(0.1), learning_rate=0.5)
        with pytest.raises(TypeError, match="optax factory"):
            solver(optimizer="adam")


@pytest.mark.parametrize("fit", [jp.solve, jp.train_stream])
def test_hard_input_19_a_loss_that_grows_a_thousandfold_has_not_converged(key, fit):
    unstable = 1.3 / np.linalg.eigvalsh(Z.T @ Z / 16)[-1]
    solver = jp.Training(10, 16, unstable, optax.sgd, jp.Drops())
    grown = fit(key, jp.Linear(), (Z, Y), solver, progress=False)
    assert 1e3 * np.mean(Y**2) < grown.loss < np.inf
    assert grown.status == jp.Status.NOT_CONVERGED
    assert fit(key, jp.Linear(), (Z, Y), solver.replace(learning_rate=unstable / 2)).converged


def test_a_leap_onto_the_flat_part_of_a_truncated_loss_has_not_converged(key):
    start = jp.LinearParams(jnp.full(8, 0.9))
    fit = jp.solve(key, jp.Truncated(9.0), (Z, Y), jp.Optax(optax.sgd, 1e5), start=start)
    assert (fit.loss, fit.residual, fit.status) == (9, 0, jp.Status.NOT_CONVERGED)


def test_hard_input_20_restarts_keep_the_least_loss_on_all_rows(key, rng):
    rows = rng.normal(size=(120, 2)) + 6 * rng.normal(size=(6, 2))[np.arange(120) % 6]
    model, data = jp.Mixture(4, start="random"), jp.Batch(jnp.asarray(rows), jnp.ones(120))
    solver = jp.Training(45, 8, 0.1)

    def chosen_and_all(key):
        runs = jax.vmap(lambda key: solver.run(model, data, key, None))(jax.random.split(key, 4))
        losses = jax.vmap(model.loss, (0, None))(runs.params, data)
        return jp.solve(key, model, data, jp.Restarts(solver, 4)).loss, losses

    chosen, losses = jax.lax.map(chosen_and_all, jax.random.split(key, 30))
    assert np.median(np.ptp(losses, axis=1)) > 0.1
    np.testing.assert_allclose(chosen, losses.min(axis=1), rtol=1e-4)


@pytest.mark.parametrize("solver", [jp.Optax(), jp.Optax(optax.adam, 0.05)], ids=["lbfgs", "adam"])
def test_optax_descends_the_truncated_loss_from_its_own_start(key, rng, solver):
    z = rng.normal(size=(60, 3))
    y = z @ [1, -1, 0.5] + 0.3 * rng.normal(size=60) + 20 * (np.arange(60) < 12)
    fit = jp.solve(key, jp.Truncated(2.0), (z, y), solver).check()
    assert fit.steps > 2
    np.testing.assert_allclose(fit.params.coef, np.linalg.lstsq(z[12:], y[12:])[0], atol=1e-3)


@pytest.mark.parametrize("factory", [optax.contrib.prodigy, optax.polyak_sgd])
def test_hard_input_85_an_optimizer_that_tunes_its_steps_gets_its_own_rate(key, rng, factory):
    x = rng.normal(size=(64, 2))
    solver = jp.Training(300, 64, optimizer=factory)
    coef = jp.solve(key, jp.Linear(), (x, x @ [3.0, -2.0]), solver).check().params.coef
    np.testing.assert_allclose(coef, [3, -2], atol=0.02)
    assert jp.Training().replace(optimizer=factory).learning_rate is None
    assert jp.Training(learning_rate=1e-3, optimizer=factory).learning_rate == 1e-3
    assert jp.Training().learning_rate == 1e-3


@pytest.mark.parametrize("solver", [jp.Optax(), jp.Optax(optax.adam, 0.05)], ids=["lbfgs", "adam"])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-3, 1e-3), (1e-2, 1e-2), (1e-4, 1), (1e-8, 1)])
def test_data_on_a_small_scale_is_fitted_or_reported(key, rng, solver, x_unit, y_unit):
    x = rng.normal(size=(200, 3))
    y = x @ [1, -2, 0.5] + rng.normal(size=200)
    fit = jp.solve(key, jp.Linear(), (x_unit * x, y_unit * y), solver)
    right = np.allclose(fit.params.coef * x_unit / y_unit, np.linalg.lstsq(x, y)[0], atol=0.005)
    assert bool(fit.converged) == right
    # Huge coefficients may be beyond the optimizer's steps.
    assert right or x_unit < y_unit


def test_a_start_at_the_minimum_has_converged(key, rng):
    x, y = rng.normal(size=(200, 3)), rng.normal(size=200)
    fit = jp.solve(key, jp.Linear(), (x, y - x @ np.linalg.lstsq(x, y)[0]), jp.Optax())
    assert (bool(fit.converged), int(fit.steps)) == (True, 0)
