"""The rows that a pretrained estimator's learner is shown, and what its fit says of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Num
from pandas.util import hash_pandas_object
from sklearn.metrics import accuracy_score, r2_score

from jaxpretrain.columns.cells import Matrix

# Beyond this, equal rows are taken for repeated trials, each of which is evidence.
_MOST_COPIES = 5


class Shown(NamedTuple):
    """Weighted rows, and for each row that was given, its place among them."""

    x: Matrix
    y: Num[np.ndarray, "n ..."]
    weight: Float[np.ndarray, " n"]
    places: Int[np.ndarray, " given"]

    @classmethod
    def of(cls, x: Matrix, weight: Float[np.ndarray, " n"], y: np.ndarray | None = None) -> "Shown":
        return cls(x, np.zeros(len(x)) if y is None else y, weight, np.arange(len(x)))

    def without_copies(self) -> "Shown":
        """Equal rows as one with their summed weight, sorted, where chance cannot explain them.

        A copy would pass for proof that labels have no noise. This also makes a weight of k the
        same as k copies, for a learner that samples.
        """
        hashes = [hash_pandas_object(pd.DataFrame(part), index=False) for part in (self.x, self.y)]
        keys = np.column_stack(hashes)
        _, first, places = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        measured = next(filter(_continuous, (column[first] for column in self.x.T)), None)
        if measured is None or self.weight.sum() > _MOST_COPIES * len(first):
            return self
        order = np.argsort(measured, kind="stable")
        first, places = first[order], np.argsort(order)[places.ravel()]
        return Shown(self.x[first], self.y[first], np.bincount(places, self.weight), places)

    def scores(
        self, left_out: Float[np.ndarray, "n ..."], rows: Int[np.ndarray, " k"], classes: int | None
    ) -> tuple[float, float]:
        """The accuracy or R^2 of the predictions on some rows, and that of the best constant."""
        y, predicted, weight = self.y[rows], left_out[rows], self.weight[rows]
        if classes is None:
            return float(r2_score(y, predicted, sample_weight=weight)), 0.0
        right = accuracy_score(y, predicted.argmax(axis=1), sample_weight=weight)
        return float(right), float(np.bincount(y, weight).max() / weight.sum())


def _continuous(column: Float[np.ndarray, " n"]) -> bool:
    return len(np.unique(column[column % 1 > 0])) > 0.9 * len(column)
