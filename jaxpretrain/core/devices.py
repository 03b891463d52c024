"""Work spread over devices: independent lanes, or the rows of one fit."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.struct import PyTree

T = TypeVar("T")

_ROWS = "rows"
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def _platform() -> str:
    """The kind of device in use, which `jax.default_device` may have changed."""
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen)


def local_devices() -> list[Any]:
    return jax.local_devices(backend=_platform())


def on_cpu() -> bool:
    """A CPU is fastest on pieces that fit its cache, and an accelerator on the largest."""
    return _platform() == "cpu"


def lanes_for(count: int) -> int:
    """The fewest lanes that hold `count` and that `over_devices` can share out evenly."""
    return count + -count % len(local_devices())


def over_devices(
    function: Callable[[Any, Any], Any], devices: Sequence[Any] | None = None
) -> Callable[[Any, Any], Any]:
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


def map_lanes(function: Callable[[Any], T], lanes: Any, together: int | None = None) -> T:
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
    function: Callable[..., T], *, chunk: int | None = None, devices: Sequence[Any] | None = None
) -> Callable[..., T]:
    """`jax.jit(jax.vmap(function))`, with the first axis shared out among the local devices.

    Args:
        chunk: how many lanes a device runs together, which bounds memory. By default one on a CPU,
            and all on an accelerator.
    """
    if chunk is not None:
        check_count("chunk", chunk)

    @jax.jit
    @functools.wraps(function)
    def mapped(*lanes: Any) -> T:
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
        results = over_devices(
            lambda _, own: map_lanes(lambda lane: function(*lane), own, size),
            used,
        )(None, jax.tree.map(lambda leaf: leaf[filled], lanes))
        return jax.tree.map(lambda leaf: leaf[:count], results)

    return mapped


def row_sharding(devices: Sequence[Any]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), _ROWS), PartitionSpec(_ROWS))


def sum_over_shards(total_of: Callable[[PyTree, Any], T], params: PyTree, data: Any) -> T:
    """`total_of(params, data)`, for a total that adds over the rows of a `Batch`.

    If those have a `row_sharding`, each device takes its own, and only the totals travel.
    """
    mesh = jax.typeof(data.weight).sharding.mesh
    if _ROWS not in mesh.auto_axes or data.size % mesh.size:
        return total_of(params, data)
    return jax.shard_map(
        lambda params, own: lax.psum(total_of(params, own), _ROWS),
        mesh=mesh,
        in_specs=(PartitionSpec(), PartitionSpec(_ROWS)),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(params, data)


def device_memory() -> int:
    """The bytes that one local device may use. CPU devices share the host's."""
    devices = local_devices()
    if limit := (devices[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    import psutil

    total = psutil.virtual_memory().total
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        total = min(total, int(text))
    return total // len(devices)


def program_bytes(compiled: Any) -> int:
    """What the compiler sets aside on one device for arguments, results and working space."""
    sizes = compiled.memory_analysis()
    return sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
