"""A sparse matrix too wide to be made dense: its full columns, and the leading axes of the rest."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from jaxpretrain.tables.columns.cells import AnyTable, Matrix

MOST_DENSE = 512
_FULL_SHARE, _MOST_FULL, _MOST_MIXED, _AXES = 0.25, 256, 2**15, 64


def leading_axes(
    rows: sparse.csr_array, count: int, iterations: int | str = "auto"
) -> Float[np.ndarray, "d k"]:
    """At most `count` right singular vectors, leaving out those that hold only rounding."""
    if not rows.nnz:
        return np.zeros((rows.shape[1], 0), np.float32)
    _, sizes, axes = randomized_svd(
        rows, min(count, *rows.shape), n_iter=iterations, random_state=0
    )
    return np.ascontiguousarray(axes[sizes > 1e-6 * sizes[0]].T, np.float32)


@dataclasses.dataclass(frozen=True)
class Reduction:
    """From `width` sparse columns to a few dense ones.

    Attributes:
        full: the columns that are seldom zero, which come first and unchanged.
        mixed: the columns that `axes` combines.
    """

    width: int
    full: Int[np.ndarray, " full"]
    mixed: Int[np.ndarray, " mixed"]
    axes: Float[np.ndarray, "mixed k"]

    @classmethod
    def fit(cls, table: sparse.csr_array) -> Self:
        used, uses = np.unique(table.indices[table.data != 0], return_counts=True)
        ranked = used[np.argsort(-uses, kind="stable")]
        count = min(_MOST_FULL, np.sum(uses >= _FULL_SHARE * table.shape[0]))
        full, mixed = np.sort(ranked[:count]), np.sort(ranked[count : count + _MOST_MIXED])
        return cls(table.shape[1], full, mixed, leading_axes(_cut(table, mixed), _AXES))

    def __call__(self, table: AnyTable) -> Matrix:
        rows = sparse.csr_array(table)
        return np.hstack([rows[:, self.full].toarray(), _cut(rows, self.mixed) @ self.axes])

    def spread(self, shares: Float[np.ndarray, " dense"]) -> Float[np.ndarray, " width"]:
        """Hand each dense column's share back to the columns that it was made of."""
        result = np.zeros(self.width)
        result[self.full] = shares[: len(self.full)]
        result[self.mixed] = self.axes**2 @ shares[len(self.full) :]
        return result


def _cut(table: sparse.csr_array, columns: Int[np.ndarray, " k"]) -> sparse.csr_array:
    part = table[:, columns].astype(float)
    if (infinite := np.isinf(part.data)).any():
        column = columns[part.indices[infinite.argmax()]]
        raise ValueError(f"X holds infinity in column {column}. Use NaN for a missing cell.")
    part.data[np.isnan(part.data)] = 0  # the commonest value
    return part
