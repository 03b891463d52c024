import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from sklearn import datasets, decomposition, mixture

import jaxpretrain as jp
from jaxpretrain.sklearn import FactorAnalysis, GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def survey(rng):
    """Nine columns, in three groups that each follow one of three correlated factors."""
    z = rng.multivariate_normal(np.zeros(3), 0.6 * np.eye(3) + 0.4, 1000)
    return np.repeat(z, 3, axis=1) + 0.5 * rng.normal(size=(1000, 9)) + 5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_from_the_same_start_everything_matches_scikit_learn(blobs, kind):
    x = blobs[0]
    precisions = {
        "full": np.tile(np.eye(3), (3, 1, 1)),
        "tied": np.eye(3),
        "diag": np.ones((3, 3)),
        "spherical": np.ones(3),
    }
    settings = {
        "covariance_type": kind,
        "means_init": x[:3],
        "weights_init": [0.2, 0.3, 0.5],
        "precisions_init": 2 * precisions[kind],
        "reg_covar": 0.01,
    }
    ours, theirs = (
        GaussianMixture(3, **settings).fit(x),
        mixture.GaussianMixture(3, **settings).fit(x),
    )
    for name in (name for name in vars(theirs) if name.endswith("_")):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name
        )
    for name in ("score_samples", "predict_proba", "predict", "score", "bic", "aic"):
        np.testing.assert_allclose(
            getattr(ours, name)(x), getattr(theirs, name)(x), atol=1e-9, err_msg=name
        )
    np.testing.assert_allclose(ours.sample(20_000)[0].mean(0), x.mean(0), atol=0.1)


def test_carrying_on_refuses_another_model(blobs):
    x = blobs[0]
    for change in ({"n_components": 2}, {"covariance_type": "diag"}):
        changed = GaussianMixture(3, warm_start=True).fit(x).set_params(**change)
        for method in (changed.fit, changed.partial_fit):
            with pytest.raises(ValueError, match="carries on from 3 components with full"):
                method(x)
    with pytest.raises(ValueError, match="carries on from 1 factors"):
        FactorAnalysis(1, noise="isotropic").fit(x).set_params(n_components=2).partial_fit(x)


def test_warm_starts_continue(blobs):
    settings = {"init_params": "random", "random_state": 0, "tol": 0}
    stepwise = (
        GaussianMixture(3, warm_start=True, max_iter=2, **settings).fit(blobs[0]).fit(blobs[0])
    )
    np.testing.assert_allclose(
        stepwise.means_, GaussianMixture(3, max_iter=4, **settings).fit(blobs[0]).means_
    )


@pytest.mark.filterwarnings("ignore::jaxpretrain.BoundaryWarning")
@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
def test_factor_analysis_reaches_scikit_learns_likelihood(load):
    x = load().data
    ours = FactorAnalysis(3).fit(x)
    assert ours.score(x) >= decomposition.FactorAnalysis(3).fit(x).score(x)
    assert ours.loglike_[-1] == pytest.approx(len(x) * ours.score(x))


def test_factor_analysis_matches_scikit_learn_where_that_converges(survey):
    ours = FactorAnalysis(3).fit(survey)
    theirs = decomposition.FactorAnalysis(3, tol=1e-10, svd_method="lapack").fit(survey)
    signs = np.sign(np.sum(ours.components_ * theirs.components_, axis=1))
    np.testing.assert_allclose(ours.transform(survey) * signs, theirs.transform(survey), atol=2e-3)
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), atol=2e-3)
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


@pytest.mark.parametrize("rotation", ["varimax", "quartimax", "promax"])
def test_rotations_find_the_groups_and_keep_the_model(survey, rotation):
    plain, turned = FactorAnalysis(3).fit(survey), FactorAnalysis(3, rotation=rotation).fit(survey)
    np.testing.assert_allclose(turned.score_samples(survey), plain.score_samples(survey))
    np.testing.assert_allclose(turned.get_covariance(), plain.get_covariance())
    np.testing.assert_allclose(
        turned.transform(survey) @ turned.components_,
        plain.transform(survey) @ plain.components_,
        atol=1e-9,
    )
    if rotation == "promax":
        np.testing.assert_allclose(
            np.sort(np.abs(turned.components_), 0), [[0] * 9] * 2 + [[1] * 9], atol=0.1
        )
        np.testing.assert_allclose(
            np.abs(turned.factor_correlation_), 0.6 * np.eye(3) + 0.4, atol=0.07
        )
    else:
        theirs = decomposition.FactorAnalysis(3, tol=1e-10, rotation=rotation).fit(survey)
        assert cdist(np.abs(turned.components_), np.abs(theirs.components_)).min(1).max() < 0.02


