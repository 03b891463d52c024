"""The two interfaces that `solve` joins: what is fitted, and what fits it."""

from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import jax
from jaxtyping import Array

from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Struct
from jaxpretrain.core.types import Key, Value

# A `Batch`, or `Moments`. Each target narrows this to the kind that it takes.
TargetData = PyTree
# A loss, the parameters with new running statistics, and optionally named terms for the history.
TrainingLoss = tuple[Value, PyTree] | tuple[Value, PyTree, dict[str, Value]]

Objective = Callable[[PyTree, PyTree, Array], tuple[Value, PyTree]]


def unwritten(owner: object, method: str, purpose: str) -> NoReturn:
    raise NotImplementedError(f"{type(owner).__name__} must define {method} {purpose}.")


def is_running_statistic(path: jax.tree_util.KeyPath) -> bool:
    return jax.tree_util.DictKey("batch_stats") in path


class Target(Struct):
    """theta = argmin loss(theta, data): anything that `solve` can fit. Write `init` and `loss`.

    `data` is a `Batch`, or `Moments` where they suffice. `core.protocols` and `SupportsEM` name
    what a target may define beyond the members here.

    A class says `ignores_padding = True` if rows of weight zero, added at the end, change the
    result of no method that it defines, or names such methods. A sweep then pads, to compile less.

    >>> class Mean(jp.Target):
    ...     def init(self, key, data):
    ...         return jnp.zeros(())
    ...
    ...     def loss(self, centre, data):
    ...         return data.average((data.rows - centre) ** 2)
    >>> round(float(jp.solve(key, Mean(), jnp.array([1.0, 3.0]), jp.Optax()).params), 3)
    2.0
    """

    ignores_padding: ClassVar[Any] = True

    def init(self, key: Key, data: TargetData) -> PyTree:
        """Return starting parameters."""
        unwritten(self, "init(key, data)", "to be fitted, or be given a start")

    def loss(self, params: PyTree, data: TargetData) -> Value:
        """Return the scalar to minimise: a weighted mean over rows, plus any penalty."""
        unwritten(self, "loss(params, data)", "to be fitted")

    def default_solver(self) -> "Solver | None":
        """Return the solver that `solve` uses if it is given none."""
        return None

    def prepare(self, data: TargetData) -> TargetData:
        """Check shapes and convert types before a fit."""
        return data

    def projection(self, data: TargetData) -> Callable[[PyTree], PyTree]:
        """Return the Euclidean projection onto the allowed parameters."""
        return lambda params: params

    def trainable(self, params: PyTree) -> PyTree:
        """For each leaf, whether an optimizer may move it: all but flax's running statistics."""
        return jax.tree.map_with_path(lambda path, _: not is_running_statistic(path), params)

    def training_loss(self, params: PyTree, batch: Batch, key: Key) -> TrainingLoss:
        """For `Training`: a loss that may be random, and `params` with their running statistics.

        A dict of named scalars may follow, for the solution's `term_history`.
        """
        return self.loss(params, batch), params

    @property
    def accepts_nan(self) -> bool:
        """Whether NaN in the data marks a missing cell, rather than a fault."""
        return False

    @property
    def differentiable(self) -> bool:
        """Whether the fit is a stationary point of `loss`, which its derivative relies on."""
        return True


class Solver(Struct):
    """An algorithm that minimises a target's loss. Write `run`; it need not be differentiable.

    >>> class Stay(jp.Solver):
    ...     def run(self, target, data, key, start):
    ...         params = target.init(key, data) if start is None else start
    ...         return jp.Solution.judge(params, target.loss(params, data))
    >>> int(jp.solve(key, jp.Factor(1), jnp.eye(3), Stay()).steps)
    0
    """

    def run(self, target: Target, data: TargetData, key: Key, start: PyTree | None) -> Solution:
        """Return the fit from `start`, or from `target.init` when that is None."""
        unwritten(self, "run(target, data, key, start)", "to be a solver")

    @property
    def seeks_optimum(self) -> bool:
        """Whether a converged run is a stationary point, which its derivative relies on."""
        return True

    @property
    def samples(self) -> bool:
        """Whether `run` returns draws, along the first axis of each parameter, and not one fit.

        `solve` then keeps the solver's own loss, and derivatives treat the draws as constants.
        """
        return False

    @property
    def differentiates_steps(self) -> bool:
        """Whether a fit's derivative is that of `run` itself, and not that of an optimum."""
        return False

    @property
    def reports_loss(self) -> bool:
        """Whether the loss that `run` returns is its parameters' on all the rows already."""
        return False

    @property
    def loops_in_python(self) -> bool:
        """Whether `run` compiles its own steps, so that `solve` must not compile it whole."""
        return False

    def run_streamed(self, driver: Any, key: Key, start: PyTree | None) -> Solution:
        """Return the fit to a stream. By default `run`, with one pass for each loss it asks for.

        Args:
            driver: a `solvers.host.Host`, which holds the target and reads the rows.
        """
        return driver.run_by_passes(self, key, start)
