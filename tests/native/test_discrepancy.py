import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from scipy import stats

import jaxpretrain as jp
from jaxpretrain.models.factor import discrepancy
from jaxpretrain.native import discrepancy as native

# Rows, columns and factors. The columns and factors fill one to five vectors.
SHAPES = st.sampled_from([(1, 1, 1), (3, 9, 2), (20, 20, 3), (8, 35, 5)])
pytestmark = pytest.mark.usefixtures("float64")
by_jax = jax.jit(jax.value_and_grad(discrepancy._by_rows, (1, 2, 3)))


def arguments(rng, rows, width, rank):
    return (
        rng.normal(size=(rows, width)),
        rng.normal(size=width),
        np.exp(rng.normal(size=width)),
        rng.normal(size=(width, rank)),
    )


@pytest.mark.slow
@pytest.mark.usefixtures("each_instruction_set")
@settings(max_examples=20)
@given(SHAPES, st.sampled_from([0.0, 1e-30, 1.0, 1e3]), st.integers(0, 2**31))
def test_the_value_and_gradients_are_the_jax_paths(shape, strength, seed):
    *rest, loadings = arguments(np.random.default_rng(seed), *shape)
    value, gradients = by_jax(*rest, strength * loadings)
    found = native.discrepancy(*rest, strength * loadings, gradients=True)
    for ours, expected in zip(found, (value, *gradients), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-14 + 1e-8 * np.abs(expected).max())
    assert native.discrepancy(*rest, strength * loadings, gradients=False)[0] == found[0]


def test_a_stack_in_single_precision_is_each_problem_in_double(rng):
    problems = [arguments(rng, 30, 30, 4) for _ in range(5)]
    stacked = [np.stack(arrays).astype(np.float32) for arrays in zip(*problems, strict=True)]
    found = jax.vmap(lambda *arrays: native.discrepancy(*arrays, gradients=True))(*stacked)
    for index, problem in enumerate(problems):
        value, gradients = by_jax(*problem)
        for ours, expected in zip(found, (value, *gradients), strict=True):
            np.testing.assert_allclose(ours[index], expected, atol=1e-4 * np.abs(expected).max())


def test_the_loss_and_two_derivatives_are_those_of_the_gaussian_density(rng):
    x = rng.normal(size=(12, 4)) + 1
    params = jp.FactorParams(*(rng.normal(size=shape) for shape in [(4, 2), 4, 4]))
    flat, restore = ravel_pytree(params)

    def loss(flat, x):
        moments = jp.Moments(x.mean(axis=0), (x - x.mean(axis=0)) / 12**0.5, 12)
        return discrepancy.moment_loss(restore(flat), moments)

    def dense(flat, x):
        at = restore(flat)
        return -jnp.mean(jax.scipy.stats.multivariate_normal.logpdf(x, at.mean, at.covariance()))

    assert "jaxpretrain_Discrepancy" in jax.jit(jax.grad(loss)).lower(flat, x).as_text()
    expected = -stats.multivariate_normal(params.mean, params.covariance()).logpdf(x).mean()
    np.testing.assert_allclose(loss(flat, x), expected, rtol=1e-12)
    for derive in (jax.grad, jax.hessian, lambda f: jax.jacfwd(jax.grad(f), 1)):
        ours, theirs = (jax.jit(derive(function))(flat, x) for function in (loss, dense))
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_closed_form_is_the_residual_form_at_every_rank(rng, dtype):
    kernel = functools.partial(native.discrepancy, gradients=True)
    for width, rank in [(3, 1), (16, 1), (17, 2), (50, 3), (33, 4), (21, 5), (40, 6), (70, 13)]:
        problem = arguments(rng, width, width, rank)
        # A covariance that belies the root shows which of the two was read.
        root, *rest, covariance = (a.astype(dtype) for a in (*problem, problem[0].T @ problem[0]))
        found = kernel(root * (width < 16), *rest, covariance, most_trace=np.inf)
        for ours, expected in zip(found, kernel(*problem), strict=True):
            slack = 2000 * np.finfo(dtype).eps * np.abs(expected).max()
            np.testing.assert_allclose(ours, expected, atol=slack)
