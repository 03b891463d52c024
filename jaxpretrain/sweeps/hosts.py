"""Passing arrays between the hosts of a sweep, through the coordinator that all of them reach.

JAX's collectives would not do on CPUs: they listen at the address of the host's own name, which
many systems set to the loopback address.
"""

import itertools

import jax
import numpy as np
from jax._src import distributed

# In milliseconds. A host may be slow; one that dies is noticed by its heartbeat.
_PATIENCE = 2**31 - 1
_exchanges = itertools.count()


def gather(own: np.ndarray) -> np.ndarray:
    """Every host's array, stacked. All must call this in the same order, with one shape."""
    client, name = distributed.global_state.client, f"jaxpretrain/{next(_exchanges)}"
    assert client is not None
    client.key_value_set_bytes(own_key := f"{name}/{jax.process_index()}", own.tobytes())
    parts = [
        client.blocking_key_value_get_bytes(f"{name}/{host}", _PATIENCE)
        for host in range(jax.process_count())
    ]
    client.wait_at_barrier(name, _PATIENCE)
    client.key_value_delete(own_key)
    return np.stack([np.frombuffer(part, own.dtype).reshape(own.shape) for part in parts])
