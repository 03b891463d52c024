"""Native random bits for a traced function. They equal JAX's own, bit for bit.

On a CPU, JAX compiles every draw, split and fold as a loop of about ten small kernels. In a fit of
a small network these take a quarter of the time to compile.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive

from jaxpretrain.core.devices import on_cpu
from jaxpretrain.core.struct import Array
from jaxpretrain.native import library
from jaxpretrain.native.reference import prefer

GENERATOR = "threefry2x32"
_DRAWS = ("random_bits", "random_split", "random_fold_in")
# Their bodies are ordinary JAX. Any other body, such as a Pallas kernel's, stays as it is.
_CALLS = ("jit", "closed_call", "eval_jaxpr", "remat2", "custom_jvp_call", "custom_vjp_call")
_CONTROL = ("while", "scan", "cond")


def with_native_bits(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same function, with the kernel in place of each draw that it can make."""
    debugging = jax.config.jax_disable_jit  # type: ignore[attr-defined]
    if debugging or not on_cpu() or library.level() is None:
        return closed

    # A body that is called in several places stays one body, and is lowered once.
    @functools.cache
    def body(old: Any) -> Any:
        jaxpr = old if isinstance(old, Jaxpr) else old.jaxpr
        equations = list(map(equation, jaxpr.eqns))
        if all(new is own for new, own in zip(equations, jaxpr.eqns, strict=True)):
            return old
        new = jaxpr.replace(eqns=equations)
        return new if jaxpr is old else old.replace(jaxpr=new)

    def equation(old: JaxprEqn) -> JaxprEqn:
        if old.primitive.name in _DRAWS:
            return _replaced(old)
        if old.primitive.name not in (*_CALLS, *_CONTROL):
            return old
        new = {name: param(own) for name, own in old.params.items() if _holds_bodies(own)}
        same = all(own == old.params[name] for name, own in new.items())
        return old if same else old.replace(params=old.params | new)

    def param(old: Any) -> Any:
        return tuple(map(body, old)) if isinstance(old, tuple) else body(old)

    return body(closed)


def _holds_bodies(param: object) -> bool:
    first = param[0] if isinstance(param, tuple) and param else param
    return isinstance(first, ClosedJaxpr | Jaxpr)


def _replaced(draw: JaxprEqn) -> JaxprEqn:
    """A call of `_draw`, if the kernel knows this generator and width."""
    kinds: list[Any] = [own.aval for own in draw.invars]
    result: Any = draw.outvars[0].aval
    with draw.ctx.manager:
        usual = jax.threefry_partitionable.value and kinds[0].dtype == _key_type()
        sized = all(isinstance(size, int) for size in result.shape)
        if not (usual and sized and draw.params.get("bit_width", 32) == 32):
            return draw
        if not 0 < math.prod(result.shape) < 2**31:
            return draw
        call = functools.partial(_draw, draw.primitive, tuple(draw.params.items()))
        (new,) = jax.make_jaxpr(call)(*kinds).eqns
    return new.replace(invars=draw.invars, outvars=draw.outvars, source_info=draw.source_info)


@functools.cache
def _key_type() -> Any:
    return jax.eval_shape(lambda: jax.random.key(0, impl=GENERATOR)).dtype


@jax.jit(static_argnums=(0, 1))
def _draw(
    primitive: Primitive, settings: tuple[tuple[str, Any], ...], keys: Array, *folded: Array
) -> Array:
    whole = primitive.name != "random_bits"

    def reference(words: Array, *folded: Array) -> Array:
        with jax.threefry_partitionable(True):
            keys = jax.random.wrap_key_data(words, impl=GENERATOR)
            drawn = primitive.bind(keys, *folded, **dict(settings))
        return jax.random.key_data(drawn) if whole else drawn

    def kernel(words: Array, *folded: Array) -> Array:
        lanes = jnp.broadcast_shapes(words.shape[:-1], *map(jnp.shape, folded))
        starts = [jnp.broadcast_to(own, lanes).astype(np.uint32) for own in folded]
        shape = *lanes, *dict(settings).get("shape", ()), *(2,) * whole
        result, words = jax.ShapeDtypeStruct(shape, np.uint32), jnp.broadcast_to(words, (*lanes, 2))
        return library.call("Threefry", result, words, *starts, whole=whole)

    words = prefer(kernel, reference, jax.random.key_data(keys), *folded)
    return jax.random.wrap_key_data(words, impl=GENERATOR) if whole else words
