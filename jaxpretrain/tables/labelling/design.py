"""How a table's labeled rows were drawn."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxpretrain.core.types import RowSelection, Targets
from jaxpretrain.tables.columns.cells import sample
from jaxpretrain.tables.design import column_of, read_groups, read_strata, read_weights
from jaxpretrain.tables.labels import PartlyLabeled, TooFewRandomLabels

FOLDS, LEAST_LABELS = 5, 10
_PREDICTED_ROWS = 50_000


class Design(NamedTuple):
    """The table's rows, by their positions, in the parts that an estimate treats differently.

    Attributes:
        random: those drawn at random, the skipped ones included.
        unlabeled: the others that were open to the draw, or a sample if there are many.
        suggested: those that were picked otherwise, labeled or not. Each counts for itself alone.
        undrawn: those of the strata that have no random label.
        weights: for each row, 1 over its chance of being drawn, or NaN if that is unknown.
        is_simple: whether, within a stratum, rows were drawn singly and with equal chances.
        bounds: the least and the greatest value that a real target can take, if they are known.
    """

    data: PartlyLabeled
    random: Int[np.ndarray, " n"]
    unlabeled: Int[np.ndarray, " m"]
    suggested: Int[np.ndarray, " s"]
    undrawn: Int[np.ndarray, " u"]
    clusters: Int[np.ndarray, " rows"]
    strata: Int[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]
    is_simple: bool
    bounds: tuple[float, float] | None

    @classmethod
    def read(
        cls,
        data: PartlyLabeled,
        groups: str | Targets,
        weight: str | Targets,
        suggested: RowSelection,
        strata: str | Targets = None,
        skipped: RowSelection = None,
        bounds: tuple[float, float] | None = None,
    ) -> Self:
        _check_bounds(bounds, data)
        apart = data.selected(suggested, "suggested")
        answered = data.labeled & ~apart
        if answered.sum() < LEAST_LABELS and not data.labeled.all():
            raise TooFewRandomLabels("An estimate", LEAST_LABELS, answered.sum())
        random = np.flatnonzero((data.labeled | data.selected(skipped, "skipped")) & ~apart)
        weights = np.ones(len(data.y))
        if weight is not None:
            given = pd.to_numeric(column_of(data.table, weight, "weight"), errors="coerce")
            weights = given.to_numpy(float, na_value=np.nan, copy=True)
        codes = read_strata(data.table, strata)
        table, clusters = read_groups(data.table, groups)
        table, weights[random] = read_weights(table, weight, random)
        if clusters is None:
            clusters = np.arange(len(data.y))
        elif (count := len(np.unique(clusters[answered]))) < FOLDS:
            raise ValueError(
                f"The random labels fall in {count} group(s), and an estimate needs {FOLDS}. Label "
                "rows of more groups."
            )
        # Each stratum's labels together weigh as much as its rows.
        totals = np.bincount(codes[random], weights[random], codes.max() + 1)
        sizes = np.bincount(codes, ~apart)
        weights *= (sizes / np.where(totals, totals, np.nan))[codes]
        undrawn = ~apart & (totals == 0)[codes]
        others = np.setdiff1d(np.flatnonzero(~apart & ~undrawn), random)
        return cls(
            data._replace(table=table),
            random,
            others[sample(len(others), _PREDICTED_ROWS)],
            np.flatnonzero(apart),
            np.flatnonzero(undrawn),
            clusters,
            # A cluster may cross strata, so their means then stay in the variance.
            codes if groups is None else 0 * codes,
            weights,
            groups is None and weight is None,
            bounds,
        )

    @property
    def weight(self) -> Float[np.ndarray, " n"]:
        return self.weights[self.random]

    @property
    def skipped(self) -> Int[np.ndarray, " some"]:
        return self.random[~self.data.labeled[self.random]]


def _check_bounds(bounds: tuple[float, float] | None, data: PartlyLabeled) -> None:
    if bounds is None:
        return
    if data.names is not None:
        raise ValueError("bounds are for a real target, and these labels are classes. See task.")
    y = data.y[data.labeled]
    if np.shape(bounds) != (2,) or not bounds[0] <= y.min() <= y.max() <= bounds[1]:
        raise ValueError(
            f"bounds must be a low and a high value around all the labels, which run from "
            f"{y.min():g} to {y.max():g}, and not {bounds}."
        )
