"""One trial, as a pure function of its seed."""

import copy
import enum
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, Integer, Num

from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.data import Moments
from jaxpretrain.core.floats import precise
from jaxpretrain.core.settings import with_settings
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import PyTree, Struct, static
from jaxpretrain.core.types import Key, Unlabeled, Value
from jaxpretrain.learners.base import Learner, check_learner
from jaxpretrain.problems import Problem, Truth
from jaxpretrain.storage.fingerprint import code_of
from jaxpretrain.sweeps.estimators import Hosted, is_estimator

LEARNERS = ("pretrained", "supervised", "oracle")
NAMED_LEARNERS = (*LEARNERS, "joint", "finetuned", "scratch")


class Purpose(enum.IntEnum):
    TRUTH = 1
    UNLABELED = 2
    LABELED = 3
    FIT = 4
    TEST = 5
    VALIDATION = 6


Seed: TypeAlias = Integer[ArrayLike, ""]
Drawn: TypeAlias = tuple[Truth, Unlabeled, Array, Array]


class Trial(NamedTuple):
    """Everything about one seed and one learner: what `trial` returns, and what a metric reads."""

    excess_risk: Value
    status: Int[Array, ""]
    fit: Any
    truth: Truth
    x_unlabeled: Unlabeled
    x: PyTree
    y: Num[Array, "n ..."]

    @property
    def risk(self) -> Value:
        """`excess_risk`, under the name that it has for a `Dataset`."""
        return self.excess_risk


class Recipe(Struct):
    """A learner built inside the trial, from its name or from a function of the problem.

    Attributes:
        traced, fixed: changes to its settings, by path.
    """

    source: Any = static()
    traced: dict[str, PyTree] | None = None
    fixed: tuple[tuple[str, Any], ...] = static(default=())

    def build(self, problem: Problem, truth: Truth | None, n: int) -> Learner:
        if callable(self.source):
            learner = self.source(problem)
        elif self.source == "oracle":
            learner = problem.oracle(n, cast(Truth, truth))
        else:
            learner = getattr(problem, self.source)(n)
        check_learner(learner)
        if is_estimator(learner):
            raise TypeError("Pass a scikit-learn estimator itself, not a function that builds it.")
        changes = (self.traced or {}) | dict(self.fixed)
        return with_settings(learner, changes) if changes else learner


def as_learner(learner: Any) -> Any:
    """A pytree that can cross into jit, or a `Hosted` estimator."""
    if isinstance(learner, str):
        check_choice("A learner's name", learner, NAMED_LEARNERS)
    elif is_estimator(learner):
        return Hosted(learner)
    elif isinstance(learner, type) and hasattr(learner, "fit"):
        raise TypeError(f"A learner is an instance, such as {learner.__name__}(), not a class.")
    elif hasattr(learner, "fit"):
        # An object that is no pytree is closed over instead. A copy, since `fit` may write to it.
        return learner if is_traceable(learner) else Recipe(lambda _: copy.copy(learner))
    elif not callable(learner) and not isinstance(learner, Recipe):
        check_learner(learner)
    return learner if isinstance(learner, Recipe) else Recipe(learner)


def is_traceable(tree: PyTree) -> bool:
    leaves = jax.tree.leaves(tree)
    return all(isinstance(leaf, int | float) or hasattr(leaf, "dtype") for leaf in leaves)


def built(learner: Any, problem: Problem, truth: Truth, n: int) -> Learner:
    return learner.build(problem, truth, n) if isinstance(learner, Recipe) else learner


def key_for(seed: Seed, purpose: Purpose) -> Key:
    """Keys follow from the seed and the purpose, never from the chunk or the device."""
    # Any two distinct keys give independent streams, and each fold_in is slow to compile.
    words = jnp.stack([jnp.uint32(purpose), jnp.asarray(seed, jnp.uint32)])
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@precise
def draw_truth(problem: Problem, seed: Seed) -> Truth:
    return problem.truth(key_for(seed, Purpose.TRUTH))


@precise
def draw_rows(part: str, size: int, problem: Problem, seed: Seed, truth: Truth) -> PyTree:
    """The "unlabeled" rows, or the "labeled" ones with their labels."""
    rows = getattr(problem, part)(key_for(seed, Purpose[part.upper()]), truth, size)
    if part == "labeled" and not (isinstance(rows, tuple | list) and len(rows) == 2):
        raise ValueError(f"{type(problem).__name__}.labeled must return a pair (x, y).")
    if not isinstance(rows, Moments):
        _check_rows(problem, part, "n" if part == "labeled" else "m", size, rows)
    return tuple(rows) if part == "labeled" else rows


def draw(problem: Problem, m: int, n: int, seed: Seed) -> Drawn:
    truth = draw_truth(problem, seed)
    unlabeled = draw_rows("unlabeled", m, problem, seed, truth)
    x, y = draw_rows("labeled", n, problem, seed, truth)
    return truth, unlabeled, x, y


