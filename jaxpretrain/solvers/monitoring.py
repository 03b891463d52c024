"""What `Optax` and `Training` observe as they run: the curve, and the checks between steps."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxpretrain.core.checks import check_positive, concrete
from jaxpretrain.core.data import Batch, Data, as_data
from jaxpretrain.core.floats import select
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import PyTree, Scalar, Struct, static
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import Count, Features, Flag, Value
from jaxpretrain.solvers.shuffling import permutation
from jaxpretrain.solvers.tracking import Track, Tracked, blank, checked_track

S = TypeVar("S")
Callback = Callable[[dict[str, Any]], object]
Curve = Float[Array, " steps"] | None
Step = Int[Array, ""]

_LONGEST_HISTORY = 10**8


class Length(int):
    """A count of steps that sizes an array or a scan, and so cannot be traced."""


# `blank` reads jax_debug_nans, which jit's cache would otherwise not know of.
jax.tree_util.register_pytree_node(
    Length, lambda self: ((), (int(self), jax.debug_nans.value)), lambda key, _: Length(key[0])
)


class Monitored(Protocol):
    """The settings that `Optax` and `Training` share."""

    @property
    def history(self) -> bool: ...

    @property
    def validation(self) -> PyTree: ...

    @property
    def stop_after(self) -> Scalar: ...

    @property
    def every(self) -> Scalar: ...

    @property
    def callback(self) -> Callback | None: ...

    @property
    def track(self) -> Track | None: ...


def fix_length(solver: Monitored, steps: str, setting: str) -> None:
    """Make the count of steps static, because `setting` is on."""
    if not concrete(count := getattr(solver, steps)) or not count <= _LONGEST_HISTORY:
        raise ValueError(
            f"With {setting}, {steps} sizes an array: it must be a plain number, not "
            f"traced, and at most {_LONGEST_HISTORY:,}."
        )
    object.__setattr__(solver, steps, Length(math.ceil(count)))


def check_monitoring(solver: Monitored, steps: str) -> None:
    """Check the settings that the two solvers share, and put them in the form that jit needs."""
    for name in (steps, "stop_after", "every"):
        check_positive(name, getattr(solver, name))
    if solver.callback is not None and not callable(solver.callback):
        raise TypeError(f"callback must be a function of a dict, not {solver.callback!r}.")
    if solver.history:
        fix_length(solver, steps, "history=True")
    if solver.track is not None:
        object.__setattr__(solver, "track", checked_track(solver.track))
        for name in (steps, "every"):
            fix_length(solver, name, "track")
    held = solver.validation
    if isinstance(held, float) or getattr(held, "ndim", None) == 0:
        if concrete(held) and not 0 < held < 1:
            raise ValueError(f"validation must be rows, or a share between 0 and 1, not {held}.")
    elif held is not None:
        object.__setattr__(solver, "validation", as_data(held, names=("validation", "weight")))


def budget(steps: Scalar) -> Scalar:
    """`steps` as a number that JAX can compute with."""
    return int(steps) if isinstance(steps, Length) else steps


def validating_on(solver: S, transform: Callable[[Array], Features]) -> S:
    """A head's solver, with features in place of the x of its validation rows (x, y)."""

    def has_rows(node: object) -> bool:
        return isinstance(getattr(node, "validation", None), Batch)

    def convert(node: PyTree) -> PyTree:
        if not has_rows(node):
            return node
        if not isinstance(rows := node.validation.rows, tuple) or len(rows) != 2:
            raise ValueError("The validation rows of a head are a tuple (x, y).")
        return node.replace(validation=Batch((transform(rows[0]), rows[1]), node.validation.weight))

    return jax.tree.map(convert, solver, is_leaf=has_rows)


def record(curve: Curve, step: Step, loss: Value) -> Curve:
    return None if curve is None else curve.at[step].set(loss.astype(curve.dtype), mode="drop")


class History(NamedTuple):
    """The loss at each step, and its named terms. Both are None unless a history was asked for."""

    loss: Curve
    terms: dict[str, Curve] | None

    @classmethod
    def begin(cls, solver: Monitored, steps: Scalar, loss: Value, terms: Iterable[str]) -> Self:
        if not solver.history:
            return cls(None, None)
        curve = blank((int(steps),), loss.dtype)
        return cls(curve, dict.fromkeys(terms, curve) or None)

    def record(self, step: Step, loss: Value, terms: dict[str, Value]) -> Self:
        kept = self.terms and {n: record(curve, step, terms[n]) for n, curve in self.terms.items()}
        return self._replace(loss=record(self.loss, step, loss), terms=kept)

    def attach(self, solution: Solution) -> Solution:
        return solution.replace(history=self.loss, term_history=self.terms)


def rose(first: Value, last: Value) -> Bool[Array, ""]:
    """Whether the loss rose by over twice its size at the start."""
    return last - first > 2 * jnp.abs(first) + jnp.finfo(last.dtype).eps


