"""Independent fits, such as one for each seed, side by side on every device."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.devices import Device, local_devices, on_cpu
from jaxpretrain.core.struct import PyTree

T = TypeVar("T")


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
    return lax.map(function, lanes, batch_size=together)


def over_seeds(
    function: Callable[..., T], *, chunk: int | None = None, devices: Sequence[Device] | None = None
) -> Callable[..., T]:
    """Return `jax.jit(jax.vmap(function))`, with the first axis shared among the local devices.

    Args:
        chunk: how many lanes a device runs together, which bounds memory. By default one on a CPU,
            and all on an accelerator.

    >>> jp.over_seeds(lambda seed: 2 * seed)(jnp.arange(3)).tolist()
    [0, 2, 4]
    """
    if chunk is not None:
        check_count("chunk", chunk)

    @jax.jit
    @functools.wraps(function)
    def mapped(*lanes: PyTree) -> T:
        used = devices or local_devices()
        sizes = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(lanes)}
        if len(sizes) != 1 or sizes & {(), (0,)}:
            raise ValueError(
                "Each argument must be an array with one entry a seed along its first axis, such "
                "as jax.random.split(key, 100) or jnp.arange(100)."
            )
        (count,) = sizes.pop()
        share = -(-count // len(used))
        size = chunk and min(share, chunk)
        # Filled up to whole chunks: a remainder would be compiled apart.
        filled = jnp.arange((share + -share % (size or 1)) * len(used)) % count
        try:
            results = over_devices(
                lambda _, own: map_lanes(lambda lane: function(*lane), own, size),
                used,
            )(None, jax.tree.map(lambda leaf: leaf[filled], lanes))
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

    return mapped
