"""Names for the arrays that cross the package's interfaces.

n and m count rows, d columns, and k the features of a representation.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Num, PRNGKeyArray, Shaped

from jaxpretrain.core.struct import PyTree

Key: TypeAlias = PRNGKeyArray
DType: TypeAlias = jax.typing.DTypeLike
Value: TypeAlias = Float[Array, ""]
Count: TypeAlias = Int[Array | np.ndarray, ""] | np.integer
Flag: TypeAlias = Bool[Array | np.ndarray, ""] | bool | np.bool_
Row: TypeAlias = Float[Array, " d"]
PerRow: TypeAlias = Float[Array, " n"]
Features: TypeAlias = Float[Array, "n k"]
Predictions: TypeAlias = Num[Array, "n ..."]

# What callers may pass: anything that NumPy reads as such an array.
Rows: TypeAlias = Num[ArrayLike, "n ..."]
OtherRows: TypeAlias = Num[ArrayLike, "m ..."]
Labels: TypeAlias = Shaped[ArrayLike, "n ..."]
Weights: TypeAlias = Num[ArrayLike, " n"] | Bool[ArrayLike, " n"] | Sequence[float]
OtherWeights: TypeAlias = Num[ArrayLike, " m"] | Bool[ArrayLike, " m"] | Sequence[float]
# Rows, a tuple of arrays with one entry a row (such as `Pairs`), a `Batch`, or `Moments`.
Unlabeled: TypeAlias = PyTree

# Each block's name and width, from left to right.
Blocks: TypeAlias = tuple[tuple[str, int], ...]


class HasShape(Protocol):
    """An array, a data frame, a series or a sparse matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...


# What users hold. A table's columns, and its targets, may be of any type.
TableLike: TypeAlias = Shaped[HasShape, "n d"] | Sequence[Sequence[object]]
Targets: TypeAlias = Shaped[HasShape, "n ..."] | Sequence[object] | None
# Some rows of a table, as their positions or as a mask.
RowSelection: TypeAlias = Shaped[HasShape, " _"] | Sequence[int] | None
# Rows, or batches of them, as `solve_stream` describes.
RowSource: TypeAlias = Unlabeled | Iterable[Unlabeled] | Callable[[], Iterable[Unlabeled]]
Seed: TypeAlias = int | np.random.RandomState | None
