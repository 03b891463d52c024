"""Missing indicators: a feature that is 1 where a column's cell is missing."""

import dataclasses

import numpy as np
from jaxtyping import Bool

from jaxpretrain.tables.columns.kinds import Category, Kind
from jaxpretrain.tables.columns.vectors import Coordinate

_LEAST_CELLS, _LEAST_SHARE = 5, 0.02


def with_missing_indicators(
    columns: list[Kind], absences: list[Bool[np.ndarray, " m"]]
) -> list[Kind]:
    """Give an indicator to each column in which missing cells are common enough to learn from.

    No label is looked at. The head weighs an indicator like any other feature.
    """
    result, seen = [], set()
    for column, absent in zip(columns, absences, strict=True):
        rarer = min(absent.sum(), (~absent).sum())
        # Columns that go missing together need one indicator, and a column with a single
        # category, such as a tick mark, already is one.
        if (
            rarer >= max(_LEAST_CELLS, _LEAST_SHARE * len(absent))
            and not isinstance(column, Coordinate)
            and not (isinstance(column, Category) and len(column.categories) == 1)
            and (pattern := np.packbits(absent).tobytes()) not in seen
        ):
            seen.add(pattern)
            column = dataclasses.replace(column, missing_indicator=True)
        result.append(column)
    return result
