"""How a table's labeled rows were drawn."""

import dataclasses
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxpretrain.core.types import RowSelection, Targets
from jaxpretrain.tables.columns.cells import sample
from jaxpretrain.tables.design_columns import column_of, read_groups, read_strata, read_weights
from jaxpretrain.tables.partly_labeled import PartlyLabeled, TooFewRandomLabels

FOLDS, LEAST_LABELS = 5, 10
_PREDICTED_ROWS = 50_000

# Which of the table's rows are in a subgroup.
Part = Bool[np.ndarray, " rows"]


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


@dataclasses.dataclass(frozen=True)
class Draw:
    """The random rows of one subgroup. What depends on no label is computed here, once.

    Attributes:
        beyond_table: whether they stand for a population, and not for the subgroup's other rows.
    """

    design: Design
    part: Part
    beyond_table: bool

    @cached_property
    def random(self) -> Bool[np.ndarray, " n"]:
        """Which of the design's `random` rows are in the subgroup."""
        return self.part[self.design.random]

    @cached_property
    def unlabeled(self) -> Bool[np.ndarray, " m"]:
        """Which of its `unlabeled` rows are."""
        return self.part[self.design.unlabeled]

    @cached_property
    def open_rows(self) -> int:
        """How many rows could have been drawn."""
        apart = self.part[self.design.suggested].sum() + self.part[self.design.undrawn].sum()
        return int(self.part.sum() - apart)

    @property
    def population(self) -> float:
        return np.inf if self.beyond_table else self.open_rows

    @cached_property
    def shares(self) -> Float[np.ndarray, " drawn"]:
        """The weights, scaled to sum to 1."""
        weight = self.design.weight[self.random]
        return weight / weight.sum()

    @cached_property
    def strata(self) -> Int[np.ndarray, " drawn"]:
        """Those whose total weight is known. Within a subgroup it is itself an estimate."""
        return self.design.strata[self.design.random][self.random] * self.part.all()

    @cached_property
    def clusters(self) -> tuple[Int[np.ndarray, " drawn"], Int[np.ndarray, " others"], int]:
        """Those of the drawn rows and of the others, numbered as in every subgroup; how many."""
        design, n = self.design, len(self.design.random)
        used = design.clusters[np.r_[design.random, design.unlabeled]]
        names, numbers = np.unique(used, return_inverse=True)
        return numbers[:n][self.random], numbers[n:][self.unlabeled], len(names)

    @cached_property
    def leverage(self) -> Float[np.ndarray, " clusters"]:
        return np.bincount(self.clusters[0], self.shares).astype(float)

    @cached_property
    def degrees_of_freedom(self) -> float:
        """Kish's effective number of clusters less one, or Satterthwaite's for the strata."""
        kish = 1 / np.sum(self.leverage**2) - 1
        if not self.strata.any():
            return kish
        parts, counts = np.bincount(self.strata, self.shares**2), np.bincount(self.strata)
        return min(kish, parts.sum() ** 2 / np.sum(parts**2 / np.maximum(counts - 1, 1)))

    @cached_property
    def _heavier_share(self) -> float:
        """Of the rows that weigh more than any that was drawn, and so were surely missed."""
        heaviest = self.design.weight[self.random].max(initial=0)
        return np.sum(self.design.weights[self.part] > heaviest) / self.open_rows

    def unseen_share(self, level: float, each: float) -> float:
        """The largest share of the rows that a sample like this may well miss altogether.

        That is the mid-p bound after no event, or the rule of three: 3 / n at 95%, for equal
        weights.

        Args:
            each: the share of the rows that one draw stands for.
        """
        events = -np.log(1 - level)
        drawn = min(1 / (each * self.population), 1 - 1e-12)
        missed = -np.expm1(-events * each) * (drawn / -np.log1p(-drawn) if drawn else 1)
        return min(max(missed, self._heavier_share), 1 - len(self.shares) / self.population)

    def as_simple(self) -> Self:
        """The same rows, as if they had been drawn singly and with equal chances."""
        rows = np.arange(len(self.part))
        design = self.design._replace(clusters=rows, strata=0 * rows, weights=np.ones(len(rows)))
        return dataclasses.replace(self, design=design)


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