def test_hard_input_2_float64_far_from_zero(rng):
    x = rng.normal(size=(500, 3)) * [3, 1, 0.5]
    expected = FactorAnalysis(1).fit(x).get_covariance()
    for moved in (x + 1.7e9, (x + 1e4).astype(np.float32)):
        np.testing.assert_allclose(
            FactorAnalysis(1).fit(moved).get_covariance(), expected, atol=2e-3
        )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hard_input_3_floors_follow_the_scale(rng, dtype):
    x = rng.normal(size=(30, 50)).astype(dtype)
    with pytest.warns(jp.BoundaryWarning, match=r"Components \[0, 1\] collapsed"):
        fits = [GaussianMixture(2, random_state=0).fit(scale * x) for scale in (128, 1 / 128)]
    least = [np.linalg.eigvalsh(fit.covariances_).min() for fit in fits]
    assert least[1] > 0
    assert least[0] / least[1] == pytest.approx(128**4, rel=0.05)


def test_hard_inputs_6_and_9(rng):
    fit = GaussianMixture().fit([[0], [1], [10]], sample_weight=[3, 1, 0])
    np.testing.assert_allclose([fit.means_.item(), fit.covariances_.item()], [0.25, 0.1875])
    white = np.linalg.qr(np.c_[np.ones(100), rng.normal(size=(100, 3))])[0][:, 1:] * 10
    x = white @ np.linalg.cholesky([[1, 0.8, 0.7], [0.8, 1, 0.4], [0.7, 0.4, 1]]).T
    with pytest.warns(jp.BoundaryWarning, match="Heywood case. in column 0. The"):
        np.testing.assert_allclose(
            FactorAnalysis(1).fit(x).noise_variance_, [0, 0.36, 0.51], atol=1e-3
        )


def test_whole_weights_equal_repeated_rows_from_the_default_start(rng, blobs):
    weight = rng.integers(0, 4, 300)
    weighted = GaussianMixture(3, random_state=0).fit(blobs[0], sample_weight=weight)
    repeated = GaussianMixture(3, random_state=0).fit(
        rng.permutation(np.repeat(blobs[0], weight, 0))
    )
    np.testing.assert_allclose(weighted.covariances_, repeated.covariances_)


def test_missing_cells_in_the_estimators(rng, survey):
    holed = np.where(rng.random(survey.shape) < 0.3, np.nan, survey)
    seen = ~np.isnan(holed[0])
    for fit in (FactorAnalysis(3).fit(holed), GaussianMixture().fit(holed)):
        mean, covariance = (
            (fit.mean_, fit.get_covariance())
            if hasattr(fit, "mean_")
            else (fit.means_[0], fit.covariances_[0])
        )
        marginal = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
        assert fit.score_samples(holed)[0] == pytest.approx(marginal.logpdf(holed[0, seen]))
        np.testing.assert_allclose(covariance, np.cov(survey.T), atol=0.12)
        assert np.std(fit.impute(holed) - survey) < 0.7 * np.std(
            np.nan_to_num(holed, nan=5) - survey
        )


def test_partial_fit_and_batches_equal_fit(survey):
    whole, online = FactorAnalysis(3).fit(survey), FactorAnalysis(3)
    for part in np.array_split(survey, 5):
        online.partial_fit(part)
    for other in (online, FactorAnalysis(3).fit(iter(np.array_split(survey, 5)))):
        np.testing.assert_allclose(other.get_covariance(), whole.get_covariance(), atol=1e-6)


@pytest.mark.parametrize(
    "estimator", [FactorAnalysis(3), GaussianMixture(2, covariance_type="diag", random_state=0)]
)
@pytest.mark.as_users
def test_online_em_closes_the_gap_to_the_full_fit(rng, survey, estimator):
    x = np.r_[survey[:40], np.where(rng.random((960, 9)) < 0.2, np.nan, survey[40:])]
    best = estimator.fit(x).score(x)
    first = estimator.fit(x[:40]).score(x)
    for part in np.array_split(x[40:], 20):
        estimator.partial_fit(part)
    assert best - estimator.score(x) < (best - first) / 4


