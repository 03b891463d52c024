"""Every model goes through every route, whether it is ours or a user's."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats
from sklearn.model_selection import GridSearchCV

import jaxpretrain as jp
from jaxpretrain.sklearn import PretrainedRegressor
from jaxpretrain.solvers.streams import source


class PoissonMixture(jp.Model):
    """A user's model with its own EM. The parameters are (log weights, log rates)."""

    components: int = jp.static()

    def init(self, key, data):
        rows = jax.random.choice(key, data.rows, (self.components,), p=data.weight / data.count)
        return jnp.zeros(self.components), jnp.log((rows + data.average(data.rows)) / 2)

    def joint(self, params, x):
        counts = jax.scipy.stats.poisson.logpmf(x, jnp.exp(params[1]))
        return jax.nn.log_softmax(params[0]) + counts.sum(axis=1)

    def log_prob(self, params, x):
        return jax.nn.logsumexp(self.joint(params, x))

    def encode(self, params, x):
        return jax.nn.softmax(self.joint(params, x))

    def sample(self, key, params, count):
        class_key, row_key = jax.random.split(key)
        z = jax.random.categorical(class_key, params[0], shape=(count,))
        return jax.random.poisson(row_key, jnp.exp(params[1])[z]), z

    def expect(self, params, data):
        shares = self.transform(params, data.rows) * data.weight[:, None]
        return shares.sum(axis=0), shares.T @ data.rows

    def update(self, params, statistics):
        counts, totals = statistics
        return jnp.log(counts / counts.sum()), jnp.log(totals / counts[:, None])


class Scales(jp.Model):
    """A user's model with no algorithm of its own: each column's log deviation."""

    def init(self, key, data):
        return jnp.zeros(data.rows.shape[1])

    def log_prob(self, params, x):
        return jax.scipy.stats.norm.logpdf(x, 0, jnp.exp(params)).sum()

    def encode(self, params, x):
        return x[:2] * jnp.exp(-params[:2])

    def sample(self, key, params, count):
        z = jax.random.normal(key, (count, len(params)))
        return z * jnp.exp(params), z[:, :2]


class Case(NamedTuple):
    model: jp.Model
    truth: Any
    beta: Any = np.array([2.0, -1.5])


RATES = np.log([[9.0, 1, 1, 5], [1, 9, 5, 1]])
LOADINGS = np.array([[3.0, 0], [0, 2], [2, 1], [1, -2]])
CASES = {
    "poisson": Case(PoissonMixture(2), (np.log([0.4, 0.6]), RATES)),
    "scales": Case(Scales(), np.log([2.0, 0.5, 1, 1])),
    "factor": Case(jp.Factor(2, "isotropic"), jp.FactorParams(LOADINGS, None, np.zeros(1))),
    "mixture": Case(jp.Mixture(2), jp.MixtureParams(LOADINGS.T)),
    "mixed": Case(
        jp.MixedMixture(2, ("gaussian", "binary", 3, "count"), tries=1),
        jp.MixedParams(
            np.zeros(2),
            LOADINGS[:1].T,
            np.zeros((2, 1)),
            RATES[:, 3:],
            RATES[:, [0, 1, 1, 2, 3]] / 4,
        ),
    ),
    "factor mixture": Case(
        jp.FactorMixture(2, 1, "isotropic", tries=1),
        jp.FactorMixtureParams(
            np.zeros(2), 3 * LOADINGS.T, LOADINGS.T[::-1, :, None], np.zeros((1, 1))
        ),
        np.array([2.0, -1.5, 0.5, 1.0]),
    ),
}
HEAD = jp.Linear(1e-3)


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def draw(case, count=300):
    truth = jax.tree.map(jnp.asarray, case.truth)
    x, z = jax.jit(case.model.sample, static_argnums=2)(jax.random.key(1), truth, count)
    return np.asarray(x), np.asarray(case.beta[z] if z.ndim == 1 else z @ case.beta, np.float32)


def densities(case, solution, x):
    return jax.jit(case.model.log_probs)(solution.check().params, x)


@pytest.mark.slow
def test_solve_does_at_least_as_well_as_the_truth_and_no_better_than_chance_allows(key, case):
    x, _ = draw(case)
    true_loss = -case.model.log_probs(jax.tree.map(jnp.asarray, case.truth), x).mean()
    solution = jp.solve(key, case.model, x).check()
    # Twice the gain in log-likelihood is about chi-square, with a degree for each parameter.
    most = stats.chi2.ppf(0.999, case.model.parameter_count(solution.params)) / (2 * len(x))
    assert 0 < true_loss - solution.loss < most