def _check_rows(problem: Problem, method: str, name: str, wanted: int, rows: PyTree) -> None:
    """A slice of a data set comes up short in silence, and the result would bear the wrong size."""
    sizes = {len(leaf) for leaf in jax.tree.leaves(rows) if jnp.ndim(leaf)}
    if sizes and wanted not in sizes:
        raise ValueError(
            f"{type(problem).__name__}.{method} returned {max(sizes):,} rows for "
            f"{name}={wanted:,}. Return as many as are asked for, or sweep over the {name} that it "
            "can supply."
        )


@functools.lru_cache(maxsize=256)
def compiled(function: Callable[..., Any], fixed: tuple[Hashable, ...], code: str) -> Any:
    """`function` after its first arguments, jitted. jit would miss an edit to a class's `code`."""
    return jax.jit(precise(lambda *arguments: function(*fixed, *arguments)))


def draw_compiled(problem: Problem, m: int, n: int, seed: Seed, code: str) -> Drawn:
    """`draw`, with each part compiled once for its own size."""
    truth = compiled(draw_truth, (), code)(problem, seed)
    unlabeled = compiled(draw_rows, ("unlabeled", m), code)(problem, seed, truth)
    x, y = compiled(draw_rows, ("labeled", n), code)(problem, seed, truth)
    return truth, unlabeled, x, y


def risk_of(problem: Problem, seed: Seed, truth: Truth, fit: Any) -> Value:
    risk = problem.excess_risk(key_for(seed, Purpose.TEST), truth, fit)
    if jnp.size(risk) != 1:
        raise ValueError(
            f"{type(problem).__name__}.excess_risk must return one number, such as a mean over "
            f"test rows, not shape {jnp.shape(risk)}."
        )
    return risk


def status_of(fit: Any, risk: Value) -> Int[Array, ""]:
    status = getattr(fit, "status", Status.CONVERGED)
    return jnp.where(jnp.isfinite(risk), status, Status.NON_FINITE)


@precise
def learn(
    problem: Problem, learner: Any, drawn: Drawn, seed: Seed, pretraining: Solution | None = None
) -> Trial:
    truth, unlabeled, x, y = drawn
    learner = built(learner, problem, truth, len(y))

    def fit_to(unlabeled: Unlabeled) -> tuple[Any, Value]:
        key = key_for(seed, Purpose.FIT)
        if pretraining is None:
            fit = learner.fit(key, unlabeled, x, y)
        else:
            fit = learner.fit_head(jax.random.split(key)[1], pretraining, x, y)
        return fit, risk_of(problem, seed, truth, fit)

    try:
        fit, risk = fit_to(unlabeled)
    except Exception as error:
        if not isinstance(unlabeled, Moments):
            raise
        if not isinstance(learner, Hosted):
            # If it fails on rows too, that is the error to show.
            rows = jax.ShapeDtypeStruct((max(len(x), 64), *x.shape[1:]), x.dtype)
            jax.eval_shape(lambda rows: fit_to(rows)[1], rows)
        elif not learner.reads_unlabeled:
            raise
        raise ValueError(
            "This learner needs the unlabeled rows, and the problem drew only their moments. "
            "Give the problem draw='rows'."
        ) from error
    if getattr(fit, "status", None) is Status.NON_FINITE:
        risk = jnp.full_like(risk, jnp.nan)  # a fit on the host raised, and predicts nothing
    return Trial(risk, status_of(fit, risk), fit, *drawn)


def trial(problem: Problem, learner: Any = "pretrained", *, m: int, n: int, seed: Seed) -> Trial:
    """Return one row of a sweep, replayed: its truth, data, fit and excess risk.

    `learner` is as in `sweep`.

    >>> result = jp.trial(jp.problems.FactorProblem(dim=12, rank=2), m=30, n=10, seed=0)
    >>> result.x.shape, bool(result.excess_risk > 0)
    ((10, 12), True)
    """
    problem.check_sizes(m, n)
    code = code_of([problem, learner])
    ready, seed = as_learner(learner), jnp.asarray(seed, jnp.uint32)
    if isinstance(learner, str | Struct) and not isinstance(learner, Recipe):
        return _compiled_trial(code)(problem, ready, m, n, seed)
    # The fit of any other learner may be no pytree.
    return learn(problem, ready, draw_compiled(problem, m, n, seed, code), seed)


@functools.lru_cache(maxsize=64)
def _compiled_trial(code: str) -> Any:
    def run(problem: Problem, learner: Learner, m: int, n: int, seed: Seed) -> Trial:
        return learn(problem, learner, draw(problem, m, n, seed), seed)

    return jax.jit(run, static_argnums=(2, 3))