def judge_rise(solution: Solution, first: Value, last: Value) -> Solution:
    """`solution`, not converged if the loss `rose`."""
    worse = jnp.where(rose(first, last), Status.NOT_CONVERGED, Status.CONVERGED)
    return solution.replace(status=jnp.maximum(solution.status, worse).astype(jnp.int32))


class Best(NamedTuple):
    """The parameters of least validation loss so far, which are None without validation rows."""

    params: PyTree
    loss: Value
    stale: Step  # checks since then
    curve: Curve


class Checks(NamedTuple):
    """What the checks have found so far."""

    best: Best
    tracked: Tracked | None


class Monitor(Struct):
    """Early stopping, tracking and the callback: the checks between chunks of steps."""

    target: Target
    held: Data | None
    stop_after: Scalar
    every: Scalar
    track: Track | None
    callback: Callback | None = static()

    @classmethod
    def of(
        cls, solver: Monitored, target: Target, data: S, rows: Count | None = None
    ) -> tuple[Self, S | Batch]:
        """The monitor, and the data that is left to fit. Past `rows`, the data is padding."""
        held = solver.validation
        if isinstance(held, Data):
            held = target.prepare(held)
        elif held is not None:
            if not isinstance(data, Batch):
                raise ValueError("A stream cannot spare a share: pass rows as validation.")
            # The same rows on every restart, and never all or none of those that have weight.
            size = len(data.weight)
            used, places = size if rows is None else rows, jnp.arange(size)
            order = jnp.where(places < used, permutation(jax.random.key(0), used, places), places)
            rank = jnp.cumsum(data.weight[order] > 0)
            count = jnp.clip(jnp.round(held * rank[-1]), 1, rank[-1] - 1)
            out = jnp.zeros(size, bool).at[order].set(rank <= count)
            held, data = (
                Batch(data.rows, data.weight * out),
                data.replace(weight=data.weight * ~out),
            )
        settings = solver.stop_after, solver.every, solver.track, solver.callback
        return cls(target, held, *settings), data

    @property
    def idle(self) -> bool:
        return self.held is None and self.callback is None and self.track is None

    def begin(self, solver: Monitored, params: PyTree, steps: Scalar) -> Checks:
        tracked = None
        if self.track is not None:
            tracked = Tracked.begin(self.track, params, math.ceil(steps / solver.every))
        if self.held is None:
            return Checks(Best(None, jnp.float32(jnp.inf), jnp.int32(0), None), tracked)
        loss = self.target.loss(params, self.held)
        curve = blank((int(steps) + 1,), loss.dtype) if solver.history else None
        return Checks(Best(params, loss, jnp.int32(0), record(curve, jnp.int32(0), loss)), tracked)

    def check(
        self, checks: Checks, params: PyTree, step: Step, loss: Value, due: Flag = True
    ) -> Checks:
        """Measure the validation loss and the tracked functions, and tell the callback."""
        (best, tracked), figures = checks, {"step": step, "loss": loss}
        if self.held is not None:
            figures["validation_loss"] = held = self.target.loss(params, self.held)
            better = held < best.loss
            kept = select(better, (params, held), (best.params, best.loss))
            stale = jnp.where(better, 0, best.stale + 1)
            best = Best(*kept, stale, record(best.curve, step, held))
        if tracked is not None and self.track is not None:
            tracked = tracked.record(self.track, params, step)
        if self.callback is not None:
            jax.debug.callback(functools.partial(_report, self.callback), due, figures, params)
        return Checks(best, tracked)

    def stopped(self, checks: Checks) -> Bool[Array, ""]:
        return checks.best.stale >= self.stop_after

    def going(self, checks: Checks, step: Step, steps: Scalar) -> Bool[Array, ""]:
        """Whether neither the budget nor early stopping has ended the run."""
        return (step < budget(steps)) & ~self.stopped(checks)

    def next_check(self, step: Step, steps: Scalar) -> Scalar:
        """The step at which to pause: the next multiple of `every`, or the last."""
        every = jnp.ceil(self.every)
        return jnp.minimum((step // every + 1) * every, budget(steps))

    def finish(self, solution: Solution, checks: Checks) -> Solution:
        """With what was tracked, and with validation rows the best parameters, not the last."""
        best, tracked = checks
        if tracked is not None:
            solution = solution.replace(tracked=tracked.values, tracked_steps=tracked.steps)
        if self.held is None:
            return solution
        status = jnp.where(jnp.isfinite(best.loss), solution.status, Status.NON_FINITE)
        return solution.replace(
            params=best.params, status=status.astype(jnp.int32), validation_history=best.curve
        )


def _report(callback: Callback, due: Array, figures: dict[str, Array], params: PyTree) -> None:
    if due:
        callback({name: value.item() for name, value in figures.items()} | {"params": params})
