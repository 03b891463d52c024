"""Fits and predictions on NumPy rows, padded so that tables of similar size share a compilation."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Float, Num, Shaped

from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Struct
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import DType, Key
from jaxpretrain.learners.base import Fit, Learner, SupportsPretraining, model_of, most_rows, takes
from jaxpretrain.runtime.compiling import jit_by_effort
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.solvers import solve
from jaxpretrain.solvers.streams.pieces import pad, padded_size

Matrix = Shaped[np.ndarray, "_ d"]
Weight = Float[np.ndarray, " n"]

_APPLY_NUMBERS = 2**22
_LEAST_ROWS = 256
# Rounds of labelling up to 200 labels then compile a head three times. A fit's cost is cubic in its
# size, so the usual budgets get no padding.
_LABEL_SIZES = (64, 100, 200)
# From here on, tracing the fit once more costs little beside running it.
_MANY_LABELS = 2**14


def label_size(labels: int, least: int = 0) -> int:
    """How many labels a head is compiled for. Beyond a few usual sizes it is a power of two."""
    labels = max(labels, least)
    return next((size for size in _LABEL_SIZES if size >= labels), padded_size(labels))


def check_label_count(learner: Learner, y: Num[np.ndarray, "n ..."], columns: int) -> None:
    """Let a learner refuse too many labels now, from shapes alone, and not after pretraining."""
    if len(y) >= _MANY_LABELS and isinstance(learner, Struct) and takes(learner, "weight"):
        rows = jax.ShapeDtypeStruct((len(y), columns), jax.dtypes.canonicalize_dtype(float))
        jax.eval_shape(learner.fit, jax.random.key(0), rows, rows, y)


def pretrain_padded(key: Key, learner: SupportsPretraining, rows: Matrix, weight: Weight) -> PyTree:
    """`learner.pretrain`, on rows padded with ones of weight zero if it takes weights."""
    if not takes(learner, "unlabeled_weight"):
        return learner.pretrain(key, rows)
    rows, weight = _pad_unlabeled(learner, rows, weight)
    return learner.pretrain(key, rows, weight=weight)


def fit_head_padded(
    key: Key,
    learner: SupportsPretraining,
    pretraining: PyTree,
    x: Matrix,
    y: Num[np.ndarray, "n ..."],
    weight: Weight,
    least: int = 0,
) -> Fit:
    """`learner.fit_head`, on labels padded likewise, as if there were at least `least`."""
    x, y, weights = _pad_labeled(learner, x, y, weight, least)
    return learner.fit_head(key, pretraining, x, y, **weights)


def fit_padded(
    key: Key,
    learner: Learner,
    unlabeled: Matrix,
    x: Matrix,
    y: Num[np.ndarray, "n ..."],
    unlabeled_weight: Float[np.ndarray, " m"],
    weight: Weight,
) -> Fit:
    """`learner.fit`, with both sets of rows padded likewise."""
    x, y, weights = _pad_labeled(learner, x, y, weight, 0)
    if takes(learner, "unlabeled_weight"):
        unlabeled, weights["unlabeled_weight"] = _pad_unlabeled(
            learner, unlabeled, unlabeled_weight
        )
    return learner.fit(key, unlabeled, x, y, **weights)


def _pad_unlabeled(learner: Learner, rows: Matrix, weight: Weight) -> tuple[np.ndarray, np.ndarray]:
    size = padded_size(len(rows), _LEAST_ROWS)
    if (model := model_of(learner)) is not None:
        # Padding would hide too few rows from a model's own check.
        jax.eval_shape(lambda rows: model.prepare(Batch(rows, rows[:, 0])), rows)
        size = min(size, most_rows(learner) or size)
    return pad(rows, weight, max(size, len(rows)))


def _pad_labeled(
    learner: Learner, x: Matrix, y: Num[np.ndarray, "n ..."], weight: Weight, least: int
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    if takes(learner, "weight"):
        (x, y), weight = pad((x, y), weight, label_size(len(y), least))
        return x, y, {"weight": weight}
    if np.ptp(weight) > 0:
        raise ValueError(
            f"{type(learner).__name__}.fit has no argument `weight`, so it takes no sample_weight "
            "or class_weight."
        )
    return x, y, {}


def solve_padded(
    key: Key, model: Target, rows: Matrix, size: int, solver: Solver | None = None
) -> Solution:
    """`solve` on rows padded to `size` with rows of weight zero."""
    padded, weight = pad(rows, np.ones(len(rows)), size)
    return solve(key, model, padded, solver, weight=weight)


def apply_rows(
    function: Callable[[np.ndarray], Array],
    rows: Matrix,
    dtype: DType,
    cost: int,
    size: int | None = None,
) -> Num[np.ndarray, "n ..."]:
    """`function` of the rows, in padded batches that hold `cost` numbers a row at once.

    Args:
        size: of a batch. By default it is a power of two.
    """
    most = most_in_batch(cost)
    size = size if size and size < 2 * most else min(padded_size(len(rows)), most)

    def of_batch(start: int) -> np.ndarray:
        part = np.asarray(rows[start : start + size], dtype)
        return np.asarray(function(pad(part, np.ones(len(part)), size)[0]))[: len(part)]

    # The first batch compiles. One batch keeps few cores busy, so threads share the rest.
    first, rest = of_batch(0), range(size, len(rows), size)
    return np.concatenate([first, *(in_threads(of_batch, rest) if rest else ())])


def most_in_batch(cost: int) -> int:
    return padded_size(_APPLY_NUMBERS // cost + 1, 16)


def compiled_method(owner: object, name: str) -> Callable[..., Array]:
    """A model's or a fit's method. That of a `Struct` compiles once for all of its shape."""
    if not hasattr(owner, name):
        raise TypeError(f"A {type(owner).__name__} has no {name}.")
    if isinstance(owner, Struct):
        return functools.partial(_call_method, name, owner)
    return getattr(owner, name)


@jit_by_effort(static_argnums=(0,))
def _call_method(name: str, owner: Struct, *arguments: PyTree) -> Array:
    return getattr(owner, name)(*arguments)
