"""Any optax optimizer as a solver, with constraints and a stopping rule."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import any_lane, by_precision, select
from jaxpretrain.core.protocols import LossOptions
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree, Scalar, static
from jaxpretrain.core.target import Solver, Target, is_running_statistic
from jaxpretrain.core.types import Count, Key, Value
from jaxpretrain.solvers import monitoring, optimizers
from jaxpretrain.solvers.shuffling import Padding, batches_a_pass, shuffle
from jaxpretrain.solvers.tracking import Track

_LEAST_DAMPING = 1e-6
# A start is far from the minimum if one step can shed this share of its loss.
_PROBED_FALL = 1e-3
# The default tolerances suit a gradient that is at least this large at such a start.
_ORDINARY_GRADIENT = 0.1
# For a stochastic target: the damping at which a run ends, the gradients that judge it, and how
# many of their deviations their mean may be from zero.
_LEAST_NOISY_DAMPING, _NOISE_DRAWS, _NOISE_ALLOWED = 2**-6, 8, 2.0


class _Point(NamedTuple):
    """Parameters, measured on all the rows."""

    params: PyTree
    loss: Array
    gradient: PyTree
    residual: Array
    terms: dict[str, Array]


class _State(NamedTuple):
    point: _Point
    optimizer: optax.OptState
    steps: Array
    best: Array  # the least loss and the least residual so far
    stalled: Array
    damping: Array
    history: monitoring.History


class Optax(Solver):
    """Projected steps of an optax optimizer, until |theta - P(theta - gradient)| <= tol.

    That residual is taken on all the rows: after each step, or with minibatches after each pass.
    For a `StochasticModel` each step draws afresh, and the run goes on until `patience` has halved
    the steps six times. It has converged if the residual is then within its Monte Carlo noise.
    After a NaN it returns the last parameters whose loss was finite.

    Attributes:
        optimizer: a factory such as `optax.adam`, called with `learning_rate`, or a built
            optimizer. Each built optimizer compiles anew; a new rate for a factory does not.
        learning_rate: for a factory: a number, or an optax schedule of the step. L-BFGS needs none.
        batch_size: rows a step, shuffled anew on each pass. None takes all of them.
        tol: by default 1e-4 in float32, 1e-8 in float64, and 1e-3 with minibatches. It is less
            where the whole gradient is small at a start that is far from the minimum.
        max_steps: the most updates to make.
        patience: halve the steps after this many checks in which neither the loss nor the residual
            reached a new low; without that, minibatch noise would never die down. By default 40,
            or 10 with minibatches. `math.inf` turns it off.
        history, validation, stop_after, callback, every, track: as for `Training`. With
            minibatches, a check waits for the end of its pass.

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
    history: bool = static(default=False)
    validation: PyTree = None
    stop_after: Scalar = 10
    callback: monitoring.Callback | None = static(default=None)
    every: Scalar = 10
    track: Track | None = None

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

    def run(
        self,
        target: Target,
        data: Data,
        key: Key,
        start: PyTree | None,
        padding: Padding | None = None,
    ) -> Solution:
        """Return the fit. With `padding`, only the real rows are shuffled."""
        rows = None if padding is None else padding.rows
        start_key, order_key = jax.random.split(key)
        stochastic = LossOptions(target).stochastic
        monitor, data = monitoring.Monitor.of(self, target, data, rows)
        constrain = target.projection(data)
        params = constrain(optimizers.first_params(target, start_key, data, start))
        params, whole = optimizers.split(target, params)
        optimizers.check_continuous(target, params)
        paths = (path for path, _ in jax.tree.leaves_with_path(params))
        if stochastic and any(map(is_running_statistic, paths)):
            raise ValueError(
                f"{type(target).__name__} has running statistics, such as a BatchNorm's, which "
                "Optax does not update. Fit it with Training."
            )
        optimizer = optimizers.build(self.optimizer, self.learning_rate)
        full_batch = self.batch_size is None
        step_key, check_key = jax.random.split(order_key) if stochastic else (key, key)

        def project(params: PyTree) -> PyTree:
            return optimizers.split(target, constrain(whole(params)))[0]

        full_loss = LossOptions(target).loss_on(data)

        def loss_on(part: Data, key: Key, step: Count | None = None) -> Callable[[PyTree], PyTree]:
            """From parameters to the loss and its named terms."""
            if not stochastic and part is data:
                return lambda params: (full_loss(whole(params)), {})
            if not stochastic:
                return lambda params: (target.loss(whole(params), part), {})
            return lambda at: optimizers.training_loss(target, whole(at), part, key, step)[::2]  # type: ignore[arg-type]

        def overshoot(params: PyTree, gradient: PyTree) -> PyTree:
            ahead = optax.tree.sub(params, gradient)
            return jax.tree.map(_excess, ahead, project(ahead))

        def residual(params: PyTree, gradient: PyTree) -> Value:
            free = optax.tree.add(gradient, overshoot(params, gradient))
            # Under vmap XLA sums a short last axis slowly. The zero makes it flatten first.
            return optax.tree.norm(jax.tree.map(lambda leaf: jnp.pad(leaf.ravel(), (0, 1)), free))

        def measure(params: PyTree, key: Key = check_key) -> _Point:
            (loss, terms), gradient = jax.value_and_grad(loss_on(data, key), has_aux=True)(params)
            return _Point(params, loss, gradient, residual(params, gradient), terms)

        def boundary_term(params: PyTree, point: _Point) -> Array:
            # Cancels the part of the gradient that the constraints hold back. Without it Adam and
            # L-BFGS, which rescale the gradient, would settle at the wrong spot on the boundary.
            return optax.tree.norm(overshoot(params, point.gradient), squared=True) / 2

        def step(state: _State, part: Data, share: Scalar = 1.0) -> _State:
            """Of the point, only the parameters move: the rest is that of the last check."""
            point, params = state.point, state.point.params
            key = jax.random.fold_in(step_key, state.steps) if stochastic else step_key

            def objective(params: PyTree) -> tuple[Value, PyTree]:
                loss, terms = loss_on(part, key, state.steps)(params)
                return (share * loss + boundary_term(params, point)).astype(point.loss.dtype), (
                    loss,
                    terms,
                )

            if full_batch and not stochastic:
                terms = point.terms
                loss, value = (
                    point.loss,
                    point.loss + boundary_term(params, point).astype(point.loss.dtype),
                )
                gradient = optax.tree.add(point.gradient, overshoot(params, point.gradient))
            else:
                (value, (loss, terms)), gradient = jax.value_and_grad(objective, has_aux=True)(
                    params
                )
            extras = {"value": value, "grad": gradient, "value_fn": lambda at: objective(at)[0]}
            updates, memory = optimizer.update(gradient, state.optimizer, params, **extras)
            params = project(optax.apply_updates(params, optax.tree.scale(state.damping, updates)))
            return state._replace(
                point=point._replace(params=params),
                optimizer=optax.tree.cast_like(memory, state.optimizer),
                steps=state.steps + 1,
                history=state.history.record(state.steps, loss, terms),
            )

        def one_pass(state: _State) -> _State:
            order = jax.random.fold_in(order_key, state.steps)
            size = self.batch_size or data.size
            batches = shuffle(order, data.weight, size, rows)
            length = batches_a_pass(data.size if rows is None else rows, size)
            left = jnp.ceil(monitoring.budget(self.max_steps) - state.steps)

            def body(index: Array, state: _State) -> _State:
                batch = Batch(data.take(batches.rows[index]).rows, batches.weight[index])
                # A light batch, such as the last one, counts for less.
                return step(state, batch, batch.count * length / data.count)

            return lax.fori_loop(0, jnp.minimum(length, left).astype(int), body, state)

        point = measure(params)
        usual = by_precision(point.loss.dtype, single=1e-4, double=1e-8) if full_batch else 1e-3
        tol = (
            usual * _gradient_scale(point, lambda at: loss_on(data, check_key)(project(at))[0])
            if self.tol is None
            else self.tol
        )
        patience = (40 if full_batch else 10) if self.patience is None else self.patience

        least_damping = _LEAST_NOISY_DAMPING if stochastic else _LEAST_DAMPING

        def advance(state: _State) -> _State:
            before = state.point.params
            state = step(state, data) if full_batch else one_pass(state)
            point = measure(state.point.params)
            point = point._replace(params=select(jnp.isfinite(point.loss), point.params, before))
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
            hopeful = jnp.isfinite(state.point.loss) & (state.damping > least_damping)
            return hopeful & (state.point.residual > tol)

        def read(state: _State) -> tuple[PyTree, Array, Value]:
            return whole(state.point.params), state.steps, state.point.loss

        zero, measures = jnp.array(0), jnp.array([point.loss, point.residual])
        history = monitoring.History.begin(self, self.max_steps, point.loss, point.terms)
        first = _State(point, optimizer.init(params), zero, measures, zero, jnp.array(1.0), history)
        checks = monitor.begin(self, read(first)[0], self.max_steps)
        last, checks = _monitored(monitor, first, checks, self.max_steps, advance, unfinished, read)
        params, steps, loss = read(last)
        distance, reported = last.point.residual, loss
        if stochastic:
            keys = jax.random.split(check_key, _NOISE_DRAWS)
            draws = lax.map(lambda key: measure(last.point.params, key).gradient, keys)
            mean = jax.tree.map(lambda leaf: leaf.mean(axis=0), draws)
            noise = optax.tree.norm(optax.tree.sub(draws, mean)) / (_NOISE_DRAWS - 1) ** 0.5
            distance, tol = residual(last.point.params, mean), tol + _NOISE_ALLOWED * noise
            reported = jnp.where(jnp.isfinite(loss), target.loss(params, data), loss)
        tol = jnp.where(monitor.stopped(checks), jnp.inf, tol)
        solution = Solution.judge(params, reported, distance, tol, steps)
        solution = monitoring.judge_rise(solution, point.loss, loss)
        return monitor.finish(last.history.attach(solution), checks)


