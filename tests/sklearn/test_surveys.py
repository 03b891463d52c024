"""Rows 39 to 47 and 60 of the hard inputs, and what a survey analyst expects."""

import contextlib
import itertools
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import jaxpretrain as jp
from benchmarks import surveys
from jaxpretrain.sklearn import (
    FactorAnalysis,
    GaussianMixture,
    LatentClass,
    MixtureOfFactors,
    PretrainedRegressor,
)

pytestmark = pytest.mark.filterwarnings("ignore::jaxpretrain.BoundaryWarning")
SCALE = ["never", "seldom", "often", "always"]


def two_factors(rng, rows=200):
    return rng.normal(size=(rows, 2)) @ np.kron(np.eye(2), np.ones(4)) + rng.normal(size=(rows, 8))


def two_classes(rng, rows=600, gap=0.55):
    second = rng.random(rows) < 0.4
    return 1.0 * (rng.random((rows, 5)) < 0.25 + gap * second[:, None]), second


def test_with_missing_cells_the_test_of_fit_and_the_errors_are_lavaans():
    """psych/lavaan.R gave the figures, with lavaan 0.7.2. Column b is missing where c is high."""
    items = pd.read_csv(Path(__file__).with_name("psych") / "incomplete.csv")
    summary = FactorAnalysis(2, rotation="oblimin").fit(items).summary()
    indices = summary.fit[["chi_square", "df", "rmsea_high", "tli"]]
    np.testing.assert_allclose(indices, [12.12062, 13, 0.08535, 1.0063], atol=5e-4)
    errors = summary.standard_errors.loc[list("abcd"), summary.loadings.loc["c"].idxmax()]
    np.testing.assert_allclose(errors, [0.0634, 0.0812, 0.0478, 0.0487], atol=2e-4)


@pytest.mark.slow
def test_hard_input_41_a_true_model_is_seldom_rejected():
    # The bounds hold 99% of a binomial of 120 samples at 5%.
    assert 0 < surveys.rejections(0.25, 120)["rejected, %"] <= 11


def test_hard_input_39_promax_has_the_unrotated_indices_and_finite_errors(rng):
    x = two_factors(rng, 400)
    plain, promax = (FactorAnalysis(2, rotation=name).fit(x).summary() for name in (None, "promax"))
    pd.testing.assert_series_equal(promax.fit, plain.fit)
    assert ((promax.standard_errors > 0.01) & (promax.standard_errors < 0.1)).all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("rotation", [None, "varimax", "quartimax", "promax", "oblimin", "geomin"])
def test_every_combination_of_settings_gives_a_consistent_summary(rotation, rng):
    whole = np.digitize(two_factors(rng, 250), [-1, 0, 1]).astype(float)
    holed = np.where(rng.random(whole.shape) < 0.1, np.nan, whole)
    grid = [None, "pairwise", "polychoric"], ["diagonal", "isotropic"], [whole, holed], [1, 2]
    for place, (correlation, noise, x, rank) in enumerate(itertools.product(*grid)):
        weight = rng.integers(1, 3, 250) if place % 3 else np.ones(250)
        settings = {"rotation": rotation, "correlation": correlation, "noise": noise}
        fit = FactorAnalysis(rank, kaiser=rotation == "varimax", **settings)
        summary = fit.fit(x, sample_weight=weight).summary()
        loadings = summary.loadings.to_numpy()
        common = np.diag(loadings @ summary.factor_correlation.to_numpy() @ loadings.T)
        np.testing.assert_allclose(common, summary.communalities, atol=1e-6)
        assert summary.fit["rows"] == pytest.approx(weight.sum())
        assert summary.fit.notna().all()
        assert (loadings.sum(axis=0) > 0).all()
        assert summary.standard_errors.notna().all(axis=None) or "no standard errors" in str(
            summary
        )


