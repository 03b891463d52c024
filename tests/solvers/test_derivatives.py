import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxpretrain as jp

pytestmark = pytest.mark.usefixtures("float64")

LBFGS, TIGHT = jp.Optax(tol=1e-10), jp.EM(1e-12)
LEARNERS = {
    "factor": jp.TwoPhase(jp.Factor(2), jp.Linear(0.1)),
    "tied by constraints": jp.TwoPhase(jp.Factor(2, bound=1.5), jp.Truncated(1.0, 0.5, starts=4)),
    "factor by optax": jp.TwoPhase(
        jp.Factor(2, bound=2.5), jp.Linear(0.1), LBFGS, jp.Optax(optax.sgd, 0.3, tol=1e-11)
    ),
    "missing cells": jp.TwoPhase(jp.Factor(1, "diagonal", True, True), jp.TunedRidge(), TIGHT),
    "mixture": jp.TwoPhase(jp.Mixture(2, "full", "learned", start="kmeans"), jp.Linear(0.1), TIGHT),
    "mixture by optax": jp.TwoPhase(jp.Mixture(2, bound=0.5), jp.Linear(0.1), LBFGS),
    "contrastive": jp.TwoPhase(
        jp.Contrastive(jp.encoders.MLP([3, 2]), 1e-2), jp.Linear(0.1), LBFGS
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_derivatives_in_rows_weights_labels_and_settings_match_central_differences(
    key, rng, factor_data, name
):
    learner, (unlabeled, x, y) = LEARNERS[name], factor_data
    if "mixture" in name:
        unlabeled = unlabeled + 3 * np.sign(unlabeled[:, :1])
    holes = np.where(learner.model.accepts_nan & (rng.random(unlabeled.shape) < 0.1), np.nan, 0)
    similar = np.sign(np.sum(unlabeled * unlabeled[::-1], axis=1))
    # TunedRidge's derivative holds its chosen penalty fixed, as this reference does.
    chosen = (
        learner.fit(key, unlabeled + holes, x, y).downstream.params.ridge
        if name == "missing cells"
        else None
    )

    def objective(inputs, fixed=False):
        model, head, rows, x, y, unlabeled_weight, weight = inputs
        rows = jp.Pairs(rows, rows[::-1], similar) if name == "contrastive" else rows + holes
        head = jp.Linear(chosen) if fixed else head
        fit = learner.replace(model=model, head=head).fit(
            key, rows, x, y, unlabeled_weight=unlabeled_weight, weight=weight
        )
        return jnp.sum(fit.predict(factor_data[0][:10]) ** 2), fit.differentiable

    inputs = jax.tree.map(
        jnp.asarray, (learner.model, learner.head, unlabeled, x, y, np.ones(400), np.ones(30))
    )
    direction = jax.tree.map(lambda leaf: leaf * rng.normal(size=leaf.shape), inputs)
    run = jax.jit(jax.value_and_grad(objective, has_aux=True), static_argnums=1)
    (_, differentiable), gradient = run(inputs, False)
    ahead, behind = (
        float(run(optax.tree.add_scale(inputs, h, direction), chosen is not None)[0][0])
        for h in (1e-5, -1e-5)
    )
    assert differentiable
    assert float(optax.tree.vdot(gradient, direction)) == pytest.approx(
        (ahead - behind) / 2e-5, rel=1e-4
    )


@pytest.mark.slow
def test_jvp_vmap_and_second_derivatives_compose(key, factor_data):
    unlabeled, x, y = factor_data

    def objective(scale):
        return jnp.sum(LEARNERS["factor"].fit(key, scale * unlabeled, x, y).predict(x) ** 2)

    def with_slope(scale):
        return jax.jvp(jax.value_and_grad(objective), (scale,), (1.0,))

    (value, backward), (forward, curvature) = jax.jit(jax.vmap(with_slope))(
        1 + jnp.array([-1e-4, 0, 1e-4])
    )
    np.testing.assert_allclose(forward, backward, rtol=1e-9)
    np.testing.assert_allclose(
        [forward[1], curvature[1]], [(v[2] - v[0]) / 2e-4 for v in (value, backward)], rtol=1e-5
    )


def test_exactly_tied_eigenvalues(key, rng):
    rows = np.vstack([np.diag([3.0, 3, 1, 1, 1]), -np.diag([3.0, 3, 1, 1, 1])]) * 5**0.5
    direction = rng.normal(size=rows.shape)

    def objective(rows):
        return jp.solve(key, jp.Factor(2), rows).params.covariance()[0].sum()

    expected = float(objective(rows + 1e-6 * direction) - objective(rows - 1e-6 * direction)) / 2e-6
    assert np.vdot(jax.jit(jax.grad(objective))(rows), direction) == pytest.approx(
        expected, rel=1e-6
    )


def test_where_there_is_no_derivative_the_fit_says_so(key, factor_data):
    _, x, y = factor_data
    assert not jp.solve(key, jp.ClusterLabels(), (x, y > 0)).differentiable
    assert not jp.solve(
        key, jp.Linear(), (x, y), jp.Optax(optax.sgd, 0.01, max_steps=2)
    ).differentiable
    assert not jp.solve(key, jp.Linear(), (x[:4], y[:4])).differentiable
    assert np.isnan(
        jax.grad(lambda x: jp.solve(key, jp.Linear(), (x, y[:4])).params.coef[0])(x[:4])
    ).all()
    with pytest.raises(NotImplementedError, match="Mixture has no derivative"):
        jax.jit(jax.grad(lambda x: jp.solve(key, jp.Mixture(1, "spherical", ridge=0.1), x).loss))(x)
