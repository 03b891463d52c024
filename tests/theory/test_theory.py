import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import jaxpretrain as jp
from jaxpretrain import theory
from jaxpretrain.problems import FactorProblem
from jaxpretrain.sweeps.reproduction import Claim, experiments
from jaxpretrain.sweeps.reproduction.distillation import concentration

GRID = np.linspace(-15, 15, 6001)


def mixture_density(centres):
    return stats.norm.pdf(GRID[:, None], centres) / len(centres)


def line(*centres):
    return jp.MixtureParams(jnp.array(centres, float)[:, None])


def agrees(measured, expected):
    return abs(measured.value - expected) < 4 * measured.standard_error < 0.1 * expected


def test_the_known_distances_between_two_gaussians(key):
    arguments = key, jp.Mixture(1), line(0), line(0.1)
    assert theory.total_variation(*arguments) == (pytest.approx(0.0399, abs=5e-5), 0)
    assert theory.hellinger(*arguments) == (pytest.approx(0.0353, abs=5e-5), 0)


def test_distances_and_kappa_agree_with_quadrature(key):
    p, q = mixture_density([0.3, 1.0]), mixture_density([0.0, 1.5])
    variation = integrate.trapezoid(np.abs(p.sum(1) - q.sum(1)), GRID) / 2
    arguments = key, jp.Mixture(2), line(1.0, 0.3), line(0.0, 1.5)
    assert agrees(theory.total_variation(*arguments), variation)
    assert agrees(
        theory.hellinger(*arguments),
        (1 - integrate.trapezoid(np.sqrt(p.sum(1) * q.sum(1)), GRID)) ** 0.5,
    )
    assert agrees(
        theory.kappa(*arguments), integrate.trapezoid(np.abs(p - q).sum(1), GRID) / 2 / variation
    )


def test_factor_distances_and_kappa_agree_with_quadrature(key):
    p, q = stats.norm.pdf(GRID, scale=2**0.5), stats.norm.pdf(GRID, scale=5**0.5)
    arguments = (
        key,
        jp.Factor(1),
        jp.FactorParams(-jnp.ones((1, 1))),
        jp.FactorParams(2 * jnp.ones((1, 1))),
    )
    assert theory.hellinger(*arguments).value == pytest.approx(
        (1 - integrate.trapezoid(np.sqrt(p * q), GRID)) ** 0.5, rel=1e-4
    )
    joint = integrate.trapezoid(
        stats.norm.pdf(GRID) * (2 * stats.norm.cdf(np.abs(GRID) / 2) - 1), GRID
    )
    assert agrees(theory.kappa(*arguments), joint / (integrate.trapezoid(np.abs(p - q), GRID) / 2))


def test_contrastive_kappa_by_hand():
    def encoder(weight):
        return {"params": {"Dense_0": {"kernel": jnp.array([[weight]])}}}

    f, g = 1 / 2**0.5, 2 / 5**0.5
    variation = 2 * stats.norm.cdf((g - f) * 2 / 5**0.5 / 2) - 1
    p, q = special.expit([f * f, g * g])
    distance = (1 - (p * q) ** 0.5 - ((1 - p) * (1 - q)) ** 0.5) ** 0.5
    model = jp.Contrastive(jp.encoders.Linear(1))
    measured = theory.contrastive_kappa(
        model, encoder(-1.0), encoder(2.0), jnp.ones((8, 1)), jnp.array([2.0])
    )
    assert measured.value == pytest.approx(variation / distance, rel=1e-3)


@given(st.integers(0, 2**31))
def test_alignment_undoes_rotations_and_permutations(seed):
    rng = np.random.default_rng(seed)
    loadings, order = rng.normal(size=(6, 3)), rng.permutation(6)
    turned = jp.FactorParams(loadings @ stats.ortho_group.rvs(3, random_state=rng))
    np.testing.assert_allclose(
        jax.jit(jp.Factor(3).align)(turned, jp.FactorParams(loadings)).loadings, loadings, atol=1e-4
    )
    shuffled = jp.MixtureParams(loadings[order], order.astype(float))
    assert jax.jit(jp.Mixture.align)(
        jp.Mixture(6), shuffled, jp.MixtureParams(loadings)
    ).log_weights.tolist() == list(range(6))


