"""`flax.nnx` modules behind the `init` and `apply` of `flax.linen`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from types import ModuleType
from typing import Any

from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.types import Key


@dataclasses.dataclass(frozen=True)
class FromNNX:
    """An encoder from a function that builds an nnx module, from its `nnx.Rngs`.

    >>> from flax import nnx  # doctest: +SKIP
    >>> encoder = FromNNX(lambda rngs: nnx.Linear(4, 2, rngs=rngs))  # doctest: +SKIP
    """

    build: Callable[[Any], Any]

    def __post_init__(self) -> None:
        _nnx()

    def init(self, key: Key, x: Array) -> PyTree:
        """Return its variables: "params", and "batch_stats" if it has any."""
        return _variables(self.build(_nnx().Rngs(key)))

    def apply(
        self,
        variables: PyTree,
        x: Array,
        rngs: Mapping[str, Key] | None = None,
        mutable: Sequence[str] = (),
    ) -> Any:
        """Return its output, and with `mutable` those collections too. A "dropout" key trains."""
        nnx, key = _nnx(), (rngs or {}).get("dropout")
        # The weights drawn here are overwritten, so the compiler drops their computation.
        module = self.build(nnx.Rngs(0 if key is None else key))
        if key is None:
            module.eval()
        for collection in variables.values():
            nnx.update(module, collection)
        h = module(x)
        return (h, {name: _variables(module)[name] for name in mutable}) if mutable else h


def _variables(module: Any) -> PyTree:
    nnx = _nnx()
    params, statistics = map(nnx.to_pure_dict, nnx.state(module, nnx.Param, nnx.BatchStat))
    return {"params": params} | ({"batch_stats": statistics} if statistics else {})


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
