"""A user's table with a target that is known in some of its rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Num

from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.types import RowSelection, TableLike, Targets
from jaxpretrain.tables.columns.cells import AnyTable, Name, as_table
from jaxpretrain.tables.columns.target_array import (
    TASKS,
    encode_classes,
    infer_task,
    read_classes,
    read_values,
    unmasked,
)
from jaxpretrain.tables.proxy import split_proxy


class PartlyLabeled(NamedTuple):
    """A table, its one target, and which rows have a label."""

    table: AnyTable
    y: Num[np.ndarray, " rows"]  # class numbers or values; zero where there is no label
    labeled: Bool[np.ndarray, " rows"]
    names: np.ndarray | None  # of the classes
    proxy: pd.Series | None = None  # each row's cheap guess at its label

    @classmethod
    def read(
        cls,
        X: TableLike,
        y: Targets,
        task: str | None,
        few_labels: bool = False,
        one_class: bool = False,
        proxy: str | Targets = None,
    ) -> "PartlyLabeled":
        """With `few_labels`, it is no error if there is no label, or only one class.

        With `one_class`, the labels may all be of one class, which keeps its name.
        """
        (table, guesses), y = split_proxy(as_table(X), proxy), unmasked(y)
        if few_labels and (labeled := _rows_if_all_alike(y, table.shape[0], task)) is not None:
            return cls(table, np.zeros(len(labeled)), labeled, None, guesses)
        task = task or infer_task(y)
        check_choice("task", task, TASKS)
        if task == "classification":
            given, labeled = read_classes(y, table.shape[0])
            alike = one_class and len(np.unique(given)) == 1
            names, codes = (
                (given[:1], np.zeros(len(given), int)) if alike else encode_classes(given)
            )
            values = np.zeros(len(labeled), int)
            values[labeled] = codes
            return cls(table, values, labeled, names, guesses)
        given, labeled = read_values(y, table.shape[0])
        if given[0].size > 1:
            raise ValueError("y holds several targets. Pass one at a time.")
        return cls(table, np.nan_to_num(given.ravel()), labeled, None, guesses)

    @property
    def classes(self) -> int | None:
        return None if self.names is None else len(self.names)

    @property
    def task(self) -> str:
        return "regression" if self.names is None else "classification"

    def kinds_among(
        self, kinds: Mapping[Name, str] | None, before: "PartlyLabeled"
    ) -> Mapping[Name, str] | None:
        """`kinds`, less those of the columns that have been dropped since `before`."""
        then, now = (set(getattr(data.table, "columns", ())) for data in (before, self))
        if kinds is None or not (dropped := kinds.keys() & (then - now)):
            return kinds
        return {name: kind for name, kind in kinds.items() if name not in dropped}

    def drawn_at_random(self, suggested: RowSelection) -> Bool[np.ndarray, " rows"]:
        """The labeled rows, less those that `suggested` gives as positions or as a mask."""
        return self.labeled & ~self.selected(suggested, "suggested")

    def selected(self, rows: RowSelection, argument: str) -> Bool[np.ndarray, " rows"]:
        """The rows that an argument gives as positions or as a mask."""
        chosen, mask = np.asarray([] if rows is None else rows), np.zeros(len(self.y), bool)
        if not chosen.size:
            return mask
        if chosen.shape == mask.shape and len(mask) > 2 and np.isin(chosen, [0, 1]).all():
            chosen = chosen.astype(bool)  # as positions, these would name two rows over and over
        is_mask = chosen.dtype == bool and chosen.shape == mask.shape
        whole = chosen.dtype.kind in "iu" and chosen.ndim == 1
        if not (is_mask or (whole and 0 <= chosen.min() <= chosen.max() < len(mask))):
            raise ValueError(
                f"{argument} must hold row positions from 0 to {len(mask) - 1}, or True or False "
                "for each row."
            )
        mask[chosen] = True
        return mask


class TooFewRandomLabels(ValueError):
    """Raised where a random sample of labels is needed. `lacking` is how many more to draw."""

    def __init__(self, purpose: str, needed: int, found: int) -> None:
        self.cause = f"{purpose} needs {needed} labeled rows drawn at random; there are {found}."
        self.lacking = needed - found
        super().__init__(f"{self.cause} Label at least {self.lacking} more, picked at random.")


def _rows_if_all_alike(y: Targets, rows: int, task: str | None) -> Bool[np.ndarray, " rows"] | None:
    """Which rows are labeled, or None if their labels are not all the same."""
    cells = pd.Series(np.full(rows, None) if y is None else np.asarray(y, object).ravel())
    labeled = cells.notna() & ~(cells.isin([-1]) & (task != "regression"))
    return labeled.to_numpy() if len(cells) == rows and cells[labeled].nunique() < 2 else None
