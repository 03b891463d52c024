"""A researcher's own random objective and sequence model, through each route that applies."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy.stats import norm
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.sklearn import PretrainedRegressor

LOADINGS = np.array([[3.0, 0], [0, 2], [2, 1], [1, -2], [1, 1]], np.float32)
TRUTH = jp.FactorParams(LOADINGS)
HEAD = jp.Linear(1e-3)


class LinearVAE(jp.StochasticModel):
    beta: float = 1.0
    warmup: float = 1.0

    def init(self, key, data):
        start = 0.1 * jax.random.normal(key, (2, data.rows.shape[1], 2))
        return {"encoder": start[0], "decoder": start[1], "log_sd": jnp.zeros(2)}

    def at_step(self, step):
        return self.replace(beta=self.beta * jnp.minimum(1, (step + 1) / self.warmup))

    def encode(self, params, x):
        return x @ params["encoder"]

    def estimate_log_prob(self, params, x, key):
        mean, sd = self.encode(params, x), jnp.exp(params["log_sd"])
        z = mean + sd * jax.random.normal(key, (2,))
        kl = jnp.sum(mean**2 + sd**2 - 1) / 2 - params["log_sd"].sum()
        return norm.logpdf(x, params["decoder"] @ z).sum() - self.beta * kl, {
            "weighted": self.beta * kl
        }


def exact_negative_elbo(params, x):
    params = jax.tree.map(np.asarray, params)
    mean, variance = x @ params["encoder"], np.exp(2 * params["log_sd"])
    fit = stats.norm.logpdf(x, mean @ params["decoder"].T).sum(1)
    fit -= (params["decoder"] ** 2 @ variance).sum() / 2
    return -np.mean(fit - (mean**2 + variance - 1 - np.log(variance)).sum(1) / 2)


@pytest.fixture
def data(key):
    x, z = jp.Factor(2).sample(key, TRUTH, 400)
    return np.asarray(x), np.asarray(z @ jnp.array([1.0, -1.0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "route", ["training", "adam", "minibatches", "stream", "sharded", "stream by passes"]
)
def test_fresh_keys_reach_the_maximum_likelihood_and_the_loss_is_honest(key, data, route):
    x, best = data[0], float(jp.solve(key, jp.Factor(2), data[0]).loss)
    solver = {
        "adam": jp.Optax(optax.adam, 0.05),
        "minibatches": jp.Optax(optax.adam, 0.05, 100),
        "stream": jp.Training(600, 128, 0.05),
        "stream by passes": jp.Optax(optax.adam, 0.1, max_steps=150),
    }.get(route)
    rows = jp.Stream(np.split(x, 2)) if "stream" in route else x
    rows = jp.shard_rows(x) if route == "sharded" else rows
    solution = jp.solve(key, LinearVAE(), rows, solver, progress=False)
    assert solution.converged or route == "stream by passes"
    true = exact_negative_elbo(solution.params, x)
    assert best < true < best + 0.1
    assert solution.loss == pytest.approx(true, abs=0.1)


def test_the_loss_sees_the_step_and_its_terms_have_a_history(key, data):
    solver = jp.Training(20, 400, 1e-9, history=True)
    terms = jp.solve(key, LinearVAE(warmup=10.0), data[0], solver).term_history["weighted"]
    np.testing.assert_allclose(terms / terms[-1], np.minimum(1, np.arange(1, 21) / 10), rtol=1e-3)


def test_a_log_prob_with_a_key_names_the_remedy(key):
    class Keyed(jp.Model):
        init = LinearVAE.init

        def log_prob(self, params, x, key):
            return x.sum()

    with pytest.raises(TypeError, match=r"inherit from jp\.StochasticModel"):
        jp.solve(key, Keyed(), np.ones((4, 2)))


@pytest.mark.slow
@pytest.mark.parametrize("model", [LinearVAE(), jp.VAE(2, ())], ids=["own", "ours"])
def test_it_enters_the_estimator_compare_and_a_file(data, model, tmp_path):
    (x, y), labeled = data, np.arange(400) < 40
    best = np.asarray(jp.Factor(2).transform(TRUTH, x)) @ [1, -1]
    head = jp.Linear(1e-3, intercept=True)
    fit = PretrainedRegressor(model, head, random_state=0).fit(x, np.where(labeled, y, np.nan))
    assert np.mean((fit.predict(x) - best) ** 2) < 0.03 * y.var()
    jp.io.save_model(fit, tmp_path / "m")
    np.testing.assert_array_equal(
        jp.io.load_model(tmp_path / "m", [LinearVAE]).predict(x), fit.predict(x)
    )
    quick = {"budgets": [40], "draws": 3, "baselines": ["linear"], "progress": False}
    result = jp.compare(x, y, learners={"pretrained": jp.TwoPhase(model, head)}, **quick)
    ceiling = 1 - np.mean((y - best) ** 2) / y.var()
    assert result.curves["pretrained"]["score"][0] == pytest.approx(ceiling, abs=0.03)


def test_it_sweeps_level_with_the_exact_fit():
    problem = jp.problems.FactorProblem(5, 2, draw="rows", test_rows=200)
    learners = {"vae": jp.TwoPhase(LinearVAE(), jp.Linear()), "exact": "pretrained"}
    result = jp.sweep(problem, m=300, n=30, seeds=4, learners=learners, progress=False, chunk=2)
    assert abs(result.paired("vae", "exact")["mean"].item()) < 0.015


def test_with_a_linear_decoder_the_vae_reaches_the_factor_models_likelihood(key, data):
    x, model = data[0], jp.VAE(2, hidden=())
    params = jp.solve(key, model, x, jp.Training(6000, 128, 0.02)).check().params
    best = -jp.solve(key, jp.Factor(2, "diagonal", mean=True), x).loss
    bound = jax.jit(model.replace(samples=1000).log_probs)(params, x).mean()
    assert bound == pytest.approx(float(best), abs=0.01)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_the_derivative_through_training_is_the_finite_difference(key, rng):
    x = rng.normal(size=(40, 2)) @ LOADINGS.T + rng.normal(size=(40, 5))

    def error(logs):
        solver = jp.Training(30, 16, 0.02 * jnp.exp(logs[1]), differentiable=True)
        learner = jp.TwoPhase(jp.VAE(2, (4,), beta=jnp.exp(logs[0])), HEAD, solver)
        return jnp.mean((learner.fit(key, x, x[:20], x[:20, 0]).predict(x) - x[:, 0]) ** 2)

    measure = jax.jit(jax.value_and_grad(error))
    differences = [(measure(h)[0] - measure(-h)[0]) / 2e-5 for h in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(measure(np.zeros(2))[1], differences, rtol=1e-5)


@pytest.mark.slow
def test_tune_moves_a_learning_rate_through_training(key, data):
    (x, y), solver = data, jp.Training(20, 100, 1e-3, differentiable=True)
    learner, held = jp.TwoPhase(LinearVAE(), HEAD, solver), (x[200:], y[200:])
    search = jp.Training(15, 200, 0.5, history=True)
    tuned = jp.tune(
        key, learner, "solver__learning_rate", x, x[:40], y[:40], validation=held, solver=search
    )
    assert tuned.settings["solver__learning_rate"] > 5e-3
    assert tuned.search.loss < 0.7 * tuned.search.history[0]


class HiddenMarkov(jp.Model):
    """Two states and three symbols. A row is {"tokens": (length,), "mask": (length,)}."""

    def init(self, key, data):
        return 2 * jnp.eye(2), 0.5 * jax.random.normal(key, (2, 3))

    def filtered(self, params, row):
        moves, emissions = map(jax.nn.softmax, params)

        def step(belief, item):
            joint = belief * jnp.where(item["mask"], emissions[:, item["tokens"]], 1)
            return joint / joint.sum() @ moves, (jnp.log(joint.sum()), joint / joint.sum())

        return jax.lax.scan(step, jnp.full(2, 0.5), row)[1]

    def log_prob(self, params, row):
        return self.filtered(params, row)[0].sum()

    def encode(self, params, row):
        return row["mask"] @ self.filtered(params, row)[1] / row["mask"].sum()

    def sample(self, key, params, count):
        keys = jax.random.split(key, 3)
        flips = jax.random.bernoulli(keys[0], jnp.array([0.5] + [0.1] * 11), (count, 12))
        states = jnp.cumsum(flips, axis=1) % 2
        mask = jnp.arange(12) < jax.random.randint(keys[1], (count, 1), 6, 13)
        rows = {"tokens": jax.random.categorical(keys[2], params[1][states]), "mask": mask}
        return rows, jnp.sum(jax.nn.one_hot(states, 2) * mask[..., None], 1) / mask.sum(1)[:, None]


CHAIN = (
    jnp.log(jnp.array([[0.9, 0.1], [0.1, 0.9]])),
    jnp.log(jnp.array([[0.8, 0.15, 0.05], [0.05, 0.15, 0.8]])),
)


@pytest.mark.slow
def test_masked_sequences_go_through_both_phases_streams_and_files(key, tmp_path):
    model = HiddenMarkov()
    rows, shares = jax.device_get(model.sample(key, CHAIN, 300))
    few, y = jax.tree.map(lambda part: part[:40], rows), shares[:40, 0]
    fit = jp.TwoPhase(model, HEAD).fit(key, rows, few, y).check()
    gain = -model.log_probs(CHAIN, rows).mean() - fit.pretraining.loss
    assert 0 < gain < stats.chi2.ppf(0.999, 6) / 600
    assert np.mean((fit.predict(rows) - shares[:, 0]) ** 2) < 0.2 * shares[:, 0].var()
    hidden = rows | {"tokens": np.where(rows["mask"], rows["tokens"], 0)}
    np.testing.assert_array_equal(fit.predict(hidden), fit.predict(rows))

    batches = [jax.tree.map(lambda part, at=at: part[at : at + 100], rows) for at in (0, 100, 200)]
    for source in (jp.Stream(iter(batches)), jp.shard_rows(rows)):
        other = jp.TwoPhase(model, HEAD).fit(key, source, few, y)
        np.testing.assert_allclose(other.predict(rows), fit.predict(rows), atol=5e-3)
    jp.io.save_model(fit, tmp_path / "m")
    np.testing.assert_array_equal(
        jp.io.load_model(tmp_path / "m", [HiddenMarkov]).predict(rows), fit.predict(rows)
    )
    joint = jp.Joint(model, HEAD).fit(key, rows, few, y)
    assert np.mean((joint.predict(rows) - shares[:, 0]) ** 2) < 0.2 * shares[:, 0].var()


@pytest.mark.slow
def test_masked_sequences_sweep():
    problem = jp.problems.LatentRegression(
        HiddenMarkov(), CHAIN, jnp.array([1.0, -1.0]), 0.1, HEAD, test_rows=100
    )
    result = jp.sweep(
        problem, m=200, n=30, seeds=4, learners=["pretrained", "oracle"], progress=False, chunk=2
    )
    assert abs(result.paired("pretrained", "oracle")["mean"].item()) < 0.01


class Masked(jp.StochasticModel):
    """Each cell's log-likelihood counts where a mask of 15% falls, scaled up to be unbiased."""

    def estimate_log_prob(self, chance, x, key):
        cells = jnp.where(x > 0, jnp.log(chance), jnp.log1p(-chance))
        return jnp.sum(cells * jax.random.bernoulli(key, 0.15, x.shape)) / 0.15


def test_hard_input_81_equal_rows_have_independent_noise(rng):
    x = jnp.asarray(rng.random((100_000, 8)) < 0.05, jnp.float32)
    exact = -stats.bernoulli.logpmf(x, 0.05).sum(axis=1).mean()
    assert Masked().loss(0.05, jp.Batch(x, jnp.ones(len(x)))) == pytest.approx(exact, abs=0.02)
    assert -Masked().log_probs(0.05, x).mean() == pytest.approx(exact, abs=0.02)
    # The first of its kind is as it would be alone.
    assert Masked().log_probs(0.05, x[:50])[0] == pytest.approx(
        float(Masked().log_prob(0.05, x[0]))
    )
