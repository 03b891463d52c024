"""A target's own direct method."""

from jaxpretrain.core.data import Data
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import DirectSolver, Target
from jaxpretrain.core.types import Key


class Exact(DirectSolver):
    """The target's own direct method: a closed form, an enumeration or Fisher scoring.

    >>> data = jnp.array([[1.0], [2.0]]), jnp.array([3.0, 6.0])
    >>> round(jp.solve(key, jp.Linear(), data, jp.Exact()).params.coef.item(), 3)
    3.0
    """

    def run(self, target: Target, data: Data, key: Key, start: PyTree | None) -> Solution:
        return target.exact(key, data)
