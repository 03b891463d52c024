"""A fixed budget of minibatch steps: how neural networks are trained."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree, Scalar, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.solvers.shuffling import shuffle


def cosine(done: Array) -> Array:
    return (1 + jnp.cos(jnp.pi * done)) / 2


@dataclasses.dataclass(frozen=True)
class Drops:
    """A rate that is multiplied by `factor` at each of the given shares of the run."""

    at: tuple[float, ...] = ()
    factor: float = 0.1

    def __call__(self, done: Array) -> Array:
        # 60 / 100 rounds to just below 0.6.
        return self.factor ** jnp.sum(done + 1e-6 >= jnp.array(self.at))


class TrainingState(NamedTuple):
    """With the key, all that a run needs to carry on."""

    params: PyTree
    memory: optax.OptState
    step: Array
    loss: Array  # of the last batch


class Training(Solver):
    """`steps` updates on shuffled minibatches, with no stopping rule.

    It serves targets whose loss is random or compares the rows of a batch. A finished run counts as
    converged if it is finite. It is no optimum, so it has no derivative.

    Attributes:
        optimizer: a factory such as `optax.adam`, called with `learning_rate`.
        schedule: from the share of steps done to a factor on the rate. The default is a cosine.
    """

    steps: Scalar = 1000
    batch_size: int = static(default=128)
    learning_rate: Scalar = 1e-3
    optimizer: Any = static(default=optax.adam)
    schedule: Callable[[Array], Array] = static(default=cosine)

    def check_settings(self) -> None:
        check_positive("steps", self.steps)
        check_count("batch_size", self.batch_size)
        check_positive("learning_rate", self.learning_rate)
        if not callable(self.optimizer):
            raise TypeError("optimizer must be a factory, such as optax.adam, uncalled.")

    @property
    def seeks_optimum(self) -> bool:
        return False

    def begin(self, target: Target, data: Batch, key: Array, start: PyTree) -> TrainingState:
        params = target.init(jax.random.fold_in(key, 0), data) if start is None else start
        params = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), params)
        memory = self.optimizer(self.learning_rate).init(params)
        return TrainingState(params, memory, jnp.int32(0), jnp.float32(0))

    def epoch(self, key: Array, weight: Array, step: Any) -> Batch:
        """The row indices and weights of each batch of the pass that starts at `step`."""
        return shuffle(jax.random.fold_in(key, 2 * step + 1), weight, self.batch_size)

    def update(
        self,
        target: Target,
        state: TrainingState,
        batch: Batch,
        key: Array,
        usual_weight: Scalar = 1.0,
    ) -> TrainingState:
        (loss, params), gradient = jax.value_and_grad(target.training_loss, has_aux=True)(
            state.params, batch, jax.random.fold_in(key, 2 * state.step + 2)
        )
        optimizer = self.optimizer(self.learning_rate * self.schedule(state.step / self.steps))
        # A light batch, such as the last one, pulls less.
        gradient = optax.tree.scale(jnp.mean(batch.weight) / usual_weight, gradient)
        updates, memory = optimizer.update(
            optax.tree.cast_like(gradient, params), state.memory, params
        )
        params = target.projection(batch)(optax.apply_updates(params, updates))
        memory = optax.tree.cast_like(memory, state.memory)
        return TrainingState(params, memory, state.step + 1, loss.astype(jnp.float32))

    def run(self, target: Target, data: Any, key: Array, start: PyTree | None) -> Solution:
        def one_pass(state: TrainingState) -> TrainingState:
            batches = self.epoch(key, data.weight, state.step)

            def body(index: Array, state: TrainingState) -> TrainingState:
                batch = Batch(data.take(batches.rows[index]).rows, batches.weight[index])
                return self.update(target, state, batch, key, jnp.mean(data.weight))

            count = jnp.minimum(batches.size, jnp.ceil(self.steps - state.step).astype(int))
            return lax.fori_loop(0, count, body, state)

        last = lax.while_loop(
            lambda state: (state.step < self.steps) & jnp.isfinite(state.loss),
            one_pass,
            self.begin(target, data, key, start),
        )
        return Solution.judge(last.params, last.loss, steps=last.step)