def test_rademacher_estimates_match_enumeration_and_obey_their_bounds(key, rng):
    z, signs = rng.normal(size=(10, 3)), np.array(list(itertools.product([-1, 1], repeat=10)))
    linear = theory.linear_rademacher(key, z, 1.5)
    assert agrees(linear, 0.3 * np.linalg.norm(signs @ z, axis=1).mean())
    assert linear.value < theory.linear_rademacher_bound(1.5, np.linalg.norm(z, axis=1).max(), 10)
    losses = np.array(list(itertools.product([0, 1], repeat=3)))[:, np.arange(10) % 3]
    finite = theory.finite_rademacher(key, losses, 20_000)
    assert agrees(finite, 0.2 * (signs @ losses.T).max(1).mean())
    assert finite.value < theory.labelings_rademacher_bound(3, 10)


def test_formulas_at_values_worked_by_hand():
    e, common = math.e, {"log_bracketing": 4 - math.log(2), "kappa": 2, "level": 3, "delta": 1.0}
    tail = 6 * math.sqrt(2 * math.log(4) / 25)
    pairs = [
        (theory.total_variation_bound(100, 3, 1 / e), 0.6),
        (theory.hellinger_bound(200, 3, 1 / e), 0.2),
        (theory.excess_risk_bound(400, 25, rademacher=0.5, **common), 1 + 7.2 + tail),
        (theory.covering_risk_bound(400, 25, log_covering=4, constant=5, **common), 6 + 7.2 + tail),
        (
            theory.factor_risk_bound(400, e**2, dim=4, rank=1, bound=1, kappa=3, constant=2),
            32 * (0.3 + 1 / e),
        ),
        (
            theory.factor_fast_risk_bound(
                64, 8, dim=3, rank=2, bound=1, least_signal=1, constant=1, delta=1 / e
            ),
            7 + math.log(4),
        ),
        (theory.mixture_risk_bound(400, 16, dim=25, components=4, constant=3), 3),
        (
            theory.contrastive_risk_bound(
                100, e**2, log_bracketing=4, bound=1, kappa=5, constant=1
            ),
            144 * (1 + 1 / e),
        ),
        (theory.factor_log_bracketing(5, 2, 1, 10), 40 * math.log(4800)),
        (theory.mixture_log_bracketing(5, 2, 1, 10), 20 * math.log(600)),
        (theory.factor_kappa_bound(jnp.array([3, 2]), constant=1), 32),
        (theory.contrastive_kappa_bound(jnp.array([[1, 0.5], [1, -0.5]]), constant=1), 2),
        (theory.mixture_kappa_bound(jnp.array([[0.0], [84]]), constant=7), 7),
        (theory.mixture_kappa_bound(jnp.array([[0.0], [83]]), constant=7), np.inf),
        (theory.FactorRisk(100, [2] * 5, [5**-0.5] * 5, 0.5).pretrained(10_000, 50), 0.05167),
        (theory.FactorRisk(50, [3, 2, 1], [3**-0.5] * 3, 1).pretrained(500, 1000), 0.02145),
    ]
    np.testing.assert_allclose(*zip(*pairs, strict=True), rtol=3e-4)


@given(st.floats(0.005, 0.2), st.floats(1, 1e4))
def test_the_cheapest_plan_is_that_of_a_full_search(target, price):
    risk = theory.FactorRisk(50, [3, 2, 1], [3**-0.5] * 3, 1)
    plan = risk.cheapest(target, row_price=1, label_price=price)
    fewest = risk.labels_needed(target, 1e15)
    costs = [risk.unlabeled_needed(target, n) + price * n for n in range(fewest + 1, fewest + 2000)]
    assert plan.risk <= target < risk.pretrained(plan.m, risk.labels_needed(target, plan.m) - 1)
    assert plan.cost <= min(costs) + 1


