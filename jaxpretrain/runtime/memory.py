"""How much memory a device has, and how much a compiled program takes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxpretrain.core.devices import local_devices

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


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
