"""The two interfaces that `solve` joins: what is fitted, and what fits it."""

from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxpretrain.core.data import Batch
from jaxpretrain.core.em import EMDefaults
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Struct
from jaxpretrain.core.types import Key, Value


def unwritten(owner: object, method: str, purpose: str) -> NoReturn:
    raise NotImplementedError(f"{type(owner).__name__} must define {method} {purpose}.")


class Constraints:
    """Optional: the parameters that are allowed."""

    def projection(self, data: Any) -> Callable[[PyTree], PyTree]:
        """The Euclidean projection onto the allowed parameters."""
        return lambda params: params

    def boundary(self, params: PyTree, data: Any) -> Bool[Array, " k"] | None:
        """Which variances lie on their floor."""
        return None


class Descent:
    """Optional: how a gradient solver sees the target."""

    def rough_init(self: Any, key: Key, data: Any) -> PyTree:
        """Where descent starts, if `init` does most of the fit."""
        return self.init(key, data)

    def trainable(self, params: PyTree) -> PyTree:
        """For each leaf, whether an optimizer may move it."""
        return jax.tree.map(lambda _: True, params)

    def training_loss(self: Any, params: PyTree, batch: Batch, key: Key) -> tuple[Value, PyTree]:
        """For `Training`: a loss that may be random, and `params` with their running statistics."""
        return self.loss(params, batch), params


class Smoothness:
    """Optional: where the derivative of a fit does not exist."""

    @property
    def differentiable(self) -> bool:
        """Whether the fit is a stationary point of `loss`, which its derivative relies on."""
        return True

    def smooth_at(self, params: PyTree, data: Any) -> Bool[Array, ""]:
        """False at a fit whose derivative the loss does not determine; it is then NaN."""
        return jnp.array(True)


class Inputs:
    """Optional: what the data must be like."""

    def prepare(self, data: Any) -> Any:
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

    def init(self, key: Key, data: Any) -> PyTree:
        """Return starting parameters."""
        unwritten(self, "init(key, data)", "to be fitted, or be given a start")

    def loss(self, params: PyTree, data: Any) -> Value:
        """Return the scalar to minimise: a weighted mean over rows, plus any penalty."""
        unwritten(self, "loss(params, data)", "to be fitted")

    @property
    def has_loss(self) -> bool:
        """False for a target that only `exact` can fit, such as a `Featurizer`."""
        return True

    def conditioned(self, params: PyTree, data: Any, draws: bool) -> PyTree:
        """Return what `solve` hands back for the solver's `params`: by default, `params`.

        A Gaussian process turns its hyperparameters into a posterior here. Derivatives flow through
        this step, to `data` directly and to the optimum by implicit differentiation.

        Args:
            draws: whether each leaf of `params` has a first axis of draws from a sampler.
        """
        return params

    def default_solver(self) -> "Solver":
        """Return the solver that `solve` uses if it is given none."""
        raise NotImplementedError(f"{type(self).__name__} has no default solver: pass one.")

    def loss_value(self, params: PyTree, data: Any) -> Value:
        """`loss`, where no derivative is wanted."""
        return self.loss(params, data)

    def exact(self, key: Key, data: Any) -> Solution:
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

    def run(self, target: Target, data: Any, key: Key, start: PyTree | None) -> Solution:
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


class DrivenSolver(Solver):
    """A solver written on a driver, so that one `run` serves rows in memory and in a stream."""


class DirectSolver(Solver):
    """A solver that wants all the data at once: from a stream it gets moments, or a sample."""