@pytest.mark.slow
def test_a_stream_of_weighted_batches_gives_the_fit_in_memory(key, case, rng, monkeypatch):
    monkeypatch.setattr(source, "_PIECE_NUMBERS", 512)
    x, weight = draw(case)[0], rng.integers(3, size=300)
    batches = zip(np.array_split(x, 7), np.array_split(weight, 7), strict=True)
    # The two may start apart, and slow EM stops well short of its limit at the usual tolerance.
    solver = jp.EM(1e-4) if isinstance(case.model.default_solver(), jp.EM) else None
    streamed = jp.solve_stream(key, case.model, batches, solver, progress=False)
    whole = jp.solve(key, case.model, x, solver, weight=weight)
    assert streamed.loss == pytest.approx(float(whole.loss), abs=1e-5)
    np.testing.assert_allclose(densities(case, streamed, x), densities(case, whole, x), atol=3e-3)


@pytest.mark.slow
def test_sharded_rows_give_the_fit_on_one_device(key, case):
    x, devices = draw(case)[0], jax.devices("cpu")
    assert len(devices) > 1
    rows = jp.shard_rows(x, devices=devices)
    sharded, whole = jp.solve(key, case.model, rows), jp.solve(key, case.model, x)
    np.testing.assert_allclose(densities(case, sharded, x), densities(case, whole, x), atol=3e-3)


@pytest.mark.slow
def test_the_estimator_predicts_nearly_as_well_as_the_truth(case):
    x, y = draw(case)
    fit = PretrainedRegressor(case.model, HEAD, random_state=0)
    fit.fit(x, np.where(np.arange(300) < 40, y, np.nan))
    best = case.model.transform(jax.tree.map(jnp.asarray, case.truth), x) @ case.beta
    assert np.mean((fit.predict(x) - best) ** 2) < 0.03 * y.var()


@pytest.mark.slow
def test_compare_scores_it_near_the_truth(case):
    x, y = draw(case)
    learners = {"pretrained": jp.TwoPhase(case.model, HEAD)}
    quick = {"budgets": [40], "draws": 3, "baselines": ["linear"], "progress": False}
    result = jp.compare(x, y, task="regression", learners=learners, **quick)
    best = case.model.transform(jax.tree.map(jnp.asarray, case.truth), x) @ case.beta
    ceiling = 1 - np.mean((y - best) ** 2) / y.var()
    assert result.curves["pretrained"]["score"][0] == pytest.approx(float(ceiling), abs=0.03)


@pytest.mark.slow
def test_a_sweep_finds_it_level_with_the_oracle(case):
    problem = jp.problems.LatentRegression(
        case.model, case.truth, case.beta, 0.5, HEAD, test_rows=200
    )
    result = jp.sweep(problem, m=300, n=30, seeds=8, learners=["pretrained"], progress=False)
    assert (result.trials["status"] == "converged").all()
    # Least squares on two true features would have the risk 2 sigma^2 / 27, with sigma^2 < 0.8.
    assert 0.005 < result.trials["excess_risk"].mean() < 0.1


def test_a_saved_fit_predicts_the_same(key, case, tmp_path):
    x, y = draw(case)
    fit = jp.TwoPhase(case.model, HEAD).fit(key, x, x[:40], y[:40])
    jp.io.save_model(fit, tmp_path / "model")
    loaded = jp.io.load_model(tmp_path / "model", classes=[PoissonMixture, Scales])
    np.testing.assert_array_equal(loaded.check().predict(x), fit.predict(x))


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_the_derivative_through_both_phases_is_the_finite_difference(key, case, rng):
    (x, y), direction = draw(case, 60), rng.normal(size=60)
    x = x.astype(float)

    def prediction(step):
        weight = 1 + step * direction
        fit = jp.TwoPhase(case.model, jp.Linear(0.3)).fit(key, x, x, y, unlabeled_weight=weight)
        return jnp.sum(fit.predict(x) ** 2)

    measure = jax.jit(jax.value_and_grad(prediction))
    difference = (measure(1e-3)[0] - measure(-1e-3)[0]) / 2e-3
    assert measure(0.0)[1] == pytest.approx(float(difference), rel=2e-3)


class Normalised(nn.Module):
    """Linear, with a layer of each kind that has a training mode."""

    @nn.compact
    def __call__(self, x):
        return nn.Dense(4)(nn.BatchNorm(momentum=0.9)(nn.Dropout(0.005)(x)))


