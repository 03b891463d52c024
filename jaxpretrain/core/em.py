"""One step of EM, from the two methods that a model writes."""

from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.devices import sum_over_shards
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.types import Key, Value

if TYPE_CHECKING:
    from jaxpretrain.core.target import Target

Floors = Float[Array, " d"] | None


@runtime_checkable
class SupportsEM(Protocol):
    """theta' = update(theta, sum_b expect(theta, batch_b)).

    A model with these two methods gets EM in memory, over a stream, over sharded rows and online,
    with weights and restarts, and EM becomes its default solver. It need not inherit from this.

    >>> isinstance(jp.Mixture(3), jp.SupportsEM), isinstance(jp.Raw(), jp.SupportsEM)
    (True, False)
    """

    def expect(self, params: PyTree, data: Batch) -> PyTree:
        """Return sums over `data.rows`, each row counted `data.weight` times."""

    def update(self, params: PyTree, statistics: PyTree) -> PyTree:
        """Return new parameters, from the statistics of all the rows."""


class EMDefaults:
    """What EM asks beyond `SupportsEM`. A model may refine any of these."""

    def candidate_starts(self, key: Key, data: Batch) -> PyTree | None:
        """Starting parameters, stacked along a first axis, for a model to write in place of `init`.

        A few EM steps from each, on at most `start_rows` rows, choose among them.
        """
        return None

    def floors(self, data: Data) -> Floors:
        """Least variances, which `update` then takes as a third argument."""
        return None

    def step_length(self, old: PyTree, new: PyTree, statistics: PyTree) -> Value:
        """How far a step went. By default the largest |new - old| / (1 + |new|)."""
        changes = jax.tree.map(lambda a, b: jnp.max(jnp.abs(b - a) / (1 + jnp.abs(b))), old, new)
        return jnp.max(jnp.stack(jax.tree.leaves(changes)))

    def carry(self, statistics: PyTree, old: PyTree, new: PyTree) -> PyTree:
        """For online EM: restate sums taken about `old`, to add to sums taken about `new`."""
        return statistics

    @precise
    def maximise(self, params: PyTree, statistics: PyTree, floors: Floors) -> tuple[PyTree, Value]:
        """`update`, and the length of that step."""
        new = self.update(params, statistics, *([] if floors is None else [floors]))  # type: ignore[attr-defined]
        if jax.tree.structure(new) != jax.tree.structure(params):  # type: ignore[operator]
            raise TypeError(
                f"{type(self).__name__}.update must return parameters of the form that init "
                f"gives, {jax.tree.structure(params)}, not {jax.tree.structure(new)}."
            )
        new = jax.tree.map(lambda a, b: jnp.asarray(a, jnp.result_type(b)), new, params)
        return new, self.step_length(params, new, statistics)

    def em_step(self, params: PyTree, data: Batch) -> tuple[PyTree, Value]:
        """One step that cannot raise the loss, and its length.

        Write this in place of `SupportsEM` for a step that needs all the rows at once.
        """
        check_em(self)
        new, _, length = maximisation(self, params, expectation(self, params, data), data)  # type: ignore[arg-type]
        return new, length


class Scored(NamedTuple):
    """Statistics that do not hold the log-likelihood themselves, with it beside them."""

    log_likelihood: Value
    sums: PyTree


def check_em(target: object) -> None:
    wanted = {"expect": "expect(params, data)", "update": "update(params, statistics)"}
    if missing := [call for name, call in wanted.items() if not hasattr(target, name)]:
        raise NotImplementedError(
            f"{type(target).__name__} has no EM step over batches. Define "
            f"{' and '.join(missing)}, as jp.SupportsEM describes, or use jp.Optax()."
        )


@precise
def expectation(target: "Target", params: PyTree, data: Data) -> PyTree:
    """The E-step's sums, with a `log_likelihood` among them. Each device sums its own rows."""

    def of_shard(given: PyTree, rows: Batch) -> PyTree:
        sums = given[0].expect(given[1], rows)
        if hasattr(sums, "log_likelihood"):
            return sums
        return Scored(-rows.count * given[0].loss(given[1], rows), sums)

    return sum_over_shards(of_shard, (target, params), Batch(data.rows, data.weight))


@precise
def maximisation(
    target: "Target", params: PyTree, statistics: PyTree, outline: Data
) -> tuple[PyTree, PyTree, Value]:
    """The M-step: new parameters, the statistics restated for them, and the step's length."""
    scored = isinstance(statistics, Scored)
    sums = statistics.sums if scored else statistics
    new, length = target.maximise(params, sums, target.floors(outline))
    sums = target.carry(sums, params, new)
    return new, statistics._replace(sums=sums) if scored else sums, length
