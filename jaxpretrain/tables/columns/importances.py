"""Permutation importance (Breiman, 2001), measured on the predictions and not on their error."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from jaxpretrain.tables.columns.cells import Matrix

_MOST_APART = 48


def permutation_importances(
    predict: Callable[[Matrix], Matrix],
    rows: Matrix,
    owners: Int[np.ndarray, " d"],
    relevance: Float[np.ndarray, " d"],
    together: int = 1,
) -> Float[np.ndarray, " d"]:
    """Each feature's share of the squared change in predictions when columns are shuffled in turn.

    The ARD weights in `relevance` alone would mislead: a kernel may weigh a column that the fit
    then barely uses. The 48 columns that they rank highest are shuffled one at a time. The others
    are shuffled together, and divide their share in proportion to those weights.

    Args:
        rows: in random order, and perhaps wider than d.
        owners: for each feature, its column.
        together: how many shuffled copies of the rows to predict in one call.
    """
    ranks = np.argsort(np.argsort(-np.bincount(owners, relevance), kind="stable"))
    turns = np.minimum(ranks, _MOST_APART)[owners]

    def shuffled(turn: int) -> Matrix:
        copy, at = rows.copy(), np.flatnonzero(turns == turn)
        copy[:, at] = np.roll(rows[:, at], 1, axis=0)
        return copy

    # Turn -1 shuffles nothing.
    order, predictions = np.r_[-1, np.unique(turns)], []
    for some in np.split(order, range(together, len(order), together)):
        predictions += np.split(predict(np.concatenate(list(map(shuffled, some)))), len(some))
    shares = np.zeros(len(owners))
    for turn, predicted in zip(order[1:], predictions[1:], strict=True):
        change, at = np.sum((predicted - predictions[0]) ** 2), np.flatnonzero(turns == turn)
        shares[at] = change * relevance[at] / (relevance[at].sum() or 1)
    return shares / shares.sum() if shares.any() else relevance / (relevance.sum() or 1)
