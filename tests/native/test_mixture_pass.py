import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import jaxpretrain as jp
from jaxpretrain.models.mixture.starts import lloyd
from jaxpretrain.native import library
from jaxpretrain.native.mixture import Form, fused_pass


def features_of(x, form):
    first, second = np.triu_indices(x.shape[1])
    more = [x[:, :0], np.mean(x**2, 1, keepdims=True), x**2, x[:, first] * x[:, second]][form]
    return np.c_[np.ones(len(x)), x, more]


@settings(max_examples=60)
@given(
    st.sampled_from(Form),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([1, 11, 96, 97, 4000]),
    st.integers(1, 35),
    st.integers(1, 50),
    st.sampled_from([1e-20, 1.0, 30.0]),
    st.integers(0, 2**31),
)
def test_every_instruction_set_gives_numpys_sums(form, dtype, rows, width, count, scale, seed):
    rng = np.random.default_rng(seed)
    origin = rng.normal(size=width).astype(dtype) * 100
    x = (origin + rng.normal(size=(rows, width))).astype(dtype)
    weight = (rng.integers(3, size=rows) * rng.choice([1, 1e-12, 1e12])).astype(dtype)
    features = features_of((x - origin).astype(float), form)
    coefficients = (scale * rng.normal(size=(features.shape[1], count))).astype(dtype)
    scores = features @ coefficients
    if form == Form.NEAREST:
        heights, shares = scores.max(axis=1), np.eye(count)[scores.argmax(axis=1)]
    else:
        heights, shares = special.logsumexp(scores, axis=1), special.softmax(scores, axis=1)
    # A score's rounding is a relative error in its share.
    rounding = 8 * np.finfo(dtype).eps * (8 + np.abs(scores).max())
    for level in range(library.level() + 1):
        with jax.enable_x64(), pytest.MonkeyPatch.context() as patch:
            patch.setattr(library, "level", lambda level=level: level)
            run = jax.jit(lambda *arrays: fused_pass(form, *arrays))
            total, sums = map(np.asarray, run(jp.Batch(x, weight), origin, coefficients))
        assert abs(total - weight @ heights) <= rounding * weight.sum()
        allowed = rounding * (np.abs(features).T @ weight)[:, None]
        assert np.all(np.abs(sums - (features.T * weight) @ shares) <= allowed)


def on_both_paths(function, *arguments):
    program = jax.jit(function).lower(*arguments)
    assert "jaxpretrain_MixturePass" in program.as_text()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "level", lambda: None)
        reference = jax.jit(lambda *arguments: function(*arguments)).lower(*arguments)
    assert "jaxpretrain_MixturePass" not in reference.as_text()
    return program.compile()(*arguments), reference.compile()(*arguments)


@pytest.mark.parametrize("covariance", ["identity", "spherical", "diagonal", "full"])
def test_the_e_step_equals_the_jax_path_under_vmap_at_any_scale(covariance, rng):
    model = jp.Mixture(3, covariance, "learned")
    # Lanes: ordinary, tiny, huge, clusters too far apart for the kernel, and one NaN.
    scales = np.array([1, 1, 1, 1, 1] if covariance == "identity" else [1, 1e-8, 1e8, 1, 1])
    centres = rng.normal(size=(5, 3, 4)) * np.array([2, 2, 2, 1e4, 2])[:, None, None]
    x = (centres[:, np.arange(200) % 3] + rng.normal(size=(5, 200, 4))) * scales[:, None, None]
    x[4, 7, 1] = np.nan
    weight = jnp.asarray(rng.integers(3, size=200), float).at[7].set(1)

    def statistics(x, centres, scale):
        spread = jnp.full((3, 1 if covariance == "spherical" else 4), 2 * jnp.log(scale))
        shape = {"identity": (), "full": (None, jnp.tile(jnp.eye(4) / scale, (3, 1, 1)))}
        weights = jnp.log(jnp.array([0.2, 0.3, 0.5]))
        params = jp.MixtureParams(centres * scale, weights, *shape.get(covariance, (spread,)))
        total, counts, offsets, scatter = model.expect(params, jp.Batch(x, weight))
        return total, counts, offsets / scale, scatter / scale**2

    ours, references = on_both_paths(jax.vmap(statistics), x, centres, scales.astype(float))
    for native, reference in zip(ours, references, strict=True):
        np.testing.assert_allclose(native, reference, rtol=1e-4, atol=5e-3)
    assert np.isfinite(ours[0]).tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("missing", [False, True])
def test_mixed_columns_equal_the_jax_path_and_an_impossible_cell_gives_nan(missing, rng):
    columns = [rng.normal(size=(2, 150)), rng.poisson(3, (1, 150)), rng.integers(3, size=(9, 150))]
    model = jp.MixedMixture(3, ("gaussian", "gaussian", "count", *[3] * 9), missing=missing)
    x = np.tile(np.concatenate(columns).T, (5, 1, 1))
    shares = rng.dirichlet(np.ones(3), 150)
    params = jax.jit(model.from_memberships)(jp.Batch(x[0], np.ones(150)), shares)
    x[1:, 7, 2], x[2, 7, 5], x[3, 7, 5] = [0.5, 1, 1, np.nan], 3, -1

    def statistics(x):
        return model.expect(params, jp.Batch(x, jnp.arange(150.0) % 3))

    ours, references = on_both_paths(jax.vmap(statistics), x)
    sound = [True, False, False, False, missing]
    assert np.isfinite(ours[0]).tolist() == np.isfinite(references[0]).tolist() == sound
    for native, reference in zip(ours, references, strict=True):
        np.testing.assert_allclose(native[np.array(sound)], reference[np.array(sound)], 1e-4, 1e-3)


def test_k_means_equals_the_jax_path_and_gives_a_tie_to_the_first(rng):
    x = rng.normal(size=(500, 5)).astype(np.float32)
    centres = np.r_[x[:20], x[:1]]
    ours, references = on_both_paths(lambda x: lloyd(x, jnp.ones(500), centres, 1), x)
    np.testing.assert_allclose(ours[0], references[0], atol=1e-5)
    assert ours[1].tolist() == references[1].tolist()
    assert ours[1][-1] == 0


@pytest.mark.slow
def test_derivatives_and_exported_programs_take_the_jax_path(rng):
    model, x = jp.Mixture(2), jnp.asarray(rng.normal(size=(50, 3)), float)

    def total(means):
        return model.expect(jp.MixtureParams(means), jp.Batch(x, jnp.ones(50))).log_likelihood

    slope = jax.grad(lambda means: model.log_probs(jp.MixtureParams(means), x).sum())(x[:2])
    np.testing.assert_allclose(jax.jacfwd(total)(x[:2]), slope, atol=1e-4)
    exported = jax.export.export(jax.jit(total))(x[:2])
    assert "jaxpretrain_MixturePass" not in exported.mlir_module()
    assert exported.call(x[:2]) == pytest.approx(float(total(x[:2])), rel=1e-5)


def test_parameters_of_another_width_never_reach_the_kernel():
    data = jp.Batch(jnp.ones((5, 3)), jnp.ones(5))
    with pytest.raises(ValueError, match="do not fit rows of 3 columns"):
        fused_pass(Form.DIAGONAL, data, jnp.zeros(3), jnp.ones((5, 2)))
