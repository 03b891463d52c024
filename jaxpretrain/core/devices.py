"""Which devices are in use, and sums over rows that are sharded among them."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxpretrain.core.struct import PyTree

T = TypeVar("T")
Device: TypeAlias = jax.Device  # type: ignore[valid-type]

_ROWS = "rows"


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
