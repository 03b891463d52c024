"""Choosing between a kernel and its reference implementation in JAX.

The choice waits until the program is lowered: only then is it known whether it is for this CPU, or
is being exported to a machine that lacks the kernel.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxpretrain.core.devices import on_cpu
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.native import library

T = TypeVar("T")
Flat = Callable[..., Sequence[Array]]


def prefer(kernel: Callable[..., T], reference: Callable[..., T], *arguments: PyTree) -> T:
    """`kernel(*arguments)` where it can run, else `reference(*arguments)`, as for derivatives.

    Neither may close over a traced array.
    """
    leaves, structure = jax.tree.flatten(arguments)
    types = [jax.typeof(leaf) for leaf in leaves]
    floats = {kind.dtype.name for kind in types if jnp.issubdtype(kind.dtype, jnp.floating)}
    plain = floats in (set(), {"float32"}, {"float64"}) and not any(map(_is_sharded, types))
    if not (plain and on_cpu() and library.level() is not None):
        return reference(*arguments)

    def flat(function: Callable[..., T]) -> Flat:
        return precise(
            lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))
        )

    @jax.custom_jvp
    def either(*leaves: Array) -> Sequence[Array]:
        return _either.bind(*leaves, kernel=flat(kernel), reference=flat(reference))

    either.defjvp(lambda primals, tangents: jax.jvp(flat(reference), primals, tangents))
    form = jax.tree.structure(jax.eval_shape(kernel, *arguments))
    return jax.tree.unflatten(form, either(*leaves))


def _is_sharded(kind: Any) -> bool:
    """Whether JAX tracks how this array lies over devices, which a kernel would ignore."""
    mesh = kind.sharding.mesh
    varying = getattr(getattr(kind, "mat", None), "varying", None) or getattr(kind, "vma", None)
    return bool(mesh.auto_axes or mesh.explicit_axes or varying)


def _shapes(*types: Any, kernel: Flat, reference: Flat) -> list[Any]:
    return jax.make_jaxpr(kernel)(*types).out_avals


def _batched(
    arguments: Sequence[Array], axes: Sequence[int | None], *, kernel: Flat, reference: Flat
) -> tuple[Sequence[Array], list[int]]:
    kernel, reference = (jax.vmap(function, tuple(axes)) for function in (kernel, reference))
    results = _either.bind(*arguments, kernel=kernel, reference=reference)
    return results, [0] * len(results)


def _lower(context: Any, *arguments: PyTree, kernel: Flat, reference: Flat) -> Any:
    module = context.module_context
    here = tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    return mlir.lower_fun(kernel if here else reference, multiple_results=True)(context, *arguments)


_either = Primitive("kernel_or_reference")
_either.multiple_results = True
_either.def_impl(lambda *arguments, kernel, reference: kernel(*arguments))
_either.def_abstract_eval(_shapes)
batching.primitive_batchers[_either] = _batched
mlir.register_lowering(_either, _lower)