def _excess(leaf: Array, projected: Array) -> Array:
    """Plain zeros for a leaf without a constraint, so that XLA drops all work on them."""
    return jnp.zeros_like(leaf) if projected is leaf else leaf - lax.stop_gradient(projected)


def _gradient_scale(start: _Point, loss: Callable[[PyTree], Value]) -> Value:
    """1, or less if the start's gradient is small though a long step along it lowers the loss."""
    fall = _PROBED_FALL * jnp.abs(start.loss)
    length = fall / optax.tree.norm(start.gradient, squared=True)
    ahead = optax.tree.add_scale(start.params, -length, start.gradient)
    poor = loss(optax.tree.cast_like(ahead, start.params)) < start.loss - fall / 2
    return jnp.where(poor, jnp.minimum(start.residual / _ORDINARY_GRADIENT, 1), 1)


def _monitored(
    monitor: monitoring.Monitor,
    state: _State,
    checks: monitoring.Checks,
    steps: Scalar,
    advance: Callable[[_State], _State],
    unfinished: Callable[[_State], Array],
    read: Callable[[_State], tuple[PyTree, Array, Value]],
) -> tuple[_State, monitoring.Checks]:
    """Repeat `advance`, with the monitor's checks. `read` gives the parameters, step and loss."""
    Carry = tuple[_State, monitoring.Checks]

    def run_until(state: _State, until: Scalar) -> _State:
        return lax.while_loop(lambda now: unfinished(now) & (now.steps < until), advance, state)

    def going(carry: Carry) -> Array:
        return unfinished(carry[0]) & monitor.going(carry[1], carry[0].steps, steps)

    def chunk(carry: Carry) -> Carry:
        state = run_until(carry[0], monitor.next_check(carry[0].steps, steps))
        # Under vmap a lane that has finished still runs this, and must stay silent.
        return state, monitor.check(carry[1], *read(state), due=going(carry))

    if not monitor.idle:
        return lax.while_loop(going, chunk, (state, checks))
    if optimizers.has_line_search(state.optimizer):
        # A lane that ran on past its optimum would keep the others waiting for its search.
        return run_until(state, monitoring.budget(steps)), checks
    return _in_lockstep(state, monitoring.budget(steps), advance, unfinished), checks


def _in_lockstep(
    state: _State,
    steps: Scalar,
    advance: Callable[[_State], _State],
    unfinished: Callable[[_State], Array],
) -> _State:
    """Repeat `advance`. Under vmap, a lane that has finished keeps its result and nothing else.

    That spares a select of the optimizer's whole state, and one count of steps serves all lanes.
    """

    def going(state: _State) -> Array:
        return unfinished(state) & (state.steps < steps)

    def result(state: _State, taken: Array) -> PyTree:
        point = state.point
        return point.params, point.loss, point.residual, state.damping, state.history, taken

    def body(carry: tuple[_State, Array]) -> tuple[_State, Array]:
        new = advance(carry[0])
        kept = select(going(carry[0]), result(new, new.steps), result(*carry))
        params, loss, residual, damping, history, taken = kept
        point = new.point._replace(params=params, loss=loss, residual=residual)
        return new._replace(point=point, damping=damping, history=history), taken

    last, taken = lax.while_loop(lambda now: any_lane(going(now[0])), body, (state, state.steps))
    return last._replace(steps=taken)
