"""One trial, as a pure function of its seed."""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.numerics import precise
from jaxpretrain.core.solution import Status
from jaxpretrain.core.struct import Array, Struct, static
from jaxpretrain.problems import Problem
from jaxpretrain.problems.base import Learner, Truth

LEARNERS = ("pretrained", "supervised", "oracle")


class Purpose(enum.IntEnum):
    TRUTH = 1
    UNLABELED = 2
    LABELED = 3
    FIT = 4
    TEST = 5


class Trial(NamedTuple):
    """Everything about one seed and one learner."""

    excess_risk: Array
    status: Array
    fit: Any
    truth: Truth
    x_unlabeled: Any
    x: Array
    y: Array


class Recipe(Struct):
    """A learner built inside the trial, from a name in `LEARNERS` or a function of the problem."""

    source: Any = static()

    def build(self, problem: Problem, truth: Truth, n: int) -> Learner:
        if callable(self.source):
            return self.source(problem)
        if self.source == "oracle":
            return problem.oracle(n, truth)
        return getattr(problem, self.source)(n)


def as_learner(learner: Any) -> Any:
    """A pytree that can cross into jit."""
    if isinstance(learner, str):
        check_choice("A learner's name", learner, LEARNERS)
    elif hasattr(learner, "fit"):
        # An object that is no pytree is closed over instead.
        opaque = jax.tree_util.all_leaves([learner])
        return Recipe(lambda _: learner) if opaque else learner
    elif not callable(learner) and not isinstance(learner, Recipe):
        raise TypeError(f"A learner must have fit(key, x_unlabeled, x, y), unlike {learner!r}.")
    return learner if isinstance(learner, Recipe) else Recipe(learner)


def key_for(seed: Any, purpose: Purpose) -> Array:
    """Keys follow from the seed and the purpose, never from the chunk or the device."""
    # Any two distinct keys give independent streams, and each fold_in is slow to compile.
    words = jnp.stack([jnp.uint32(purpose), jnp.asarray(seed, jnp.uint32)])
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@precise
def draw(problem: Problem, m: int, n: int, seed: Any) -> tuple[Truth, Any, Array, Array]:
    truth = problem.truth(key_for(seed, Purpose.TRUTH))
    unlabeled = problem.unlabeled(key_for(seed, Purpose.UNLABELED), truth, m)
    return truth, unlabeled, *problem.labeled(key_for(seed, Purpose.LABELED), truth, n)


@precise
def learn(problem: Problem, learner: Any, drawn: tuple[Any, ...], seed: Any) -> Trial:
    truth, unlabeled, x, y = drawn
    if isinstance(learner, Recipe):
        learner = learner.build(problem, truth, len(y))
    fit = learner.fit(key_for(seed, Purpose.FIT), unlabeled, x, y)
    risk = problem.excess_risk(key_for(seed, Purpose.TEST), truth, fit)
    status = jnp.where(jnp.isfinite(risk), fit.status, Status.NON_FINITE)
    return Trial(risk, status, fit, *drawn)


def trial(problem: Problem, learner: Any = "pretrained", *, m: int, n: int, seed: Any) -> Trial:
    """Replay one row of a sweep: its truth, data, fit and excess risk."""
    return _trial(problem, as_learner(learner), m, n, jnp.asarray(seed, jnp.uint32))


@jax.jit(static_argnums=(2, 3))
def _trial(problem: Problem, learner: Any, m: int, n: int, seed: Array) -> Trial:
    return learn(problem, learner, draw(problem, m, n, seed), seed)
