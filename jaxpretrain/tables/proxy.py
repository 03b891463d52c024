"""A column of cheap guesses at the target, as the side information that `WithProxy` takes."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxpretrain.core.types import Targets
from jaxpretrain.heads.gp.kernel import GUESSES
from jaxpretrain.tables.columns.cells import AnyTable, read_numbers, read_words
from jaxpretrain.tables.columns.kinds import MOST_CATEGORIES
from jaxpretrain.tables.columns.target_array import holds_amounts, unmasked
from jaxpretrain.tables.design_columns import column_of, without

# A real proxy is clipped to its middle, so that a wild guess does not set its scale.
_TAIL = 0.005


def split_proxy(table: AnyTable, proxy: str | Targets) -> tuple[AnyTable, pd.Series | None]:
    """The table without the column that held the proxy, and each row's proxy."""
    if proxy is None:
        return table, None
    cells = column_of(table, unmasked(proxy), "proxy").infer_objects()
    if cells.nunique() < 2:
        raise ValueError("The proxy has fewer than two different values, so it tells nothing.")
    return without(table, proxy), cells


class Proxy(NamedTuple):
    """Each row's standardised proxy, or the number of its category. NaN where it has none.

    Attributes:
        width: 1, or how many categories there are.
        block: the name of its features. If it names the target's classes, those come first.
        observed: whether the head sees the proxy itself, so that every row must bring its own.
    """

    values: Float[np.ndarray, " rows"]
    width: int
    block: str
    observed: bool

    @classmethod
    def read(cls, cells: pd.Series, names: np.ndarray | None, observed: bool = False) -> Self:
        """`names` are the target's classes, which the cells may spell in any letter case."""
        words = read_words(cells)
        classes = [] if names is None else read_words(pd.Series(names)).tolist()
        by_case = {name.casefold(): name for name in classes}
        words = words.where(words.isin(classes), words.str.casefold().replace(by_case))
        named = words.dropna().isin(classes).mean()
        if holds_amounts(cells, None if names is None else named):
            values = read_numbers("proxy", cells)
            values = np.clip(values, *np.nanquantile(values, [_TAIL, 1 - _TAIL]))
            values = (values - np.nanmean(values)) / (np.nanstd(values) or 1)
            return cls(values, 1, "proxy", observed)
        others = words[~words.isin(classes)].value_counts().index[:MOST_CATEGORIES]
        categories = pd.Index([*classes, *others] if named else others)
        codes = categories.get_indexer(words)
        block = GUESSES if named else "proxy"
        return cls(np.where(codes < 0, np.nan, codes), len(categories), block, observed)

    def columns(self, rows: Int[np.ndarray, " n"]) -> Float[np.ndarray, "n columns"]:
        """For each row [1, its value or its category's indicators], or zeros if it has none."""
        values = self.values[rows, None]
        own = np.nan_to_num(values) if self.width == 1 else values == np.arange(self.width)
        return np.column_stack([~np.isnan(values), own]).astype(float)
