"""A `jax.jit` that keeps only the programs used last.

JAX keeps one for every shape that it has met. Each holds memory maps, and a process that passes
Linux's limit of 65,530 of them crashes.
"""

import collections
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from jaxpretrain.core.devices import check_not_forked
from jaxpretrain.core.struct import Struct

# Those that take a `Struct` which `compiles_lightly` are large: hundreds of maps, and tens of MB.
MOST_LARGE, MOST_SMALL = 32, 96

_KEPT = {large: collections.OrderedDict[Hashable, Any]() for large in (True, False)}
_LOCK = threading.Lock()


def is_large(arguments: tuple) -> bool:
    return any(isinstance(each, Struct) and each.compiles_lightly for each in arguments)


def jitted_for(
    function: Callable[..., Any],
    static_argnums: tuple[int, ...],
    arguments: tuple,
    named: dict[str, Any],
    options: dict[str, Any] | None = None,
) -> Any:
    """A `jax.jit` of `function` that serves only arguments of these shapes, and can be dropped."""
    check_not_forked()
    fixed = tuple(arguments[at] for at in static_argnums)
    traced = [each for at, each in enumerate(arguments) if at not in static_argnums]
    leaves, structure = jax.tree.flatten((traced, named))
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    key, large = (function, fixed, structure, shapes, repr(options)), is_large(arguments)
    with _LOCK:
        kept = _KEPT[large]
        if (jitted := kept.get(key)) is not None:
            kept.move_to_end(key)
            return jitted
        # JAX keys its caches by the function, so they are freed along with this fresh wrapper.
        own = functools.wraps(function)(lambda *given, **more: function(*given, **more))
        jitted = kept[key] = jax.jit(own, static_argnums=static_argnums, compiler_options=options)
        while len(kept) > (MOST_LARGE if large else MOST_SMALL):
            kept.popitem(last=False)[1].clear_cache()
        return jitted


def bounded_jit(
    static_argnums: tuple[int, ...] = (),
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit`, for a function that a long process may call with ever new shapes."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **named: Any) -> Any:
            return jitted_for(function, static_argnums, arguments, named)(*arguments, **named)

        return call

    return decorate
