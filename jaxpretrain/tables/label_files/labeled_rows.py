"""What a saved model keeps of its labeled rows, so that `predict` can mark them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxpretrain.tables.label_files.row_keys import Keys, row_hashes, scrambled
from jaxpretrain.tables.reading.table import Table


class LabeledRows(NamedTuple):
    """Hashes of the labeled rows' cells. That of a row with a twin takes in its line too.

    Attributes:
        marks: the values of the target that mark an unlabeled row.
    """

    columns: list[str]
    hashes: Keys
    marks: list[str]

    @classmethod
    def of(
        cls, cells: pd.DataFrame, labeled: Bool[np.ndarray, " rows"], marks: Sequence[str]
    ) -> Self:
        hashes = row_hashes(cells)
        twins = pd.Series(hashes).duplicated(keep=False).to_numpy()
        hashes = np.where(twins, _with_lines(hashes, cells), hashes)
        return cls(list(cells), np.sort(hashes[labeled]), list(marks))

    def among(self, table: Table) -> Bool[np.ndarray, " rows"]:
        """Which of a table's rows they are. None is, if it lacks one of the columns."""
        found = [table.find(name) for name in self.columns]
        if None in found:
            return np.zeros(len(table.cells), bool)
        hashes = row_hashes(cells := table.cells[found].set_axis(self.columns, axis=1))
        return np.isin(hashes, self.hashes) | np.isin(_with_lines(hashes, cells), self.hashes)


def _with_lines(hashes: Keys, cells: pd.DataFrame) -> Keys:
    return scrambled(hashes + cells.index.to_numpy().astype(np.uint64))
