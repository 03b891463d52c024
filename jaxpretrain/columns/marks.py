"""Where being missing is a feature of its own."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Num
from scipy import stats

from jaxpretrain.columns.kinds import Category, Kind

_LEAST_CELLS, _LEAST_SHARE, _CHANCE = 5, 0.02, 0.05


class Known(NamedTuple):
    """The positions of the labeled rows, and their values, or their classes as integers."""

    rows: Int[np.ndarray, " n"]
    y: Num[np.ndarray, "n ..."]

    def depends_on(self, absent: Bool[np.ndarray, " m"]) -> bool:
        """Whether labels differ between the rows with and without a cell, by more than chance."""
        absent = absent[self.rows]
        if absent.all() or not absent.any():
            return False
        if self.y.dtype.kind in "iu":
            counts = stats.contingency.crosstab(absent, self.y).count
            return stats.chi2_contingency(counts, correction=False).pvalue < _CHANCE
        chances = stats.ranksums(self.y[absent], self.y[~absent]).pvalue
        return np.min(chances) * np.size(chances) < _CHANCE


def with_missing_marks(
    columns: list[Kind], absences: list[Bool[np.ndarray, " m"]], known: Known | None
) -> list[Kind]:
    """Mark each column where missing cells are common enough to learn from.

    With few labels every idle feature costs accuracy, so labels, if given, must bear a mark out.
    """
    marked, seen = [], set()
    for column, absent in zip(columns, absences, strict=True):
        rarer = min(absent.sum(), (~absent).sum())
        # Columns that go missing together need one mark, and a tick mark is its own.
        if (
            rarer >= max(_LEAST_CELLS, _LEAST_SHARE * len(absent))
            and not (isinstance(column, Category) and len(column.categories) == 1)
            and (pattern := np.packbits(absent).tobytes()) not in seen
            and (known is None or known.depends_on(absent))
        ):
            seen.add(pattern)
            column = dataclasses.replace(column, marks_missing=True)
        marked.append(column)
    return marked
