"""What a sweep needs to know of a problem."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpretrain.core import lapack
from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.struct import Array, PyTree, Scalar, Struct
from jaxpretrain.heads import Head, Linear, Truncated, TunedRidge
from jaxpretrain.learners.base import Learner
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Frozen, Raw

REGRESSION_HEADS = ("least-squares", "ridge", "truncated")


class Truth(NamedTuple):
    """The true parameters of the model and of the head."""

    model: PyTree
    head: PyTree


class Problem(Struct):
    """A family of ground truths. Of the three learners, only `oracle` is shown the truth."""

    def truth(self, key: Array) -> Truth:
        raise NotImplementedError

    def unlabeled(self, key: Array, truth: Truth, m: int) -> Any:
        """What phase 1 sees."""
        raise NotImplementedError

    def labeled(self, key: Array, truth: Truth, n: int) -> tuple[Array, Array]:
        """x (n, d) and y (n,)."""
        raise NotImplementedError

    def excess_risk(self, key: Array, truth: Truth, fit: Any) -> Array:
        """The risk of `fit.predict` less that of the true predictor, as a mean regret given x."""
        raise NotImplementedError

    def pretrained(self, n: int) -> TwoPhase:
        """Algorithm 1, for n labels."""
        raise NotImplementedError

    def predicted_risk(self, learner: str, m: int, n: int) -> float:
        """The mean excess risk of a named learner by theory, or NaN where there is no formula."""
        return math.nan

    def supervised(self, n: int) -> Learner:
        """A tuned learner that sees the labeled rows alone."""
        return TwoPhase(Raw(), TunedRidge())

    def oracle(self, n: int, truth: Truth) -> Learner:
        """The true representation under the pretrained learner's head."""
        learner = self.pretrained(n)
        return learner.replace(model=Frozen(learner.model, truth.model), solver=None)


def regression_head(
    name: str, bound: Scalar | None, n: int, level: Callable[[Any, int], Array]
) -> Head:
    """The head called `name`; "truncated" takes the paper's level for `bound` and n."""
    check_regression_head(name, bound)
    if name == "truncated":
        return Truncated(level(bound, max(n, 2)), bound)
    return TunedRidge() if name == "ridge" else Linear(bound=bound)


def check_regression_head(name: str, bound: Scalar | None) -> None:
    check_choice("head", name, REGRESSION_HEADS)
    if name == "truncated" and bound is None:
        raise ValueError("head='truncated' needs bound, the paper's D.")


def squared_regret(fit: Any, x: Array, best: Array) -> Array:
    """The mean of (g(x) - E[y | x])^2."""
    return jnp.mean((fit.predict(x).reshape(best.shape) - best) ** 2)


def orthonormal(key: Array, rows: int, columns: int) -> Array:
    return lapack.qr(jax.random.normal(key, (rows, columns)))[0]
