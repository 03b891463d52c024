"""A sweep compiles each stage once, and a trial is still what it would be alone."""

import collections
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxpretrain as jp
from jaxpretrain.sweeps import plan, programs, running

M, N = [12, 21, 40], [5, 9, 14]
TRAINING = jp.Training(12, 8, 0.05)


class Waves(jp.problems.Problem):
    classes: bool = jp.static(default=False)

    def truth(self, key):
        return jp.problems.Truth(None, jax.random.normal(key, (2, 4)))

    def labeled(self, key, truth, n):
        draws = jax.random.normal(key, (n, 6))
        x = jnp.sin(draws[:, :2] @ truth.head) + 0.3 * draws[:, 2:]
        return x, (draws[:, 0] > 0).astype(int) if self.classes else draws[:, 0]

    def unlabeled(self, key, truth, m):
        return self.labeled(key, truth, m)[0]

    def excess_risk(self, key, truth, fit):
        x, y = self.labeled(key, truth, 30)
        return jnp.mean(((fit.predict_proba(x)[:, 1] if self.classes else fit.predict(x)) - y) ** 2)


class Masked(jp.StochasticModel):
    def init(self, key, data):
        return jax.random.normal(key, (data.rows.shape[1], 2)) / 2

    def encode(self, weights, x):
        return jnp.tanh(x @ weights)

    def estimate_log_prob(self, weights, x, key):
        shown = x * jax.random.bernoulli(key, 0.7, x.shape)
        return -jnp.sum((self.encode(weights, shown) @ weights.T - x) ** 2)


class Careless(Masked):
    """Each of these methods would be misled by padding."""

    def init(self, key, data):
        return super().init(key, data) + jnp.mean(data.rows)

    def loss(self, weights, data):
        return jnp.sum(self.transform(weights, data.rows) ** 2)


class Counting(Masked):
    def init(self, key, data):
        return super().init(key, data) * data.size**-0.5


class Centring(Masked):
    def prepare(self, data):
        return jp.Batch(data.rows - jnp.sum(data.rows > 0) / 128, data.weight)


class Clipping(jp.Linear):
    def prepare_labels(self, y):
        return jnp.clip(y, *jnp.quantile(y, jnp.array([0.3, 0.7])))


class CentredFeatures(Masked):
    def transform(self, weights, x):
        return super().transform(weights, x - jnp.mean(x, axis=0))


class CentredRows(jp.Factor):
    def log_probs(self, params, rows):
        return super().log_probs(params, rows - jnp.mean(rows, axis=0))


def sweep(learners, m=M, n=N, problem=None, **options):
    options = {"seeds": 2, "progress": False} | options
    return jp.sweep(problem or Waves(), m=m, n=n, learners=learners, **options).trials


@pytest.fixture
def stages(monkeypatch):
    """The distinct programs of each stage."""
    found, add = collections.defaultdict(set), plan.Plan.add

    def noted(self, stage, *arguments, **options):
        place = add(self, stage, *arguments, **options)
        found[stage.__name__].add(self.steps[place].jaxpr)
        return place

    monkeypatch.setattr(plan.Plan, "add", noted)
    return found


def test_a_grid_of_sizes_and_rates_compiles_no_more_than_one_cell(compilations):
    def compiled(m, n, rates):
        probes = {r: jp.TwoPhase(Masked(), jp.Linear(0.1), jp.Training(5, 8, r)) for r in rates}
        learners = {f"probe {rate}": probe for rate, probe in probes.items()}
        learners |= {f"tuned {r}": jp.FineTuned(own, jp.Training(5)) for r, own in probes.items()}
        for cache in (plan.compiled, programs.kept_program):
            cache.cache_clear()
        compilations.clear()
        assert len(sweep(learners, m, n)) == len(m) * len(n) * len(learners) * 2
        return len(compilations)

    compiled(M[:1], N[:1], [0.01])  # what a process compiles once
    # The truth, two draws, phase 1, the head, fine-tuning and the score.
    assert compiled(M, N, [0.01, 0.03]) <= compiled(M[:1], N[:1], [0.01]) == 7


def probe(model, solver=TRAINING, head=None):
    return jp.TwoPhase(model, head or jp.Linear(0.1), solver)


def loss_and_rows(trial):
    return trial.fit.pretraining.loss + len(trial.x_unlabeled)


