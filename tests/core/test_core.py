import contextlib
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from threadpoolctl import threadpool_info, threadpool_limits

import jaxpretrain as jp
from jaxpretrain.core.data import as_data
from jaxpretrain.core.floats import unless
from jaxpretrain.numerics import lapack, thin
from jaxpretrain.numerics.linalg import project_spectral, top_singular
from jaxpretrain.runtime.threads import one_blas_thread

seeds = st.integers(0, 2**31)


def test_import_loads_no_edge_library_and_changes_no_setting():
    script = (
        "import sys, jaxpretrain as jp; assert 'jax' not in sys.modules\n"
        "import jax; before = dict(jax.config.values); jp.TwoPhase, jp.sweep, jp.problems\n"
        "assert all(jax.config.values[name] == value for name, value in before.items())\n"
        "assert not {'pandas', 'sklearn', 'matplotlib', 'flax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_whole_number_field_must_be_static():
    with pytest.raises(TypeError, match=r"Mine\.rank .* jp\.static"):

        class Mine(jp.Model):
            rank: int


def test_structs_pickle_and_keep_static_fields_out_of_the_leaves():
    learner = jp.TwoPhase(jp.Factor(3, bound=2), jp.Linear(ridge=0.5))
    assert pickle.loads(pickle.dumps(learner)) == learner
    assert jax.tree.leaves(learner) == [2.0, 0.5]


_top = jax.jit(top_singular, static_argnums=1)


@given(seeds, st.floats(0.0, 3.0))
def test_top_singular_is_right_at_any_signal(seed, signal):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(200, 40)) / 200**0.5
    matrix[:, :3] *= np.sqrt(1 + signal**2 * np.array([9, 2, 1]))
    values, vectors = _top(jnp.asarray(matrix), 3)
    expected = np.linalg.svd(matrix, compute_uv=False)[:3]
    np.testing.assert_allclose(values, expected, rtol=1e-4)
    np.testing.assert_allclose(matrix.T @ matrix @ vectors, vectors * expected**2, atol=2e-3)


@pytest.mark.parametrize("shape", [(100, 51), (34, 60), (50, 5), (4, 40), (3, 3)])
def test_an_accelerators_thin_decompositions_are_lapacks(rng, shape):
    stack = rng.normal(size=(5, *shape)) * np.array([1, 1e-25, 1e25, 0, 1])[:, None, None]
    stack[4, :, 1] = 0
    stack = stack.astype(np.float32)
    basis, upper = jax.jit(jax.vmap(thin.qr))(stack)
    left, values, right = map(np.asarray, jax.jit(jax.vmap(thin.svd))(stack))
    size = np.maximum(np.abs(stack).max((1, 2), keepdims=True), 1e-30)
    np.testing.assert_allclose(basis, np.linalg.qr(stack)[0], atol=1e-5)
    np.testing.assert_allclose(upper / size, np.linalg.qr(stack)[1] / size, atol=1e-5)
    np.testing.assert_allclose((left * values[:, None]) @ right / size, stack / size, atol=1e-5)
    for square in (left.mT @ left, right @ right.mT):
        np.testing.assert_allclose(square - np.eye(min(shape)), 0, atol=1e-5)


def test_overlapping_limits_on_blas_threads_leave_none_behind():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = contextlib.ExitStack(), contextlib.ExitStack()
    with threadpool_limits(2, "blas"):
        first.enter_context(one_blas_thread())
        second.enter_context(one_blas_thread())
        first.close()
        assert 1 in threads()
        second.close()
        assert threads() == {2}


def test_a_fallback_runs_only_when_some_lane_needs_it():
    calls = []

    def recompute(operand):
        jax.debug.callback(lambda: calls.append(1))
        return -operand

    run = jax.jit(jax.vmap(lambda good, x: unless(good, x, recompute, x)))
    assert run(jnp.array([True, True]), jnp.ones(2)).tolist() == [1, 1]
    assert not calls
    assert run(jnp.array([True, False]), jnp.ones(2)).tolist() == [1, -1]


@pytest.mark.usefixtures("float64")
def test_decompositions_have_the_right_derivatives(rng):
    square, tall = rng.normal(size=(2, 3, 3)) + 3 * np.eye(3), rng.normal(size=(5, 3))
    check_grads(lapack.inverse, (square,), order=2)
    check_grads(lapack.log_determinant, (square,), order=2)
    check_grads(lapack.qr, (tall,), order=2)
    tied = 3 * np.linalg.qr(tall)[0]
    check_grads(project_spectral, (tied, 2.0), order=1, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_no_batch_of_matrices_reaches_lapack_on_a_cpu(key):
    # Such batches deadlock jaxlib's thread pool; see numerics/lapack.py.
    def objective(x):
        factor = jp.TwoPhase(jp.Factor(2, "diagonal"), jp.Linear()).fit(key, x, x, x[:, 0])
        return factor.predict(x).sum() + jp.solve(key, jp.Mixture(2, "full"), x).loss

    traced = jax.jit(jax.vmap(jax.grad(objective))).trace(jnp.ones((7, 30, 4)))
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    calls = [line for line in text.splitlines() if "custom_call @lapack" in line]
    assert calls
    assert not [line for line in calls if ": (tensor<7x" in line]


@given(seeds, st.integers(1, 39))
def test_merged_moments_equal_numpys(seed, cut):
    rng = np.random.default_rng(seed)
    x, weight = rng.normal(size=(40, 3)) + 100, rng.uniform(0.1, 2, 40)
    first = np.arange(40) < cut
    merged = as_data(x, weight * first).moments().merge(as_data(x, weight * ~first).moments())
    np.testing.assert_allclose(merged.mean, np.average(x, 0, weight), rtol=1e-6)
    covariance = np.cov(x.T, aweights=weight, bias=True)
    np.testing.assert_allclose(merged.root.T @ merged.root, covariance, atol=1e-4)


@pytest.mark.usefixtures("float64")
def test_many_rows_taken_in_chunks_have_numpys_moments_and_gradient(rng):
    x, weight = rng.normal(size=(9001, 70)) + 100, rng.uniform(0, 2, 9001)
    mean, covariance = np.average(x, 0, weight), np.cov(x.T, aweights=weight, bias=True)
    moments = jax.jit(jp.Batch.moments)(as_data(x, weight))
    np.testing.assert_allclose(moments.mean, mean)
    np.testing.assert_allclose(moments.root.T @ moments.root, covariance, atol=1e-10)

    def spread(x):
        return as_data(x, weight).variance().sum()

    assert "scan" in str(jax.make_jaxpr(spread)(x))
    assert jax.jit(spread)(x) == pytest.approx(np.trace(covariance))
    slope = 2 * weight[:, None] * (x - mean) / weight.sum()
    np.testing.assert_allclose(jax.jit(jax.grad(spread))(x), slope, atol=1e-12)
    params = jp.MixtureParams(jnp.array([mean]))
    loss = jax.jit(jp.Mixture(1).loss)(params, as_data(x, weight))
    assert loss == pytest.approx((np.trace(covariance) + 70 * np.log(2 * np.pi)) / 2)


@pytest.mark.parametrize("chunk", [1, 7, 23, 100])
def test_chunks_count_every_row_once(chunk):
    total = as_data(jnp.arange(23.0)).accumulate(lambda part: part.weight @ part.rows, chunk)
    assert total == 253
