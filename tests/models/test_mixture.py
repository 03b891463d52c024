import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.spatial.distance import cdist, pdist

import jaxpretrain as jp
from jaxpretrain.core.em import em_step, expectation

KINDS = ["identity", "spherical", "diagonal", "tied", "full"]
seeds = st.integers(0, 2**31)


def learned(components, kind, **settings):
    return jp.Mixture(components, kind, "learned", **settings)


def scipy_joint(params, x):
    covariances, seen = np.asarray(params.covariances(), float), ~np.isnan(x)
    return [
        np.log(weight)
        + stats.multivariate_normal(mean[seen], cov[np.ix_(seen, seen)]).logpdf(x[seen])
        for weight, mean, cov in zip(
            params.weights, np.asarray(params.means), covariances, strict=True
        )
    ]


def test_known_answer():
    params, x = jp.MixtureParams(jnp.array([[0.0, 0], [3, 4]])), jnp.array([1.0, 2])
    assert jp.Mixture(2).log_prob(params, x) == pytest.approx(-4.829611, abs=2e-6)
    np.testing.assert_allclose(jp.Mixture(2).encode(params, x), [0.817574, 0.182426], atol=1e-6)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_em_climbs_scipys_likelihood_to_a_stationary_point(key, rng, blobs, kind, missing):
    x, model = blobs[0], learned(3, kind, missing=missing, start="random")
    if missing:
        x[:, 1:][rng.random((300, 2)) < 0.3] = np.nan
    data = jp.Batch(jnp.asarray(x), jnp.asarray(rng.uniform(0.5, 2, 300)))

    @jax.jit
    def climb(data):
        def step(params, _):
            return em_step(model, params, data), model.expect(params, data).log_likelihood

        params, totals = jax.lax.scan(step, model.init(key, data), length=600)
        return (
            params,
            totals,
            model.log_probs(params, data.rows),
            jax.grad(model.loss)(params, data),
        )

    params, totals, densities, gradient = climb(data)
    expected = [special.logsumexp(scipy_joint(params, row)) for row in x[:15]]
    np.testing.assert_allclose(densities[:15], expected)
    assert totals[-1] == pytest.approx(float(data.weight @ densities))
    assert np.diff(totals).min() > -1e-9
    assert max(np.abs(leaf).max() for leaf in jax.tree.leaves(gradient)) < 1e-5


def test_imputation_and_samples_follow_the_covariances(key):
    covariances = np.array([[[1, 0.8], [0.8, 1]], [[4, -1], [-1, 1]]])
    whiteners = jnp.asarray(np.linalg.cholesky(np.linalg.inv(covariances)))
    params = jp.MixtureParams(
        jnp.array([[0.0, 0], [3, 3]]), jnp.log(jnp.array([3.0, 7])), None, whiteners
    )
    model = learned(2, "full")
    x, z = map(np.asarray, model.sample(key, params, 50_000))
    assert z.mean() == pytest.approx(0.7, abs=0.01)
    np.testing.assert_allclose([np.cov(x[z == k].T) for k in (0, 1)], covariances, atol=0.1)
    row = np.array([1.0, np.nan])
    expected = special.softmax(scipy_joint(params, row)) @ [0.8, 3.5]
    np.testing.assert_allclose(model.impute(params, row[None]), [[1, expected]], rtol=1e-5)


@pytest.mark.parametrize("kind", ["identity", "diagonal"])
def test_float32_holds_at_the_papers_separation(key, rng, kind):
    centres = rng.normal(size=(5, 20))
    centres *= 100 * np.sqrt(20 * np.log(5)) / pdist(centres).min()
    cluster = np.arange(2000) % 5
    x = (centres[cluster] + rng.normal(size=(2000, 20))).astype(np.float32)
    fit = jp.solve(key, jp.Mixture(5, kind), x).check()
    order = cdist(centres, fit.params.means).argmin(1)
    np.testing.assert_allclose(
        fit.params.means[order], [x[cluster == k].mean(0, float) for k in range(5)], atol=1e-3
    )
    expected = np.mean(
        [special.logsumexp(scipy_joint(fit.params, row.astype(float))) for row in x[:20]]
    )
    assert jp.Mixture(5, kind).log_probs(fit.params, x[:20]).mean() == pytest.approx(
        expected, abs=1e-3
    )
    if kind == "diagonal":
        np.testing.assert_allclose(
            fit.params.variances[order[0]], x[cluster == 0].var(0, float), rtol=1e-3
        )


def test_the_default_start_finds_every_centre(key):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        centres = rng.normal(size=(20, 50))
        centres *= 8 / pdist(centres).min()
        x = centres[rng.integers(20, size=4000)] + rng.normal(size=(4000, 50))
        assert cdist(centres, jp.solve(key, jp.Mixture(20), x).params.means).min(1).max() < 1.5


@pytest.mark.usefixtures("float64")
@given(seeds, st.floats(-1e4, 1e4), st.floats(0, 3))
def test_the_fit_follows_shifts_scales_and_row_order(blobs, key, seed, shift, spread):
    rng, model, x = np.random.default_rng(seed), learned(3, "full"), blobs[0]
    scale = 10 ** rng.uniform(-spread, spread, 3)
    changed = jp.solve(key, model, rng.permutation((x + shift) * scale))
    assert changed.loss - np.log(scale).sum() == pytest.approx(
        float(jp.solve(key, model, x).loss), abs=1e-6
    )


