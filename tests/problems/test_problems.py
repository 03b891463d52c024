import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

import jaxpretrain as jp
from jaxpretrain.problems import ContrastiveProblem, FactorProblem, MixtureProblem, Problem

FACTOR = FactorProblem(dim=6, rank=2)


@jax.jit(static_argnums=1)
def drawn(problem, count=20_000):
    truth, (first, second) = problem.truth(jax.random.key(0)), jax.random.split(jax.random.key(1))
    return truth, problem.unlabeled(first, truth, count), *problem.labeled(second, truth, count)


@pytest.mark.parametrize("problem", [FACTOR, ContrastiveProblem(dim=4)], ids=["factor", "pairs"])
def test_outliers_move_their_share_of_the_labels_and_nothing_else(problem):
    (*_, x, y), (*_, same, moved) = drawn(problem), drawn(problem.replace(outliers=0.2))
    np.testing.assert_allclose(same, x, atol=1e-6)
    values, counts = np.unique(np.round(moved - y), return_counts=True)
    assert values.tolist() == [-10, 0, 10]
    np.testing.assert_allclose(counts / len(y), [0.1, 0.8, 0.1], atol=0.01)


def test_heavy_tails_are_students_t_at_the_same_variance():
    truth, rows, x, y = drawn(FACTOR.replace(tails=5.0))
    deviation = np.sqrt(truth.model.covariance()[0, 0])
    pairs = drawn(ContrastiveProblem(dim=4, tails=5.0))
    for values in (
        rows[:, 0] / deviation,
        x[:, 0] / deviation,
        y / 1.25**0.5,
        pairs[1].other[:, 0],
        pairs[2][:, 0],
    ):
        assert stats.kstest(values, stats.t(5, scale=0.6**0.5).cdf).pvalue > 0.001


def test_a_heavy_tailed_mixtures_risk_is_measured_from_its_own_best_classifier(key):
    problem = MixtureProblem(dim=2, components=3, separation=2.0, tails=3.0, noise=0.0)
    truth = problem.truth(key)._replace(head=jnp.array([0, 1, 1]))

    class Best:
        def predict(self, x):
            laws = [stats.multivariate_t(u, np.eye(2) / 3, df=3).pdf(x) for u in truth.model.means]
            return (laws[1] + laws[2] > laws[0]).astype(int)

    assert problem.excess_risk(key, truth, Best()) < 1e-6


def test_a_shift_moves_the_unlabeled_rows_alone():
    truth, moments, x, _ = drawn(FACTOR.replace(shift=0.6))
    values, vectors = np.linalg.eigh(moments.root.T @ moments.root)
    sines = np.sin(linalg.subspace_angles(vectors[:, -2:], truth.model.loadings))
    np.testing.assert_allclose([*sines, *values[-2:]], [0.6, 0.6, 5, 5], rtol=0.04)
    np.testing.assert_allclose(np.cov(x.T), truth.model.covariance(), atol=0.15)
    _, pairs, x, _ = drawn(ContrastiveProblem(dim=4, shift=2.0))
    assert np.linalg.norm(pairs.other.mean(0) - x.mean(0)) == pytest.approx(2, abs=0.05)
    truth, rows, *_ = drawn(MixtureProblem(dim=3, components=2, separation=50.0, shift=2.0))
    nearest = np.linalg.norm(rows - truth.model.means[0], axis=1) < 25
    assert np.linalg.norm(rows[nearest].mean(0) - truth.model.means[0]) == pytest.approx(
        2, abs=0.05
    )


@pytest.mark.parametrize(
    "problem",
    [
        FACTOR.replace(fit_rank=3),
        MixtureProblem(4, 2, fit_components=3),
        ContrastiveProblem(4, fit_rank=3),
    ],
    ids=["factor", "mixture", "contrastive"],
)
def test_a_wrong_rank_misleads_the_learner_but_not_the_oracle(problem):
    def width(learner):
        def features():
            trial = jp.trial(problem, learner, m=30, n=10, seed=0)
            return trial.fit.transform(trial.x)

        return jax.eval_shape(features).shape[1]

    assert (width("pretrained"), width("oracle")) == (3, 2)


def test_theory_speaks_only_where_its_assumptions_hold():
    class Noisier(FactorProblem):
        def labeled(self, key, truth, n):
            x, y = super().labeled(key, truth, n)
            return x, 2 * y

    class Quieter(FactorProblem):
        noise: float = 0.1

    def known(problem):
        return [np.isfinite(problem.predicted_risk(n, 500, 30)) for n in ("pretrained", "oracle")]

    assert known(Quieter(6, 2)) == known(FACTOR.replace(outliers=0, shift=0, fit_rank=2)) == [1, 1]
    assert known(Noisier(6, 2)) == known(FACTOR.replace(tails=4)) == [0, 0]
    assert known(FACTOR.replace(outliers=0.1)) == [0, 0]
    assert known(FACTOR.replace(shift=0.1)) == known(FACTOR.replace(fit_rank=1)) == [0, 1]


@pytest.mark.slow
def test_optax_takes_steps_in_both_phases_to_the_default_solvers_risk():
    problem, metrics = (
        FACTOR.replace(head="truncated", bound=3.0),
        ["pretraining_steps", "head_steps"],
    )
    grid = {"m": 300, "n": 30, "seeds": 20, "vary": {"solver": ["default", "adam", "lbfgs"]}}
    result = jp.sweep(problem, learners=["pretrained"], metrics=metrics, progress=False, **grid)
    default, *others = (part for _, part in result.trials.groupby("solver", sort=False))
    for part in others:
        assert (part[metrics] > 1).all(axis=None)
        assert (part["status"] == "converged").all()
        np.testing.assert_allclose(part["excess_risk"], default["excess_risk"], atol=1e-3)


def test_a_missing_method_is_named():
    class Half(Problem):
        def truth(self, key):
            return FACTOR.truth(key)

    with pytest.raises(NotImplementedError, match=r"Half must define unlabeled\(key, truth, m\)"):
        jp.sweep(Half(), m=5, n=5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tails": 2}, "above 2"),
        ({"outliers": 10}, "from 0 to 1"),
        ({"shift": 2}, "from 0 to 1"),
        ({"shift": 0.5, "rank": 4}, "twice the rank"),
        ({"solver": "sgd"}, "default, adam, lbfgs"),
    ],
)
def test_impossible_departures_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        FACTOR.replace(**settings)


class Signs(jp.problems.Problem):
    """The class is the sign of x, and there are only 50 unlabeled rows."""

    def truth(self, key):
        return jp.problems.Truth(None, None)

    def unlabeled(self, key, truth, m):
        return jax.random.normal(key, (50, 1))[:m]

    def labeled(self, key, truth, n):
        x = jax.random.normal(key, (n, 1))
        return x, (x[:, 0] > 0).astype(int)

    def excess_risk(self, key, truth, fit):
        x, y = self.labeled(key, truth, 200)
        return (fit.predict(x) != y).mean()


def test_hard_input_86_classes_get_a_classifier_or_an_error_and_short_rows_an_error():
    class WithHead(Signs):
        def pretrained(self, n):
            return jp.TwoPhase(jp.Raw(), jp.Logistic(2))

    assert jp.trial(WithHead(), "supervised", m=50, n=40, seed=0).excess_risk < 0.1
    with pytest.raises(ValueError, match="may be classes"):
        jp.trial(Signs(), "supervised", m=50, n=40, seed=0)
    with pytest.raises(ValueError, match="returned 50 rows for m=1,000,000"):
        jp.sweep(WithHead(), m=10**6, n=40, seeds=2, learners=["supervised"], progress=False)
