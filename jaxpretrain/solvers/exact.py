"""A target's own direct method."""

from typing import Any

from jaxpretrain.core.data import Data
from jaxpretrain.core.protocols import SupportsExact
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key


class DirectSolver(Solver):
    """A solver that wants all the data at once. A stream gives it moments, or a sample."""

    def run_streamed(self, driver: Any, key: Key, start: PyTree | None) -> Solution:
        return driver.run_direct(self, key, start)


class Exact(DirectSolver):
    """The target's own direct method: a closed form, an enumeration or Fisher scoring.

    >>> data = jnp.array([[1.0], [2.0]]), jnp.array([3.0, 6.0])
    >>> round(jp.solve(key, jp.Linear(), data, jp.Exact()).params.coef.item(), 3)
    3.0
    """

    def run(self, target: Target, data: Data, key: Key, start: PyTree | None) -> Solution:
        if not isinstance(target, SupportsExact):
            raise NotImplementedError(
                f"{type(target).__name__} has no exact solver. Define exact(key, data), or use "
                "Optax."
            )
        return target.exact(key, data)
