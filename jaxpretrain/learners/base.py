"""What sweeps, comparisons and estimators ask of a learner. They know nothing else of it."""

import inspect
from typing import Protocol, runtime_checkable

from jaxtyping import Array, Int

from jaxpretrain.core.solution import Solution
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


def check_learner(learner: object) -> None:
    if not isinstance(learner, Learner):
        raise TypeError(
            f"A learner must have fit(key, x_unlabeled, x, y), unlike {learner!r}. "
            "For a model, pass jp.TwoPhase(model, head)."
        )


def takes(learner: Learner, argument: str) -> bool:
    """Whether `learner.fit` has this argument."""
    return argument in inspect.signature(learner.fit).parameters
