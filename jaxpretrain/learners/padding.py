"""Fits and predictions on NumPy rows, padded so that tables of similar size share a compilation."""

import sys
from collections.abc import Callable
from typing import Any, TypeGuard

import jax
import numpy as np
from jaxtyping import Array, Float, Num, Shaped

from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Struct
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import DType, Key
from jaxpretrain.learners.base import Fit, Learner, SupportsPretraining, takes
from jaxpretrain.runtime.compiling import jit_by_effort
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.solvers import solve
from jaxpretrain.solvers.streams.pieces import pad, padded_size

Table = Shaped[np.ndarray, "_ d"]
Weight = Float[np.ndarray, " n"]

_APPLY_NUMBERS = 2**22
_LEAST_ROWS = 256
# Rounds of labelling up to 256 labels then compile a head twice. A fit's cost is cubic in this.
LEAST_LABELS = 128
# From here on, tracing the fit once more costs little beside running it.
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


def has_two_steps(learner: Learner) -> TypeGuard[SupportsPretraining]:
    """Whether `pretrain` and `fit_head` do what `fit` does. A subclass may have replaced `fit`."""
    for kind in type(learner).__mro__:
        if "fit_head" in vars(kind) or "fit" in vars(kind):
            return "fit_head" in vars(kind) and isinstance(learner, SupportsPretraining)
    return False


def pretrain_padded(key: Key, learner: SupportsPretraining, rows: Table, weight: Weight) -> PyTree:
    """`learner.pretrain`, on rows padded with ones of weight zero if it takes weights."""
    if not takes(learner, "unlabeled_weight"):
        return learner.pretrain(key, rows)
    rows, weight = _pad_unlabeled(learner, rows, weight)
    return learner.pretrain(key, rows, weight=weight)


def fit_head_padded(
    key: Key,
    learner: SupportsPretraining,
    pretraining: PyTree,
    x: Table,
    y: Num[np.ndarray, "n ..."],
    weight: Weight,
    least: int = LEAST_LABELS,
) -> Fit:
    """`learner.fit_head`, on labels padded likewise, to `least` or the next power of two."""
    x, y, weights = _pad_labeled(learner, x, y, weight, least)
    return learner.fit_head(key, pretraining, x, y, **weights)


def fit_padded(
    key: Key,
    learner: Learner,
    unlabeled: Table,
    x: Table,
    y: Num[np.ndarray, "n ..."],
    unlabeled_weight: Float[np.ndarray, " m"],
    weight: Weight,
) -> Fit:
    """`learner.fit`, with both sets of rows padded likewise."""
    x, y, weights = _pad_labeled(learner, x, y, weight, LEAST_LABELS)
    if takes(learner, "unlabeled_weight"):
        unlabeled, weights["unlabeled_weight"] = _pad_unlabeled(
            learner, unlabeled, unlabeled_weight
        )
    return learner.fit(key, unlabeled, x, y, **weights)


def _pad_unlabeled(learner: Learner, rows: Table, weight: Weight) -> tuple[np.ndarray, np.ndarray]:
    # Padding would hide too few rows from a model's own check.
    prepare = trait(learner, "prepare", lambda data: None)
    jax.eval_shape(lambda rows: prepare(Batch(rows, rows[:, 0])), rows)
    size = min(
        padded_size(len(rows), _LEAST_ROWS), trait(learner, "most_rows", None) or sys.maxsize
    )
    return pad(rows, weight, max(size, len(rows)))


def _pad_labeled(
    learner: Learner, x: Table, y: Num[np.ndarray, "n ..."], weight: Weight, least: int
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    if takes(learner, "weight"):
        (x, y), weight = pad((x, y), weight, padded_size(len(y), least))
        return x, y, {"weight": weight}
    if np.ptp(weight) > 0:
        raise ValueError(
            f"{type(learner).__name__}.fit has no argument `weight`, so it takes no sample_weight "
            "or class_weight."
        )
    return x, y, {}


def solve_padded(
    key: Key, model: Target, rows: Table, size: int, solver: Solver | None = None
) -> Solution:
    """`solve` on rows padded to `size` with rows of weight zero."""
    padded, weight = pad(rows, np.ones(len(rows)), size)
    return solve(key, model, padded, solver, weight=weight)


def apply_rows(
    function: Callable[[np.ndarray], Array], rows: Table, dtype: DType, cost: int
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
def call(method: str, model: Target, params: PyTree, rows: Array | np.ndarray) -> Array:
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
