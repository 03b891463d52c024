"""The Gaussian process's parts, each against an independent computation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxpretrain.heads.process.kernel import Terms
from jaxpretrain.heads.process.posterior import conditioner
from jaxpretrain.heads.process.prior import FOR_VALUES, Family
from jaxpretrain.heads.process.probit import tilt
from jaxpretrain.heads.process.sampling import Evidence, langevin
from jaxpretrain.heads.process.values import Values

pytestmark = pytest.mark.usefixtures("float64")

FAMILY = Family(Terms((("columns", 3), ("other", 2))), FOR_VALUES)
GROUPS = np.array([0, 1, 1])


def by_hand(kernel, a, b):
    w = np.asarray(kernel.relevance)
    distances = (a[:, None, :3] - b[:, :3]) ** 2 @ w
    linear = (
        kernel.linear[0] * (a[:, :3] * w) @ b[:, :3].T + kernel.linear[1] * a[:, 3:] @ b[:, 3:].T
    )
    return np.asarray(
        1 + linear + kernel.gaussian[0] * np.exp(-kernel.sharpness[0] * distances / 2)
    )


@pytest.mark.parametrize("anchors", [14, 6], ids=["exact", "projected"])
def test_the_posterior_and_its_left_out_beliefs_equal_refits(rng, anchors):
    z, y, noise = rng.normal(size=(16, 5)), rng.normal(size=(14, 2)), rng.uniform(0.1, 1, 14)
    settings, used = rng.normal(size=FAMILY.size), np.arange(14) < 11

    @jax.jit
    def ours(z):
        kernel = FAMILY.kernels(z, GROUPS)[0](settings)
        posterior, left_out = conditioner(FAMILY.terms, kernel, z[:14], used, anchors)(y, noise)
        gram = FAMILY.terms.between(z[14:], z[:anchors])(kernel)
        return kernel, left_out, posterior.at(gram, FAMILY.terms.diagonal(kernel, z[14:]))

    kernel, left_out, new = ours(z)
    assert kernel.relevance[1] == kernel.relevance[2] == pytest.approx(1 - kernel.relevance[0])
    full, basis = by_hand(kernel, z, z), min(anchors, 11)
    gram = full[:, :basis] @ np.linalg.solve(full[:basis, :basis], full[:basis])
    np.fill_diagonal(gram, full.diagonal())
    for row, mean, variance in [
        *zip(range(11), *left_out, strict=False),
        (14, new[0][0], new[1][0]),
    ]:
        rest = np.setdiff1d(np.arange(11), row)
        pull = np.linalg.solve(gram[np.ix_(rest, rest)] + np.diag(noise[rest]), gram[rest, row])
        np.testing.assert_allclose(mean, pull @ y[rest], atol=1e-6)
        np.testing.assert_allclose(variance, gram[row, row] - pull @ gram[rest, row], atol=2e-3)


def test_the_evidence_has_the_slope_of_the_labels_density(rng):
    z, y, weight = rng.normal(size=(12, 5)), rng.lognormal(size=(12, 1)), rng.uniform(0.5, 2, 12)
    likelihood, sites = jax.jit(Values.of)(y, weight)
    sites, kernel_of = sites._replace(extra=jnp.zeros(12)), FAMILY.kernels(z, GROUPS)[0]

    @jax.jit
    def parts(settings):
        def bent(places):
            return likelihood.tuned(settings[0]).observe(sites._replace(labels=places))[0][:, 0]

        return kernel_of(settings), *jax.jvp(bent, (sites.labels,), (jnp.ones((12, 1)),))

    def surprise(settings):
        kernel, values, slopes = jax.device_get(parts(settings))
        covariance = by_hand(kernel, z, z) + np.diag(kernel.noise / weight)
        return -stats.multivariate_normal(cov=covariance).logpdf(values) - np.log(slopes).sum()

    settings, evidence = rng.normal(size=FAMILY.size), Evidence(FAMILY, kernel_of, likelihood, z)
    slope = jax.jit(lambda s: evidence.slope(s, FAMILY.terms.between(z, z), sites)[0])(settings)
    steps = 1e-5 * np.eye(FAMILY.size)
    expected = [(surprise(settings + step) - surprise(settings - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(slope, expected, atol=1e-5)


@given(st.floats(-4, 3), st.floats(-2, 2))
def test_two_classes_tilt_as_a_probit_does(lead, shift):
    slope, curvature = jax.jit(tilt)(np.array([[lead + shift, shift]]), np.array([[1.0, 0.0]]))
    gap = lead / 2**0.5
    hazard = stats.norm.pdf(gap) / stats.norm.cdf(gap)
    np.testing.assert_allclose(slope[0], np.array([hazard, -hazard]) / 2**0.5, atol=0.02)
    np.testing.assert_allclose(curvature, hazard * (gap + hazard), atol=0.04)


def test_langevin_steps_draw_from_a_badly_scaled_normal(key):
    deviations, optimizer = np.geomspace(0.01, 1, 5), langevin(key)

    def step(state, _):
        update, memory = optimizer.update((state[0] - 0.1) / deviations**2, state[1])
        return (state[0] + update, memory), state[0]

    path = jax.lax.scan(step, (jnp.zeros(5), optimizer.init(jnp.zeros(5))), length=4000)[1][100:]
    np.testing.assert_allclose((path.mean(0) - 0.1) / deviations, 0, atol=0.1)
    np.testing.assert_allclose(path.std(0) / deviations, 1, atol=0.15)