@pytest.mark.filterwarnings("ignore::jaxpretrain.BoundaryWarning")
@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_the_rank_is_chosen_and_the_curve_returned(survey, criterion):
    fit = FactorAnalysis([2, 3, 4], noise="isotropic", criterion=criterion).fit(survey)
    # Held-out likelihood barely minds one factor too many.
    assert fit.n_components_ in ([3] if criterion == "bic" else [3, 4])
    assert fit.selection_[criterion][1] == pytest.approx(
        fit.bic(survey) if criterion == "bic" else -fit.score(survey), rel=5e-3
    )


def test_bic_finds_k_and_skips_a_spike(key, rng):
    x = np.r_[rng.normal(size=(100, 4)), rng.normal(size=(100, 4)) + 6, [[-4.0] * 4]]
    models = [jp.Mixture(k, "spherical", "learned") for k in (1, 2, 3)]
    chosen = jp.select(key, models, x, progress=False)
    assert chosen.scores.argmin() == 2
    assert chosen.model.components == 2


def test_the_default_start_finds_every_centre():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        centres = rng.normal(size=(20, 50))
        centres *= 8 / pdist(centres).min()
        x = centres[rng.integers(20, size=4000)] + rng.normal(size=(4000, 50))
        fit = GaussianMixture(20, covariance_type="spherical", random_state=seed).fit(x)
        assert cdist(centres, fit.means_).min(1).max() < 1.5


@pytest.mark.parametrize(
    ("kind", "covariances"),
    [("full", [[[4, 2], [2, 1]], [[4, 2], [2, 1]]]), ("diag", [[4, 1], [4, 1]])],
)
def test_hard_input_31_attributes_set_by_hand(blobs, kind, covariances):
    unfitted = GaussianMixture(2, covariance_type=kind, random_state=0)
    edited = GaussianMixture(3, covariance_type=kind, random_state=0).fit(blobs[0])
    for estimator in (unfitted, edited):
        estimator.weights_, estimator.means_ = [0.8, 0.2], [[0, 0], [50, 9]]
        estimator.covariances_ = covariances
        x, z = estimator.sample(4000)
        assert z.mean() == pytest.approx(0.2, abs=0.02)
        np.testing.assert_allclose(x[z == 1].mean(axis=0), [50, 9], atol=0.25)
        expected = covariances[0] if kind == "full" else np.diag(covariances[0])
        np.testing.assert_allclose(np.cov(x[z == 0].T), expected, atol=0.3)
    assert unfitted.predict([[0, 0], [50, 9]]).tolist() == [0, 1]
    edited.covariances_ = -np.array(covariances)
    with pytest.raises(ValueError, match="covariances_ must"):
        edited.sample()


def test_a_factor_model_set_by_hand_scores_rows(survey):
    estimator = FactorAnalysis()
    estimator.components_, estimator.mean_ = np.ones((1, 9)), np.full(9, 5)
    estimator.noise_variance_ = np.ones(9)
    expected = stats.multivariate_normal(estimator.mean_, 1 + np.eye(9)).logpdf(survey)
    np.testing.assert_allclose(estimator.score_samples(survey), expected)


def test_with_more_columns_than_rows_each_covariance_is_its_rows_plus_the_floor(rng):
    cluster = np.arange(40) % 2
    x = 3 * rng.normal(size=(2, 256))[cluster] + rng.normal(size=(40, 256))
    with pytest.warns(jp.BoundaryWarning, match=r"Components \[0, 1\] collapsed"):
        fit = GaussianMixture(2, random_state=0).fit(x)
    first = fit.predict(x)[0]
    np.testing.assert_allclose(fit.covariances_[first], np.cov(x[::2].T, ddof=0), atol=1e-7)
    scaled = fit.covariances_[first] / np.outer(x.std(axis=0), x.std(axis=0))
    np.testing.assert_allclose(np.linalg.eigvalsh(scaled)[: 256 - 19], 1e-10, rtol=1e-2)
