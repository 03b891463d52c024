"""`flax.nnx` modules behind the `init` and `apply` of `flax.linen`."""

import dataclasses
from collections.abc import Callable

from flax import nnx

from jaxpretrain.core.struct import Array, PyTree


@dataclasses.dataclass(frozen=True)
class FromNNX:
    """An encoder from a function that builds an nnx module, which then runs in evaluation mode.

    >>> import jax
    >>> encoder = FromNNX(lambda rngs: nnx.Linear(4, 2, rngs=rngs))
    >>> x = jax.numpy.ones((3, 4))
    >>> encoder.apply(encoder.init(jax.random.key(0), x), x).shape
    (3, 2)
    """

    build: Callable[[nnx.Rngs], nnx.Module]

    def init(self, key: Array, x: Array) -> PyTree:
        return {"params": nnx.to_pure_dict(nnx.state(self.build(nnx.Rngs(key)), nnx.Param))}

    def apply(self, variables: PyTree, x: Array) -> Array:
        # The weights drawn here are overwritten, so the compiler drops their computation.
        module = self.build(nnx.Rngs(0))
        module.eval()
        nnx.update(module, variables["params"])
        return module(x)  # type: ignore[operator]
