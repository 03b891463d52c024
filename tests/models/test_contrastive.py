import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from scipy import optimize, special

import jaxpretrain as jp


def numpy_log_probs(h, other, similar):
    f, g = (v / np.sqrt(1 + (v**2).sum(1, keepdims=True)) for v in (h, other))
    return np.log(special.expit(similar * (f * g).sum(1)))


@pytest.fixture
def pairs(rng):
    x, other, weights = *rng.normal(size=(2, 3000, 4)), 2 * rng.normal(size=(4, 2))
    alike = rng.random(3000) < np.exp(numpy_log_probs(x @ weights, other @ weights, 1))
    return jp.Pairs(x, other, np.where(alike, 1.0, -1.0))


def test_the_likelihood_agrees_with_numpy(key, pairs):
    model = jp.Contrastive(jp.encoders.MLP([5, 2]))
    params = jax.tree.map(lambda leaf: 3 * np.asarray(leaf) + 0.1, model.encoder.init(key, pairs.x))
    first, second = params["params"].values()

    def h(x):
        return np.tanh(x @ first["kernel"] + first["bias"]) @ second["kernel"] + second["bias"]

    expected = numpy_log_probs(h(pairs.x), h(pairs.other), pairs.similar)
    np.testing.assert_allclose(model.log_probs(params, pairs), expected, rtol=1e-4)
    assert model.log_prob(params, [part[0] for part in pairs]) == pytest.approx(
        expected[0], rel=1e-4
    )
    assert np.linalg.norm(model.transform(params, 1e3 * pairs.x), axis=1).max() <= 1


@pytest.mark.parametrize(
    "solver",
    [None, jp.Optax(optax.adam, 0.05), jp.Optax(optax.adam, 0.02, batch_size=256, tol=3e-4)],
    ids=["lbfgs", "adam", "minibatch"],
)
def test_the_mle_is_scipys(key, rng, pairs, solver):
    def loss(flat):
        w = flat.reshape(4, 2)
        return (
            5e-4 * flat @ flat - numpy_log_probs(pairs.x @ w, pairs.other @ w, pairs.similar).mean()
        )

    fit = jp.solve(key, jp.Contrastive(jp.encoders.Linear(2), 1e-3), pairs, solver).check()
    assert fit.loss == pytest.approx(optimize.minimize(loss, rng.normal(size=8)).fun, abs=5e-5)


def test_sampled_pairs_are_alike_as_often_as_the_model_says(key, rng):
    model, x = jp.Contrastive(jp.encoders.Linear(1)), np.ones((40_000, 1))
    params = {"params": {"Dense_0": {"kernel": np.array([[2.0]])}}}
    alike = np.mean(model.sample_pairs(key, params, x, x).similar == 1)
    assert alike == pytest.approx(special.expit(0.8), abs=0.01)


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=True)(nn.Conv(2, (2,))(x))
        return nn.Dense(2)(x.reshape(len(x), -1))


def from_nnx():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    return jp.encoders.FromNNX(lambda rngs: nnx.LinearGeneral((4, 1), 2, axis=(1, 2), rngs=rngs))


@pytest.mark.parametrize("build", [Convolutional, from_nnx], ids=["linen", "nnx"])
def test_any_flax_encoder_learns(key, pairs, build):
    encoder = build()
    pairs = jp.Pairs(pairs.x[..., None], pairs.other[..., None], pairs.similar)
    learner = jp.TwoPhase(
        jp.Contrastive(encoder, 1e-4), jp.Linear(), jp.Optax(optax.adam, 0.05, max_steps=150)
    )
    fit = learner.fit(key, pairs, pairs.x[:20], pairs.x[:20, 0, 0])
    assert fit.pretraining.loss < np.log(2) - 0.02
    assert fit.predict(pairs.x[:5]).shape == (5,)


def test_bad_pairs_are_named(key, pairs):
    model = jp.Contrastive(jp.encoders.Linear(2))
    with pytest.raises(ValueError, match="similar must be 1 or -1"):
        jp.solve(key, model, pairs._replace(similar=pairs.similar > 0))
    with pytest.raises(ValueError, match=r"jp\.Pairs"):
        jp.solve(key, model, pairs.x)
