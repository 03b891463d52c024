"""A gradient solver over a source.

The solver's own code runs with jit off, so that its loops and line searches are Python's. Each loss
that it asks for on all the rows is then one pass of compiled batches.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxpretrain.core.data import Batch, Data, as_data
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, PerRow, Value
from jaxpretrain.numerics.floats import precise

if TYPE_CHECKING:
    from jaxpretrain.solvers.host import Host


def run_unrolled(host: "Host", solver: Solver, key: Key, start: PyTree | None) -> Solution:
    start = jax.tree.map(jnp.asarray, start)
    with jax.disable_jit():
        return precise(solver.run)(_ByPasses(host), _AllRows(host), key, start)


class _AllRows:
    """Stands in for a `Batch` of every row."""

    def __init__(self, host: "Host") -> None:
        self.source, self.count = host.source, host.count

    @functools.cached_property
    def weight(self) -> PerRow:
        return jnp.asarray(self.source.columns[1], self.source.dtype)

    @property
    def size(self) -> int:
        return len(self.weight)

    def take(self, indices: Array) -> Batch:
        return Batch(as_data(self.source.take(np.asarray(indices))).rows, self.weight[indices])


class _ByPasses(Target):
    host: Any = static()

    def prepare(self, data: Data) -> Any:
        return self.host.target.prepare(data)

    @jax.disable_jit(False)
    def init(self, key: Key, data: Data) -> PyTree:
        return jax.tree.map(jnp.asarray, self.host.init(key))

    @jax.disable_jit(False)
    def rough_init(self, key: Key, data: Data) -> PyTree:
        target = self.host.target
        if type(target).rough_init is Target.rough_init:
            return self.init(key, data)
        return target.rough_init(key, self.host.outline.sample)

    def trainable(self, params: PyTree) -> PyTree:
        return self.host.target.trainable(params)

    def projection(self, data: Data) -> Callable[[PyTree], PyTree]:
        compiled = functools.partial(_project, self.host.target, self.host.outline.spread)
        return jax.disable_jit(False)(compiled)

    @jax.disable_jit(False)
    def loss(self, params: PyTree, data: Batch | _AllRows) -> Value:
        if isinstance(data, Batch):
            return _loss(self.host.target, params, data)
        return _mean_loss(self.host, params)


@jax.jit
def _project(target: Target, spread: Any, params: PyTree) -> PyTree:
    return target.projection(spread)(params)


@jax.jit
def _loss(target: Target, params: PyTree, batch: Batch) -> Value:
    return target.loss(params, target.prepare(batch))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _mean_loss(host: "Host", params: PyTree) -> Value:
    return _pass(host, params)[0]


@_mean_loss.defjvp
def _mean_loss_jvp(host: "Host", primals: PyTree, tangents: PyTree) -> tuple[Value, Value]:
    loss, gradient = _pass(host, *primals)
    return loss, optax.tree.vdot(gradient, *tangents).astype(loss.dtype)


@jax.disable_jit(False)
def _pass(host: "Host", params: PyTree) -> tuple[Value, PyTree]:
    totals = host.total(_weighted_gradient, params)
    return jax.tree.map(lambda total: jnp.asarray(total / host.count, total.dtype), totals)


def _weighted_gradient(target: Target, params: PyTree, batch: Batch) -> tuple[Value, PyTree]:
    return jax.value_and_grad(lambda params: batch.count * target.loss(params, batch))(params)
