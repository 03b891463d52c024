"""The ways to hand a solver an optax optimizer, and the parameters that it may move."""

import functools
import inspect
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax

from jaxpretrain.core.checks import check_positive
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.protocols import LossOptions, SupportsRoughInit
from jaxpretrain.core.struct import PyTree, Scalar, with_static_functions
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import Count, Key, Value

Optimizer: TypeAlias = optax.GradientTransformation | Callable[..., optax.GradientTransformation]
Rate: TypeAlias = Scalar | optax.Schedule | None

_EPS_ROOT = 1e-24


def checked_rate(optimizer: Optimizer, rate: Rate, *, given: bool) -> Rate:
    """`rate` as a pytree, which a bare schedule is not. `given` is whether the caller chose it."""
    if not callable(optimizer) and not hasattr(optimizer, "update"):
        raise TypeError(
            "optimizer must be an optax factory, such as optax.adam, or what one returns, "
            f"not {optimizer!r}."
        )
    if given and not callable(optimizer):
        raise ValueError(
            "A built optimizer has its own rate. Leave learning_rate out, or pass a factory, "
            "such as optax.adam, uncalled."
        )
    if not callable(rate):
        check_positive("learning_rate", rate)
        return rate
    return rate if isinstance(rate, jax.tree_util.Partial) else jax.tree_util.Partial(rate)


def has_own_rate(optimizer: Optimizer) -> bool:
    """Whether a factory's first argument has a default. One that tunes its own steps wants that."""
    parameters = inspect.signature(optimizer).parameters.values() if callable(optimizer) else ()
    return any(isinstance(first.default, int | float) for first in list(parameters)[:1])


def build(
    optimizer: Optimizer, rate: Rate, *, differentiable: bool = False
) -> optax.GradientTransformationExtraArgs:
    """An optimizer whose `update` accepts `value`, `grad` and `value_fn`."""
    if not callable(optimizer):
        return optax.with_extra_args_support(optimizer)
    if differentiable and (root := inspect.signature(optimizer).parameters.get("eps_root")):
        # Adam divides by sqrt(v), whose derivative is infinite where every gradient was zero.
        optimizer = functools.partial(optimizer, eps_root=root.default or _EPS_ROOT)
    if rate is not None:
        return optax.with_extra_args_support(optimizer(rate))
    try:
        return optax.with_extra_args_support(optimizer())
    except TypeError as error:
        raise ValueError("This optimizer needs a learning_rate.") from error


def has_line_search(memory: optax.OptState) -> bool:
    def searches(node: object) -> bool:
        kinds = optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState
        return isinstance(node, kinds)

    return any(map(searches, jax.tree.leaves(memory, is_leaf=searches)))


def with_rate_of(fresh: optax.OptState, memory: optax.OptState) -> optax.OptState:
    """`memory` with the hyperparameters of `fresh`: `inject_hyperparams` keeps them as state."""

    def injected(node: object) -> bool:
        return hasattr(node, "hyperparams")

    def renew(old: PyTree, new: PyTree) -> PyTree:
        return old._replace(hyperparams=new.hyperparams) if injected(old) else old

    return jax.tree.map(renew, memory, fresh, is_leaf=injected)


def first_params(target: Target, key: jax.Array, data: Data, start: PyTree | None) -> PyTree:
    """Where descent starts. Weak types would change between a loop's first pass and its second."""
    init = target.rough_init if isinstance(target, SupportsRoughInit) else target.init
    params = with_static_functions(init(key, data)) if start is None else start
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), params)


def check_continuous(target: Target, free: PyTree, kind: type = jnp.floating) -> None:
    for path, leaf in jax.tree.leaves_with_path(free):
        if not jnp.issubdtype(leaf.dtype, kind):
            raise ValueError(
                f"{type(target).__name__} has discrete parameters, which have no gradient: "
                f"params{jax.tree_util.keystr(path)} is {leaf.dtype}. Make it a float, or keep it "
                "out of the parameters, as equinox.partition does with a module's settings."
            )


def split(target: Target, params: PyTree) -> tuple[PyTree, Callable[[PyTree], PyTree]]:
    """What an optimizer sees, and the way back to whole parameters.

    A leaf that it may not move, such as a running mean, shows as zeros, and its update is dropped.
    """
    trainable = target.trainable(params)
    free = jax.tree.map(
        lambda moves, leaf: leaf if moves else jnp.zeros_like(leaf, jnp.result_type(leaf, 1.0)),
        trainable,
        params,
    )
    return free, lambda free: jax.tree.map(
        lambda moves, new, old: new if moves else old, trainable, free, params
    )


def training_loss(
    target: Target, params: PyTree, batch: Batch, key: Key, step: Count | None
) -> tuple[Value, PyTree, dict[str, Value]]:
    """The target's `training_loss` at this step, always with its dict of terms."""
    target = target if step is None else LossOptions(target).at_step(step)
    loss, refreshed, *terms = target.training_loss(params, batch, key)
    return loss, refreshed, dict(*terms)
