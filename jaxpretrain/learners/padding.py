"""Fits and predictions on NumPy rows, padded so that tables of similar size share a compilation."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Num

from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Struct
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import DType, Key
from jaxpretrain.learners.base import Fit, Learner, takes
from jaxpretrain.runtime.compiling import jit_by_effort
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.solvers import solve
from jaxpretrain.sources.stream import pad, padded_size

Table = Float[np.ndarray, "n d"]
Weight = Float[np.ndarray, " n"]

_APPLY_NUMBERS = 2**22
_LEAST_ROWS = 256
# From here on, a rehearsal of the fit costs little beside the fit.
_MANY_LABELS = 2**14


def trait(learner: object, name: str, default: Any) -> Any:
    """An optional attribute of a learner or a fit, such as `accepts_nan`, or else of its model."""
    return getattr(learner, name, getattr(getattr(learner, "model", None), name, default))


def offers(fit: object, method: str) -> bool:
    """Whether a fit has an optional method. One with a head has those that its head has."""
    return hasattr(getattr(fit, "head", fit), method)


def check_label_count(learner: Learner, y: Num[np.ndarray, "n ..."], columns: int) -> None:
    """Let a learner refuse too many labels now, from shapes alone, and not after pretraining."""
    if len(y) >= _MANY_LABELS and isinstance(learner, Struct) and takes(learner, "weight"):
        rows = jax.ShapeDtypeStruct((len(y), columns), jax.dtypes.canonicalize_dtype(float))
        jax.eval_shape(learner.fit, jax.random.key(0), rows, rows, y)


def fit_padded(
    key: Key,
    learner: Learner,
    unlabeled: Table,
    x: Table,
    y: Num[np.ndarray, "n ..."],
    unlabeled_weight: Weight | None = None,
    weight: Weight | None = None,
) -> Fit:
    """`learner.fit`, on rows filled up with ones that weigh nothing if it takes weights."""
    weights = {}
    if takes(learner, "unlabeled_weight"):
        # Padding would hide too few rows from a model's own check.
        prepare = trait(learner, "prepare", lambda data: None)
        jax.eval_shape(lambda rows: prepare(Batch(rows, rows[:, 0])), unlabeled)
        size = min(
            padded_size(len(unlabeled), _LEAST_ROWS), trait(learner, "most_rows", None) or np.inf
        )
        given = np.ones(len(unlabeled)) if unlabeled_weight is None else unlabeled_weight
        unlabeled, weights["unlabeled_weight"] = pad(unlabeled, given, max(size, len(unlabeled)))
    if takes(learner, "weight"):
        given, size = np.ones(len(y)) if weight is None else weight, padded_size(len(y))
        (x, weights["weight"]), (y, _) = pad(x, given, size), pad(y, given, size)
    elif weight is not None and np.ptp(weight) > 0:
        raise ValueError(
            f"{type(learner).__name__}.fit has no argument `weight`, so it takes no sample_weight "
            "or class_weight."
        )
    return learner.fit(key, unlabeled, x, y, **weights)


def solve_padded(
    key: Key, model: Target, rows: Table, size: int, solver: Solver | None = None
) -> Solution:
    """`solve` on rows filled up to `size` with rows that weigh nothing."""
    padded, weight = pad(rows, np.ones(len(rows)), size)
    return solve(key, model, padded, solver, weight=weight)


def apply_rows(
    function: Callable[[Any], Array], rows: Table, dtype: DType, cost: int
) -> Num[np.ndarray, "n ..."]:
    """`function` of the rows, in padded batches that hold `cost` numbers a row at once."""
    size = min(padded_size(len(rows)), padded_size(_APPLY_NUMBERS // cost + 1, 16))

    def of_batch(start: int) -> np.ndarray:
        part = np.asarray(rows[start : start + size], dtype)
        return np.asarray(function(pad(part, np.ones(len(part)), size)[0]))[: len(part)]

    # The first batch compiles. One batch keeps few cores busy, so threads share the rest.
    first, rest = of_batch(0), range(size, len(rows), size)
    return np.concatenate([first, *(in_threads(of_batch, rest) if rest else ())])


@jit_by_effort(static_argnums=(0,))
def call(method: str, model: Target, params: PyTree, rows: Array) -> Array:
    """`model.method(params, rows)`, compiled once for all callers."""
    return getattr(model, method)(params, rows)


def ask(fit: Fit, method: str, *arguments: PyTree) -> Array:
    """`fit.method(*arguments)`, compiled once for all fits of one shape if it is a `Struct`."""
    if not hasattr(fit, method):
        raise TypeError(f"This learner's fit, a {type(fit).__name__}, has no {method}.")
    if isinstance(fit, Struct):
        return _ask(method, fit, *arguments)
    return getattr(fit, method)(*arguments)


@jit_by_effort(static_argnums=(0,))
def _ask(method: str, fit: Fit, *arguments: PyTree) -> Array:
    return getattr(fit, method)(*arguments)
