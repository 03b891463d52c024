"""A sweep as a graph of calls. Equal calls are made once, and calls of one form share a program."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from jaxpretrain.core.struct import PyTree
from jaxpretrain.storage.fingerprint import code_of
from jaxpretrain.sweeps.trials import compiled

SEED = jax.ShapeDtypeStruct((), np.uint32)
# A larger array is told from another by its identity, since comparing it would take long.
_MOST_COMPARED = 1024


class Step(NamedTuple):
    """A call of `jaxpr` on the `shared` arrays, a lane's seed, and the results of earlier steps.

    Attributes:
        inputs: the places of those steps in the plan.
        shapes: of one lane's result.
    """

    jaxpr: ClosedJaxpr
    shared: list[Any]
    inputs: tuple[int, ...]
    shapes: PyTree


class Plan:
    """Steps in an order in which they can run."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._places: dict[Hashable, int] = {}
        self._codes: dict[Hashable, str] = {}

    def add(
        self,
        stage: Callable[..., PyTree],
        fixed: tuple[Hashable, ...],
        shared: PyTree,
        *inputs: int | None,
    ) -> int:
        """Return the place of `stage(*fixed, shared, seed, *results)`, traced if it is new."""
        key = stage, fixed, identity(shared), inputs
        if key not in self._places:
            results = (None if at is None else self.steps[at].shapes for at in inputs)
            traced = compiled(stage, fixed, self.code((fixed, shared))).trace(
                shared, SEED, *results
            )
            shapes = jax.tree.unflatten(
                jax.tree.structure(traced.out_info), map(_shape, traced.jaxpr.out_avals)
            )
            used = tuple(at for at in inputs if at is not None)
            self._places[key] = len(self.steps)
            self.steps.append(Step(traced.jaxpr, jax.tree.leaves(shared), used, shapes))
        return self._places[key]

    def code(self, tree: PyTree) -> str:
        """`code_of`, which is slow, once for each form."""
        leaves, form = jax.tree.flatten(tree)
        key = form, *filter(callable, leaves)
        if key not in self._codes:
            self._codes[key] = code_of(tree)
        return self._codes[key]

    def needed(self, places: Iterable[int]) -> list[int]:
        """These steps and all that they depend on, in order."""
        found, waiting = set(), list(places)
        while waiting:
            if (place := waiting.pop()) not in found:
                found.add(place)
                waiting += self.steps[place].inputs
        return sorted(found)


def identity(tree: PyTree) -> Hashable:
    """Equal for two pytrees only if they have the same form and values."""
    leaves, form = jax.tree.flatten(tree)
    return form, *map(_value, leaves)


class _Same:
    """Compares by identity, and keeps its array alive so that no other takes that identity."""

    def __init__(self, array: object) -> None:
        self.array = array

    def __hash__(self) -> int:
        return id(self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.array is self.array


def _value(leaf: Any) -> Hashable:
    if isinstance(leaf, int | float):
        return type(leaf).__name__, repr(leaf)
    numeric = isinstance(getattr(leaf, "dtype", None), np.dtype)
    if not numeric or isinstance(leaf, jax.core.Tracer) or leaf.size > _MOST_COMPARED:
        return _Same(leaf)
    return leaf.shape, leaf.dtype, np.asarray(leaf).tobytes()


def _shape(kind: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)
