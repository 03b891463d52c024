import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.problems import ContrastiveProblem, FactorProblem, MixtureProblem
from jaxpretrain.problems.wishart import chi_squared, standard_moments

SMALL = FactorProblem(dim=12, rank=2)


def run(problem, learners=("pretrained",), **grid):
    return jp.sweep(problem, learners=learners, progress=False, **grid)


def predicted_risk(dim, signals, noise, m, n):
    rank, squares = len(signals), np.square(signals)
    variance = noise**2 + np.mean(1 / (1 + squares))
    bias = (dim - rank) / m * np.mean(1 / (squares * (1 + squares)))
    return bias + (variance + bias) * rank / (n - rank - 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dim", "signals", "noise", "m", "n", "stated"),
    [
        (100, [2] * 5, 0.5, 10_000, 50, 0.05167),
        (50, [3, 2, 1], 1.0, 500, 1000, 0.02145),
    ],
)
def test_the_factor_risk_is_the_formulas(dim, signals, noise, m, n, stated):
    assert predicted_risk(dim, signals, noise, m, n) == pytest.approx(stated, rel=1e-3)
    problem = FactorProblem(dim, len(signals), jnp.array(signals, float), noise)
    summary = run(problem, m=m, n=n, seeds=4000).summary()
    assert summary["mean"][0] == pytest.approx(stated, rel=0.05)
    assert summary["failures"][0] == 0


def test_raw_least_squares_has_its_closed_form_risk():
    summary = run(
        SMALL, {"raw": jp.TwoPhase(jp.Raw(), jp.Linear())}, m=20, n=40, seeds=4000
    ).summary()
    assert summary["mean"][0] == pytest.approx((0.25 + 0.2) * 12 / 27, rel=0.04)


@pytest.mark.slow
def test_moments_and_rows_give_the_same_law_of_risk_at_weak_signal_too():
    vary = {"signal": [0.4, 2.0], "draw": ["moments", "rows"]}
    trials = run(FactorProblem(dim=40, rank=2), m=150, n=200, seeds=2000, vary=vary).trials
    for _, cell in trials.groupby("signal"):
        moments, rows = (part["excess_risk"] for _, part in cell.groupby("draw"))
        assert stats.ks_2samp(moments[:1000], rows[1000:]).pvalue > 0.01


@pytest.mark.parametrize("freedom", [2.0, 7.0, 1e8])
def test_chi_squared_draws(key, freedom):
    draws = np.asarray(chi_squared(key, jnp.full(20_000, freedom)), float)
    assert stats.kstest(draws, stats.chi2(freedom).cdf).pvalue > 0.01


def test_drawn_moments_are_wishart(key):
    moments = jax.vmap(lambda key: standard_moments(key, 9, 5))(jax.random.split(key, 40_000))
    scatter = 9 * np.asarray(moments.root.mT @ moments.root)
    np.testing.assert_allclose(scatter.mean(0), 8 * np.eye(5), atol=0.1)
    entries = np.c_[scatter[:, *np.triu_indices(5)], moments.mean]
    variances = np.r_[(8 + 8 * np.eye(5))[np.triu_indices(5)], np.full(5, 1 / 9)]
    np.testing.assert_allclose(np.cov((entries / np.sqrt(variances)).T), np.eye(20), atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "problem", [MixtureProblem(), ContrastiveProblem()], ids=["mixture", "contrastive"]
)
def test_the_default_problems_order_the_learners(problem):
    result = run(problem, ("pretrained", "supervised", "oracle"), m=20_000, n=50, seeds=24)
    risk = result.trials.pivot(index="seed", columns="learner", values="excess_risk")
    gain, gap = risk["supervised"] - risk["pretrained"], risk["pretrained"] - risk["oracle"]
    assert gain.mean() > 4 * gain.sem()
    assert gap.mean() > -3 * gap.sem()
    assert result.summary()["failures"].sum() == 0


@pytest.mark.slow
def test_far_apart_the_mixture_risk_is_that_of_a_vote():
    problem = MixtureProblem(dim=4, components=4, separation=200, noise=0.2, test_rows=200)
    size = np.arange(13)
    wrong = (
        stats.binom.sf(size // 2, size, 0.2)
        + (size % 2 == 0) * stats.binom.pmf(size // 2, size, 0.2) / 2
    )
    summary = run(problem, m=100, n=12, seeds=4000).summary()
    assert summary["mean"][0] == pytest.approx(
        0.6 * stats.binom.pmf(size, 12, 0.25) @ wrong, rel=0.06
    )


def test_hard_input_18_seeds_share_no_data_and_replay_alone():
    trials = run(SMALL, m=[30, 60], n=10, seeds=4).trials
    replays = [jp.trial(SMALL, m=row.m, n=10, seed=row.seed) for row in trials.itertuples()]
    np.testing.assert_allclose([t.excess_risk for t in replays], trials["excess_risk"], rtol=1e-3)
    for draws in ([t.x for t in replays[:4]], [t.x_unlabeled.mean for t in replays]):
        assert len(np.unique(draws)) == np.size(draws)
    np.testing.assert_array_equal(jp.trial(SMALL, "oracle", m=30, n=10, seed=0).y, replays[0].y)


def test_a_trial_depends_on_neither_the_chunk_nor_the_other_seeds():
    together = run(SMALL, m=30, n=10, seeds=8).trials["excess_risk"]
    apart = run(SMALL, m=30, n=10, seeds=[7, 2, 5, 1], chunk=3).trials["excess_risk"]
    np.testing.assert_allclose(apart, together[[7, 2, 5, 1]], rtol=1e-4)


def test_new_seeds_and_noise_levels_compile_nothing(compilations):
    run(SMALL, m=30, n=10, seeds=4)
    compilations.clear()
    # An accelerator's chunks grow with the seeds, from 64.
    more = 900 if jax.default_backend() == "cpu" else 60
    run(SMALL, m=30, n=10, seeds=more, vary={"noise": [1, 0.1], "signal": [np.float32(3)]})
    assert not compilations


class Guess(jp.Struct):
    """A learner that is not linear, and that fails when its first label is positive."""

    status: jax.Array | None = None

    def fit(self, key, x_unlabeled, x, y):
        return Guess(jnp.where(y[0] > 0, jp.Status.NOT_CONVERGED, jp.Status.CONVERGED))

    def predict(self, x):
        return x[:, 0] ** 2 - 1


def test_a_users_learner_gets_its_risk_and_its_failures_are_counted():
    result = run(SMALL.replace(signal=0.0), {"guess": Guess()}, m=30, n=10, seeds=200)
    summary = result.summary().iloc[0]
    assert summary["mean"] == pytest.approx(2.0, rel=0.02)
    assert summary["trials"] == 200
    assert 70 < summary["failures"] == (result.trials["status"] == "not_converged").sum() < 130


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"n": 0}, "n must be a whole number"),
        ({"n": [5, 5]}, "none twice"),
        ({"seeds": [1, 1]}, "distinct"),
        ({"seeds": 10**9}, "the most is"),
        ({"vary": {"nose": [1]}}, "vary names 'nose'"),
        ({"vary": {"rank": [2, 13]}}, "rank=13 is more than dim=12"),
        ({"learners": ["best"]}, "must be one of pretrained"),
        ({"learners": {"mix": jp.TwoPhase(jp.Mixture(2), jp.Linear())}}, "draw='rows'"),
    ],
)
def test_impossible_sweeps_are_refused(grid, message):
    with pytest.raises(ValueError, match=message):
        run(SMALL, **{"m": 30, "n": 10, "seeds": 2} | grid)
