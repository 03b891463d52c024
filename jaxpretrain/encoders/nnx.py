"""`flax.nnx` modules behind the `init` and `apply` of `flax.linen`."""

import dataclasses
from collections.abc import Callable
from importlib.metadata import version
from types import ModuleType
from typing import Any

from jaxpretrain.core.struct import Array, PyTree


@dataclasses.dataclass(frozen=True)
class FromNNX:
    """An encoder from a function that builds an nnx module, which then runs in evaluation mode.

    >>> from flax import nnx  # doctest: +SKIP
    >>> encoder = FromNNX(lambda rngs: nnx.Linear(4, 2, rngs=rngs))  # doctest: +SKIP
    """

    build: Callable[[Any], Any]

    def __post_init__(self) -> None:
        _nnx()

    def init(self, key: Array, x: Array) -> PyTree:
        nnx = _nnx()
        return {"params": nnx.to_pure_dict(nnx.state(self.build(nnx.Rngs(key)), nnx.Param))}

    def apply(self, variables: PyTree, x: Array) -> Array:
        nnx = _nnx()
        # The weights drawn here are overwritten, so the compiler drops their computation.
        module = self.build(nnx.Rngs(0))
        module.eval()
        nnx.update(module, variables["params"])
        return module(x)


def _nnx() -> ModuleType:
    """Imported late: it leans on JAX's internals, so some pairs of versions cannot load it."""
    try:
        from flax import nnx
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"flax {version('flax')} cannot load flax.nnx on jax {version('jax')}. Install a pair "
            "that can, such as jax==0.10.2 with flax==0.12.8, or write the encoder in flax.linen."
        ) from error
    return nnx