@pytest.mark.parametrize(
    "estimator",
    [
        FactorAnalysis(2),
        GaussianMixture(2, random_state=0),
        LatentClass(2, n_init=1, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_hard_input_40_blank_rows_are_no_respondents(estimator, rng):
    x = two_factors(rng)
    padded = np.r_[x, np.full((300, 8), np.nan)]

    def figures(rows):
        fit = estimator.fit(rows)
        indices = fit.summary().fit.tolist() if hasattr(fit, "summary") else [fit.entropy(rows)]
        return [fit.bic(rows), fit.score(rows), *indices]

    np.testing.assert_allclose(figures(padded), figures(x))


def test_hard_input_42_an_empty_cell_gives_no_correlation_of_minus_one(rng):
    cuts = stats.norm.isf([0.04, 0.04, 0.3, 0.3, 0.4, 0.4, 0.5, 0.5])
    samples = 0.6 * rng.normal(size=(20, 250, 1)) + 0.8 * rng.normal(size=(20, 250, 8)) > cuts
    assert min(jp.polychoric(sample).correlation.min() for sample in samples) > -0.5
    three_levels = jp.polychoric([[0, 0], [1, 0], [2, 0], [0, 1], [0, 2]], [230, 6, 4, 7, 3])
    assert three_levels.correlation[0, 1] > -0.5


def test_hard_input_43_parallel_analysis_reads_the_polychoric_correlations(rng):
    latent = 0.75 * rng.normal(size=(6, 1000, 1)) + 0.66 * rng.normal(size=(6, 1000, 16))
    fit = FactorAnalysis("parallel", correlation="polychoric")
    assert [fit.fit(x).n_components_ for x in 1 * (latent > np.linspace(-1.3, 1.3, 16))] == [1] * 6
    assert fit.fit(1 * (two_factors(rng, 1000) > 0.5)).n_components_ == 2
    assert fit.fit(1 * (rng.random((1000, 16)) < 0.1)).n_components_ == 0


@pytest.mark.parametrize(
    ("classes", "items", "cause"),
    [(4, 3, "15 parameters exceed the table's 7 free cells"), (3, 4, "only 13 of its 14")],
)
def test_hard_input_44_an_unidentified_model_is_named(classes, items, cause, rng):
    with pytest.warns(UserWarning, match=cause):
        LatentClass(classes, n_init=1, tol=1e-6).fit(two_classes(rng)[0][:, :items])


@pytest.mark.parametrize("rotation", ["varimax", "promax"])
def test_hard_input_45_positively_worded_items_load_positively(rotation, rng):
    for _ in range(8):
        z = rng.multivariate_normal(np.zeros(3), 0.7 * np.eye(3) + 0.3, 500)
        fit = FactorAnalysis(3, rotation=rotation).fit(z.repeat(4, 1) + rng.normal(size=(500, 12)))
        summary = fit.summary()
        assert summary.loadings.max(axis=1).min() > 0.5
        assert summary.factor_correlation.min(axis=None) >= 0


def test_hard_input_46_a_matrix_is_not_taken_for_rows_in_silence(rng):
    rows = pd.DataFrame(two_factors(rng), columns=list("abcdefgh"))
    with pytest.warns(UserWarning, match="fit_covariance"):
        FactorAnalysis(1).fit(rows.corr())
    expected = FactorAnalysis(2, rotation="oblimin").fit(rows).summary()
    lower = rows.corr().where(np.tri(8, dtype=bool))
    found = FactorAnalysis("parallel", rotation="oblimin").fit_covariance(lower, 200).summary()
    for part in ("loadings", "standard_errors"):
        pd.testing.assert_frame_equal(getattr(found, part), getattr(expected, part), atol=1e-4)
    pd.testing.assert_series_equal(found.fit, expected.fit, atol=1e-4)
    with pytest.raises(ValueError, match=r"not symmetric.* between 'a' and 'b'"):
        FactorAnalysis(2).fit_covariance(lower.fillna(0), 200)


def test_hard_input_47_kaisers_varimax_is_the_best_angle_for_unit_rows():
    angles, sizes = np.radians([5, 20, 35, 50, 75, 80, 100]), np.sqrt(np.linspace(0.1, 0.8, 7))
    unit = np.c_[np.cos(angles), np.sin(angles)]
    loadings = sizes[:, None] * unit
    matrix = loadings @ loadings.T + np.diag(1 - sizes**2)
    turned = angles - np.linspace(0, np.pi / 2, 20_000)[:, None]
    best = turned[np.argmax(np.var(np.cos(turned) ** 2, 1) + np.var(np.sin(turned) ** 2, 1))]
    expected = np.abs(sizes[:, None] * np.c_[np.cos(best), np.sin(best)])
    fit = FactorAnalysis(2, rotation="varimax", kaiser=True).fit_covariance(matrix, 1000)
    np.testing.assert_allclose(np.sort(np.abs(fit.components_.T)), np.sort(expected), atol=1e-3)


def test_a_survey_packages_frame_gives_the_fit_of_its_codes(rng):
    codes = np.digitize(two_factors(rng), [-1, 0, 1])
    codes[::7, 0] = -1
    frame = pd.DataFrame(
        {at: pd.Categorical.from_codes(own, SCALE, ordered=True) for at, own in enumerate(codes.T)}
    )
    frame[7], numbers = pd.array(codes[:, 7] + 1, "Int64"), np.where(codes < 0, np.nan, codes + 1)
    diagonal = GaussianMixture(2, covariance_type="diag", random_state=0)
    for estimator in (FactorAnalysis(2), diagonal):
        expected = estimator.fit(numbers).score_samples(numbers)
        np.testing.assert_allclose(estimator.fit(frame).score_samples(frame), expected)
        few = frame[1:3].copy()
        few[0] = few[0].cat.remove_unused_categories()
        np.testing.assert_allclose(estimator.score_samples(few), expected[1:3])
    np.testing.assert_array_equal(jp.polychoric(frame)[0], jp.polychoric(numbers)[0])


def test_the_classes_errors_are_those_of_the_likelihoods_hessian(rng, tmp_path):
    items, second = two_classes(rng, 300)
    x = np.c_[
        items[:, 0], rng.normal(2 * second), rng.poisson(2 + 4 * second), items[:, 1:3].sum(1)
    ]
    x[rng.random(x.shape) < 0.05] = np.nan
    fit = LatentClass(2, kinds=["binary", "gaussian", "count", "categorical"], n_init=1, tol=1e-13)
    summary = fit.fit(x).summary()
    with jax.enable_x64():
        model, (flat, unravel) = fit._model(2, True), jax.flatten_util.ravel_pytree(fit.params_)
        hessian = jax.jit(jax.hessian(lambda at: -model.log_probs(unravel(at), x).sum()))(flat)

        def quantities(at):
            params = unravel(at)
            last = jax.nn.softmax(params.logits[:, 2:])[:, 2]
            return jax.numpy.stack(
                [params.weights, params.means[:, 0], jax.numpy.exp(params.log_rates[:, 0]), last]
            )

        jacobian = np.asarray(jax.jit(jax.jacfwd(quantities))(flat))
    expected = np.sqrt(
        np.sum(jacobian @ np.linalg.pinv(np.asarray(hessian), 1e-7) * jacobian, axis=2)
    )
    ours = summary.standard_errors.loc[[(1, "mean"), (2, "rate"), (3, "2")]]
    np.testing.assert_allclose([summary.sizes["standard_error"], *ours.to_numpy()], expected, 1e-3)
    assert summary.fit[["bic", "relative_entropy"]].tolist() == pytest.approx(
        [fit.bic(x), fit.entropy(x)]
    )
    jp.io.save_model(fit, tmp_path / "fit")
    assert str(jp.io.load_model(tmp_path / "fit").summary()) == str(summary)


def test_the_outcome_by_class_is_stepmixs_two_step_estimate():
    """StepMix 3.0.0: StepMix(2, measurement="binary", structural="gaussian_diag", n_steps=2)."""
    items, second = two_classes(rng := np.random.default_rng(0))
    found = LatentClass(2, n_init=1).fit(items).outcome(items, second + rng.normal(size=600))
    np.testing.assert_allclose(found["estimate"], [0.07269, 0.95541, 0.9858, 0.93764], atol=1e-4)


@pytest.mark.slow
def test_the_outcomes_intervals_cover():
    assert 92 <= surveys.outcome_coverage(200)["outcome by class, %"] <= 98


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["classes", "factors", "incomplete", "mixture", "flats", "default"]
)
def test_hard_input_60_without_float64_a_fit_is_as_good_or_says_so(name, rng, monkeypatch):
    x = two_factors(rng, 400)
    x[:150] += 3
    estimator, rows = {
        "classes": (
            LatentClass(3, n_init=1),
            rng.random((1000, 6)) < rng.uniform(0.3, 0.7, (3, 6))[np.arange(1000) % 3],
        ),
        "factors": (FactorAnalysis(2), x),
        "incomplete": (FactorAnalysis(2), np.where(rng.random(x.shape) < 0.2, np.nan, x)),
        "mixture": (GaussianMixture(2, tol=1e-9, max_iter=1000), x),
        "flats": (MixtureOfFactors(2, tol=1e-8, max_iter=3000), x),
        "default": (PretrainedRegressor(), x),
    }[name]
    y = x[:, 0] + x[:, 1] ** 2 if name == "default" else None
    shown = y if y is None else np.where(np.arange(400) % 5, np.nan, y)
    wide = estimator.set_params(random_state=0).fit(rows, shown).score(rows, y)
    monkeypatch.setattr(jax, "enable_x64", NoFloat64())
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", ConvergenceWarning)
        narrow = estimator.fit(rows, shown).score(rows, y)
    said = any(issubclass(warning.category, ConvergenceWarning) for warning in heard)
    assert narrow == pytest.approx(wide, abs=2e-5 if y is None else 0.01) or said
    assert not said or name == "classes"


class NoFloat64:
    value = False

    def __call__(self, *_):
        return contextlib.nullcontext()
