import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxpretrain as jp

LEARNERS = {
    "factor": jp.TwoPhase(jp.Factor(rank=2), jp.Linear(ridge=1e-3)),
    "truncated": jp.TwoPhase(jp.Factor(2, bound=4.0), jp.Truncated(2.0, 2.0, starts=4)),
    "mixture": jp.TwoPhase(jp.Mixture(3), jp.ClusterLabels()),
    "contrastive": jp.TwoPhase(jp.Contrastive(jp.encoders.Linear(2), 1e-2), jp.Linear()),
}


def arguments(name, factor_data):
    unlabeled, x, y = map(jnp.asarray, factor_data)
    if name == "contrastive":
        other = unlabeled[::-1]
        unlabeled = jp.Pairs(unlabeled, other, jnp.sign(jnp.sum(unlabeled * other, 1)))
    return unlabeled, x, (y > 0).astype(int) if name == "mixture" else y


def test_the_factor_pipeline_is_numpys(key, factor_data):
    unlabeled, x, y = factor_data
    values, vectors = np.linalg.eigh(unlabeled.T @ unlabeled / 400)
    z = x @ vectors[:, -2:] * np.sqrt(values[-2:] - 1) / values[-2:]
    expected = z @ np.linalg.solve(z.T @ z / 30 + 1e-3 * np.eye(2), z.T @ y / 30)
    np.testing.assert_allclose(
        LEARNERS["factor"].fit(key, *factor_data).predict(x), expected, atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("name", LEARNERS)
def test_hard_input_10_a_bad_lane_fails_alone_under_jit_and_vmap(key, factor_data, name, double):
    with jax.enable_x64(double):
        unlabeled, x, y = arguments(name, factor_data)

        @jax.jit
        @jax.vmap
        def run(in_unlabeled, in_labeled):
            spoiled = jax.tree.map(
                lambda leaf: leaf.at[(3,) * leaf.ndim].add(in_unlabeled), unlabeled
            )
            fit = LEARNERS[name].fit(key, spoiled, x.at[3, 3].add(in_labeled), y)
            return fit.status, fit.predict(x), fit.pretraining.loss

        status, predictions, loss = run(
            jnp.array([0, np.nan, np.inf, 0, 0]), jnp.array([0, 0, 0, np.nan, np.inf])
        )
        assert status.tolist() == [jp.Status.CONVERGED] + 4 * [jp.Status.NON_FINITE]
        assert loss.dtype == (jnp.float64 if double else jnp.float32)
        np.testing.assert_array_equal(predictions[0], run(jnp.zeros(5), jnp.zeros(5))[1][0])


def test_new_seeds_and_settings_trace_once(factor_data):
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def run(learner, key):
        return learner.fit(key, *factor_data).downstream.loss

    learners = [
        jp.TwoPhase(jp.Factor(2, bound=v), jp.Linear(ridge=v)) for v in (1, 0.1, np.float32(2))
    ]
    assert len({float(run(learner, jax.random.key(i))) for i, learner in enumerate(learners)}) == 3


def test_hard_input_14_the_gradient_with_zero_columns_in_float32(key, rng):
    # 300 loadings, so the derivative takes conjugate gradients.
    x = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 100)) / 3 + rng.normal(size=(300, 100))
    x[:, :2], direction = 0, rng.normal(size=x.shape)

    def objective(unlabeled):
        fit = jp.TwoPhase(jp.Factor(3), jp.Linear(1e-3)).fit(key, unlabeled, x[:20], x[:20, 5])
        return jnp.sum(fit.predict(x[20:30]) ** 2)

    with jax.enable_x64():
        expected = float(objective(x + 1e-5 * direction) - objective(x - 1e-5 * direction)) / 2e-5
    assert np.vdot(jax.jit(jax.grad(objective))(x), direction) == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda k, u, x, y: jp.TwoPhase(jp.Factor(9), jp.Linear()).fit(k, u, x, y),
            "rank=9 .* 8 columns",
        ),
        (lambda k, u, x, y: jp.solve(k, jp.Mixture(31), x), "components=31 .* 30 rows"),
        (lambda k, u, x, y: LEARNERS["factor"].fit(k, u, x[:0], y[:0]), "y must hold a label"),
        (lambda k, u, x, y: LEARNERS["factor"].fit(k, u, x, y[:5]), "x has 30 rows"),
        (lambda k, u, x, y: LEARNERS["factor"].fit(k, u[:0], x, y), "x_unlabeled has no rows"),
        (lambda k, u, x, y: LEARNERS["factor"].fit(k, u, x[:, :3], y), "Rows of x have shape"),
        (
            lambda k, u, x, y: LEARNERS["factor"].fit(k, u, x, y).predict(x[:, :3]),
            r"x must have shape \(8,\)",
        ),
        (
            lambda k, u, x, y: LEARNERS["factor"].fit(k, u, x, y, weight=-y),
            "weight must not be negative",
        ),
        (lambda k, u, x, y: LEARNERS["factor"].fit(k, u, x, y.astype(str)), "y must hold numbers"),
        (lambda k, u, x, y: LEARNERS["factor"].fit(0, u, x, y), "key must be one PRNG key"),
        (
            lambda k, u, x, y: jp.solve(k, jp.ClusterLabels(), (x, np.sign(y))),
            "class numbers from 0",
        ),
        (lambda k, u, x, y: jp.solve(k, jp.Factor(2), u, optax.adam(0.1)), "Wrap it in Optax"),
        (
            lambda k, u, x, y: jp.solve(k, jp.Factor(2), u, jp.Optax(optax.adam)),
            "needs a learning_rate",
        ),
        (lambda *_: jp.Linear(ridge=-1), "ridge must be zero or a positive"),
        (lambda *_: jp.Factor(2.5), "rank must be a whole number"),
        (lambda *_: jp.Mixture(2, "diag"), "covariance must be one of"),
    ],
)
def test_errors_name_the_argument(key, factor_data, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(key, *factor_data)
