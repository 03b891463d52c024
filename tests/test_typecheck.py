import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float, jaxtyped

import jaxpretrain as jp
from tests.typecheck import checker, mismatches


@jaxtyped(typechecker=checker)
def product(
    x: Float[Array, "n d"], w: Float[Array, " d"] | None, axis: int = 1
) -> tuple[Float[Array, " n"], int]:
    if x.ndim != 2:
        raise ValueError("x must be a matrix")
    return x.sum(axis), axis


def reported():
    found = " ".join(mismatches.values())
    mismatches.clear()
    return found


@pytest.mark.parametrize(
    ("arguments", "wrong"),
    [
        ((np.ones((3, 2)), np.ones(3)), "`w`"),
        ((np.ones((3, 2)), np.ones((2, 1))), "`w`"),
        ((np.ones((3, 2), int), None), "`x`"),
        ((np.ones((3, 2)), None, 0), "`return`"),
    ],
    ids=["named axis", "rank", "dtype", "result"],
)
def test_an_untrue_annotation_is_reported(arguments, wrong):
    product(*arguments)
    assert reported().startswith(wrong)


def test_numpy_arrays_and_tracers_are_checked_as_jax_arrays():
    product(np.ones((3, 2)), np.ones(2))
    jax.eval_shape(jax.vmap(product), jnp.ones((4, 3, 2)), jnp.ones((4, 2)))
    assert not reported()
    jax.eval_shape(product, jnp.ones((3, 2)), jnp.ones(3))
    assert "'w': 'float32[3]'" in reported()


def test_bad_input_reaches_the_functions_own_error():
    with pytest.raises(ValueError, match="must be a matrix"):
        product(np.ones(3), None)
    assert not reported()


def test_the_option_reaches_the_package(pytestconfig):
    assert hasattr(jp.TwoPhaseFit.predict, "__wrapped__") == pytestconfig.getoption("--typecheck")
