import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxpretrain.numerics import lapack

SHAPES = st.sampled_from([(1, 1, 1), (3, 2, 2), (17, 53, 3), (2, 8, 8), (9, 256, 8)])
TYPES, SEEDS = st.sampled_from([np.float32, np.float64]), st.integers(0, 2**31)
SCALES = st.sampled_from([1e-25, 1.0, 1e25])
pytestmark = pytest.mark.usefixtures("float64")


def close(actual, desired, dtype, size=1.0):
    np.testing.assert_allclose(actual, desired, rtol=0, atol=50 * np.finfo(dtype).eps * size)


def natively(function, matrices):
    assert "jaxpretrain_SmallMatrices" in jax.jit(function).lower(matrices).as_text()
    return jax.tree.map(lambda part: np.asarray(part, float), function(matrices))


@pytest.mark.usefixtures("each_instruction_set")
@settings(max_examples=20)
@given(SHAPES, TYPES, SCALES, SEEDS)
def test_each_decomposition_is_numpys(shape, dtype, scale, seed):
    matrices = (scale * np.random.default_rng(seed).normal(size=shape)).astype(dtype)
    exact = matrices.astype(float)
    size, condition = np.linalg.norm(exact, 2, (1, 2)).max(), np.linalg.cond(exact).max()
    (basis, upper), (theirs, their_upper) = natively(lapack.qr, matrices), np.linalg.qr(exact)
    close(basis, theirs, dtype, condition)
    close(upper, their_upper, dtype, size * condition)
    left, values, right = natively(lapack.quick_svd, matrices)
    close(values, np.linalg.svdvals(exact), dtype, size)
    close(left * values[:, None] @ right, exact, dtype, size)
    for vectors in (left, right):
        close(vectors.mT @ vectors - np.eye(shape[2]), 0, dtype)
    square = matrices[:, : shape[2]]
    inverse = np.linalg.inv(square.astype(float))
    bound = np.abs(inverse).max() * np.linalg.cond(square.astype(float)).max()
    close(natively(lapack.inverse, square), inverse, dtype, bound)


@given(TYPES, st.sampled_from([0, 1e-30, 1e-12, 1e-5]), st.booleans(), SEEDS)
def test_dependent_and_faint_columns_leave_orthonormal_factors(dtype, faint, repeated, seed):
    matrices = np.random.default_rng(seed).normal(size=(4, 12, 4)) * [1, faint, 1, faint]
    matrices[..., 2] = matrices[..., 0] if repeated else matrices[..., 2]
    matrices[3] = 0
    basis, upper = natively(lapack.qr, matrices := matrices.astype(dtype))
    left, values, right = natively(lapack.quick_svd, matrices)
    for product in (basis @ upper, left * values[:, None] @ right):
        close(product, matrices, dtype)
    for vectors in (basis, right):
        close(vectors.mT @ vectors - np.eye(4), 0, dtype)
    close(left.mT @ left, np.eye(4) * (values > 0)[:, None], dtype)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("function", [lapack.qr, lapack.quick_svd])
def test_a_bad_matrix_shows_and_changes_no_other(rng, function, bad):
    matrices = rng.normal(size=(5, 6, 3))
    clean = natively(function, matrices)
    matrices[0, 4, 1] = bad
    spoilt = natively(function, matrices)
    assert np.isnan(spoilt[1][0]).any()
    for before, after in zip(clean, spoilt, strict=True):
        np.testing.assert_array_equal(before[1:], after[1:])


def test_an_inverse_pivots_and_a_singular_one_is_not_finite():
    inverses = natively(lapack.inverse, np.array([[[0.0, 2], [4, 0]], [[1, 2], [2, 4]]]))
    assert inverses[0].tolist() == [[0, 0.25], [0.5, 0]]
    assert not np.isfinite(inverses[1]).all()


def awkward_matrices(rng, height, width):
    """Random, graded, of low rank, with zero rows, with tied values, constant, and zero."""
    matrices = rng.normal(size=(11, height, width))
    matrices[1] *= np.logspace(0, -9, width)
    matrices[2] = matrices[2, :, :1] @ matrices[2, :1] + matrices[3, :, :1] @ matrices[3, :1]
    matrices[3, ::2] = 0
    matrices[4:7] = np.eye(height, width), np.ones((height, width)), np.zeros((height, width))
    return matrices


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("shape", [(1, 5), (9, 9), (20, 100), (70, 33)])
def test_a_larger_svd_in_float32_is_as_exact_as_lapacks(rng, shape):
    for scale in (1e-25, 1.0, 1e25):
        matrices = (scale * awkward_matrices(rng, *shape)).astype(np.float32)
        left, values, right = natively(lapack.quick_svd, matrices)
        exact = np.linalg.svdvals(matrices.astype(float))
        size = np.maximum(exact[:, :1], 1e-300)
        np.testing.assert_allclose(values / size, exact / size, rtol=0, atol=3e-7)
        close((left * values[:, None] @ right - matrices) / size[..., None], 0, np.float32)
        clear = values > 1e-4 * size
        for products in (left.mT @ left, right @ right.mT):
            errors = products - np.eye(min(shape))
            close(errors[clear[:, None] & clear[..., None]], 0, np.float32)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_larger_matrix_shows_and_changes_no_other(rng, bad):
    matrices = rng.normal(size=(5, 12, 30)).astype(np.float32)
    clean = natively(lapack.quick_svd, matrices)
    matrices[0, 4, 1] = bad
    spoilt = natively(lapack.quick_svd, matrices)
    assert np.isnan(spoilt[1][0]).all()
    for before, after in zip(clean, spoilt, strict=True):
        np.testing.assert_array_equal(before[1:], after[1:])
