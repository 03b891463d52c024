"""Precision and control flow."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.types import DType, Flag

P = ParamSpec("P")
T = TypeVar("T")

# jit's cache knows of this, so a trace is not reused under another setting.
_USERS_PRECISION = jax.make_user_context()


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """Run products at full precision: the default is TF32 on GPUs and bfloat16 on TPUs."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with _USERS_PRECISION(_users_precision()), jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


def _users_precision() -> str:
    return _USERS_PRECISION.value or jax.default_matmul_precision.value or "default"


def users_precision() -> contextlib.AbstractContextManager[object]:
    """For a network's layers: `jax_default_matmul_precision` as it was outside every `precise`."""
    return jax.default_matmul_precision(_users_precision())


def epsilon(dtype: DType) -> float:
    return float(jnp.finfo(dtype).eps)


def by_precision(dtype: DType, *, single: float, double: float) -> float:
    return double if dtype == jnp.float64 else single


def unless(good: Flag, value: T, recompute: Callable[[Array], T], operand: Array) -> T:
    """Return `value` where `good`, else `recompute(operand)`. Not differentiable.

    Under vmap `lax.cond` always runs both branches. This loop runs only if some lane needs it.
    """

    def body(state: tuple[Array, T]) -> tuple[Array, T]:
        # Work that did not depend on the state would be hoisted out of the loop, and always run.
        return jnp.array(True), recompute(jnp.where(state[0], 0, operand))

    return lax.while_loop(lambda state: ~state[0], body, (jnp.asarray(good), value))[1]


@jax.custom_batching.custom_vmap
def any_lane(flag: Flag) -> Flag:
    """`flag`, or under vmap whether it holds in any lane, as one value for all of them.

    On such a condition a `cond` stays a branch, and a `while_loop` does not select its whole state.
    """
    return flag


any_lane.def_vmap(lambda size, batched, flags: (any_lane(jnp.any(flags)), False))


def all_finite(tree: PyTree, *, allow_nan: bool = False) -> Array:
    leaves = jax.tree.leaves(tree)
    checks = [jnp.all(~jnp.isinf(leaf) if allow_nan else jnp.isfinite(leaf)) for leaf in leaves]
    return jnp.all(jnp.array(checks, bool))


def all_floats(tree: PyTree) -> bool:
    return all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(tree))


def select(condition: Flag, chosen: T, otherwise: T) -> T:
    """`jnp.where` for each leaf of two pytrees, under one scalar condition."""
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, otherwise)


def take_best(losses: Any, stacked: T) -> T:
    """Pick the entry of `stacked` with the least finite loss, in NumPy or in JAX."""
    xp = losses.__array_namespace__()
    best = xp.argmin(xp.where(xp.isfinite(losses), losses, xp.inf))
    return jax.tree.map(lambda leaf: leaf[best], stacked)


def divide(numerator: Array, denominator: Array) -> Array:
    """numerator / denominator, and zero with a zero gradient where the denominator is zero."""
    zero = denominator == 0
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


def square_root(values: Array) -> Array:
    """The square root, with a zero gradient at zero in place of an infinite one."""
    return jnp.where(values == 0, 0, jnp.sqrt(jnp.where(values == 0, 1, values)))


def unit_rows(rows: Array) -> Array:
    """Each row over its length. A row of zeros stays zero, with a zero gradient."""
    # Scaled first, so that the squares neither overflow nor vanish.
    rows = divide(rows, lax.stop_gradient(jnp.max(jnp.abs(rows), axis=-1, keepdims=True)))
    return rows * lax.rsqrt(jnp.maximum(jnp.sum(rows**2, axis=-1, keepdims=True), 0.5))
