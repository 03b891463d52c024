"""One step of EM, from the two methods that a model writes."""

from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp

from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.devices import sum_over_shards
from jaxpretrain.core.floats import precise
from jaxpretrain.core.protocols import EMOptions
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import Value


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


@runtime_checkable
class HasLogLikelihood(Protocol):
    """Statistics that hold their rows' log-likelihood, which spares evaluating the loss."""

    @property
    def log_likelihood(self) -> Value: ...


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
def expectation(target: Target, params: PyTree, data: Data) -> PyTree:
    """The E-step's sums, with a `log_likelihood` among them. Each device sums its own rows."""

    def of_shard(given: PyTree, rows: Batch) -> PyTree:
        sums = given[0].expect(given[1], rows)
        if isinstance(sums, HasLogLikelihood):
            return sums
        return Scored(-rows.count * given[0].loss(given[1], rows), sums)

    return sum_over_shards(of_shard, (target, params), Batch(data.rows, data.weight))


@precise
def maximisation(
    target: Target, params: PyTree, statistics: PyTree, data: Data
) -> tuple[PyTree, PyTree, Value]:
    """The M-step: new parameters, the statistics restated for them, and the step's length.

    Only the model's `floors` reads `data`.
    """
    options, scored = EMOptions(target), isinstance(statistics, Scored)
    sums, floors = statistics.sums if scored else statistics, options.floors(data)
    new = target.update(params, sums, *([] if floors is None else [floors]))  # type: ignore[attr-defined]
    if jax.tree.structure(new) != jax.tree.structure(params):  # type: ignore[operator]
        raise TypeError(
            f"{type(target).__name__}.update must return parameters of the form that init "
            f"gives, {jax.tree.structure(params)}, not {jax.tree.structure(new)}."
        )
    new = jax.tree.map(lambda a, b: jnp.asarray(a, jnp.result_type(b)), new, params)
    length, sums = options.step_length(params, new, sums), options.carry(sums, params, new)
    return new, statistics._replace(sums=sums) if scored else sums, length


def em_step(target: Target, params: PyTree, data: Batch) -> PyTree:
    """The parameters after an E-step and an M-step on these rows."""
    return maximisation(target, params, expectation(target, params, data), data)[0]
