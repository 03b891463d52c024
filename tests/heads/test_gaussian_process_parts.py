"""The Gaussian process's parts, each against an independent computation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.heads.gp.kernel import Terms
from jaxpretrain.heads.gp.posterior import condition
from jaxpretrain.heads.gp.probit import tilted
from jaxpretrain.numerics import lapack

pytestmark = pytest.mark.usefixtures("float64")

TERMS, PRIOR = Terms((("columns", 3), ("other", 2))), jp.KernelPrior.default(None)
GROUPS = np.array([0, 1, 1])


def by_hand(kernel, a, b):
    w = np.asarray(kernel.ard)
    distances = (a[:, None, :3] - b[:, :3]) ** 2 @ w
    linear = (
        kernel.linear[0] * (a[:, :3] * w) @ b[:, :3].T + kernel.linear[1] * a[:, 3:] @ b[:, 3:].T
    )
    return np.asarray(
        1 + linear + kernel.rbf[0] * np.exp(-kernel.inverse_squared_length[0] * distances / 2)
    )


@pytest.mark.parametrize("inducing", [14, 6], ids=["exact", "projected"])
def test_the_posterior_and_its_leave_one_out_marginals_equal_refits(rng, inducing):
    z, y, noise = rng.normal(size=(16, 5)), rng.normal(size=(14, 2)), rng.uniform(0.1, 1, 14)
    theta, used = rng.normal(size=PRIOR._size(TERMS)), np.arange(14) < 11

    @jax.jit
    def ours(z):
        kernel = PRIOR._kernels(TERMS, z, GROUPS, None)[0](theta)
        posterior, left_out = condition(TERMS, kernel, z[:14], used, y, noise, inducing)
        gram = TERMS.between(z[14:], z[:inducing])(kernel)
        return kernel, left_out, posterior.at(gram, TERMS.diagonal(kernel, z[14:]))

    kernel, left_out, new = ours(z)
    assert kernel.ard[1] == kernel.ard[2] == pytest.approx(1 - kernel.ard[0])
    full, basis = by_hand(kernel, z, z), min(inducing, 11)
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


@pytest.mark.slow
def test_the_loss_is_the_negative_log_posterior(key, rng):
    z, y, weight = rng.normal(size=(12, 5)), rng.lognormal(size=12), rng.uniform(0.5, 2, 12)
    head = jp.GaussianProcess(groups=GROUPS, blocks=TERMS.blocks)
    data = jp.Batch((jnp.asarray(z), jnp.asarray(y)), jnp.asarray(weight))

    def by_scipy(theta):
        fit = head.conditioned(theta[None], data, draws=False).processes
        kernel, curvature = (
            jax.tree.map(lambda a: a[0, 0], fit.kernels),
            fit.likelihood.curvature[0],
        )
        t = (y - y.min()) / np.ptp(y)
        warped = np.log1p(t * np.expm1(curvature)) / curvature
        unit = np.sqrt(warped.var() + 1e-3)
        jacobian = np.expm1(curvature) / curvature / (1 + t * np.expm1(curvature)) / unit
        covariance = by_hand(kernel, z, z) + np.diag(kernel.noise * weight.mean() / weight)
        density = stats.multivariate_normal(cov=covariance).logpdf((warped - warped.mean()) / unit)
        return -density - np.log(jacobian).sum() - stats.norm.logpdf(theta).sum()

    thetas, loss = 0.5 * rng.normal(size=(2, PRIOR._size(TERMS))), jax.jit(head.loss)
    first, second = (weight.sum() * loss(theta[None], data) - by_scipy(theta) for theta in thetas)
    assert first == pytest.approx(float(second), abs=1e-6)


def test_expectation_propagation_gives_the_probits_marginal_likelihood(rng):
    z, y = rng.normal(size=(6, 5)), np.array([0.0, 1, 1, 0, 1, 1])
    head = jp.GaussianProcess(2, GROUPS, blocks=TERMS.blocks)
    data, prior = jp.Batch((jnp.asarray(z), jnp.asarray(y)), jnp.ones(6)), head._prior
    for theta in 0.7 * rng.normal(size=(3, prior._size(TERMS))):
        kernel, signs = prior._kernels(TERMS, z, GROUPS, None)[0](theta), 2 * y - 1
        covariance = (by_hand(kernel, z, z) + (1 + kernel.noise) * np.eye(6)) * np.outer(
            signs, signs
        )
        orthant = stats.multivariate_normal(cov=covariance, seed=0).logcdf(np.zeros(6))
        ours = theta @ theta / 2 - 6 * jax.jit(head.loss)(theta[None], data)
        assert ours == pytest.approx(orthant, abs=0.1)


@pytest.mark.parametrize("factor", [lapack.cholesky, lapack.whitener])
def test_cholesky_factors_have_the_derivatives_of_finite_differences(factor, rng):
    root = rng.normal(size=(4, 6))
    check_grads(jax.jit(lambda root: factor(root @ root.T)), (root,), order=2)


@given(st.floats(-4, 3), st.floats(-2, 2))
def test_two_classes_tilt_as_a_probit_does(lead, shift):
    _, gradient, curvature = jax.jit(tilted)(
        np.array([[lead + shift, shift]]), np.array([[1.0, 0.0]])
    )
    gap = lead / 2**0.5
    hazard = stats.norm.pdf(gap) / stats.norm.cdf(gap)
    np.testing.assert_allclose(gradient[0], np.array([hazard, -hazard]) / 2**0.5, atol=0.02)
    np.testing.assert_allclose(curvature, hazard * (gap + hazard), atol=0.04)
