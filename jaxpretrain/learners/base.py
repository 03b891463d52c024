"""What sweeps, comparisons and estimators ask of a learner. They know nothing else of it."""

import inspect
from collections.abc import Mapping
from typing import Protocol, TypeGuard, runtime_checkable

from jaxtyping import Array, Int

from jaxpretrain.core.protocols import StreamOptions
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, Labels, Predictions, Rows, Unlabeled, Weights


class Fit(Protocol):
    """What a learner returns. `predict_proba(x)` and an `affine` flag are optional."""

    @property
    def status(self) -> Int[Array, ""]:
        """A `Status` code."""

    def predict(self, x: Rows) -> Predictions:
        """Values or class numbers, one for each row."""


@runtime_checkable
class Learner(Protocol):
    """Anything with `fit(key, x_unlabeled, x, y)`.

    A `Struct` is compiled once for all values of its traced fields. If `fit` also takes `weight`
    and `unlabeled_weight`, callers may pad the rows with weights of zero, to compile less.

    >>> isinstance(jp.TwoPhase(jp.Raw(), jp.Linear()), jp.Learner)
    True
    """

    def fit(self, key: Key, x_unlabeled: Unlabeled, x: Rows, y: Labels) -> Fit:
        """Return a `Fit`, from unlabeled rows (m, d), and rows (n, d) with their labels (n,)."""


@runtime_checkable
class SupportsPretraining(Learner, Protocol):
    """A learner whose first phase needs no label, so that many sets of labels can share it.

    `fit(key, ...)` must split its key in two, and equal `pretrain` and then `fit_head` with those.
    """

    @property
    def first_phase(self) -> object:
        """The settings that `pretrain` reads. Learners with equal ones share its result."""

    def pretrain(
        self, key: Key, x_unlabeled: Unlabeled, *, weight: Weights | None = None
    ) -> Solution:
        """Run phase 1."""

    def fit_head(
        self, key: Key, pretraining: Solution, x: Rows, y: Labels, *, weight: Weights | None = None
    ) -> Fit:
        """Run phase 2, and return a `Fit`."""


@runtime_checkable
class HasModel(Protocol):
    """A learner that takes the rows which its model takes."""

    model: Target


@runtime_checkable
class HasDefaultSolvers(Protocol):
    """A learner whose solvers may be left None, and whose defaults a sweep can still vary."""

    @property
    def default_solvers(self) -> Mapping[str, Solver | None]:
        """For each field that holds a solver, the one that None stands for."""


@runtime_checkable
class DeclaresNaN(Protocol):
    """A learner that says for itself whether NaN marks a missing cell."""

    accepts_nan: bool


@runtime_checkable
class HasHead(Protocol):
    """A fit whose optional methods work only if its head has them."""

    head: object


def check_learner(learner: object) -> None:
    if not isinstance(learner, Learner):
        raise TypeError(
            f"A learner must have fit(key, x_unlabeled, x, y), unlike {learner!r}. "
            "For a model, pass jp.TwoPhase(model, head)."
        )


def takes(learner: Learner, argument: str) -> bool:
    """Whether `learner.fit` has this argument."""
    return argument in inspect.signature(learner.fit).parameters


def has_two_steps(learner: Learner) -> TypeGuard[SupportsPretraining]:
    """Whether `pretrain` and `fit_head` do what `fit` does. A subclass may have replaced `fit`."""
    for kind in type(learner).__mro__:
        if "fit_head" in vars(kind) or "fit" in vars(kind):
            return "fit_head" in vars(kind) and isinstance(learner, SupportsPretraining)
    return False


def model_of(learner: object) -> Target | None:
    if isinstance(learner, HasModel) and isinstance(learner.model, Target):
        return learner.model
    return None


def most_rows(learner: object) -> int | None:
    """The most unlabeled rows that phase 1 looks at, if a uniform sample of so many will do."""
    return None if (model := model_of(learner)) is None else StreamOptions(model).most_rows


def accepts_nan(learner: object, default: bool = False) -> bool:
    """Whether NaN may reach the learner, as it says, or else as its model says."""
    owner = learner if isinstance(learner, DeclaresNaN) else model_of(learner)
    return default if owner is None else bool(owner.accepts_nan)


def fit_supports(fit: object, protocol: type) -> bool:
    """Whether a fit follows a protocol of `heads.base`, such as `SupportsProbabilities`."""
    return isinstance(fit.head if isinstance(fit, HasHead) else fit, protocol)
