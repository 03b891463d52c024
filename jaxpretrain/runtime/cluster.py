"""Joining the processes of a cluster, each with its own share of its host's GPUs."""

import json
import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from jax._src import distributed

_VISIBLE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_DEVICE_FILES = Path("/dev")
_PATIENCE_MS = 300_000


def join(**settings: Any) -> None:
    """`jax.distributed.initialize(**settings)`. Call it before JAX first uses a device.

    Alone, JAX gives each process every GPU, or under Slurm the GPU numbered as its local rank. That
    one does not exist when `--gpus-per-task` hides the others (jax issue 28194).
    """
    # The service takes SIGTERM for notice of a preemption, so `kill` would stop nothing.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(**settings)
    state = distributed.global_state
    assert state.client is not None
    # Processes with the same view see the same GPUs.
    view = json.dumps([socket.gethostname(), *map(os.environ.get, _VISIBLE)])
    state.client.key_value_set(f"jaxpretrain/view/{state.process_id}", view)
    views = [
        state.client.blocking_key_value_get(f"jaxpretrain/view/{process}", _PATIENCE_MS)
        for process in range(state.num_processes)
    ]
    if gpus := own_gpus(os.environ, views[: state.process_id].count(view), views.count(view)):
        for maker in ("cuda", "rocm"):
            jax.config.update(f"jax_{maker}_visible_devices", ",".join(map(str, gpus)))


def own_gpus(variables: Mapping[str, str], rank: int, sharers: int) -> list[int]:
    """The visible GPUs, by position, for the `rank`th of `sharers` processes that see the same.

    An empty list leaves the choice to JAX.
    """
    if "JAX_LOCAL_DEVICE_IDS" in variables:
        return []
    if listed := next(filter(None, map(variables.get, _VISIBLE)), None):
        count = len(listed.split(","))
    else:
        count = len(list(_DEVICE_FILES.glob("nvidia[0-9]*")))
    # Slurm numbers each task's own GPUs from 0, so tasks that share none can look alike.
    bound = variables.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] == str(count)
    return list(range(count) if bound or not count else range(rank % count, count, sharers))