VAE, TRAINING = jp.VAE(2, (), encoder=Normalised()), jp.Training(1500, 100, 0.02)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["memory", "stream", "sharded", "seeds"])
def test_a_vae_nears_the_factor_models_likelihood_by_every_route(key, route):
    x = draw(CASES["factor"])[0]
    if route == "seeds":
        both = jax.vmap(lambda key: jp.solve(key, VAE, x, TRAINING))(jax.random.split(key))
        solution = jax.tree.map(lambda leaf: leaf[1], both)
    else:
        rows = {"memory": x, "stream": jp.Stream(np.split(x, 3)), "sharded": jp.shard_rows(x)}
        solution = jp.solve(key, VAE, rows[route], TRAINING, progress=False)
    best = float(jp.solve(key, jp.Factor(2, "diagonal", mean=True), x).loss)
    assert solution.check().loss == pytest.approx(best, abs=0.15)
    assert -jax.jit(VAE.log_probs)(solution.params, x).mean() == pytest.approx(best, abs=0.1)


@pytest.mark.slow
def test_a_vae_goes_through_the_estimator_a_file_and_a_joint_fit(key, tmp_path):
    (x, y), head = draw(case := CASES["factor"]), jp.Linear(1e-3, intercept=True)
    best = case.model.transform(jax.tree.map(jnp.asarray, case.truth), x) @ case.beta
    fit = PretrainedRegressor(VAE, head, random_state=0)
    jp.io.save_model(fit.fit(x, np.where(np.arange(300) < 40, y, np.nan)), tmp_path / "model")
    loaded = jp.io.load_model(tmp_path / "model", classes=[Normalised])
    joint = jp.Joint(VAE, head, solver=TRAINING).fit(key, x[40:], x[:40], y[:40])
    for each in (loaded, joint):
        assert np.mean((each.predict(x) - best) ** 2) < 0.05 * y.var()


