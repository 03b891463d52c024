"""Independent lanes of work, spread over the local devices."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, PartitionSpec


def over_devices(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Run `function(shared, lanes)` on each device's share of the lanes, with no communication.

    The device count must divide the number of lanes.
    """
    split = PartitionSpec("lanes")
    return jax.shard_map(
        function,
        mesh=Mesh(jax.local_devices(), "lanes"),
        in_specs=(PartitionSpec(), split),
        out_specs=split,
        check_vma=False,
    )
