"""Weighted rows, and merging the duplicates among them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Num

from jaxpretrain.tables.columns.cells import Matrix

# Beyond this mean weight, equal rows are taken for repeated trials, each of which is evidence.
_MOST_COPIES = 5


class WeightedRows(NamedTuple):
    """Features, labels and weights. `places` maps each row that was given to its row here."""

    x: Matrix
    y: Num[np.ndarray, "n ..."]
    weight: Float[np.ndarray, " n"]
    places: Int[np.ndarray, " given"]

    @classmethod
    def of(
        cls, x: Matrix, weight: Float[np.ndarray, " n"], y: np.ndarray | None = None
    ) -> "WeightedRows":
        return cls(x, np.zeros(len(x)) if y is None else y, weight, np.arange(len(x)))

    def merge_duplicates(self) -> "WeightedRows":
        """Replace equal rows by one with their summed weight, and sort the rows.

        A duplicate would pass for proof that the labels have no noise. Merging also makes a weight
        of k the same as k copies, for a learner that samples. Rows are merged only if some column
        is continuous, since rows of coarse columns are often equal by chance.
        """
        whole = np.ascontiguousarray(np.column_stack([self.x, self.y]), float)
        as_bytes = whole.view(f"V{whole.shape[1] * whole.itemsize}").ravel()
        _, first, places = np.unique(as_bytes, return_index=True, return_inverse=True)
        continuous = next(filter(_is_continuous, (column[first] for column in self.x.T)), None)
        if continuous is None or self.weight.sum() > _MOST_COPIES * len(first):
            return self
        order = np.argsort(continuous, kind="stable")
        first, places = first[order], np.argsort(order)[places]
        return WeightedRows(self.x[first], self.y[first], np.bincount(places, self.weight), places)


def _is_continuous(column: Float[np.ndarray, " n"]) -> bool:
    return len(np.unique(column[column > np.floor(column)])) > 0.9 * len(column)
