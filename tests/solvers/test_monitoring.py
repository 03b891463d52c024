import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxpretrain as jp

# More columns than rows, and noisy labels: descent overfits.
RNG = np.random.default_rng(1)
ROWS = (RNG.normal(size=(120, 24)) * np.geomspace(2, 0.1, 24)).astype(np.float32)
LABELS = (ROWS[:, 0] + RNG.normal(size=120)).astype(np.float32)
DATA, HELD = (ROWS[:20], LABELS[:20]), (ROWS[20:], LABELS[20:])
RATE = 0.02


def descent(steps):
    """Coefficients before each step of plain gradient descent, and after the last."""
    path = [np.zeros(24)]
    for _ in range(steps):
        path.append(path[-1] - RATE * 2 * DATA[0].T @ (DATA[0] @ path[-1] - DATA[1]) / 20)
    return np.array(path)


def losses(path, rows):
    return np.mean((path @ rows[0].T - rows[1]) ** 2, axis=1)


def solver_of(kind, steps=300, **watch):
    if kind == "optax":
        return jp.Optax(optax.sgd, RATE, max_steps=steps, **watch)
    return jp.Training(steps, 20, RATE, optax.sgd, jp.Drops(), **watch)


@pytest.mark.parametrize(
    ("kind", "fit"),
    [("optax", jp.solve), ("training", jp.solve), ("training", jp.train_stream)],
)
def test_early_stopping_returns_the_best_parameters_and_tells_the_callback(key, kind, fit):
    log, path = [], descent(300)
    watch = {"history": True, "validation": HELD, "every": 3, "stop_after": 4}
    solver = solver_of(kind, callback=log.append, **watch)
    solution = fit(key, jp.Linear(), DATA, solver, progress=False).check()
    best = 3 * np.argmin(losses(path[::3], HELD))
    end = int(solution.steps)
    assert 0 < best == end - 12
    np.testing.assert_allclose(solution.params.coef, path[best], atol=1e-4)
    np.testing.assert_allclose(solution.history[:end], losses(path[:end], DATA), rtol=1e-4)
    assert np.isnan(solution.history[end:]).all()
    expected = losses(path[: end + 1 : 3], HELD)
    np.testing.assert_allclose(solution.validation_history[: end + 1 : 3], expected, rtol=1e-4)
    jax.effects_barrier()
    assert [entry["step"] for entry in log] == list(range(3, end + 1, 3))
    np.testing.assert_allclose([entry["validation_loss"] for entry in log], expected[1:], rtol=1e-4)
    assert not solution.differentiable
    lines = jp.plots.history(solution).axes[0].lines
    assert (len(lines[0].get_xdata()), lines[2].get_xdata()[0]) == (end, best)


def test_lanes_keep_their_own_histories_and_finished_ones_are_silent(key):
    log = []

    def fit(tol):
        solver = solver_of("optax", 40, history=True, callback=log.append, every=5, tol=tol)
        return jp.solve(key, jp.Linear(), DATA, solver)

    fits = jax.jit(jax.vmap(fit))(jnp.array([1.5, 0.0]))
    assert 0 < fits.steps[0] < fits.steps[1] == 40
    assert np.isfinite(fits.history).sum(axis=1).tolist() == fits.steps.tolist()
    np.testing.assert_allclose(fits.history[1], losses(descent(39), DATA), rtol=1e-4)
    jax.effects_barrier()
    assert len(log) == np.ceil(fits.steps / 5).sum()


def test_checks_within_a_pass_leave_the_steps_as_they_were(key):
    solver = jp.Training(11, 6, 0.05, history=True)
    plain = jp.solve(key, jp.Linear(), DATA, solver)
    watched = jp.solve(key, jp.Linear(), DATA, solver.replace(callback=len, every=3))
    np.testing.assert_allclose(watched.history, plain.history, rtol=1e-5)


def test_a_share_is_held_out_of_the_fit(key):
    # Each row has a coefficient of its own, which stays zero if the row is never fitted.
    rows = np.c_[np.ones(20), 0.1 * np.eye(20)], np.ones(20)
    fit = jp.solve(
        key, jp.Linear(), rows, jp.Optax(optax.sgd, 0.1, 4, validation=0.25, max_steps=20)
    )
    assert np.sum(fit.params.coef == 0) == 5


def test_a_head_validates_on_the_features_of_its_rows(key):
    learner = jp.TwoPhase(
        jp.Factor(2), jp.Linear(), None, solver_of("optax", history=True, validation=HELD)
    )
    fit = learner.fit(key, ROWS, *DATA)
    held_loss = np.mean((fit.predict(HELD[0]) - HELD[1]) ** 2)
    assert held_loss == pytest.approx(np.nanmin(fit.downstream.validation_history), rel=1e-5)


def test_a_watched_stream_carries_on_from_its_checkpoint(key, tmp_path):
    class Failing:
        reads = 0

        def __len__(self):
            return 20

        def __getitem__(self, numbers):
            self.reads += 1
            if self.reads == 8:  # three go to the data's checksum
                raise KeyboardInterrupt
            return DATA[0][numbers]

    def train(x, **saving):
        solver = solver_of("training", 8, history=True, validation=HELD, every=2)
        return jp.train_stream(key, jp.Linear(), (x, DATA[1]), solver, progress=False, **saving)

    with pytest.raises(KeyboardInterrupt):
        train(Failing(), checkpoint=tmp_path, save_seconds=0)
    assert (tmp_path / "checkpoint.safetensors").exists()
    jax.tree.map(np.testing.assert_array_equal, train(DATA[0], checkpoint=tmp_path), train(DATA[0]))


def test_optax_is_watched_over_a_stream_too(key):
    solver = jp.Optax(optax.adam, 0.1, max_steps=4, history=True, validation=HELD[0], every=2)
    start = jp.FactorParams(jnp.ones((24, 1)))
    streamed = jp.solve_stream(key, jp.Factor(1), DATA[0], solver, start=start, progress=False)
    whole = jp.solve(key, jp.Factor(1), DATA[0], solver, start=start)
    np.testing.assert_allclose(streamed.history, whole.history, rtol=1e-4)
    np.testing.assert_allclose(streamed.validation_history, whole.validation_history, rtol=1e-4)


def test_impossible_watches_are_named():
    with pytest.raises(ValueError, match="not traced"):
        jax.jit(lambda steps: jp.Training(steps, history=True).steps)(5)
    with pytest.raises(ValueError, match="share between 0 and 1"):
        jp.Optax(validation=20)
    with pytest.raises(ValueError, match="history=True"):
        jp.plots.history(jp.Solution.judge(None, jnp.zeros(())))
