import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import jaxpretrain as jp
from jaxpretrain.sklearn import LatentClass, MixtureOfFactors
from jaxpretrain.sklearn.column_laws import describe, encode

PETS = ["cat", "dog", "fish"]


@pytest.fixture(scope="module")
def survey():
    """Two classes over a column of each kind, with a tenth of the cells missing."""
    rng = np.random.default_rng(0)
    z = (rng.random(250) < 0.35).astype(int)
    table = pd.DataFrame(
        {
            "income": 1e6 + rng.normal(3 * z),
            "owns": pd.array(rng.random(250) < 0.2 + 0.6 * z, "boolean"),
            "pet": np.array(PETS)[rng.binomial(2, 0.2 + 0.5 * z)],
            "visits": pd.array(rng.poisson(2 + 6 * z), "Int64"),
        }
    )
    return table.mask(rng.random(table.shape) < 0.1), z


@pytest.fixture(scope="module")
def fit(survey):
    return LatentClass(2, n_init=4, random_state=0).fit(survey[0])


def scipy_step(table, shares):
    """An M-step and then an E-step: log p(row, k)."""
    joint = np.log(shares.mean(axis=0)) * np.ones_like(shares)
    for name, cells in table.items():
        seen = cells.notna().to_numpy()
        own = shares[seen] / shares[seen].sum(axis=0)
        if name in ("owns", "pet"):
            chosen = pd.get_dummies(cells[seen]).to_numpy(float)
            joint[seen] += chosen @ np.log(chosen.T @ own)
            continue
        x = cells[seen].to_numpy(float)[:, None]
        mean = np.sum(own * x, axis=0)
        deviation = np.sum(own * (x - mean) ** 2, axis=0) ** 0.5
        law = stats.poisson(mean).logpmf if name == "visits" else stats.norm(mean, deviation).logpdf
        joint[seen] += law(x)
    return joint


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_from_the_same_start_each_step_is_scipys(survey, rng):
    table, shares = survey[0], rng.dirichlet([1, 1], 250)
    ours = LatentClass(2, n_init=4, max_iter=3).fit(table, start=shares)
    for _ in range(4):
        joint = scipy_step(table, shares)
        shares = special.softmax(joint, axis=1)
    np.testing.assert_allclose(ours.score_samples(table), special.logsumexp(joint, 1), atol=1e-7)
    assert ours.lower_bound_ == pytest.approx(ours.score(table), abs=1e-9)


def test_the_classes_are_found_and_reported(survey, fit, tmp_path):
    table, z = survey
    assert fit.kinds_ == ["gaussian", "binary", "categorical", "count"]
    assert np.mean(fit.predict(table) == z) > 0.95
    profiles, shares = fit.profiles(), fit.predict_proba(table)
    np.testing.assert_allclose(
        profiles.loc["visits", "rate"], table["visits"].astype(float).groupby(z).mean(), atol=0.2
    )
    np.testing.assert_allclose(profiles.loc["owns", "True"], [0.2, 0.8], atol=0.1)
    assert profiles.xs("pet").index.tolist() == PETS
    parameters = 1 + 2 * (2 + 1 + 2 + 1)
    assert fit.bic(table) == pytest.approx(-500 * fit.score(table) + parameters * np.log(250))
    assert fit.entropy(table) == pytest.approx(1 - stats.entropy(shares.T, base=2).mean())

    filled, lost = fit.impute(table), table["pet"].isna()
    likeliest = np.array(PETS)[(shares @ profiles.xs("pet").T.to_numpy()).argmax(axis=1)]
    assert filled["pet"].tolist() == np.where(lost, likeliest, table["pet"]).tolist()
    jp.io.save_model(fit, tmp_path / "classes")
    np.testing.assert_array_equal(
        jp.io.load_model(tmp_path / "classes").predict_proba(table), shares
    )
    dots = jp.plots.profiles(fit).axes[0].lines[1].get_xdata()
    np.testing.assert_allclose(dots, [profiles[1]["owns", "True"], *profiles[1]["pet"]])


def test_whole_weights_equal_repeated_rows(survey, rng):
    table, weight = survey[0][:200], rng.integers(1, 3, 200) * (np.arange(200) < 150)
    estimator = LatentClass(2, n_init=4, random_state=0)
    weighted = estimator.fit(table, sample_weight=weight).profiles()
    np.testing.assert_allclose(
        weighted, estimator.fit(table.loc[table.index.repeat(weight)]).profiles(), atol=1e-6
    )


