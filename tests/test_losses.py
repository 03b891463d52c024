import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from jaxpretrain.losses import cmc, cmd, info_nce

A = np.array([[1, 0], [0, 1], [0.6, 0.8]], np.float32)
B = np.array([[0.8, 0.6], [0, 1], [-1, 0]], np.float32)
every = pytest.mark.parametrize("loss", [cmd, cmc, info_nce])


def test_the_known_answers():
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]], np.float32)
    values = cmd(A, B), cmc(A, B), cmc(A, B, symmetric=True), cmd(A, 3 * A @ turn)
    np.testing.assert_allclose(values, [1.429335, 1.089153, 1.270894, 0.931556], atol=2e-6)


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.05, 0.5, 2.0]))
def test_the_losses_match_scipy(seed, temperature):
    raw = np.random.default_rng(seed).normal(size=(2, 6, 3))
    a, b = raw / np.linalg.norm(raw, axis=2, keepdims=True)
    both = np.vstack([a, b])
    among = np.where(np.eye(12), -np.inf, both @ both.T / temperature)
    expected = [
        -np.sum(softmax(a @ a.T / temperature, 0) * log_softmax(b @ b.T / temperature, 0)) / 6,
        -np.mean(np.diag(log_softmax(a @ b.T / temperature, 0))),
        -np.mean(np.diag(np.roll(log_softmax(among, 1), 6, 1))),
    ]
    values = [loss(*raw, temperature) for loss in (cmd, cmc, info_nce)]
    np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("loss", [cmd, cmc])
def test_the_teacher_gets_no_gradient(loss):
    teacher, student = jax.grad(loss, (0, 1))(A, B)
    assert not teacher.any()
    assert student.any()


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_info_nce_at_a_tiny_temperature(dtype):
    eye = jnp.eye(4, dtype=dtype)
    assert float(info_nce(eye, eye, 0.005)) == pytest.approx(0, abs=1e-6)
    assert float(info_nce(eye, jnp.roll(eye, 1, 0), 0.005)) == pytest.approx(200)


@every
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_row_of_zeros_leaves_modest_gradients(loss, dtype):
    view = jnp.eye(4, dtype=dtype).at[0].set(0)
    value, slopes = jax.jit(jax.value_and_grad(loss, (0, 1)))(view, jnp.roll(view, 1, 0), 0.005)
    assert np.isfinite(value)
    assert np.abs(np.asarray(slopes, np.float32)).max() <= 1 / 0.005


@every
def test_masked_rows_and_the_scale_of_rows_do_not_matter(loss):
    junk = np.full((2, 2), np.nan, np.float32)
    padded = jax.jit(jax.value_and_grad(lambda b, mask: loss(np.r_[A * 1e30, junk], b, mask=mask)))
    value, slope = padded(np.r_[B, junk], np.arange(5) < 3)
    assert float(value) == pytest.approx(float(loss(A, B * 1e-30)), rel=1e-5)
    assert np.isfinite(slope).all()
    assert not slope[3:].any()
    assert padded(np.r_[B, junk], np.zeros(5, bool))[0] == 0


@every
def test_a_weight_counts_as_copies_that_are_no_negatives_of_each_other(loss):
    copies = np.array([0, 0, 0, 1, 2])
    groups = {} if loss is cmd else {"groups": copies}
    expected = loss(A, B, mask=np.array([3, 1, 1]))
    assert float(loss(A[copies], B[copies], **groups)) == pytest.approx(float(expected), rel=1e-5)


def test_targets_that_share_a_source_can_reach_a_loss_of_zero():
    rows = np.eye(2)[[0, 0, 1, 1]]
    assert float(cmc(rows, rows, 0.01)) == pytest.approx(np.log(2), abs=1e-4)
    assert float(cmc(rows, rows, 0.01, groups=np.array([0, 0, 1, 1]), symmetric=True)) < 1e-6


def test_bad_arguments_are_named():
    assert np.isfinite(cmd(A, np.c_[B, B]))
    with pytest.raises(ValueError, match="one width, not 2 and 4"):
        cmc(A, np.c_[B, B])
    with pytest.raises(ValueError, match="one entry a pair"):
        cmd(A, B[:2])
    with pytest.raises(ValueError, match="temperature must be a positive"):
        cmd(A, B, 0.0)
