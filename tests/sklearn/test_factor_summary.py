"""psych/make.R holds the commands that gave psych's figures."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import decomposition

import jaxpretrain as jp
from jaxpretrain.models.factor.information import expected_information
from jaxpretrain.sklearn import FactorAnalysis


def psych(name):
    return pd.read_csv(Path(__file__).with_name("psych") / f"{name}.csv", index_col=0)


@pytest.fixture(scope="module")
def bfi():
    """2,436 rows with the correlations of bfi's complete rows, in units of their own."""
    correlations = psych("correlations")
    noise = np.random.default_rng(0).normal(size=(2436, 25))
    rows = np.linalg.qr(noise - noise.mean(0))[0] @ np.linalg.cholesky(correlations).T
    return pd.DataFrame(rows * np.arange(50, 75), columns=correlations.columns)


@pytest.fixture
def items(rng):
    """Six items on two correlated factors."""
    z = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], 500)
    return np.repeat(z, 3, axis=1) * np.repeat([1.5, 1], 3) + rng.normal(size=(500, 6))


def test_oblimin_on_bfi_is_psychs(bfi, tmp_path):
    fit = FactorAnalysis("parallel", rotation="oblimin").fit(bfi)
    summary, theirs = fit.summary(), psych("oblimin")
    ours = pd.concat([summary.loadings, summary.communalities], axis=1)
    np.testing.assert_allclose(ours.loc[theirs.index], theirs, atol=2e-4)
    np.testing.assert_allclose(summary.factor_correlation, psych("factor-correlations"), atol=2e-4)
    squares = [2.50490, 2.17052, 2.10957, 2.10091, 1.68907]
    np.testing.assert_allclose(summary.variance.loc["sum of squares"], squares, atol=5e-4)
    assert summary.fit["df"] == 185
    assert summary.fit["chi_square"] == pytest.approx(1490.59, abs=0.05)
    indices = summary.fit[["rmsea", "rmsea_low", "rmsea_high", "tli", "cfi", "rmsr"]]
    printed = [0.0538227, 0.0513171, 0.0563884, 0.881199, 0.926842, 0.0286173]
    np.testing.assert_allclose(indices, printed, atol=2e-5)
    assert summary.fit["srmr"] == pytest.approx(0.0286173 * (24 / 26) ** 0.5, abs=1e-6)
    assert summary.loadings.index[:3].tolist() == ["N1", "N2", "N3"]
    assert "RMSEA 0.054 (90%: 0.051 to 0.056), TLI 0.881" in str(summary)

    jp.io.save_model(fit, tmp_path / "fit")
    assert str(jp.io.load_model(tmp_path / "fit").summary()) == str(summary)
    bars = jp.plots.loadings(fit).axes[0].patches
    np.testing.assert_allclose([bar.get_width() for bar in bars], summary.loadings["F1"])
    line = jp.plots.scree(fit).axes[0].lines[0]
    np.testing.assert_allclose(line.get_ydata(), np.linalg.eigvalsh(bfi.corr())[::-1])


@pytest.mark.usefixtures("float64")
def test_geomin_and_a_users_own_criterion_are_psychs(bfi):
    plain = FactorAnalysis(5).fit(bfi).components_.T / bfi.std(ddof=0).to_numpy()[:, None]
    np.testing.assert_allclose(
        jp.rotate(plain, "geomin").loadings, psych("geominQ").iloc[:, :5], atol=2e-4
    )

    def quartimin(loadings):
        return jnp.sum(jnp.triu((loadings**2).T @ loadings**2, 1))

    own, theirs = np.abs(jp.rotate(plain, quartimin).loadings), psych("oblimin").iloc[:, :5].abs()
    np.testing.assert_allclose(np.sort(own, axis=1), np.sort(theirs, axis=1), atol=2e-4)


def test_the_errors_are_the_spread_of_the_loadings_over_samples(rng):
    pattern = np.kron(np.eye(2), np.ones((3, 1))) * [1.5, 1]

    def loadings(rows):
        x = rng.normal(size=(rows, 2)) @ pattern.T + rng.normal(size=(rows, 6))
        return FactorAnalysis(2, rotation="oblimin").fit(x * np.arange(1, 7)).summary()

    summaries = [loadings(500) for _ in range(100)]
    spread = np.std([summary.loadings.sort_index() for summary in summaries], axis=0)
    errors = np.mean([summary.standard_errors.sort_index() for summary in summaries], axis=0)
    np.testing.assert_allclose(errors, spread, rtol=0.25)
    assert np.mean(errors / spread) == pytest.approx(1, abs=0.07)


def test_the_information_with_missing_cells_is_the_trace_formula(rng):
    loadings, noise = rng.normal(size=(4, 2)), rng.uniform(1, 2, 4)
    patterns, counts = (
        np.array([[1, 1, 1, 1], [1, 0, 1, 1], [0, 1, 0, 1]], bool),
        np.array([5.0, 3, 2]),
    )
    moves = [step @ loadings.T + loadings @ step.T for step in np.eye(8).reshape(8, 4, 2)]
    moves = np.array([*moves, *map(np.diag, np.diag(noise))])
    expected = 0
    for seen, count in zip(patterns, counts, strict=True):
        covariance = (loadings @ loadings.T + np.diag(noise))[seen][:, seen]
        whitened = np.linalg.solve(covariance, moves[:, seen][:, :, seen])
        expected += count * np.einsum("aij,bji->ab", whitened, whitened) / 2
    np.testing.assert_allclose(
        expected_information(loadings, noise, patterns, counts), expected, atol=1e-10
    )


