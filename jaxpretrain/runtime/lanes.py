"""Independent fits, such as one for each seed, side by side on every device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, PartitionSpec

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.devices import Device, local_devices, on_cpu
from jaxpretrain.core.struct import PyTree
from jaxpretrain.native.threefry import with_native_bits
from jaxpretrain.runtime.compiling import is_outermost, lane_options
from jaxpretrain.runtime.footprint import Footprint
from jaxpretrain.runtime.memory import device_memory

T = TypeVar("T")

# Of a CPU device's memory, what the lanes that run together may take.
_MEMORY_SHARE = 1 / 8
# Lanes that end apart wait for the slowest, so they gain only while their steps are tiny.
_CACHES_APART = 1 / 4


def lanes_for(count: int) -> int:
    """The fewest lanes that hold `count` and that `over_devices` can share out evenly."""
    return count + -count % len(local_devices())


def lane_sharding(devices: Sequence[Device]) -> jax.NamedSharding:
    """How `over_devices` lays out its lanes."""
    return jax.NamedSharding(Mesh(np.array(devices), "lanes"), PartitionSpec("lanes"))


def over_devices(
    function: Callable[[PyTree, PyTree], PyTree], devices: Sequence[Device] | None = None
) -> Callable[[PyTree, PyTree], PyTree]:
    """Run `function(shared, lanes)` on each device's share of the lanes, with no communication.

    The device count must divide the number of lanes.
    """
    split = PartitionSpec("lanes")
    return jax.shard_map(
        function,
        mesh=Mesh(np.array(devices or local_devices()), "lanes"),
        in_specs=(PartitionSpec(), split),
        out_specs=split,
        check_vma=False,
    )


def map_lanes(function: Callable[[PyTree], T], lanes: PyTree, together: int | None = None) -> T:
    """`function` of each lane, vmapped over `together` lanes at a time, which must divide them.

    By default an accelerator takes all at once. A CPU takes one: its batched products are slower.
    """
    count = len(jax.tree.leaves(lanes)[0])
    together = together or (1 if on_cpu() else count)
    if together == 1:
        return lax.map(function, lanes)
    if together == count:
        return jax.vmap(function)(lanes)
    # As `lax.map` with a batch_size, which fails on a result that has no entries.
    groups = jax.tree.map(lambda a: a.reshape(count // together, together, *a.shape[1:]), lanes)
    results = lax.map(jax.vmap(function), groups)
    return jax.tree.map(lambda a: a.reshape(count, *a.shape[2:]), results)


def over_seeds(
    function: Callable[..., T], *, chunk: int | None = None, devices: Sequence[Device] | None = None
) -> Callable[..., T]:
    """Return `jax.jit(jax.vmap(function))`, with the first axis shared among the local devices.

    Args:
        chunk: how many lanes a device runs together, which bounds memory. By default a CPU takes as
            many as its cache holds, and an accelerator takes all.

    >>> jp.over_seeds(lambda seed: 2 * seed)(jnp.arange(3)).tolist()
    [0, 2, 4]
    """
    if chunk is not None:
        check_count("chunk", chunk)

    def mapped(by_cache: bool, *lanes: PyTree) -> T:
        used = devices or local_devices()
        sizes = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(lanes)}
        if len(sizes) != 1 or sizes & {(), (0,)}:
            raise ValueError(
                "Each argument must be an array with one entry a seed along its first axis, such "
                "as jax.random.split(key, 100) or jnp.arange(100)."
            )
        (count,) = sizes.pop()
        share = -(-count // len(used))

        def one_device(_: None, own: PyTree) -> T:
            return _in_chunks(function, own, chunk or (None if by_cache or not on_cpu() else 1))

        try:
            filled = jnp.arange(share * len(used)) % count
            results = over_devices(one_device, used)(
                None, jax.tree.map(lambda leaf: leaf[filled], lanes)
            )
        except (TypeError, ValueError) as error:
            # Two uint32 seeds are legal, so one raw key shows only in how it fails.
            forms = [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(lanes)]
            if ((2,), np.uint32) not in forms or "key" not in str(error):
                raise
            raise ValueError(
                "This looks like one PRNG key. over_seeds takes one a seed: pass "
                "jax.random.split(key, 100)."
            ) from error
        return jax.tree.map(lambda leaf: leaf[:count], results)

    # Under another jit XLA's defaults hold, and with those a CPU gains nothing from a vmap.
    nested = jax.jit(functools.wraps(function)(functools.partial(mapped, False)))
    outermost = LaneJit(functools.wraps(function)(functools.partial(mapped, True)))

    @functools.wraps(function)
    def call(*lanes: PyTree) -> T:
        return (outermost if is_outermost(lanes) else nested)(*lanes)

    vars(call).update(lower=outermost.lower, trace=nested.trace, eval_shape=nested.eval_shape)
    return call


class LaneJit:
    """`jax.jit` for a whole program of many fits, with the `lane_options` of its trace."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._plain = jax.jit(function)
        self._with = functools.cache(lambda *own: jax.jit(function, compiler_options=dict(own)))

    def _for(self, arguments: tuple[PyTree, ...]) -> Any:
        if not (on_cpu() and is_outermost(arguments)):
            return self._plain
        footprint = Footprint.of(self._plain.trace(*arguments).jaxpr)
        return self._with(*lane_options(footprint).items())

    def __call__(self, *arguments: PyTree) -> Any:
        return self._for(arguments)(*arguments)

    def lower(self, *arguments: PyTree) -> jax.stages.Lowered:
        return self._for(arguments).lower(*arguments)


def _in_chunks(function: Callable[..., T], lanes: PyTree, chunk: int | None) -> T:
    count, leaves = len(jax.tree.leaves(lanes)[0]), jax.tree.leaves(lanes)
    first = jax.eval_shape(lambda own: jax.tree.map(lambda leaf: leaf[0], own), lanes)
    jaxpr, shapes = jax.make_jaxpr(lambda lane: function(*lane), return_shape=True)(first)
    if chunk is None and on_cpu():
        footprint = Footprint.of(jaxpr)
        room = int(_MEMORY_SHARE * device_memory()) // max(footprint.peak, 1)
        fit = footprint.lanes(_CACHES_APART) if footprint.lockstep is False else footprint.lanes()
        chunk = max(1, min(fit, room))
    size = -(-count // -(-count // (chunk or count)))
    # Filled up to whole chunks: a remainder would be compiled apart.
    filled = [leaf[jnp.arange(count + -count % size) % count] for leaf in leaves]
    one_lane = jaxpr_as_fun(with_native_bits(jaxpr))
    results = map_lanes(lambda lane: one_lane(*lane), filled, size)
    return jax.tree.unflatten(jax.tree.structure(shapes), [leaf[:count] for leaf in results])
