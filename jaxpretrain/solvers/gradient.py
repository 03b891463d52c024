"""Any optax optimizer as a solver, with constraints and a stopping rule."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree, Scalar, later, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, Value
from jaxpretrain.numerics.floats import all_floats, by_precision
from jaxpretrain.solvers import monitoring, optimizers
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
    history: monitoring.Curve


class Optax(Solver):
    """Projected steps of an optax optimizer, until |theta - P(theta - gradient)| <= tol.

    That residual is taken on all the rows: after each step, or with minibatches after each pass.

    Attributes:
        optimizer: a factory such as `optax.adam`, called with `learning_rate`, or a built
            optimizer. Each built optimizer compiles anew; a new rate for a factory does not.
        learning_rate: for a factory: a number, or an optax schedule of the step. L-BFGS needs none.
        batch_size: rows a step, shuffled anew on each pass. None takes all of them.
        tol: by default 1e-4 in float32, 1e-8 in float64, and 1e-3 with minibatches.
        max_steps: the most updates to make.
        patience: halve the steps after this many checks in which neither the loss nor the residual
            reached a new low; without that, minibatch noise would never die down. By default 40,
            or 10 with minibatches. `math.inf` turns it off.
        history, validation, stop_after, callback, every: as for `Training`. With minibatches, a
            check waits for the end of its pass.

    >>> data = jnp.array([[1.0], [2.0]]), jnp.array([3.0, 6.0])
    >>> fit = jp.solve(key, jp.Linear(), data, jp.Optax(optax.sgd, 0.1, history=True))
    >>> round(fit.params.coef.item(), 3), round(fit.history[0].item(), 3)
    (3.0, 22.5)
    """

    optimizer: optimizers.Optimizer = static(default=optax.lbfgs)
    learning_rate: optimizers.Rate = None
    batch_size: int | None = static(default=None)
    tol: Scalar | None = None
    max_steps: Scalar = 10_000
    patience: Scalar | None = None
    history: bool = later(default=False, static=True)
    validation: PyTree = later(default=None)
    stop_after: Scalar = later(default=10)
    callback: monitoring.Callback | None = later(default=None, static=True)
    every: Scalar = later(default=10)

    def check_settings(self) -> None:
        rate = self.learning_rate
        rate = optimizers.checked_rate(self.optimizer, rate, given=rate is not None)
        object.__setattr__(self, "learning_rate", rate)
        check_positive("patience", self.patience)
        check_positive("tol", self.tol, or_zero=True)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        monitoring.check_monitoring(self, "max_steps")

    @property
    def seeks_optimum(self) -> bool:
        return self.validation is None

    def run(self, target: Target, data: Any, key: Key, start: PyTree | None) -> Solution:
        start_key, order_key = jax.random.split(key)
        monitor, data = monitoring.Monitor.of(self, target, data)
        constrain = target.projection(data)
        params = constrain(optimizers.first_params(target, start_key, data, start))
        params, whole = optimizers.split(target, params)
        if not all_floats(params):
            raise ValueError(f"{type(target).__name__} has discrete parameters: Optax cannot help.")
        optimizer = optimizers.build(self.optimizer, self.learning_rate)
        full_batch = self.batch_size is None

        def project(params: PyTree) -> PyTree:
            return optimizers.split(target, constrain(whole(params)))[0]

        def loss_on(rows: Any) -> Callable[[PyTree], Value]:
            return lambda params: target.loss(whole(params), rows)

        def overshoot(params: PyTree, gradient: PyTree) -> PyTree:
            ahead = optax.tree.sub(params, gradient)
            return optax.tree.sub(ahead, lax.stop_gradient(project(ahead)))

        def measure(params: PyTree) -> _Point:
            loss, gradient = jax.value_and_grad(loss_on(data))(params)
            free = optax.tree.add(gradient, overshoot(params, gradient))
            # Flat, since under vmap XLA sums over a short last axis slowly.
            return _Point(params, loss, gradient, optax.tree.norm(jax.tree.map(jnp.ravel, free)))

        def boundary_term(params: PyTree, point: _Point) -> Array:
            # Cancels the part of the gradient that the constraints hold back. Without it Adam and
            # L-BFGS, which rescale the gradient, would settle at the wrong spot on the boundary.
            return optax.tree.norm(overshoot(params, point.gradient), squared=True) / 2

        def step(state: _State, rows: Any, share: Scalar = 1.0) -> _State:
            """Of the point, only the parameters move: the rest is that of the last check."""
            point, params = state.point, state.point.params

            def objective(params: PyTree) -> tuple[Value, Value]:
                loss = loss_on(rows)(params)
                return (share * loss + boundary_term(params, point)).astype(point.loss.dtype), loss

            if full_batch:
                loss, value = (
                    point.loss,
                    point.loss + boundary_term(params, point).astype(point.loss.dtype),
                )
                gradient = optax.tree.add(point.gradient, overshoot(params, point.gradient))
            else:
                (value, loss), gradient = jax.value_and_grad(objective, has_aux=True)(params)
            extras = {"value": value, "grad": gradient, "value_fn": lambda at: objective(at)[0]}
            updates, memory = optimizer.update(gradient, state.optimizer, params, **extras)
            params = project(optax.apply_updates(params, optax.tree.scale(state.damping, updates)))
            return state._replace(
                point=point._replace(params=params),
                optimizer=optax.tree.cast_like(memory, state.optimizer),
                steps=state.steps + 1,
                history=monitoring.record(state.history, state.steps, loss),
            )

        def one_pass(state: _State) -> _State:
            order = jax.random.fold_in(order_key, state.steps)
            batches = shuffle(order, data.weight, self.batch_size)
            left = jnp.ceil(monitoring.budget(self.max_steps) - state.steps)

            def body(index: Array, state: _State) -> _State:
                batch = Batch(data.take(batches.rows[index]).rows, batches.weight[index])
                # A light batch, such as the last one, pulls less.
                return step(state, batch, batch.count * batches.size / data.count)

            return lax.fori_loop(0, jnp.minimum(batches.size, left).astype(int), body, state)

        point = measure(params)
        usual = by_precision(point.loss.dtype, single=1e-4, double=1e-8) if full_batch else 1e-3
        tol = usual if self.tol is None else self.tol
        patience = (40 if full_batch else 10) if self.patience is None else self.patience

        def advance(state: _State, _: Scalar) -> _State:
            state = step(state, data) if full_batch else one_pass(state)
            point = measure(state.point.params)
            measures = jnp.array([point.loss, point.residual])
            stalled = jnp.where(jnp.any(measures < state.best), 0, state.stalled + 1)
            slow = stalled >= patience
            return state._replace(
                point=point,
                best=jnp.where(slow, measures, jnp.minimum(measures, state.best)),
                stalled=jnp.where(slow, 0, stalled),
                damping=jnp.where(slow, state.damping / 2, state.damping),
            )

        def unfinished(state: _State) -> Array:
            hopeful = jnp.isfinite(state.point.loss) & (state.damping > _LEAST_DAMPING)
            return hopeful & (state.point.residual > tol)

        def read(state: _State) -> tuple[PyTree, Array, Value]:
            return whole(state.point.params), state.steps, state.point.loss

        zero, measures = jnp.array(0), jnp.array([point.loss, point.residual])
        history = monitoring.blank_curve(self.max_steps, point.loss.dtype)
        first = _State(point, optimizer.init(params), zero, measures, zero, jnp.array(1.0), history)
        last, best = monitor.run(first, self.max_steps, advance, unfinished, read)
        params, steps, loss = read(last)
        tol = jnp.where(monitor.stopped(best), jnp.inf, tol)
        solution = Solution.judge(params, loss, last.point.residual, tol, steps)
        solution = monitoring.judge_rise(solution, point.loss, loss)
        return monitor.finish(solution.replace(history=last.history), best)
