"""What a target may define beyond `Target`. It inherits from none of these.

A `Supports` protocol adds a way to fit or a step of the fit, and is tested with `isinstance`. An
`Options` class names a few members that have defaults, of which a target may define any.
"""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Objective, Target, TargetData
from jaxpretrain.core.types import Count, Key, Value

Floors = Float[Array, " d"] | None


@runtime_checkable
class SupportsExact(Protocol):
    def exact(self, key: Key, data: TargetData) -> Solution:
        """Return the fit by an algorithm particular to this target, for `Exact`."""


@runtime_checkable
class SupportsEMStep(Protocol):
    def em_step(self, params: PyTree, data: TargetData) -> tuple[PyTree, Value]:
        """Return one step that cannot raise the loss, and its length, from all the rows at once.

        `EM` takes it in preference to the two methods of `SupportsEM`.
        """


@runtime_checkable
class SupportsRoughInit(Protocol):
    def rough_init(self, key: Key, data: TargetData) -> PyTree:
        """Return where gradient descent starts, if `init` does most of the fit."""


@runtime_checkable
class SupportsBoundary(Protocol):
    def boundary(self, params: PyTree, data: TargetData) -> Bool[Array, " k"] | None:
        """Return which variances lie on their floor."""


@runtime_checkable
class SupportsConditioning(Protocol):
    def conditioned(self, params: PyTree, data: TargetData, draws: bool) -> PyTree:
        """Return what `solve` hands back for the solver's `params`.

        A Gaussian process turns its hyperparameters into a posterior here. Derivatives flow through
        this step, to `data` directly and to the optimum by implicit differentiation.

        Args:
            draws: whether each leaf of `params` has a first axis of draws from a sampler.
        """


class Options:
    """The members that a subclass declares: the target's own, and otherwise the defaults."""

    def __init__(self, target: Target) -> None:
        self.target = target
        for name in vars(type(self)):
            if not name.startswith("_") and hasattr(target, name):
                setattr(self, name, getattr(target, name))


class EMOptions(Options):
    """Refinements of `SupportsEM`."""

    def candidate_starts(self, key: Key, data: Batch) -> PyTree | None:
        """Starting parameters, stacked along a first axis, for a model to write in place of `init`.

        A few EM steps from each, on at most `start_rows` rows, choose among them.
        """
        return None

    def floors(self, data: Data) -> Floors:
        """Least variances, which `update` then takes as a third argument."""
        return None

    def step_length(self, old: PyTree, new: PyTree, statistics: PyTree) -> Value:
        """How far a step went. By default the largest |new - old| / (1 + |new|)."""
        changes = jax.tree.map(lambda a, b: jnp.max(jnp.abs(b - a) / (1 + jnp.abs(b))), old, new)
        return jnp.max(jnp.stack(jax.tree.leaves(changes)))

    def carry(self, statistics: PyTree, old: PyTree, new: PyTree) -> PyTree:
        """For online EM: restate sums taken about `old`, to add to sums taken about `new`."""
        return statistics


class StreamOptions(Options):
    """What may stand in for the rows of a stream, which are never all in memory.

    Attributes:
        start_rows: how many rows of a table of floats are enough to find a start. With a number, a
            stream gives `init` a weighted sample of that many distinct rows, padded with rows of
            weight zero, and gives `floors`, `projection` and `boundary` only each column's mean and
            variance. With None they all get a uniform sample of the rows as they are.
        takes_moments: whether `prepare`, `exact` and `loss` accept `Moments`, so one pass will do.
        most_rows: the most rows that `exact` looks at, if a uniform sample of so many will do.
    """

    start_rows: int | None = None
    takes_moments: bool = False
    most_rows: int | None = None


class LossOptions(Options):
    """For a loss that is absent, random, or different at each step.

    Attributes:
        has_loss: False for a target that only `exact` can fit, such as a `Featurizer`.
        stochastic: whether `loss` is a Monte Carlo estimate, so `Optax` too needs `training_loss`.
    """

    has_loss: bool = True
    stochastic: bool = False

    def at_step(self, step: Count) -> Target:
        """The target whose `training_loss` this step descends: anneal a field with `replace`."""
        return self.target

    def loss_on(self, data: TargetData) -> Callable[[PyTree], Value]:
        """`loss` as `Optax` evaluates it on all the rows, step after step.

        Define this to do once what no parameter changes.
        """
        return lambda params: self.target.loss(params, data)

    def sampler_loss(self, data: TargetData) -> tuple[Objective, PyTree]:
        """`loss` as a sampler evaluates it, step after step, and the first state for it.

        The function takes (params, state, step) and returns (loss, state). Define this to do once
        what no parameter changes, or to carry an inner iteration on from one step to the next.
        """
        return lambda params, state, step: (self.target.loss(params, data), state), ()


class FitOptions(Options):
    """For what is done with a finished fit."""

    def smooth_at(self, params: PyTree, data: TargetData) -> Bool[Array, ""]:
        """False at a fit whose derivative the loss does not determine; it is then NaN."""
        return jnp.array(True)

    def unconditioned(self, params: PyTree) -> PyTree:
        """The solver's parameters within those of `conditioned`, so that a fit can be a `start`."""
        return params