def test_a_new_level_reads_as_missing(survey, fit):
    rows = survey[0][:20]
    with pytest.warns(UserWarning, match="'pet' holds 'newt'"):
        shares = fit.predict_proba(rows.assign(pet="newt"))
    np.testing.assert_array_equal(shares, fit.predict_proba(rows.assign(pet=None)))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([1, 2, 3, 4, 5, np.nan], "categorical"),
        (["no", "yes", " ", None], "binary"),
        (np.arange(30), "count"),
        (np.arange(18, 80), "gaussian"),
        (np.arange(30) * 1000, "gaussian"),
        (pd.Categorical(np.arange(30)), "categorical"),
        ([str(value / 7) for value in range(30)], "gaussian"),
    ],
)
def test_a_columns_kind_follows_from_its_cells(cells, kind):
    assert describe(pd.DataFrame({"a": cells}), None)[0] == [kind]


@pytest.mark.parametrize(
    ("cells", "named", "message"),
    [
        ([*np.arange(30) / 7, "n/a"], None, "'n/a' in column 'a'"),
        ([f"id{index}" for index in range(300)], None, "Drop it if it names the rows"),
        ([0, 1, 2], "binary", "too many for a binary column"),
        ([0, 1.5, 2], {"a": "count"}, "is a count, and holds 1.5"),
        ([0, 1], {"b": "count"}, "not among X's columns"),
        ([np.nan, np.nan], None, "Every cell of column 'a' is missing"),
        (pd.date_range("2020", periods=3), None, "holds dates"),
    ],
)
def test_a_bad_column_is_named(cells, named, message):
    table = pd.DataFrame({"a": cells})
    with pytest.raises(ValueError, match=message):
        encode(table, *describe(table, named))


@pytest.mark.slow
def test_the_bootstrap_test_tells_two_classes_from_one(rng):
    z = rng.random((200, 1)) < 0.5
    two, one = (rng.random((200, 5)) < chance for chance in (0.2 + 0.6 * z, 0.4))
    real, none = (
        LatentClass(2, n_init=1, tol=1e-8, random_state=0)
        .fit(x)
        .bootstrap_test(x, 39, progress=False)
        for x in (two, one)
    )
    shares = two.mean(axis=0)
    independent = np.sum(stats.bernoulli(shares).logpmf(two))
    gain = 200 * LatentClass(2, n_init=1).fit(two).score(two) - independent
    assert real.statistic == pytest.approx(2 * gain, abs=1e-3)
    assert real.p_value == 1 / 40 < 0.1 < none.p_value
    # Somewhat above the 6 that a chi-square law would give the parameters that are added.
    assert 5 < none.draws.mean() < 11


def test_flats_that_cross_are_told_apart_with_missing_cells(rng, tmp_path):
    z = rng.integers(2, size=250)
    x = 6 * rng.normal(size=(250, 1)) * rng.normal(size=(2, 8))[z] + rng.normal(size=(250, 8))
    holed = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    fit = MixtureOfFactors(2, 1, tied=False, n_init=4, random_state=0).fit(holed)
    assert adjusted_rand_score(z, fit.predict(holed)) > 0.7
    assert np.mean((fit.impute(holed) - x)[np.isnan(holed)] ** 2) < 0.1 * x.var()
    laws = zip(fit.weights_, fit.means_, fit.components_, fit.noise_variance_, strict=True)
    density = sum(
        w * stats.multivariate_normal(m, c.T @ c + np.diag(v)).pdf(x) for w, m, c, v in laws
    )
    jp.io.save_model(fit, tmp_path / "flats")
    np.testing.assert_allclose(
        jp.io.load_model(tmp_path / "flats").score_samples(x), np.log(density)
    )


@pytest.mark.parametrize("cell", [["cat", "dog"], {"cat": 1}])
def test_a_cell_of_several_answers_is_refused_by_its_column(cell):
    with pytest.raises(TypeError, match=r"Column 'pets' holds a .* several columns"):
        LatentClass().fit(pd.DataFrame({"pets": ["cat", cell, "dog"]}))