# Each learner, and how many programs its phase 1 needs for the three m.
LEARNERS = {
    "tuned": (jp.FineTuned(probe(Masked()), jp.Training(6, 4, 0.05)), 1),
    "careless": (probe(Careless()), 1),
    "counting": (probe(Counting()), 1),
    "centring": (probe(Centring()), 3),
    "short batches": (probe(Masked(), jp.Training(12, 32, 0.05)), 1),
    "held out": (probe(Masked(), TRAINING.replace(validation=0.3, every=3)), 1),
    "minibatch optax": (probe(jp.Factor(2), jp.Optax(optax.adam, 0.05, 8, max_steps=20)), 1),
    "exact": (probe(jp.Factor(2, "isotropic", mean=True), None, jp.TunedRidge(True)), 1),
    "wide": (probe(jp.Raw(), None, jp.Linear(intercept=True)), 1),
    "vae": (jp.FineTuned(probe(jp.VAE(2, (3,)), jp.Training(6, 16, 0.05)), jp.Training(4, 4)), 1),
    "infonce": (probe(jp.InfoNCE(jp.encoders.Linear(2))), 1),
    "short infonce": (probe(jp.InfoNCE(jp.encoders.Linear(2)), jp.Training(6, 16, 0.05)), 2),
    "clipping": (probe(jp.Raw(), None, Clipping(0.1)), 1),
    "features": (jp.FineTuned(probe(CentredFeatures()), jp.Training(6, 4, 0.05)), 1),
    "log_probs": (probe(CentredRows(2), jp.Optax(optax.adam, 0.05, max_steps=9)), 3),
    "classes": (probe(jp.Raw(), None, jp.Logistic(ridge=0.1)), 1),
}
QUICK = ("tuned", "careless")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in LEARNERS],
)
def test_a_trial_among_other_sizes_is_the_one_that_is_replayed_alone(name, stages):
    (learner, count), problem = LEARNERS[name], Waves(name == "classes")
    heads = 2 if name in ("clipping", "features") else 1
    n = [3, 9] if name == "wide" else N[::2]
    row = sweep({name: learner}, n=n, problem=problem, metrics={"loss": loss_and_rows}).iloc[1]
    assert (len(stages["pretrain"]), len(stages["fit_head"])) == (count, heads)
    alone = jp.trial(problem, learner, m=M[0], n=n[0], seed=1)
    assert (row["m"], row["n"], row["seed"]) == (M[0], n[0], 1)
    assert row["excess_risk"] == pytest.approx(float(alone.excess_risk), rel=1e-3)
    assert row["loss"] == pytest.approx(float(loss_and_rows(alone)), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "solver"),
    [
        pytest.param("tuned", jp.Training(6, 8, 0.05), id="tuned"),
        pytest.param("vae", jp.Training(4), id="vae", marks=pytest.mark.slow),
    ],
)
def test_fine_tuning_on_fewer_labels_than_a_batch_is_replayed_alone(name, solver, float64):
    # An exact head's first gradient is rounding alone, which in float32 Adam makes a whole step.
    learner = LEARNERS[name][0].replace(solver=solver)
    row = sweep({name: learner}, n=N[::2], metrics={"loss": loss_and_rows}).iloc[1]
    alone = jp.trial(Waves(), learner, m=M[0], n=N[0], seed=1)
    assert (row["m"], row["n"], row["seed"]) == (M[0], N[0], 1)
    assert row["excess_risk"] == pytest.approx(float(alone.excess_risk), rel=1e-6)
    assert row["loss"] == pytest.approx(float(loss_and_rows(alone)), rel=1e-6)


def test_a_problem_that_returns_the_wrong_form_is_named():
    class Unlabeled(Waves):
        def labeled(self, key, truth, n):
            return jnp.zeros((n, 4))

        def unlabeled(self, key, truth, m):
            return jnp.zeros((m, 4))

    class Unaveraged(Waves):
        def excess_risk(self, key, truth, fit):
            return fit.predict(jnp.eye(4))

    for problem, message in ((Unlabeled(), "must return a pair"), (Unaveraged(), "one number")):
        with pytest.raises(ValueError, match=message):
            sweep(RAW, 12, 5, problem)


RAW = {"raw": probe(jp.Raw(), None)}


def test_sizes_far_apart_are_not_padded_to_each_other(stages):
    planner = running.Planner([running.Cell(Waves(), None, m, 5) for m in (10, 20, 10**8)], 100)
    planner.outcome(running.Cell(Waves(), RAW["raw"], 10, 5))
    assert max(leaf.shape[0] for leaf in jax.tree.leaves(planner.plan.steps[1].shapes)) == 20


def test_the_first_cell_is_stored_while_a_later_one_compiles(monkeypatch, tmp_path, capsys):
    entered, compile_now = threading.Event(), programs.Program.compiled
    enter = running.Ledger.enter

    def late_for_the_wider_problem(self):
        if (lowered := vars(self).get("_lowered")) and "x13x" in lowered.as_text():
            assert entered.wait(60)
        return compile_now(self)

    monkeypatch.setattr(programs.Program, "compiled", late_for_the_wider_problem)
    monkeypatch.setattr(running.Ledger, "enter", lambda *given: entered.set() or enter(*given))
    programs.kept_program.cache_clear()
    problem, vary = jp.problems.FactorProblem(5, 1), {"dim": [5, 13]}
    assert len(sweep(RAW, 30, 4, problem, vary=vary, out=tmp_path, progress=True, chunk=1)) == 4
    assert "Compiling: 1 of" in capsys.readouterr().err


def test_threads_stand_in_for_devices_and_change_no_trial(monkeypatch):
    threads, call = set(), programs.Programs.call
    monkeypatch.setattr(running, "on_cpu", lambda: True)
    monkeypatch.setattr(running, "core_count", jax.local_device_count)
    expected = sweep(RAW, seeds=23, chunk=2)
    monkeypatch.setattr(running, "core_count", lambda: 3 * jax.local_device_count())
    monkeypatch.setattr(
        programs.Programs, "call", lambda *given: threads.add(threading.get_ident()) or call(*given)
    )
    np.testing.assert_array_equal(sweep(RAW, seeds=23, chunk=2), expected)
    assert len(threads) > 1
