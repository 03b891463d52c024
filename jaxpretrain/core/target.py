"""The two interfaces that `solve` joins: what is fitted, and what fits it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxpretrain.core.data import Batch
from jaxpretrain.core.em import EMDefaults
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Scalar, Struct
from jaxpretrain.core.types import Count, Flag, Key, Value

if TYPE_CHECKING:
    from jaxpretrain.solvers.streams.outline import Outline
    from jaxpretrain.solvers.streams.source import Source

T = TypeVar("T")
# A `Batch`, or `Moments`. Each target narrows this to the kind that it takes.
TargetData = PyTree
# A loss, the parameters with new running statistics, and optionally named terms for the history.
TrainingLoss = tuple[Value, PyTree] | tuple[Value, PyTree, dict[str, Value]]

Objective = Callable[[PyTree, PyTree, Array], tuple[Value, PyTree]]


def unwritten(owner: object, method: str, purpose: str) -> NoReturn:
    raise NotImplementedError(f"{type(owner).__name__} must define {method} {purpose}.")


def is_running_statistic(path: jax.tree_util.KeyPath) -> bool:
    return jax.tree_util.DictKey("batch_stats") in path


class Constraints:
    """Optional: the parameters that are allowed."""

    def projection(self, data: TargetData) -> Callable[[PyTree], PyTree]:
        """The Euclidean projection onto the allowed parameters."""
        return lambda params: params

    def boundary(self, params: PyTree, data: TargetData) -> Bool[Array, " k"] | None:
        """Which variances lie on their floor."""
        return None


class Descent:
    """Optional: how a gradient solver sees the target."""

    def rough_init(self, key: Key, data: TargetData) -> PyTree:
        """Where descent starts, if `init` does most of the fit."""
        return self.init(key, data)  # type: ignore[attr-defined]

    def trainable(self, params: PyTree) -> PyTree:
        """For each leaf, whether an optimizer may move it: all but flax's running statistics."""
        return jax.tree.map_with_path(lambda path, _: not is_running_statistic(path), params)

    def training_loss(self, params: PyTree, batch: Batch, key: Key) -> TrainingLoss:
        """For `Training`: a loss that may be random, and `params` with their running statistics.

        A dict of named scalars may follow, for the solution's `term_history`.
        """
        return self.loss(params, batch), params  # type: ignore[attr-defined]

    def at_step(self, step: Count) -> Self:
        """The target whose `training_loss` this step descends: anneal a field with `replace`."""
        return self

    @property
    def stochastic(self) -> bool:
        """Whether `loss` is only a Monte Carlo estimate, so `Optax` too needs `training_loss`."""
        return False


class Smoothness:
    """Optional: where the derivative of a fit does not exist."""

    @property
    def differentiable(self) -> bool:
        """Whether the fit is a stationary point of `loss`, which its derivative relies on."""
        return True

    def smooth_at(self, params: PyTree, data: TargetData) -> Bool[Array, ""]:
        """False at a fit whose derivative the loss does not determine; it is then NaN."""
        return jnp.array(True)


class Inputs:
    """Optional: what the data must be like."""

    def prepare(self, data: TargetData) -> TargetData:
        """Check shapes and convert types before a fit."""
        return data

    @property
    def accepts_nan(self) -> bool:
        """Whether NaN in the data marks a missing cell, rather than a fault."""
        return False


class Streaming:
    """Optional: what may stand in for the rows of a stream, which are never all in memory."""

    @property
    def start_rows(self) -> int | None:
        """How many rows of a table of floats are enough to find a start.

        With a number, a stream gives `init` a weighted sample of that many distinct rows, padded
        with rows of weight zero, and gives `floors`, `projection` and `boundary` only each column's
        mean and variance. With None they all get a uniform sample of the rows as they are.
        """
        return None

    @property
    def takes_moments(self) -> bool:
        """Whether `prepare`, `exact` and `loss` accept `Moments`, so a stream needs one pass."""
        return False

    @property
    def most_rows(self) -> int | None:
        """The most rows that `exact` looks at, if a uniform sample of so many will do."""
        return None


