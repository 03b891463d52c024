"""A gradient solver over a source.

The solver's own code runs with jit off, so that its loops and line searches are Python's. Each loss
that it asks for on all the rows is then one pass of compiled batches.
"""

import functools
from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxpretrain.core.data import Batch, Data, as_data
from jaxpretrain.core.floats import precise
from jaxpretrain.core.protocols import LossOptions, SupportsRoughInit
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree, static
from jaxpretrain.core.target import Solver, Target, TrainingLoss
from jaxpretrain.core.types import Count, Key, PerRow, Value
from jaxpretrain.solvers.driver import Driver
from jaxpretrain.solvers.optimizers import training_loss
from jaxpretrain.solvers.streams.source import Source
from jaxpretrain.solvers.streams.summary import Summary


class StreamDriver(Driver, Protocol):
    """What this needs of `Host`."""

    source: Source

    @property
    def summary(self) -> Summary: ...

    def total(self, function: Callable[..., PyTree], params: PyTree, key: Key | None) -> PyTree: ...


def run_unrolled(host: StreamDriver, solver: Solver, key: Key, start: PyTree | None) -> Solution:
    start = jax.tree.map(jnp.asarray, start)
    with jax.disable_jit():
        return precise(solver.run)(_ByPasses(host), _AllRows(host), key, start)


class _AllRows:
    """Stands in for a `Batch` of every row."""

    def __init__(self, host: StreamDriver) -> None:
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
    host: StreamDriver = static()
    step: Count | None = None

    @property
    def stochastic(self) -> bool:
        return LossOptions(self.host.target).stochastic

    def at_step(self, step: Count) -> "_ByPasses":
        return self.replace(step=step)

    @jax.disable_jit(False)
    def training_loss(self, params: PyTree, batch: Batch | _AllRows, key: Key) -> TrainingLoss:
        if isinstance(batch, Batch):
            return _training_loss(self.host.target, params, batch, key, self.step)
        return _mean_loss(self.host, (key, self.step), params), params

    def prepare(self, data: Data) -> Data:
        return self.host.target.prepare(data)

    @jax.disable_jit(False)
    def init(self, key: Key, data: Data) -> PyTree:
        return jax.tree.map(jnp.asarray, self.host.init(key))

    @jax.disable_jit(False)
    def rough_init(self, key: Key, data: Data) -> PyTree:
        if isinstance(target := self.host.target, SupportsRoughInit):
            return target.rough_init(key, self.host.summary.sample)
        return self.init(key, data)

    def trainable(self, params: PyTree) -> PyTree:
        return self.host.target.trainable(params)

    def projection(self, data: Data) -> Callable[[PyTree], PyTree]:
        compiled = functools.partial(_project, self.host.target, self.host.summary.spread)
        return jax.disable_jit(False)(compiled)

    @jax.disable_jit(False)
    def loss(self, params: PyTree, data: Batch | _AllRows) -> Value:
        if isinstance(data, Batch):
            return _loss(self.host.target, params, data)
        return _mean_loss(self.host, None, params)


@jax.jit
def _project(target: Target, spread: Data, params: PyTree) -> PyTree:
    return target.projection(spread)(params)


@jax.jit
def _loss(target: Target, params: PyTree, batch: Batch) -> Value:
    return target.loss(params, target.prepare(batch))


@jax.jit
def _training_loss(
    target: Target, params: PyTree, batch: Batch, key: Key, step: Count | None
) -> TrainingLoss:
    return training_loss(target, params, target.prepare(batch), key, step)


# For a stochastic target, the key and the step of its `training_loss`.
_Draw = tuple[Key, Count | None] | None


def _mean_loss(host: StreamDriver, draw: _Draw, params: PyTree) -> Value:
    """The loss on all rows. Its gradient comes from the same pass."""

    @jax.custom_jvp
    def loss(params: PyTree) -> Value:
        return _pass(host, draw, params)[0]

    @loss.defjvp
    def loss_jvp(primals: PyTree, tangents: PyTree) -> tuple[Value, Value]:
        value, gradient = _pass(host, draw, *primals)
        return value, optax.tree.vdot(gradient, *tangents).astype(value.dtype)

    return loss(params)


@jax.disable_jit(False)
def _pass(host: StreamDriver, draw: _Draw, params: PyTree) -> tuple[Value, PyTree]:
    if draw is None:
        totals = host.total(_weighted_gradient, params, None)
    else:
        totals = host.total(_weighted_random_gradient, (params, draw[1]), draw[0])
    return jax.tree.map(lambda total: jnp.asarray(total / host.count, total.dtype), totals)


def _weighted_gradient(target: Target, params: PyTree, batch: Batch) -> tuple[Value, PyTree]:
    return jax.value_and_grad(lambda params: batch.count * target.loss(params, batch))(params)


def _weighted_random_gradient(target: Target, given: PyTree, batch: Batch) -> tuple[Value, PyTree]:
    (params, step), key = given

    def total(params: PyTree) -> Value:
        return batch.count * training_loss(target, params, batch, key, step)[0]

    return jax.value_and_grad(total)(params)
