"""Ordered answers, such as a Likert scale's labels in a data frame, as the numbers 1, 2, 3..."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxpretrain.core.types import TableLike


def answer_orders(X: TableLike) -> dict[int, list[str]]:
    """By a column's position, the labels of each category of words that has an order.

    Two labels are always in order. Categories that are numbers keep their values.
    """
    kinds = X.dtypes if isinstance(X, pd.DataFrame) else ()
    return {
        place: list(map(str, kind.categories))
        for place, kind in enumerate(kinds)
        if hasattr(kind, "categories")
        and kind.categories.dtype.kind not in "biuf"
        and (kind.ordered or len(kind.categories) == 2)
    }


def as_ranks(X: TableLike, orders: Mapping[int, list[str]]) -> TableLike:
    """The data frame with each of these columns as its labels' ranks, from 1."""
    if not orders or not isinstance(X, pd.DataFrame) or X.shape[1] <= max(orders):
        return X
    frame = X.copy(deep=False)
    for place, labels in orders.items():
        cells = frame.iloc[:, place].astype(object)
        ranks = cells.map(str).map({label: rank for rank, label in enumerate(labels, 1)})
        if len(unknown := cells[ranks.isna() & cells.notna()]):
            raise ValueError(
                f"Column {cells.name!r} holds {unknown.iloc[0]!r}, which is none of the answers in "
                f"the fit: {labels}. Recode it, or make it NaN."
            )
        frame.isetitem(place, np.where(cells.isna(), np.nan, ranks.to_numpy(float)))
    return frame