class Target(Struct, Inputs, Streaming, Constraints, Descent, Smoothness, EMDefaults):
    """theta = argmin loss(theta, data): anything that `solve` can fit. Write `init` and `loss`.

    `data` is a `Batch`, or `Moments` where they suffice. Each base class holds optional methods.

    >>> class Mean(jp.Target):
    ...     def init(self, key, data):
    ...         return jnp.zeros(())
    ...
    ...     def loss(self, centre, data):
    ...         return data.average((data.rows - centre) ** 2)
    >>> round(float(jp.solve(key, Mean(), jnp.array([1.0, 3.0]), jp.Optax()).params), 3)
    2.0
    """

    def init(self, key: Key, data: TargetData) -> PyTree:
        """Return starting parameters."""
        unwritten(self, "init(key, data)", "to be fitted, or be given a start")

    def loss(self, params: PyTree, data: TargetData) -> Value:
        """Return the scalar to minimise: a weighted mean over rows, plus any penalty."""
        unwritten(self, "loss(params, data)", "to be fitted")

    @property
    def has_loss(self) -> bool:
        """False for a target that only `exact` can fit, such as a `Featurizer`."""
        return True

    def conditioned(self, params: PyTree, data: TargetData, draws: bool) -> PyTree:
        """Return what `solve` hands back for the solver's `params`: by default, `params`.

        A Gaussian process turns its hyperparameters into a posterior here. Derivatives flow through
        this step, to `data` directly and to the optimum by implicit differentiation.

        Args:
            draws: whether each leaf of `params` has a first axis of draws from a sampler.
        """
        return params

    def unconditioned(self, params: PyTree) -> PyTree:
        """Return the solver's parameters within a fit's, so that a fit can be a `start`."""
        return params

    def sampler_loss(self, data: PyTree) -> tuple[Objective, PyTree]:
        """Return `loss` as a sampler evaluates it, step after step, and the first state for it.

        The function takes (params, state, step) and returns (loss, state). Override this to do once
        what no parameter changes, or to carry an inner iteration on from one step to the next.
        """
        return lambda params, state, step: (self.loss(params, data), state), ()

    def default_solver(self) -> "Solver":
        """Return the solver that `solve` uses if it is given none."""
        raise NotImplementedError(f"{type(self).__name__} has no default solver: pass one.")

    def loss_value(self, params: PyTree, data: TargetData) -> Value:
        """`loss`, where no derivative is wanted."""
        return self.loss(params, data)

    def exact(self, key: Key, data: TargetData) -> Solution:
        """The fit by an algorithm particular to this target, for `Exact`."""
        raise NotImplementedError(
            f"{type(self).__name__} has no exact solver. Define exact(key, data), or use Optax."
        )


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
    def direct(self) -> bool:
        """Whether `run` wants all the data at once. A stream gives it moments, or a sample."""
        return False

    def run_streamed(self, driver: "StreamDriver", key: Key, start: PyTree | None) -> Solution:
        """Return the fit to a stream. By default `run`, with one pass for each loss it asks for."""
        return driver.run_by_passes(self, key, start)

    def run_eagerly(
        self, target: Target, data: TargetData, key: Key, start: PyTree | None
    ) -> Solution | None:
        """Return the fit by a loop in Python, when outside jit; or None to compile all of `run`."""
        return None


class Driver(Protocol):
    """A target with its rows, and the way to loop over them: what EM and restarts are built on."""

    target: Target

    @property
    def count(self) -> Scalar:
        """The rows' total weight."""

    def run(self, solver: Solver, key: Key, start: PyTree | None) -> Solution: ...

    def init(self, key: Key) -> PyTree: ...

    def loss(self, params: PyTree) -> Value: ...

    def expect(self, params: PyTree) -> PyTree: ...

    def maximise(
        self, params: PyTree, statistics: PyTree, measured: bool = True
    ) -> tuple[PyTree, PyTree, Value]:
        """New parameters, what is kept of the statistics, and, if `measured`, the step's length."""

    def em_step(self, params: PyTree) -> tuple[PyTree, Value]:
        """The target's own step, which needs all the rows at once."""

    def call(self, function: Callable[..., T], *arguments: PyTree) -> T: ...

    def loop(self, unfinished: Callable[[T], Flag], advance: Callable[[T], T], state: T) -> T: ...

    def new_log(self) -> list[Value] | None:
        """A list for a loop's state to append to, or None where that state cannot grow."""

    def map(self, function: Callable[[PyTree], T], stacked: PyTree) -> T:
        """`function` of each entry along the first axis, stacked again."""


class StreamDriver(Driver, Protocol):
    """A `Driver` whose rows are read a batch at a time, in loops that Python runs."""

    source: "Source"
    progress: bool

    @property
    def outline(self) -> "Outline": ...

    def total(
        self, function: Callable[[Target, PyTree, Batch], T], params: PyTree, key: Key | None = None
    ) -> T:
        """The sum of `function(target, params, batch)` over the batches: one pass.

        With a key, `function` gets (params, a key of the batch's own) in place of `params`.
        """

    def run_by_passes(self, solver: Solver, key: Key, start: PyTree | None) -> Solution: ...

    def run_on_summary(self, solver: Solver, key: Key, start: PyTree | None) -> Solution: ...


class DrivenSolver(Solver):
    """A solver written on a `Driver`, so that one `run` serves rows in memory and in a stream."""

    def run_streamed(self, driver: StreamDriver, key: Key, start: PyTree | None) -> Solution:
        return self.run(driver.target, driver, key, start)


class DirectSolver(Solver):
    """A solver that wants all the data at once."""

    @property
    def direct(self) -> bool:
        return True

    def run_streamed(self, driver: StreamDriver, key: Key, start: PyTree | None) -> Solution:
        return driver.run_on_summary(self, key, start)
