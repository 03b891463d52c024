"""Any optax optimizer as a solver, with constraints and a stopping rule."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.data import Batch
from jaxpretrain.core.numerics import all_floats, by_precision
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree, Scalar, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.solvers.shuffling import shuffle

_LEAST_DAMPING = 1e-6


class _Point(NamedTuple):
    """Parameters, measured on all the rows."""

    params: PyTree
    loss: Array
    gradient: PyTree
    residual: Array


class _State(NamedTuple):
    point: _Point
    optimizer: optax.OptState
    steps: Array
    best: Array  # the least loss and the least residual so far
    stalled: Array
    damping: Array


class Optax(Solver):
    """Projected steps of an optax optimizer, until |theta - P(theta - gradient)| <= tol.

    That residual is taken on all the rows: after each step, or with minibatches after each pass.

    Attributes:
        optimizer: a factory such as `optax.adam`, called with `learning_rate`, or a built
            optimizer. Each built optimizer compiles anew; a new rate for a factory does not.
        learning_rate: for a factory. L-BFGS needs none.
        batch_size: rows a step, shuffled anew on each pass. None takes all of them.
        tol: by default 1e-4 in float32, 1e-8 in float64, and 1e-3 with minibatches.
        max_steps: the most updates to make.
        patience: halve the steps after this many checks in which neither the loss nor the residual
            reached a new low; without that, minibatch noise would never die down. By default 40,
            or 10 with minibatches. `math.inf` turns it off.
    """

    optimizer: Any = static(default=optax.lbfgs)
    learning_rate: Scalar | None = None
    batch_size: int | None = static(default=None)
    tol: Scalar | None = None
    max_steps: Scalar = 10_000
    patience: Scalar | None = None

    def check_settings(self) -> None:
        for name in ("learning_rate", "max_steps", "patience"):
            check_positive(name, getattr(self, name))
        check_positive("tol", self.tol, or_zero=True)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if not callable(self.optimizer) and self.learning_rate is not None:
            raise ValueError("learning_rate goes with a factory, such as optax.adam, uncalled.")

    def _build(self) -> optax.GradientTransformationExtraArgs:
        if not callable(self.optimizer):
            return optax.with_extra_args_support(self.optimizer)
        if self.learning_rate is not None:
            return optax.with_extra_args_support(self.optimizer(self.learning_rate))
        try:
            return optax.with_extra_args_support(self.optimizer())
        except TypeError as error:
            raise ValueError("This optimizer needs a learning_rate.") from error

    def run(self, target: Target, data: Any, key: Array, start: PyTree | None) -> Solution:
        start_key, order_key = jax.random.split(key)
        project = target.projection(data)
        params = project(target.init(start_key, data) if start is None else start)
        if not all_floats(params):
            raise ValueError(f"{type(target).__name__} has discrete parameters: Optax cannot help.")
        # Weak types would change between the first pass of the loop and the second.
        params = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), params)
        optimizer = self._build()
        full_batch = self.batch_size is None

        def overshoot(params: PyTree, gradient: PyTree) -> PyTree:
            ahead = optax.tree.sub(params, gradient)
            return optax.tree.sub(ahead, lax.stop_gradient(project(ahead)))

        def measure(params: PyTree) -> _Point:
            loss, gradient = jax.value_and_grad(target.loss)(params, data)
            residual = optax.tree.norm(optax.tree.add(gradient, overshoot(params, gradient)))
            return _Point(params, loss, gradient, residual)

        def wall(params: PyTree, point: _Point) -> Array:
            # Cancels the part of the gradient that the constraints hold back. Without it Adam and
            # L-BFGS, which rescale the gradient, would settle at the wrong spot on the boundary.
            return optax.tree.norm(overshoot(params, point.gradient), squared=True) / 2

        def step(
            state: _State, params: PyTree, memory: PyTree, loss: Callable[[PyTree], Array]
        ) -> tuple[PyTree, PyTree]:
            point = state.point

            def objective(params: PyTree) -> Array:
                return (loss(params) + wall(params, point)).astype(point.loss.dtype)

            if full_batch:
                value = (point.loss + wall(params, point)).astype(point.loss.dtype)
                gradient = optax.tree.add(point.gradient, overshoot(params, point.gradient))
            else:
                value, gradient = jax.value_and_grad(objective)(params)
            updates, changed = optimizer.update(
                gradient, memory, params, value=value, grad=gradient, value_fn=objective
            )
            params = project(optax.apply_updates(params, optax.tree.scale(state.damping, updates)))
            return params, optax.tree.cast_like(changed, memory)

        def one_step(state: _State) -> tuple[PyTree, PyTree, Any]:
            params, memory = step(
                state, state.point.params, state.optimizer, lambda p: target.loss(p, data)
            )
            return params, memory, 1

        def one_pass(state: _State) -> tuple[PyTree, PyTree, Any]:
            order = jax.random.fold_in(order_key, state.steps)
            batches = shuffle(order, data.weight, self.batch_size)
            count = jnp.minimum(batches.size, self.max_steps - state.steps).astype(int)

            def body(index: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
                batch = Batch(data.take(batches.rows[index]).rows, batches.weight[index])
                # A light batch, such as the last one, pulls less.
                share = batch.count * batches.size / data.count
                return step(state, *carry, lambda params: share * target.loss(params, batch))

            params, memory = lax.fori_loop(0, count, body, (state.point.params, state.optimizer))
            return params, memory, count

        point = measure(params)
        tol = self.tol
        if tol is None:
            tol = by_precision(point.loss.dtype, single=1e-4, double=1e-8) if full_batch else 1e-3
        patience = (40 if full_batch else 10) if self.patience is None else self.patience

        def advance(state: _State) -> _State:
            params, memory, count = (one_step if full_batch else one_pass)(state)
            point = measure(params)
            marks = jnp.array([point.loss, point.residual])
            stalled = jnp.where(jnp.any(marks < state.best), 0, state.stalled + 1)
            slow = stalled >= patience
            return _State(
                point,
                memory,
                state.steps + count,
                jnp.where(slow, marks, jnp.minimum(marks, state.best)),
                jnp.where(slow, 0, stalled),
                jnp.where(slow, state.damping / 2, state.damping),
            )

        def unfinished(state: _State) -> Array:
            hopeful = jnp.isfinite(state.point.loss) & (state.damping > _LEAST_DAMPING)
            return hopeful & (state.point.residual > tol) & (state.steps < self.max_steps)

        zero, marks = jnp.array(0), jnp.array([point.loss, point.residual])
        first = _State(point, optimizer.init(params), zero, marks, zero, jnp.array(1.0))
        last = lax.while_loop(unfinished, advance, first)
        return Solution.judge(
            last.point.params, last.point.loss, last.point.residual, tol, last.steps
        )
