"""Fits and predictions on NumPy rows, padded so that tables of similar size share a compilation."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Num

from jaxpretrain.core.solution import Solution
from jaxpretrain.core.sources.stream import pad, padded_size
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import DType, Key
from jaxpretrain.solvers import solve

Table = Float[np.ndarray, "n d"]

_APPLY_NUMBERS = 2**22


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
    results = []
    for start in range(0, len(rows), size):
        part = np.asarray(rows[start : start + size], dtype)
        results.append(np.asarray(function(pad(part, np.ones(len(part)), size)[0]))[: len(part)])
    return np.concatenate(results)


@jax.jit(static_argnums=0)
def call(method: str, model: Target, params: PyTree, rows: Array) -> Array:
    """`model.method(params, rows)`, compiled once for all callers."""
    return getattr(model, method)(params, rows)