def test_simulation_at_the_planned_sizes_lands_on_the_target():
    problem = FactorProblem(50, 3, jnp.array([3.0, 2.0, 1.0]), 1.0)
    pilot = jp.trial(problem, m=4000, n=4000, seed=0)
    risk = theory.FactorRisk.from_pilot(pilot.fit, pilot.x, pilot.y, m=4000)
    plan = risk.cheapest(0.04, row_price=1, label_price=10)
    result = jp.sweep(
        problem, m=plan.m, n=plan.n, seeds=2000, learners=["pretrained"], progress=False
    )
    assert result.summary()["mean"][0] == pytest.approx(0.04, rel=0.1)
    labels = [line.get_label() for line in jp.plots.risk(result).axes[0].lines]
    assert "pretrained, by theory" in labels


def test_a_small_pilot_is_noisy_but_not_biased():
    problem = FactorProblem(50, 3, jnp.array([3.0, 2.0, 1.0]), 1.0)
    pilots = (jp.trial(problem, m=400, n=4000, seed=seed) for seed in range(40))
    risks = [theory.FactorRisk.from_pilot(p.fit, p.x, p.y, m=400) for p in pilots]
    np.testing.assert_allclose(np.mean([risk.signals for risk in risks], 0), [3, 2, 1], rtol=0.04)
    assert np.mean([risk.pretrained(500, 1000) for risk in risks]) == pytest.approx(
        0.02145, rel=0.1
    )


@pytest.mark.slow
def test_the_negative_results_and_their_files(tmp_path):
    jp.io.save_claims(jp.reproduce(["negative"], effort=0.5, progress=False), tmp_path)
    claims = pd.read_csv(tmp_path / "claims.csv", index_col="claim")
    assert claims["verdict"].to_dict() == {"proposition-3.1": "holds", "theorem-E.1": "loose"}
    assert claims["measured"]["theorem-E.1"] == pytest.approx(0.50, abs=0.02)
    assert (tmp_path / "negative.png").exists()


class Leaky(jp.Factor):
    """Right when `leak` is zero; otherwise its loadings stay wrong however many rows it sees."""

    leak: float = 0.0

    def exact(self, key, data):
        fit = super().exact(key, data)
        return fit.replace(params=jp.FactorParams(fit.params.loadings + self.leak))


class LeakyProblem(FactorProblem):
    leak: float = 0.0

    @property
    def model(self):
        return Leaky(self.rank, leak=self.leak)


@pytest.mark.slow
def test_a_broken_estimator_turns_verdicts_to_failed():
    sound, broken = (
        {
            claim.claim: claim.verdict
            for claim in experiments.factor(0.1, LeakyProblem(20, 2, draw="rows", leak=leak))
        }
        for leak in (0.0, 0.3)
    )
    assert "failed" not in sound.values()
    assert (sound["theorem-4.3-rate-in-m"], sound["theorem-B.9-rate-in-m"]) == ("loose", "holds")
    assert broken["theorem-4.3-rate-in-m"] == broken["theorem-3.3-rate-factor"] == "failed"


@pytest.mark.parametrize(
    ("relation", "measured", "verdict"),
    [
        ("at most", 0.9, "holds"),
        ("at most", 0.1, "loose"),
        ("at most", 1.1, "failed"),
        ("at least", 0.9, "failed"),
        ("above", 1.01, "failed"),
        ("equals", np.nan, "failed"),
    ],
)
def test_verdicts_follow_from_the_figures(relation, measured, verdict):
    assert Claim("claim", "quantity", relation, 1.0, measured, 0.01).verdict == verdict


def test_theorem_4_2_holds_as_stated_and_fails_for_the_loss_that_is_trained():
    claims = list(concentration(0.5))
    assert [claim.verdict for claim in claims] == ["loose", "failed", "holds"]
    assert [claim.measured for claim in claims] == pytest.approx([-1.5, -0.5, -0.5], abs=0.1)
