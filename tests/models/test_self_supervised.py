import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

import jaxpretrain as jp
from jaxpretrain.encoders import MLP, Linear, Transformer
from jaxpretrain.problems import FactorProblem, HiddenMarkovProblem


def identity(x):
    return x


def start(model, x, scale=0.0):
    """Parameters, with every trained one drawn at this scale."""
    rng, params = (
        np.random.default_rng(0),
        model.init(jax.random.key(0), jp.Batch(x, jnp.ones(len(x)))),
    )
    draws = jax.tree.map(lambda leaf: jnp.asarray(scale * rng.normal(size=leaf.shape)), params)
    return jax.tree.map(lambda moves, *both: both[moves], model.trainable(params), params, draws)


@pytest.mark.parametrize("visible", [0.0, 0.4])
def test_the_masked_objective_is_its_sum_over_all_masks(key, rng, visible):
    model, x = jp.MaskedAutoencoder(Linear(2), Linear(3), 0.4, 1, visible), rng.normal(2, 3, (9, 3))
    params, scale = start(model, jnp.asarray(x), 0.7), np.sqrt(x.var(axis=0).mean())
    encoder, decoder = (jax.tree.leaves(params[name])[0] for name in ("encoder", "decoder"))
    u, expected = (x[0] - x.mean(axis=0)) / scale, 0.0
    for hidden in map(np.array, itertools.product([0, 1], repeat=3)):
        restored = x.mean(axis=0) + scale * ((1 - hidden) * u / 0.6 @ encoder @ decoder)
        weights = np.where(hidden, 1, visible) / (0.4 + 0.6 * visible)
        chance = stats.bernoulli.pmf(hidden, 0.4).prod()
        expected += chance * weights @ stats.norm.logpdf(x[0], restored, scale)
    estimates = model.estimate_log_probs(params, jnp.tile(x[0], (40_000, 1)), key)[0]
    assert estimates.mean() == pytest.approx(expected, abs=4 * estimates.std() / 200)


@pytest.mark.parametrize(
    ("patch", "shape", "blocks"),
    [(1, (4, 2), (1, 1)), (2, (5, 4, 3), (2, 2, 3)), ((3,), (6, 2), (3, 2)), (2, (6,), (2,))],
)
def test_a_patch_is_hidden_whole_and_on_its_own(key, patch, shape, blocks):
    hidden = jp.MaskedAutoencoder(Linear(1), Linear(1), 0.3, patch).mask(key, (4000, *shape))
    owners = np.indices(shape).reshape(len(shape), -1).T // blocks
    together = (owners[:, None] == owners).all(axis=2)
    np.testing.assert_allclose(np.corrcoef(hidden.reshape(4000, -1).T), together, atol=0.06)
    assert hidden.mean() == pytest.approx(0.3, abs=0.02)


def test_the_diffusion_bound_is_tight_for_normal_rows_and_a_silent_network(key, rng):
    x = jnp.asarray(rng.normal([1, 5], 3, (100_000, 2)))
    model = jp.Diffusion(Linear(2))
    bound = model.estimate_log_probs(start(model, x), x, key)[0]
    exact = stats.norm.logpdf(x, [1, 5], 3).sum(axis=1)
    assert bound.mean() == pytest.approx(exact.mean(), abs=4 * bound.std() / 316)


class Conditioned(nn.Module):
    @nn.compact
    def __call__(self, x, level, train):
        hidden = nn.Dense(3)(x.reshape(len(x), -1)) * level[:, None]
        return nn.Dense(x[0].size)(hidden), hidden[:, :2]


def test_the_representation_is_a_hidden_layer_at_a_traced_level(rng):
    x = jnp.asarray(rng.normal(size=(6, 4)))
    model = jp.Diffusion(MLP([5, 3, 4]), layer=1)
    params = start(model, x, 1.0)
    first = params["network"]["params"]["Dense_0"]
    u = (x - x.mean(axis=0)) / np.sqrt(x.var(axis=0).mean())
    at = jax.vmap(lambda level: model.replace(noise_level=level).transform(params, x))
    for s, found in zip((0.5, 3.0), at(jnp.array([0.5, 3.0])), strict=True):
        inputs = np.c_[u / np.sqrt(1 + s**2), np.full(6, np.log(s) / 2)]
        np.testing.assert_allclose(
            found, np.tanh(inputs @ first["kernel"] + first["bias"]), 0, 1e-5
        )
    images = x.reshape(6, 2, 2, 1)
    for network, width in ((Conditioned(), 2), (nn.Sequential([nn.Conv(3, 1), nn.Conv(1, 1)]), 12)):
        model = jp.Diffusion(network)
        assert model.transform(start(model, images), images).shape == (6, width)


@pytest.mark.slow
def test_linear_networks_find_the_loadings_subspace():
    problem, grid = FactorProblem(30, 2, draw="rows"), {"m": 10_000, "n": 50, "seeds": 4}
    models = jp.MaskedAutoencoder(Linear(2), Linear(30)), jp.Diffusion(MLP([2, 30], identity))

    def decoder_sine(trial):
        decoder = jax.tree.leaves(trial.fit.pretraining.params["decoder"])[0]
        return np.sin(linalg.subspace_angles(decoder.T, trial.truth.model.loadings)).max()

    learners = {type(model).__name__: jp.TwoPhase(model, jp.Linear()) for model in models}
    learners["curved"] = jp.TwoPhase(jp.Diffusion(MLP([2, 30])), jp.Linear(), jp.Training(2))
    result = jp.sweep(
        problem, learners=learners, metrics=["subspace_error"], progress=False, **grid
    )
    masked, diffusion, curved = result.summary()["subspace_error"]
    # A random plane is 1.37 away. Masking adds more noise to a column of more variance, which
    # tilts the masked model's encoder a little, and its decoder less.
    assert masked < 0.2
    assert diffusion < 0.12
    assert np.isnan(curved)
    assert (
        decoder_sine(jp.trial(problem, learners["MaskedAutoencoder"], m=10_000, n=9, seed=0)) < 0.1
    )


