"""Each of the user's columns, as the diagnostics see it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxpretrain.tables.columns.cells import AnyTable, named_columns, take
from jaxpretrain.tables.columns.encoder import ColumnEncoder
from jaxpretrain.tables.comparison.diagnostics import Column


def describe(table: AnyTable, rows: np.ndarray, encoder: ColumnEncoder) -> Iterator[Column]:
    if encoder.reduction is not None:
        return
    for (name, cells), kind in zip(named_columns(take(table, rows)), encoder.kinds, strict=True):
        cells = pd.Series(cells)
        ordered = cells.dtype.kind in "iufmM"
        ranks = pd.factorize(cells if ordered else cells.astype(str), sort=True)[0]
        if ranks.max() > 0:
            yield Column(str(name), ranks, kind == "date", not ordered, kind != "left out")
