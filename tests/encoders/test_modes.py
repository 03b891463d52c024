import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxpretrain as jp
from jaxpretrain.solvers.shuffling import shuffle

X = (np.random.default_rng(0).normal(size=(16, 4)) + 3).astype(np.float32)
PAIRS = jp.TeacherPairs(X, X[:, :2] - 3)
ADAMW = optax.adamw(0.02, weight_decay=0.5)


class Net(nn.Module):
    @nn.compact
    def __call__(self, x, train: bool):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.8)(nn.Dense(6, False)(x))
        return nn.Dense(2)(nn.Dropout(0.1, deterministic=not train)(nn.tanh(x)))


class AlwaysTraining(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=False, momentum=0.8)(nn.Dense(6, False)(x))
        return nn.Dense(2)(nn.Dropout(0.1, deterministic=False)(nn.tanh(x)))


class Unswitched(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(momentum=0.8)(nn.Dense(6, False)(x))
        return nn.Dense(2)(nn.Dropout(0.1)(nn.tanh(x)))


@pytest.fixture(scope="module")
def by_hand():
    """The start and the end of five steps of flax's own loop, on the solver's batches and keys."""
    key = jax.random.key(0)

    @jax.jit
    def step(variables, state, number):
        rows = shuffle(jax.random.fold_in(key, 2 * number + 1), jnp.ones(16), 16).rows[0]
        rngs = {"dropout": jax.random.fold_in(key, 2 * number + 2)}

        def loss(params):
            given = {**variables, "params": params}
            h, new = Net().apply(
                given, jnp.asarray(X)[rows], True, rngs=rngs, mutable="batch_stats"
            )
            return jp.losses.cmc(jnp.asarray(PAIRS.teacher)[rows], h, 0.2), new

        gradient, new = jax.grad(loss, has_aux=True)(variables["params"])
        updates, state = ADAMW.update(gradient, state, variables["params"])
        return {"params": optax.apply_updates(variables["params"], updates), **new}, state

    start = variables = Net().init(key, X, False)
    state = ADAMW.init(start["params"])
    for number in range(5):
        variables, state = step(variables, state, number)
    return start, variables


@pytest.mark.parametrize("net", [Net, AlwaysTraining, Unswitched])
def test_hard_input_21_dropout_and_batch_norm_train_as_in_a_flax_loop(key, by_hand, net):
    model, start = jp.Student(net(), loss="cmc"), {"encoder": by_hand[0], "projection": None}
    params = jp.solve(key, model, PAIRS, jp.Training(5, 16, None, ADAMW), start=start).params
    jax.tree.map(
        lambda *both: np.testing.assert_allclose(*both, atol=1e-4), params["encoder"], by_hand[1]
    )
    np.testing.assert_allclose(
        model.transform(params, X), Net().apply(by_hand[1], X, False), atol=1e-4
    )


def test_contrastive_statistics_follow_their_running_mean_and_never_the_decay(key):
    model, pairs = jp.Contrastive(Unswitched()), jp.Pairs(X, X[::-1], np.ones(16))
    start = model.init(key, jp.Batch(pairs, jnp.ones(16)))
    trained = jp.solve(key, model, pairs, jp.Training(1, 16, None, ADAMW), start=start).params
    hidden = X @ start["params"]["Dense_0"]["kernel"]
    statistics = trained["batch_stats"]["BatchNorm_0"]
    np.testing.assert_allclose(statistics["mean"], 0.2 * hidden.mean(0), rtol=1e-4)
    np.testing.assert_allclose(statistics["var"], 0.8 + 0.2 * hidden.var(0), rtol=1e-4)
    descended = jp.solve(key, model, pairs, jp.Optax(ADAMW, max_steps=3), start=trained).params
    jax.tree.map(np.testing.assert_array_equal, descended["batch_stats"], trained["batch_stats"])


def test_fine_tuning_gives_dropout_a_new_key_at_each_step(key, by_hand):
    model = jp.Student(Net())
    pretraining = jp.Solution.judge({"encoder": by_hand[1], "projection": None}, jnp.zeros(()))
    fit = jp.TwoPhase(model, jp.Linear(0.1)).fit_head(key, pretraining, X[:1], X[:1, 0])
    solver = jp.Training(8, 2, None, optax.sgd(0.0), history=True)
    x = np.stack([X[0], -X[0]])
    assert np.ptp(jp.fine_tune(key, fit, x, x[:, 0], solver).downstream.history) > 0.01


def test_an_nnx_module_trains_its_statistics_and_drops_out_only_in_training(key):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def build(rngs):
        layers = nnx.BatchNorm(4, momentum=0.8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        return nnx.Sequential(*layers)

    model = jp.Student(jp.encoders.FromNNX(build))
    params = jp.solve(key, model, PAIRS, jp.Training(2, 16, None, ADAMW)).params
    mean, _ = jax.tree.leaves(params["encoder"]["batch_stats"])
    np.testing.assert_allclose(mean, 0.36 * X.mean(0), rtol=1e-4)
    assert np.all(model.transform(params, X) != 0)
    assert 0.3 < np.mean(model.training_transform(params, X, key)[0] == 0) < 0.7


def test_the_released_spellings_are_aliases():
    assert jp.Paired is jp.TeacherPairs
    assert jp.Student(Net(), loss="cmc") == jp.Student(Net(), objective="cmc") != jp.Student(Net())


class Owned(jp.Model):
    """A user's model on a flax module, by the library's own mechanism."""

    def init(self, key, data):
        return jp.encoders.initialise(Unswitched(), key, data.rows)

    def log_prob(self, variables, x):
        return -jnp.sum(jp.encoders.run(Unswitched(), variables, x[None])[0] ** 2)

    def training_loss(self, variables, batch, key):
        h, variables = jp.encoders.run(Unswitched(), variables, batch.rows, key)
        return batch.average(jnp.sum(h**2, axis=1)), variables


@pytest.mark.parametrize("model", [jp.VAE(1, encoder=Net()), Owned()], ids=["VAE", "own"])
def test_hard_input_80_dropout_acts_and_only_the_rows_move_the_running_statistics(key, model):
    def variables(params):
        return getattr(params, "encoder", params)

    batch = jp.Batch(jnp.asarray(X), jnp.ones(16))
    start = model.init(key, batch)
    end = jp.solve(key, model, X, jp.Training(1, 16, None, ADAMW), start=start).params
    inputs = (X - start.centre) / start.scale if isinstance(model, jp.VAE) else X
    hidden = inputs @ variables(start)["params"]["Dense_0"]["kernel"]
    statistics = variables(end)["batch_stats"]["BatchNorm_0"]
    np.testing.assert_allclose(statistics["mean"], 0.2 * hidden.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(statistics["var"], 0.8 + 0.2 * hidden.var(axis=0), atol=1e-5)
    # The KL term has no noise but dropout's.
    losses = [model.training_loss(end, batch, each) for each in jax.random.split(key)]
    first, second = (each[2]["kl"] if len(each) > 2 else each[0] for each in losses)
    assert first != second


def test_a_vaes_networks_train_when_it_is_fine_tuned_and_optax_refuses_their_statistics(key):
    model = jp.VAE(1, encoder=Net())
    fit = jp.TwoPhase(model, jp.Linear(), jp.Training(1)).fit(key, X, X, X[:, 0])
    tuned = jp.fine_tune(key, fit, X, X[:, 0], jp.Training(3, 16, 1e-9))
    before, after = (
        f.pretraining.params.encoder["batch_stats"]["BatchNorm_0"]["var"] for f in (fit, tuned)
    )
    assert np.abs(after - before).max() > 0.01
    with pytest.raises(ValueError, match="Fit it with Training"):
        jp.solve(key, model, X, jp.Optax(optax.adam, 0.1))
