"""The best of many starts for EM, with few steps spent on the poor ones."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxpretrain.core.data import Batch, Moments
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import Value
from jaxpretrain.numerics.floats import by_precision, take_best
from jaxpretrain.runtime.devices import map_lanes
from jaxpretrain.solvers.em import EM
from jaxpretrain.solvers.traced import Traced

_SURVIVORS = 4  # one start in so many goes on to the next round
_COLLAPSE_PENALTY = 1e3

Field = tuple[PyTree, Float[Array, " starts"]]


def tournament(target: Target, data: Batch, starts: PyTree, rounds: tuple[int, ...]) -> PyTree:
    """Run each of the stacked starts for `rounds[0]` steps, the best quarter for `rounds[1]`, ...

    Returns the winner's parameters. A start whose variance has collapsed onto its floor owes its
    likelihood to a spike, so it wins only if every other has collapsed too.
    """
    count, driver = len(jax.tree.leaves(starts)[0]), Traced(target, data)
    tol = by_precision(data.weight.dtype, single=1e-3, double=1e-4)

    def advance(lane: tuple[PyTree, Value, Int[Array, ""]]) -> tuple[PyTree, Value]:
        params, loss, steps = lane
        last = EM(tol, steps).climb(target, driver, params)
        collapsed = target.boundary(last.params, spread)
        penalty = 0 if collapsed is None else _COLLAPSE_PENALTY * jnp.any(collapsed)
        return last.params, jnp.where(steps > 0, last.loss + penalty, loss)

    def play(field: Field, rules: tuple[Array, Array]) -> tuple[Field, None]:
        places = jnp.argsort(jnp.argsort(field[1]))  # NaN comes last
        return map_lanes(advance, (*field, jnp.where(places < rules[0], rules[1], 0))), None

    spread = Moments(data.mean(), jnp.sqrt(data.variance())[None], data.count)
    players = [-(-count // _SURVIVORS**index) for index in range(len(rounds))]
    field = starts, jnp.zeros(count, data.weight.dtype)
    (params, losses), _ = lax.scan(play, field, (jnp.array(players), jnp.array(rounds)))
    return take_best(losses, params)
