"""Cheaper compilation, for large programs whose time goes into library calls.

XLA's full optimisation more than doubles their compile time on a CPU, and hardly speeds them up.
"""

import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jaxlib

from jaxpretrain.core.devices import on_cpu

P = ParamSpec("P")
T = TypeVar("T")


def jit_by_effort(
    static_argnums: tuple[int, ...] = (),
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit`, with less effort if an argument, or its head, has `compiles_lightly` set."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        usual = jax.jit(function, static_argnums=static_argnums)

        @functools.cache
        def light() -> Any:
            return jax.jit(function, static_argnums=static_argnums, compiler_options=_options())

        @functools.wraps(function)
        def chosen(*arguments: P.args, **named: P.kwargs) -> T:
            parts = (getattr(argument, "head", argument) for argument in arguments)
            wanted = any(getattr(part, "compiles_lightly", False) for part in parts)
            quick = wanted and on_cpu() and _outermost(arguments)
            return (light() if quick else usual)(*arguments, **named)

        return chosen

    return decorate


def _options() -> dict[str, Any]:
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if jaxlib.__version__.startswith("0.10."):  # later ones lack this switch
        options["xla_cpu_use_fusion_emitters"] = False
    # The user's own flags take precedence.
    return {name: v for name, v in options.items() if name not in os.environ.get("XLA_FLAGS", "")}


def _outermost(arguments: object) -> bool:
    """Only the outermost jit may carry options. Within another, even a constant is traced."""
    leaves = [jax.device_put(False), *jax.tree.leaves(arguments)]
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
