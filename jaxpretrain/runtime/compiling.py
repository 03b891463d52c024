"""Cheaper compilation on a CPU, where XLA's full optimisation takes longer than it saves.

That is so for large programs whose time goes into library calls, and for all of a small job.
"""

import collections
import contextlib
import contextvars
import functools
import gc
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import jaxlib
import numpy as np

from jaxpretrain.core.devices import on_cpu
from jaxpretrain.runtime.footprint import Footprint
from jaxpretrain.runtime.kept_programs import is_large, jitted_for
from jaxpretrain.runtime.threads import core_count, with_own_settings

P = ParamSpec("P")
T = TypeVar("T")

_PRODUCTS_ONLY = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


class _DryRun(NamedTuple):
    """The compilations that a dry run has started, in order. `pool` is None once it is over."""

    pending: collections.deque[Future]
    pool: ThreadPoolExecutor | None


_DRY_RUN = contextvars.ContextVar[_DryRun | None]("dry_run", default=None)
_SMALL_JOB = contextvars.ContextVar("small_job", default=False)


@contextlib.contextmanager
def small_job(small: bool = True) -> Iterator[None]:
    """Within, `jit_by_effort` compiles about four times as fast, and runs 1.5 times as long."""
    token = _SMALL_JOB.set(small)
    try:
        yield
    finally:
        _SMALL_JOB.reset(token)


def with_compilation_ahead(
    work: Callable[[], T], likely_next: Callable[[T], object] = lambda result: None
) -> T:
    """`work()`, after a dry run of it that compiles each program while the next one is traced.

    In the dry run every `jit_by_effort` function returns zeros, so `work` must have no side effect.

    Args:
        likely_next: has a dry run alone, on a core that would wait for the last compilation.
    """
    pending = collections.deque[Future]()

    def within(state: _DryRun, job: Callable[[], Any]) -> Any:
        context = contextvars.copy_context()
        context.run(_DRY_RUN.set, state)
        return context.run(job)

    with ThreadPoolExecutor(2) as pool:
        with _collection_paused():
            within(_DryRun(pending, pool), lambda: likely_next(work()))
        return within(_DryRun(pending, None), work)


@contextlib.contextmanager
def _collection_paused() -> Iterator[None]:
    """Tracing makes many objects that stay alive, and each collection would visit them all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _call_in_turn(jitted: Any, dry_run: _DryRun, arguments: tuple, named: dict) -> Any:
    if dry_run.pool is None:
        if dry_run.pending:
            dry_run.pending.popleft().result()
        return jitted(*arguments, **named)
    lowered = jitted.lower(*arguments, **named)
    dry_run.pending.append(dry_run.pool.submit(with_own_settings(lowered.compile)))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), lowered.out_info)


def jit_by_effort(
    static_argnums: tuple[int, ...] = (),
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`bounded_jit`, with less effort in a `small_job`, or if an argument `compiles_lightly`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def chosen(*arguments: P.args, **named: P.kwargs) -> T:
            small = _SMALL_JOB.get()
            quick = (small or is_large(arguments)) and on_cpu() and is_outermost(arguments)
            options = light_options(0 if small else 1) if quick else None
            jitted = jitted_for(function, static_argnums, arguments, named, options)
            if quick and (dry_run := _DRY_RUN.get()):
                return _call_in_turn(jitted, dry_run, arguments, named)
            return jitted(*arguments, **named)

        return chosen

    return decorate


def light_options(level: int) -> dict[str, Any]:
    """`compiler_options` for a CPU, at LLVM's optimisation level 0 or 1."""
    options: dict[str, Any] = {"xla_backend_optimization_level": level}
    if jaxlib.__version__.startswith("0.10."):  # later ones lack the first switch
        options["xla_cpu_use_fusion_emitters"] = False
        # XLA cuts a program into 32 parts to compile side by side, and each part has a fixed cost.
        options["xla_cpu_parallel_codegen_split_count"] = min(core_count(), 32)
    return _unless_flagged(options)


def lane_options(footprint: Footprint) -> dict[str, Any]:
    """`compiler_options` for a CPU, for many fits with this footprint.

    XLA hands reductions to a library that is fast on one long pass, and slow in small steps.
    Level 1 compiles a third faster than the default, and its loops run within a few percent.
    """
    if not footprint.iterates:
        return {}
    known = _PRODUCTS_ONLY if _is_known(*_PRODUCTS_ONLY.items()) else {}
    return _unless_flagged({"xla_backend_optimization_level": 1} | known)


@functools.cache
def _is_known(option: tuple[str, str]) -> bool:
    """An experimental option may be gone from a later XLA, which says so only on compiling."""
    try:
        with jax.ensure_compile_time_eval():
            jax.jit(lambda x: x).lower(0).compile(dict([option]))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _unless_flagged(options: dict[str, Any]) -> dict[str, Any]:
    """The user's own flags take precedence."""
    return {name: v for name, v in options.items() if name not in os.environ.get("XLA_FLAGS", "")}


def is_outermost(arguments: object) -> bool:
    """Only the outermost jit may carry options. Within another, even a constant is traced."""
    leaves = [jax.device_put(False), *jax.tree.leaves(arguments)]
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
