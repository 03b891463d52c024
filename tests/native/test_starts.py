import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy

from jaxpretrain.models.mixture import starts
from jaxpretrain.native import starts as native

SHAPES, SEEDS = st.sampled_from([(4, 1), (17, 3), (40, 9)]), st.integers(0, 2**31)
pytestmark = pytest.mark.usefixtures("float64")
seeds_by_jax, merge_by_jax = jax.jit(starts._seeds_from), jax.jit(starts._merge, static_argnums=2)


@pytest.mark.usefixtures("each_instruction_set")
@settings(max_examples=20)
@given(SHAPES, st.sampled_from([1e-100, 1.0, 1e100]), SEEDS)
def test_seeds_and_merged_centres_are_the_jax_paths(shape, scale, seed):
    rng, count = np.random.default_rng(seed), shape[0] // 4
    x, weight = scale * rng.normal(size=shape), rng.exponential(size=shape[0])
    weight[rng.permutation(shape[0])[:count]] = 0
    uniforms = rng.random(count)
    seeds = native.spread_seeds(x, weight, uniforms)
    np.testing.assert_array_equal(seeds, seeds_by_jax(x, weight, uniforms))
    merged = native.merge(x, weight, count)
    np.testing.assert_allclose(merged, merge_by_jax(x, weight, count), atol=1e-12 * scale)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_merging_is_scipys_ward_clustering(rng, dtype):
    x = rng.normal(size=(60, 5)).astype(dtype)
    cluster = hierarchy.cut_tree(hierarchy.ward(x), 7).ravel()  # numbered by first member
    centres = [x[cluster == index].mean(axis=0) for index in range(7)]
    np.testing.assert_allclose(native.merge(x, np.ones(60), 7), centres, atol=1e-6)
