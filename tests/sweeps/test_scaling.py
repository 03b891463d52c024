import itertools
import warnings

import numpy as np
import pytest
from scipy import optimize

import jaxpretrain as jp
from tests.sweeps.test_studies import made_up

M, N = [100, 300, 1000, 3000, 10_000], [10, 30, 100, 300]
LAW = {"floor": 0.05, "a": 4.0, "alpha": 0.6, "b": 1.5, "beta": 0.8}


def law(m, n, floor, a, alpha, b, beta):
    return floor + a * m**-alpha + b * n**-beta


def simulated(rng, seeds=20, noise=0.1, m=M, n=N, **changes):
    """Each seed has its own luck in every cell, and more that the cells of one n share."""
    sizes = np.array(list(itertools.product(m, n)), float).T
    shared = np.tile(rng.normal(size=(len(n), seeds)), (len(m), 1))
    luck = 1 + noise * (shared + rng.normal(size=shared.shape))
    values = law(*sizes, **LAW | changes)[:, None] * luck
    return made_up(values[..., None], {"m": m, "n": n}, ["a"])


@pytest.mark.parametrize("floor", [0.05, -0.01])
def test_the_fit_is_scipys_bounded_least_squares(rng, floor):
    found = simulated(rng, floor=floor).scaling_law("a")
    m, n, means = found.cells[["m", "n", "mean"]].to_numpy(float).T
    peer = optimize.least_squares(
        lambda at: law(m, n, *at) / means - 1, list(LAW.values()), bounds=(0, np.inf), xtol=1e-14
    )
    np.testing.assert_allclose([getattr(found, name) for name in LAW], peer.x, 0.02, atol=2e-4)
    np.testing.assert_allclose(found.predict(m, n), found.cells["fitted"])
    assert found.misfit == pytest.approx(np.abs(peer.fun).max(), abs=2e-3)
    assert len(jp.plots.scaling_law(found).axes) == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:For a")
@pytest.mark.parametrize("seeds", [5, 30])
def test_the_intervals_cover_a_known_law(rng, seeds):
    laws = [simulated(rng, seeds).scaling_law("a") for _ in range(100)]
    for name, true in LAW.items():
        low, high = np.transpose([own.intervals[name] for own in laws])
        assert np.mean((low <= true) & (true <= high)) >= 0.9, name
        assert name in "ab" or np.median(high - low) < 2 * true, name


@pytest.mark.slow
@pytest.mark.as_users
def test_the_factor_problems_exponents_are_one():
    grid = {"m": [200, 800, 3200, 12_800], "n": [100, 300, 1000, 3000], "learners": ["pretrained"]}
    result = jp.sweep(jp.problems.FactorProblem(30, 2), seeds=3000, progress=False, **grid)
    found = result.scaling_law("pretrained")
    assert (found.alpha, found.beta) == pytest.approx((1, 1), abs=0.1)


@pytest.mark.parametrize(
    ("settings", "cause", "floor_known"),
    [
        ({"m": [100]}, "m has one value", True),
        ({"a": 0.0}, "m is not seen to lower the risk", True),
        ({"m": [100, 3000]}, "three values of m", False),
        ({"alpha": 6.0, "a": 1e12}, "far larger or smaller alpha", False),
    ],
)
def test_an_exponent_that_the_grid_cannot_identify_is_nan(rng, settings, cause, floor_known):
    with pytest.warns(UserWarning, match=f"alpha is not identified.*{cause}"):
        found = simulated(rng, **settings).scaling_law("a")
    assert np.isnan(found.alpha)
    assert np.isfinite(found.floor) == floor_known
    assert found.intervals["beta"][0] < 0.8 < found.intervals["beta"][1]
    assert "alpha = not identified" in str(found)
    assert "alpha is not identified" in jp.plots.scaling_law(found).get_supxlabel()


def test_a_narrow_range_of_sizes_is_named(rng):
    with pytest.warns(UserWarning, match="alpha is barely identified.*range of m"):
        simulated(rng, m=[100, 130, 170]).scaling_law("a")


def test_a_flat_risk_has_a_floor_alone(rng):
    with warnings.catch_warnings(action="ignore"):
        found = simulated(rng, noise=0.0, a=0.0, b=0.0).scaling_law("a")
    assert found.predict(7, 7) == pytest.approx(0.05)


def test_a_law_needs_one_value_of_every_other_setting(rng):
    values = np.repeat(1.0 / np.array(N), 2)[:, None, None] * rng.uniform(0.9, 1.1, (8, 9, 2))
    values[1::2] **= 2
    result = made_up(values, {"m": [5], "n": N, "noise": [None, 2.0]})
    with pytest.raises(ValueError, match="noise varies too"):
        result.scaling_law("a")
    with warnings.catch_warnings(action="ignore"):
        betas = [result.scaling_law("b", noise=own).beta for own in (None, 2.0)]
    assert betas == pytest.approx([1, 2], abs=0.05)


def test_labels_saved_has_the_known_answer_and_covers_it(rng):
    # The risk is linear in log n, and a is as good as b with three times the labels.
    risks, covered = 1 - 0.1 * np.log(np.outer(N, [3, 1])), []
    for _ in range(40):
        values = risks[:, None] + 0.03 * rng.normal(size=(4, 12, 2))
        saved = made_up(values, {"m": [5], "n": N}).labels_saved("a", over="b")
        covered += [saved["saved_low"][1] <= 60 <= saved["saved_high"][1]]
    assert np.mean(covered) >= 0.85
    assert saved["saved_high"][1] < 120
    exact = made_up(np.repeat(risks[:, None], 2, axis=1), {"m": [5], "n": N})
    saved, lost = exact.labels_saved("a", over="b"), exact.labels_saved("b", over="a")
    assert saved["baseline_needs"][:2].tolist() == [30, 90]
    assert saved["saved"][:2].tolist() == [20, 60]
    np.testing.assert_array_equal(saved.loc[3, ["saved", "more_than"]].astype(float), [np.nan, 300])
    assert (lost["fewer_than"][0], lost["saved"][3]) == (10, -200)
