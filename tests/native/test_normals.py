import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxpretrain.native.normals import normal


def assert_same_draws(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    # Whether XLA rounds u^2 before it takes 1 - u^2 shows in the far tails alone.
    assert np.all(np.abs(ours - theirs) <= np.where(np.abs(theirs) < 2, 2e-6, 5e-5))


@pytest.mark.usefixtures("each_instruction_set")
@settings(max_examples=8)
@given(st.sampled_from([(), (1,), (3, 171), (2, 256)]), st.booleans(), st.integers(0, 2**32 - 1))
def test_the_draws_are_jaxs_own(shape, partitionable, seed):
    keys = jax.random.split(jax.random.key(seed), 3)
    with jax.threefry_partitionable(partitionable):
        ours, theirs = (jax.vmap(lambda k, f=f: f(k, shape)) for f in (normal, jax.random.normal))
        assert "jaxpretrain_Normals" in jax.jit(ours).lower(keys).as_text()
        assert_same_draws(ours(keys), theirs(keys))


@pytest.mark.parametrize("partitionable", [True, False])
def test_draws_shared_among_threads_are_jaxs_own_far_into_the_tails(key, partitionable):
    with jax.threefry_partitionable(partitionable):
        ours, theirs = normal(key, (3_000_001,)), jax.random.normal(key, (3_000_001,))
    assert np.abs(theirs).max() > 4.7
    assert_same_draws(ours, theirs)


def test_raw_keys_other_generators_and_float64_give_jaxs_draws(float64):
    for key in (jax.random.PRNGKey(3), jax.random.key(3, impl="rbg")):
        for dtype in (np.float32, float):
            assert_same_draws(normal(key, (9,), dtype), jax.random.normal(key, (9,), dtype))


def test_an_exported_program_draws_the_same_without_the_kernel():
    def draw(seed):
        with jax.threefry_partitionable(False):
            return normal(jax.random.key(seed), (7,))

    exported = jax.export.export(jax.jit(draw))(3)
    assert "jaxpretrain_Normals" not in exported.mlir_module()
    assert_same_draws(draw(3), exported.call(3))
