"""The contract test takes both models through the engine. These check their steps."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxpretrain as jp
from jaxpretrain.core.em import em_step
from jaxpretrain.problems import FactorMixtureProblem


def step(model, params, x):
    return jax.jit(em_step)(model, params, jp.Batch(x, np.ones(len(x))))


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("missing", [False, True])
def test_a_binary_step_is_numpys_and_a_stray_code_is_not_finite(rng, missing):
    x, chances, none = (
        rng.integers(2, size=(2000, 5)).astype(float),
        rng.random((3, 5)),
        np.zeros((3, 0)),
    )
    logits = np.log(np.stack([1 - chances, chances], axis=2).reshape(3, 10))
    model, params = (
        jp.MixedMixture(3, ["binary"] * 5, missing),
        jp.MixedParams(np.zeros(3), none, none, none, logits),
    )
    shares = special.softmax(stats.bernoulli(chances).logpmf(x[:, None]).sum(axis=2), axis=1)
    expected = shares.T @ x / shares.sum(axis=0)[:, None]
    np.testing.assert_allclose(np.exp(step(model, params, x).logits[:, 1::2]), expected)
    x[7, 2] = 2
    assert np.isnan(jax.jit(model.expect)(params, jp.Batch(x, np.ones(2000))).log_likelihood)
    with pytest.raises(ValueError, match="Column 2 is of kind 'binary', and holds 2"):
        jp.solve(jax.random.key(0), model, x)


@pytest.mark.usefixtures("float64")
def test_the_quick_step_for_complete_rows_is_the_general_one(rng):
    shapes = (2,), (2, 6), (2, 6, 2), (1, 6)
    params, x = jp.FactorMixtureParams(*map(rng.standard_normal, shapes)), rng.normal(size=(50, 6))
    quick, general = (step(jp.FactorMixture(2, 2, missing=m), params, x) for m in (False, True))
    for ours, theirs in zip(jax.tree.leaves(quick), jax.tree.leaves(general), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_the_problem_has_the_stated_geometry_and_labels(key):
    problem = FactorMixtureProblem(dim=8, components=3, rank=2, noise=0.0)

    @jax.jit
    def draw():
        truth = problem.truth(key)
        x, y = problem.labeled(jax.random.key(1), truth, 500)
        return truth.model, y, problem.model.transform(truth.model, x) @ truth.head

    params, y, best = jax.device_get(draw())
    assert np.linalg.norm(params.means[0] - params.means[2]) == pytest.approx(6, rel=1e-5)
    np.testing.assert_allclose(np.linalg.svd(params.loadings)[1], 8, rtol=1e-5)
    assert np.mean(y**2) == pytest.approx(1, abs=0.2)
    assert np.mean((y - best) ** 2) < 0.1