class Recurrent(nn.Module):
    """It embeds the tokens itself."""

    @nn.compact
    def __call__(self, tokens):
        return nn.RNN(nn.SimpleCell(3))(nn.Embed(3, 2)(tokens))


@pytest.mark.parametrize(
    "model",
    [
        jp.Autoregressive(Transformer(4, 2, 2), 3, 5),
        jp.Autoregressive(Recurrent(), 3, None, "mean"),
    ],
    ids=["transformer", "recurrent"],
)
def test_sequences_of_one_length_sum_to_one_and_padding_changes_nothing(model):
    every = jnp.array(list(itertools.product(range(3), repeat=4)))
    params = start(model, every, 0.7)
    both = jax.jit(lambda rows: (model.log_probs(params, rows), model.transform(params, rows)))
    expected = both(every)
    assert jnp.exp(expected[0]).sum() == pytest.approx(1, abs=1e-5)
    assert expected[0].std() > 0.3
    padded = np.insert(np.asarray(every), [0, 2, 4], -1, axis=1)
    pair = np.where(padded < 0, 99, padded), padded >= 0
    for rows in (padded, pair, {"input_ids": pair[0], "attention_mask": pair[1]}):
        for ours, theirs in zip(both(rows), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_the_forward_algorithm_is_the_sum_over_all_paths_and_the_law_of_the_draws(key):
    problem = HiddenMarkovProblem(states=2, vocabulary=3, length=3)
    truth, model = problem.truth(key), problem.true_model(1)
    (moves, emits), every = truth.model, np.array(list(np.ndindex(3, 3, 3)))
    joint = np.einsum("ai,ab,bj,bc,ck->ijkc", emits, moves, emits, moves, emits).reshape(27, 2) / 2
    np.testing.assert_allclose(np.exp(model.log_probs(truth.model, every)), joint.sum(1), 1e-5)
    np.testing.assert_allclose(model.transform(truth.model, every).T, joint.T / joint.sum(1), 1e-5)
    x, y = problem.labeled(key, truth, 50_000)
    counts = np.bincount(x @ np.array([18, 6, 2]) + y, minlength=54)
    assert (
        stats.chisquare(counts, 50_000 * np.float64(joint).ravel() / np.float64(joint).sum())[1]
        > 0.01
    )


@pytest.mark.slow
@pytest.mark.as_users
def test_the_language_model_nears_the_forward_algorithm_and_its_probe_beats_scratch():
    problem = HiddenMarkovProblem()

    def nats_a_token(trial):
        fresh = problem.unlabeled(jax.random.key(1), trial.truth, 2000)
        best = problem.true_model(30).log_probs(trial.truth.model, fresh)
        return jnp.mean(best - trial.fit.model.log_probs(trial.fit.pretraining.params, fresh)) / 16

    grid = {"learners": ["pretrained", "scratch"], "metrics": {"gap": nats_a_token}}
    vary = {"scratch__solver__learning_rate": [1e-3, 3e-3, 1e-2]}
    result = jp.sweep(problem, m=3000, n=30, seeds=4, vary=vary, progress=False, **grid)
    assert result.trials.query("learner == 'pretrained'")["gap"].between(0, 0.02).all()
    gains = result.paired("scratch", "pretrained")
    assert (gains["mean"] > 3 * gains["se"]).all()


TOKENS = np.zeros((4, 5), int)
MASKED = jp.MaskedAutoencoder(Linear(2), Linear(5))


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (jp.Autoregressive(nn.Conv(4, 3), 3), TOKENS, "not causal"),
        (jp.Autoregressive(MLP([4], flatten=True), 3), TOKENS, r"shape \(rows, 5, width\)"),
        (jp.Autoregressive(Recurrent(), 3), TOKENS, "embedding=None"),
        (jp.Autoregressive(Linear(2), 3), TOKENS + 3, "from 0 to vocabulary - 1 = 2"),
        (jp.Autoregressive(Linear(2), 3), TOKENS[..., None], r"\(rows, length\)"),
        (MASKED.replace(decoder=Linear(4)), TOKENS, "each of a row's 5 cells"),
        (MASKED.replace(patch=5), TOKENS, "two or more parts"),
        (MASKED, (TOKENS, TOKENS), "one array"),
    ],
)
def test_a_model_that_does_not_suit_its_rows_is_named(key, model, rows, message):
    with pytest.raises(ValueError, match=message):
        jp.solve(key, model, rows, jp.Training(1))


def test_a_traced_token_out_of_range_fails_the_fit(key):
    model = jp.Autoregressive(nn.Sequential([nn.Conv(2, 2, padding="CAUSAL"), nn.relu]), 3)
    status = jax.jit(lambda rows: jp.solve(key, model, rows, jp.Training(1)).status)
    assert (status(TOKENS), status(TOKENS + 3)) == (jp.Status.CONVERGED, jp.Status.NON_FINITE)
