"""Functions of the parameters, recorded at each check of a run."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.checks import users_traced_code
from jaxpretrain.core.struct import PyTree, with_static_functions
from jaxpretrain.core.types import Count

Track: TypeAlias = Mapping[str, Callable[[PyTree], PyTree]]

_ON_THE_HOST = " For code that must run on the host, use callback."


def checked_track(track: object) -> Track:
    """`track` as a pytree, so that the arrays of a `jax.tree_util.Partial` stay arguments."""
    if not isinstance(track, Mapping) or not all(map(callable, track.values())):
        raise TypeError(
            f"track must be a dict from names to functions of the parameters, not {track!r}."
        )
    return with_static_functions(dict(track))


def blank(shape: tuple[int, ...], dtype: jax.typing.DTypeLike) -> Array:
    """NaN; or infinity under `jax.debug_nans`, which would take NaN for a fault."""
    return jnp.full(shape, jnp.inf if jax.debug_nans.value else jnp.nan, dtype)


class Tracked(NamedTuple):
    """Each function's value at each check, and the step of that check. Both start blank."""

    values: dict[str, PyTree]
    steps: Float[Array, " checks"]

    @classmethod
    def begin(cls, track: Track, params: PyTree, checks: int) -> Self:
        def room(like: jax.ShapeDtypeStruct) -> Array:
            return blank((checks, *like.shape), jnp.result_type(like.dtype, jnp.float32))

        shapes = jax.eval_shape(_evaluate, track, params)
        return cls(jax.tree.map(room, shapes), blank((checks,), jnp.float32))

    def record(self, track: Track, params: PyTree, step: Count) -> Self:
        check = jnp.sum(jnp.isfinite(self.steps))

        def enter(kept: Array, value: Array) -> Array:
            return kept.at[check].set(jnp.asarray(value, kept.dtype), mode="drop")

        return jax.tree.map(enter, self, Tracked(_evaluate(track, params), jnp.asarray(step)))


def _evaluate(track: Track, params: PyTree) -> dict[str, PyTree]:
    values = {}
    for name, function in track.items():
        with users_traced_code(f"The tracked function {name!r}", _ON_THE_HOST):
            values[name] = function(params)
    return values