@pytest.mark.usefixtures("float64")
def test_the_derivative_of_a_rotation_is_the_finite_difference(rng):
    loadings, direction = np.kron(np.eye(2), np.ones((3, 1))) + 0.2 * rng.normal(size=(2, 6, 2))
    along = jax.jit(
        lambda t: jax.jvp(
            lambda t: jp.rotate(loadings + t * direction**2, "promax").loadings, (t,), (1.0,)
        )
    )
    np.testing.assert_allclose(along(0.0)[1], (along(1e-4)[0] - along(-1e-4)[0]) / 2e-4, atol=1e-5)


def test_missing_cells_widen_the_errors_and_pairwise_is_pandas(items, rng, tmp_path):
    holed = items.copy()
    holed[rng.random(500) < 0.75, 0] = np.nan
    whole, fit = (FactorAnalysis(2, rotation="oblimin").fit(x) for x in (items, holed))
    ratios = (fit.summary().standard_errors / whole.summary().standard_errors).mean(axis=1)
    assert ratios[0] > 1.6 > 1.2 > ratios[5]
    pairwise = FactorAnalysis(2, rotation="oblimin", correlation="pairwise").fit(holed)
    expected = np.linalg.eigvalsh(pd.DataFrame(holed).corr())[::-1]
    np.testing.assert_allclose(pairwise.eigenvalues()["eigenvalue"], expected)
    jp.io.save_model(fit, tmp_path / "fit")
    assert str(jp.io.load_model(tmp_path / "fit").summary()) == str(fit.summary())
    assert "one call of fit" in fit.partial_fit(holed).summary().notes[0]


def test_a_polychoric_correlation_is_psychs():
    counts = [
        [279, 198, 68, 75, 22, 9, 3],
        [23, 252, 151, 152, 61, 10, 5],
        [4, 49, 130, 168, 64, 9, 3],
        [10, 22, 44, 235, 169, 28, 7],
        [4, 11, 12, 63, 163, 78, 3],
        [3, 0, 2, 12, 24, 153, 0],
        [2, 3, 4, 4, 7, 2, 0],
    ]
    answers = [1, 2, 3, 4, 5, 6, np.nan]
    found = jp.polychoric([[a, b] for a in answers for b in answers], np.ravel(counts))
    assert found.correlation[0, 1] == pytest.approx(0.76424, abs=5e-5)
    cuts = [-0.721109, -0.0731526, 0.317453, 0.877658, 1.47703]
    np.testing.assert_allclose(found.thresholds[0], cuts, atol=1e-5)


@given(st.floats(-0.97, 0.97), st.floats(-1.5, 1.5), st.floats(-1, 1))
def test_exact_tables_give_back_their_correlation(rho, first, second):
    normal = stats.multivariate_normal(cov=[[1, rho], [rho, 1]])
    left, right = [-9, first, 9], [-9, second - 0.5, second + 0.5, 9]
    cells = [(i, j) for i in range(2) for j in range(3)]
    chances = [
        normal.cdf([left[i + 1], right[j + 1]], lower_limit=[left[i], right[j]]) for i, j in cells
    ]
    assert jp.polychoric(cells, np.maximum(chances, 0)).correlation[0, 1] == pytest.approx(
        rho, abs=1e-3
    )


def test_polychoric_loadings_undo_the_cutting(items):
    answers = (items > 1).astype(int)
    true, plain, ordinal = (
        FactorAnalysis(2, rotation="oblimin", correlation=kind)
        .fit(x)
        .summary()
        .communalities.mean()
        for x, kind in ((items, None), (answers, None), (answers, "polychoric"))
    )
    assert plain < true - 0.15
    assert ordinal == pytest.approx(true, abs=0.05)
    with pytest.raises(ValueError, match="Column 0 has 500 distinct values"):
        FactorAnalysis(2, correlation="polychoric").fit(items)


def test_no_factors_is_scikit_learns_and_parallel_analysis_finds_none_in_noise(rng):
    x = rng.normal(size=(500, 6)) * np.arange(1, 7)
    ours, theirs = FactorAnalysis("parallel").fit(x), decomposition.FactorAnalysis(0).fit(x)
    assert ours.transform(x).shape == (500, 0)
    np.testing.assert_allclose(ours.score_samples(x), theirs.score_samples(x))
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision())
    bartlett = -(499 - 17 / 6) * np.log(np.linalg.det(np.corrcoef(x.T)))
    assert ours.summary().fit["chi_square"] == pytest.approx(bartlett)
    x[::3, 0] = np.nan
    np.testing.assert_allclose(FactorAnalysis(0).fit(x).noise_variance_, np.nanvar(x, axis=0))
