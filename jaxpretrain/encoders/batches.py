"""A frozen network's forward pass, on batches of a fixed size."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxpretrain.core.devices import on_cpu
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import PyTree
from jaxpretrain.runtime.kept_programs import bounded_jit

_MORE_ON_ACCELERATORS = 16


def batch_size(on_a_cpu: int) -> int:
    return on_a_cpu * (1 if on_cpu() else _MORE_ON_ACCELERATORS)


def batched(places: Sequence[int] | np.ndarray, size: int) -> list[Sequence[int]]:
    return [list(places[start : start + size]) for start in range(0, len(places), size)]


@bounded_jit(static_argnums=(0,))
@precise
def forward(network: PyTree, variables: PyTree, inputs: np.ndarray) -> jax.Array:
    return network.apply(variables, inputs)