@pytest.mark.usefixtures("float64")
@given(seeds)
def test_whole_weights_equal_repeated_rows(blobs, key, seed):
    weight = np.random.default_rng(seed).permutation(np.tile([0, 1, 1, 2], 75))
    weighted = jp.solve(key, learned(3, "full"), blobs[0], weight=weight)
    repeated = jp.solve(
        key, learned(3, "full"), np.repeat(blobs[0], weight, 0), weight=np.ones(300)
    )
    assert weighted.loss == pytest.approx(float(repeated.loss), abs=1e-9)


@pytest.mark.parametrize(
    ("kind", "width", "gap"), [("full", 100, 1), ("full", 4, 1e7), ("tied", 4, 1e7)]
)
@pytest.mark.usefixtures("float64")
def test_wide_or_distant_clusters_get_their_own_rows_covariances(rng, kind, width, gap):
    centres = gap * rng.normal(size=(2, width))
    x = centres[np.arange(900) % 2] + rng.normal(size=(900, width))
    model, data = jp.Mixture(2, kind, floor=1e-20), jp.Batch(jnp.array(x), jnp.ones(900))
    start = jp.MixtureParams(centres, whiteners=np.stack([np.eye(width)] * (1 + (kind == "full"))))
    params = jax.jit(em_step)(model, start, data)
    expected = np.array([np.cov(x[index::2].T, bias=True) for index in (0, 1)])
    expected = [expected.mean(axis=0)] * 2 if kind == "tied" else expected
    np.testing.assert_allclose(params.covariances(), expected, atol=1e-6)
    density = sum(stats.multivariate_normal(centre).pdf(x) for centre in centres) / 2
    total = jax.jit(expectation)(model, start, data).log_likelihood
    assert total / data.count == pytest.approx(np.log(density).mean())


def test_hard_input_1_variances_far_from_zero(key, rng):
    x = (rng.normal(size=(200, 2)) + 8 * (np.arange(200) >= 100)[:, None] + 3e4).astype(np.float32)
    params = jp.solve(key, learned(2, "diagonal"), x).check().params
    expected = [x[:100].var(0, float), x[100:].var(0, float)]
    np.testing.assert_allclose(
        params.variances[jnp.argsort(params.means[:, 0])], expected, rtol=1e-3
    )


def test_hard_input_3_more_columns_than_rows(key, rng):
    with pytest.warns(jp.BoundaryWarning):
        fit = jp.solve(key, learned(2, "full"), 100 * rng.normal(size=(30, 50))).check()
    assert np.linalg.eigvalsh(np.asarray(fit.params.covariances(), float)).min() > 1e-3


def test_hard_input_4_a_collapse_is_reported(key, rng):
    x = np.r_[rng.normal(size=60), np.full(20, 12.0)][:, None]
    fit = jp.solve(key, learned(2, "diagonal"), x)
    order = jnp.argsort(fit.params.means[:, 0])
    np.testing.assert_allclose(fit.params.weights[order], [0.75, 0.25], atol=1e-5)
    assert fit.boundary[order].tolist() == [False, True]


def test_hard_input_5_everything_comes_from_the_best_finite_restart(key, rng):
    class Fragile(jp.Mixture):
        def init(self, key, data):
            params = super().init(key, data)
            return params.replace(means=jnp.where(jax.random.bernoulli(key), jnp.nan, params.means))

    model, x = Fragile(4, "spherical", "learned", start="random"), rng.normal(size=(200, 3))
    best = jp.solve(key, model, x, jp.Restarts(jp.EM(), 8))
    runs = jax.vmap(lambda key: jp.solve(key, model, x, jp.EM()))(jax.random.split(key, 8))
    assert 0 < np.isnan(runs.loss).sum() < 7
    assert np.nanmax(runs.loss) > best.loss + 1e-4
    winner = jax.tree.map(lambda leaf: leaf[np.nanargmin(runs.loss)], runs)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), best, winner)


def test_hard_input_6_weights(key):
    x = np.array([[0.0], [1], [10]])
    params = jp.solve(key, learned(1, "diagonal"), x, weight=[3, 1, 0]).check().params
    np.testing.assert_allclose(
        [params.means[0, 0], params.variances[0, 0]], [0.25, 0.1875], rtol=1e-5
    )
    with pytest.raises(ValueError, match=r"weight must have shape \(3,\)"):
        jp.solve(key, learned(1, "diagonal"), x, weight=[3, 1])


@pytest.mark.parametrize("angle", [0.0, 0.7])
def test_hard_input_7_two_bands(key, angle):
    model, turn = (
        learned(2, "full"),
        np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]),
    )
    for seed in range(10):
        rng = np.random.default_rng(seed)
        band = rng.integers(2, size=400)
        x = np.c_[10 * rng.normal(size=400), 2 * band - 1 + 0.2 * rng.normal(size=400)] @ turn
        found = model.transform(jp.solve(key, model, x).params, x).argmax(1)
        assert np.sum(found == band) in (0, 400)