NETWORKS = {
    "masked": jp.MaskedAutoencoder(Normalised(), jp.encoders.Linear(4)),
    "diffusion": jp.Diffusion(jp.encoders.MLP([8, 4])),
    "autoregressive": jp.Autoregressive(jp.encoders.Transformer(16, 2, 2), 3, 16, "mean"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_a_self_supervised_model_goes_through_every_route(key, name, tmp_path):
    model, solver, (x, y) = NETWORKS[name], jp.Training(400, 100, 0.01), draw(CASES["factor"])
    if name == "autoregressive":
        x = np.digitize(x, [-1, 1])
        y = np.float32(np.sum(x, axis=1))
    learner = jp.TwoPhase(model, jp.Linear(1e-3, intercept=True), solver)
    fit = learner.fit(key, x, x[:60], y[:60]).check()
    before = model.loss(model.init(key, data := jp.Batch(x, jnp.ones(300))), data)
    assert fit.pretraining.loss < before - 0.3
    assert -model.log_probs(fit.pretraining.params, x).mean() == pytest.approx(
        float(fit.pretraining.loss), abs=1e-4
    )
    lanes = jax.vmap(lambda key: jp.solve(key, model, x, solver).loss)(jax.random.split(key))
    others = (jp.Stream(np.split(x, 3)), jp.shard_rows(x))
    losses = [jp.solve(key, model, rows, solver, progress=False).check().loss for rows in others]
    np.testing.assert_allclose([*lanes, *losses], fit.pretraining.loss, atol=0.15)

    estimator = PretrainedRegressor(model, learner.head, solver=solver, random_state=0)
    estimator.fit(x, np.where(np.arange(300) < 60, y, np.nan))
    jp.io.save_model([fit, estimator], tmp_path / "model")
    loaded = jp.io.load_model(tmp_path / "model", classes=[Normalised])
    np.testing.assert_array_equal(loaded[0].predict(x), fit.predict(x))
    scratch = jp.FromScratch(model, learner.head, solver).fit(key, None, x[:60], y[:60])
    for each in (*loaded, jp.fine_tune(key, fit, x[:60], y[:60]), scratch):
        assert np.mean((each.predict(x) - y) ** 2) < 0.3 * y.var()


def labels_for(head, x, rng):
    value = np.sin(2 * x[:, 0]) + x[:, 1] + 0.3 * rng.normal(size=len(x))
    edges = np.quantile(value, np.arange(1, head.classes or 1) / (head.classes or 1))
    return np.digitize(value, edges) if head.classes else value


def outputs(head, params, z):
    return (head.predict_proba if head.classes else head.predict)(params, z)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "head",
    [jp.GaussianProcess(), jp.GaussianProcess(3), jp.GaussianProcess(5, inducing_points=16)],
    ids=["values", "probit", "indicators by FITC"],
)
def test_the_gaussian_process_has_the_derivatives_of_finite_differences(key, head, rng):
    z, new = rng.normal(size=(30, 3)), rng.normal(size=(5, 3))
    y, directions = labels_for(head, z, rng), rng.normal(size=(5, 30))

    def prediction(steps):
        labels = y if head.classes else y + steps[0] * directions[0]
        data, weight = (z + steps[1] * directions[2:].T, labels), 1 + steps[2] * directions[1]
        solution = jp.solve(key, head, data, jp.Optax(), weight=weight)
        return jnp.sum(outputs(head, solution.params, new) ** 2), solution

    measure = jax.jit(jax.value_and_grad(prediction, has_aux=True))
    (_, solution), gradient = measure(np.zeros(3))
    assert solution.check().differentiable
    differences = [(measure(h)[0][0] - measure(-h)[0][0]) / 2e-4 for h in 1e-4 * np.eye(3)]
    np.testing.assert_allclose(gradient, differences, rtol=2e-3, atol=1e-4)

    data, mode = head.prepare(jp.Batch((z, y), np.ones(30))), solution.params.hyperparameters
    loss, step = jax.jit(jax.value_and_grad(head.loss)), 1e-5 * rng.normal(size=mode.shape)
    value, gradient = loss(away := mode + 0.3, data)
    assert value > solution.loss
    difference = (loss(away + step, data)[0] - loss(away - step, data)[0]) / 2
    assert jnp.sum(gradient * step) == pytest.approx(float(difference), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "solver",
    [None, jp.Exact(), jp.Optax(tol=1e-3), jp.Langevin(2, 600, 50, tol=0.5)],
    ids=["default", "exact", "mode", "metropolis"],
)
def test_the_gaussian_process_goes_through_every_route(key, solver, rng, tmp_path):
    x, head = rng.normal(size=(300, 3)).astype(np.float32), jp.GaussianProcess()
    y = labels_for(head, x, rng).astype(np.float32)
    learner = jp.TwoPhase(jp.Raw(), head, head_solver=solver)
    fit = learner.fit(key, x, x[:60], y[:60]).check()
    # The noise alone leaves 0.09.
    assert np.mean((fit.predict(x) - y)[60:] ** 2) < 0.2
    jp.io.save_model(fit, tmp_path / "model")
    loaded = jp.io.load_model(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_interval(x), fit.predict_interval(x))
    if solver is None:
        restart = jp.solve(
            key, head, (x[:60], y[:60]), jp.Optax(tol=1e-3), start=fit.downstream.params
        )
        assert restart.check().loss < fit.downstream.loss


def numpy_em(x, params, steps):
    log_weights, log_rates = params
    for _ in range(steps):
        joint = log_weights + stats.poisson.logpmf(x[:, None], np.exp(log_rates)).sum(axis=2)
        shares = special.softmax(joint, axis=1)
        log_weights, log_rates = (
            np.log(shares.mean(0)),
            np.log(shares.T @ x / shares.sum(0)[:, None]),
        )
    return log_weights, log_rates


def test_a_users_em_is_the_same_step_for_step_in_memory_streamed_and_in_numpy(key, monkeypatch):
    monkeypatch.setattr(source, "_PIECE_NUMBERS", 512)
    model, x = PoissonMixture(2), draw(CASES["poisson"])[0]
    start = jp.solve(key, model, x, jp.EM(max_steps=0)).params
    for solver in (jp.EM(0.0, 2), jp.Restarts(jp.EM(0.0, 2), 3)):
        whole = jp.solve(key, model, x, solver)
        streamed = jp.solve_stream(key, model, iter(np.split(x, 5)), solver, progress=False)
        assert whole.steps == streamed.steps == 2
        for ours, theirs in zip(streamed.params, whole.params, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
    by_hand = numpy_em(x, start, 2)[1]
    np.testing.assert_allclose(jp.solve(key, model, x, jp.EM(0.0, 2)).params[1], by_hand, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["poisson", "mixture", "mixed", "factor mixture"])
def test_online_em_closes_the_gap_to_the_full_fit(key, name):
    case = CASES[name]
    x = draw(case, 1000)[0]
    fits = list(jp.solve_online(key, case.model, iter(np.split(x, 25))))
    best = jp.solve(key, case.model, x).loss
    first, last = (-densities(case, fit, x).mean() - best for fit in (fits[0], fits[-1]))
    assert -1e-5 < last < first / 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "solver",
    [jp.Optax(optax.adam, 0.05, 100, tol=0.02), jp.Training(200, 100, 0.1)],
    ids=["minibatches", "training"],
)
def test_minibatches_from_an_iterator_are_those_in_memory(key, solver):
    x = draw(CASES["scales"])[0]
    streamed = jp.solve_stream(key, Scales(), iter(np.split(x, 6)), solver, progress=False)
    np.testing.assert_allclose(
        streamed.params, jp.solve(key, Scales(), x, solver).params, atol=1e-4
    )
    np.testing.assert_allclose(streamed.params, np.log(np.mean(x**2, axis=0)) / 2, atol=0.03)


def test_both_streaming_functions_take_the_same_sources(key, tmp_path):
    x, solver = draw(CASES["scales"])[0], jp.Training(6, 100, 0.1)
    np.save(tmp_path / "x.npy", x)
    expected = jp.solve(key, Scales(), x, solver).params
    for fit in (jp.solve_stream, jp.train_stream):
        for rows in (
            np.load(tmp_path / "x.npy", mmap_mode="r"),
            np.array_split(x, 7),
            iter(np.split(x, 3)),
            lambda: ((part, np.ones(100)) for part in np.split(x, 3)),
            jp.Stream(x),
        ):
            solution = fit(key, Scales(), rows, solver, progress=False)
            np.testing.assert_allclose(solution.params, expected, atol=1e-5)


def test_pairs_stream_too(key, rng):
    model, (x, other) = jp.Contrastive(jp.encoders.Linear(1), 0.01), rng.normal(size=(2, 90, 2))
    pairs = jp.Pairs(x, other, np.sign(x[:, 0] * other[:, 0]))
    batches = (jp.Pairs(*(part[start : start + 30] for part in pairs)) for start in (0, 30, 60))
    streamed = jp.solve_stream(key, model, batches, progress=False).check()
    assert streamed.loss == pytest.approx(float(jp.solve(key, model, pairs).loss), abs=1e-5)


def test_two_phases_take_a_stream(key):
    (x, y), learner = draw(CASES["factor"]), jp.TwoPhase(CASES["factor"].model, HEAD)
    streamed = learner.fit(key, jp.Stream(iter(np.split(x, 3))), x[:40], y[:40])
    np.testing.assert_allclose(
        streamed.predict(x), learner.fit(key, x, x[:40], y[:40]).predict(x), atol=1e-3
    )


def test_a_grid_search_reaches_the_models_settings():
    x, y = draw(CASES["factor"], 100)
    estimator = PretrainedRegressor(jp.Factor(1), HEAD, solver=jp.Exact())
    search = GridSearchCV(estimator, {"model__rank": [1, 2]}, cv=2).fit(x, y)
    assert search.best_estimator_.model == jp.Factor(2)


class Bare(jp.Model):
    def init(self, key, data):
        return jnp.zeros(())


class HalfEM(Scales):
    def expect(self, params, data):
        return data.count


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda key, x: jp.solve(key, jp.Model(), x), r"define init\(key, data\)"),
        (lambda key, x: jp.solve(key, Bare(), x), r"Bare must define log_prob\(params, row\)"),
        (lambda key, x: Bare().transform(0.0, x), r"encode\(params, x\)"),
        (lambda key, x: Bare().sample(key, 0.0, 1), r"sample\(key, params, count\) for sweeps"),
        (lambda key, x: jp.solve(key, HalfEM(), x, jp.EM()), r"Define update\(params, statistics"),
        (lambda key, x: next(jp.solve_online(key, Scales(), [x])), r"Define expect\(.* and update"),
        (lambda key, x: jp.solve(key, Scales(), x, jp.Exact()), r"Define exact\(key, data\)"),
    ],
)
def test_a_missing_method_is_named_with_its_remedy(key, call, message):
    with pytest.raises(NotImplementedError, match=message):
        call(key, jnp.ones((4, 2)))


def test_an_e_step_that_ignores_the_weights_is_refused_on_a_stream(key):
    class Careless(PoissonMixture):
        def expect(self, params, data):
            return super().expect(params, data.replace(weight=jnp.ones(data.size)))

    with pytest.raises(ValueError, match=r"must count each row data\.weight times"):
        jp.solve_stream(key, Careless(2), draw(CASES["poisson"])[0], progress=False)
