import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax, random
from jax.extend.core import jaxpr_as_fun

import jaxpretrain as jp
from jaxpretrain.native.threefry import with_native_bits

KERNEL = "jaxpretrain_Threefry"


def natively(function):
    def rewritten(*arguments):
        return jaxpr_as_fun(with_native_bits(jax.make_jaxpr(function)(*arguments)))(*arguments)

    return jax.jit(rewritten)


def assert_equal(ours, theirs):
    for own, other in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        assert own.dtype == other.dtype
        if jax.dtypes.issubdtype(own.dtype, jax.dtypes.prng_key):
            own, other = random.key_data(own), random.key_data(other)
        np.testing.assert_array_equal(own, other, strict=True)


def only_the_kernel_draws(lowered):
    return KERNEL in (text := lowered.as_text()) and "threefry2x32" not in text


@pytest.mark.usefixtures("each_instruction_set")
@settings(max_examples=5)
@given(st.sampled_from([(), (1,), (3, 171), (2, 256)]), st.integers(0, 2**32 - 1))
def test_bits_splits_and_folds_are_jaxs_own(shape, seed):
    def draws(key, number):
        return random.bits(key, shape), random.split(key, shape), random.fold_in(key, number)

    keys, numbers = random.split(random.key(seed), 3), np.uint32([0, seed, 2**32 - 1])
    for axes in [(0, 0), (0, None), (None, 0)]:
        given = [
            own[1] if at is None else own for own, at in zip((keys, numbers), axes, strict=True)
        ]
        expected = jax.vmap(draws, axes)(*given)
        # The vmap may come before the kernel is put in, or after.
        for ours in natively(jax.vmap(draws, axes)), jax.jit(jax.vmap(natively(draws), axes)):
            assert only_the_kernel_draws(ours.lower(*given))
            assert_equal(ours(*given), expected)


def test_keys_and_numbers_on_different_axes_are_all_paired(key):
    table = jax.vmap(jax.vmap(random.fold_in, (None, 0)), (0, None))
    given = random.split(key, 3), jnp.arange(-2, 300)
    assert_equal(natively(table)(*given), table(*given))


def test_streams_shared_among_threads_are_jaxs_own(key):
    draws, keys = jax.vmap(lambda key: random.bits(key, (400_001,))), random.split(key, 3)
    assert_equal(natively(draws)(keys), draws(keys))


def test_draws_within_loops_branches_and_custom_derivatives_are_replaced(key):
    @jax.custom_jvp
    def noisy(x, key):
        return x + random.randint(key, (), 0, 99)

    noisy.defjvp(lambda primals, tangents: (noisy(*primals), tangents[0]))

    def step(key, place):
        key, own = random.split(key)
        draw = jax.checkpoint(lambda: random.uniform(own))
        return key, lax.cond(place % 2 == 0, draw, lambda: noisy(0.0, own))

    def program(key):
        key = lax.while_loop(
            lambda own: random.uniform(own) < 0.9, lambda k: random.split(k)[0], key
        )
        return lax.scan(step, key, jnp.arange(5))

    assert only_the_kernel_draws(natively(program).lower(key))
    assert_equal(natively(program)(key), jax.jit(program)(key))


def in_the_older_layout(key):
    with jax.threefry_partitionable(False):
        return random.bits(key, (5,)), random.split(key)


@pytest.mark.parametrize(
    ("draw", "generator"),
    [
        (in_the_older_layout, "threefry2x32"),
        (lambda key: random.bits(key, (5,), np.uint64), "threefry2x32"),
        (lambda key: random.bits(key, (5,), np.uint8), "threefry2x32"),
        (lambda key: random.bits(key, (0, 2), np.uint32), "threefry2x32"),
        (lambda key: random.bits(random.split(key)[0], (5,), np.uint32), "rbg"),
    ],
)
def test_other_generators_layouts_and_widths_are_left_to_jax(draw, generator, float64):
    key = random.key(3, impl=generator)
    assert KERNEL not in natively(draw).lower(key).as_text()
    assert_equal(natively(draw)(key), draw(key))


def test_over_seeds_draws_natively_from_raw_keys_too_and_exports_without_the_kernel():
    def draw(key):
        return random.permutation(random.fold_in(key, 7), 20), random.split(key)

    keys, ours = random.split(random.PRNGKey(1), 5), jp.over_seeds(draw)
    assert only_the_kernel_draws(ours.lower(keys))
    assert_equal(ours(keys), jax.vmap(draw)(keys))

    alone = natively(jax.vmap(draw))
    exported = jax.export.export(alone, platforms=("cpu", "cuda", "tpu"))(keys)
    assert KERNEL not in exported.mlir_module()
    assert_equal(exported.call(keys), jax.vmap(draw)(keys))


def test_a_derivative_passes_through_over_seeds_with_its_draws(key):
    def total(mapping, scale):
        return jnp.sum(mapping(lambda key: scale**2 * random.uniform(key))(random.split(key, 5)))

    ours, theirs = (jax.grad(total, 1)(mapping, 2.0) for mapping in (jp.over_seeds, jax.vmap))
    assert ours == pytest.approx(float(theirs), rel=1e-6)


def test_over_seeds_draws_the_same_while_jit_is_disabled(key):
    keys = random.split(key, 2)
    with jax.disable_jit():
        assert_equal(jp.over_seeds(random.bits)(keys), jax.vmap(random.bits)(keys))
