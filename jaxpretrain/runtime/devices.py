"""Work spread over devices: independent lanes, or the rows of one fit."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.struct import PyTree

T = TypeVar("T")
Device: TypeAlias = jax.Device  # type: ignore[valid-type]

_ROWS = "rows"
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@functools.cache
def _first_process() -> int:
    return os.getpid()


def check_not_forked() -> None:
    """A forked child has none of JAX's threads, and would wait for them for ever."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "This process was forked after JAX had started, so JAX cannot run in it. Start workers "
            'with multiprocessing.get_context("spawn") or joblib, or fork before the first fit.'
        )


def _platform() -> str:
    """The kind of device in use, which `jax.default_device` may have changed."""
    check_not_forked()
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen)


def local_devices() -> list[Device]:
    return jax.local_devices(backend=_platform())


def host_device() -> Device | None:
    """A CPU device, or None if `JAX_PLATFORMS` names only accelerators."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def on_cpu() -> bool:
    """A CPU is fastest on pieces that fit its cache, and an accelerator on the largest."""
    return _platform() == "cpu"


def widest_floats() -> contextlib.AbstractContextManager[object]:
    """A block in which this thread keeps float64, unless the device lacks it, as a TPU does."""
    return jax.enable_x64() if _platform() in ("cpu", "gpu") else contextlib.nullcontext()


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


def row_sharding(devices: Sequence[Device]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), _ROWS), PartitionSpec(_ROWS))


def sum_over_shards(total_of: Callable[[PyTree, PyTree], T], params: PyTree, data: PyTree) -> T:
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

    return min([psutil.virtual_memory().total, *_group_limits()]) // len(devices)


def _group_limits() -> Iterator[int]:
    """The memory limits that Linux sets on this process, as in a container or a Slurm job."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 2 names no controllers. A limit on any group above ours binds us too.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            # "max" is no limit, and a container sees only some of the folders.
            with contextlib.suppress(OSError, ValueError):
                yield int((_GROUPS / controllers / folder / name).read_text())


def program_bytes(compiled: jax.stages.Compiled) -> int:
    """What the compiler sets aside on one device for arguments, results and working space."""
    sizes: Any = compiled.memory_analysis()
    return sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
