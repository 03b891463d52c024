"""The mean of the target, or its classes' shares, over a table's rows and over its subgroups."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxpretrain.columns.cells import read_words, some
from jaxpretrain.columns.vectors import Embed
from jaxpretrain.core.types import RowSelection, TableLike, Targets
from jaxpretrain.experiments.labelling.cross_fitting import (
    CrossFit,
    Design,
    check_request,
    cross_fit,
)
from jaxpretrain.experiments.labelling.prediction_powered import Interval, interval, tune_lambda
from jaxpretrain.learners.base import Learner
from jaxpretrain.learners.default import default_learner
from jaxpretrain.tables import Pipeline
from jaxpretrain.tables.design import column_of
from jaxpretrain.tables.labels import PartlyLabeled

ASSUMPTION = (
    "The interval needs labels drawn at random from the table, as `suggest --random` draws them. "
    "A suggested row counts as one only if its label comes from its file, through --labels."
)
MOST_SUBGROUPS = 50
_FEW_LABELS = 10

Figure = float | np.ndarray


class Difference(NamedTuple):
    """One subgroup's figure less another's, with its interval."""

    estimate: Figure
    low: Figure
    high: Figure


@dataclasses.dataclass(frozen=True)
class MeanEstimate:
    """What `estimate_mean` returns. Each figure is a number, or an array with one for each class.

    Attributes:
        estimate, low, high: with the model's help.
        labels_only: the same three, from the labels alone.
        labels_worth: how many labels alone would give as small a variance.
        labels: how many were drawn at random.
        classes: their names, or None for a mean.
        warnings: reasons to distrust the interval.
        by: with `by=`, each subgroup's own estimate. One without a random label has NaN.
        differences: for each pair of subgroups, the first's figure less the second's.

    >>> jp.MeanEstimate(2.0, 1.5, 2.5, (2.2, 1.2, 3.2), 400.0, 100, 0.95).summary()["high"]
    2.5
    """

    estimate: Figure
    low: Figure
    high: Figure
    labels_only: tuple[Figure, Figure, Figure]
    labels_worth: Figure
    labels: int
    level: float
    classes: np.ndarray | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)
    by: dict[str, "MeanEstimate"] = dataclasses.field(default_factory=dict)
    differences: dict[tuple[str, str], Difference] = dataclasses.field(default_factory=dict)

    def summary(self) -> dict[str, object]:
        """Return every figure, as JSON values."""
        return self._figures() | {
            "level": self.level,
            "classes": np.asarray(self.classes).tolist(),
            "warnings": self.warnings,
            "by": {name: part._figures() for name, part in self.by.items()},
            "differences": [
                {"first": first, "second": second, **_listed(*gap)}
                for (first, second), gap in self.differences.items()
            ],
            "assumption": ASSUMPTION,
        }

    def _figures(self) -> dict[str, object]:
        return _listed(self.estimate, self.low, self.high) | {
            "labels_only": _listed(*self.labels_only),
            "labels_worth": np.asarray(self.labels_worth).tolist(),
            "labels": self.labels,
        }


def _listed(*figures: Figure) -> dict[str, object]:
    return dict(zip(Difference._fields, np.array(figures).tolist(), strict=True))


def estimate_mean(
    X: TableLike,
    y: Targets,
    level: float = 0.95,
    seed: int = 0,
    *,
    task: str | None = None,
    beyond_table: bool = False,
    column_kinds: Mapping[str | int, str] | None = None,
    progress: bool = True,
    by: str | Targets = None,
    groups: str | Targets = None,
    weight: str | Targets = None,
    suggested: RowSelection = None,
    learner: Learner | None = None,
    embed: Embed = None,
) -> MeanEstimate:
    """Return the mean of y over all rows, or each class's share, by prediction-powered inference.

    The estimate is mean(y) + lambda (mean prediction on all rows - that on the labeled ones). Each
    labeled row is predicted by a fit that never saw its label, and lambda is tuned. The interval is
    valid however poor the model is, and narrower the better it is.

    Args:
        X, y, task, column_kinds, embed: as for `compare`.
        beyond_table: estimate for the population that the rows were drawn from, which widens the
            interval, and not for these rows.
        by: a column's name, or (rows,). Each of its values gets an estimate too.
        groups: likewise, if labels were drawn by patient or by site. Intervals are cluster-robust.
        weight: likewise, if labels were drawn with unequal chances: 1 over each one's chance.
        suggested: the positions of labeled rows that were not drawn at random, such as those from
            `suggest`. The model learns from them, and each counts for its own row alone.
        learner: in place of the default one.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = np.where(np.arange(200) < 40, x[:, 0], np.nan)
    >>> found = jp.estimate_mean(x, y, progress=False)
    >>> bool(abs(found.estimate - x[:, 0].mean()) < 0.05 and found.labels_worth > 150)
    True
    """
    check_request(level, seed)
    data = PartlyLabeled.read(X, y, task, one_class=True)
    subgroups = {} if by is None else _subgroups(column_of(data.table, by, "by"))
    design = Design.read(data, groups, weight, suggested)
    kinds = design.data.kinds_among(column_kinds, data)
    pipeline = Pipeline(learner or default_learner, kinds, embed, classes=data.classes)
    return summarise(cross_fit(pipeline, design, seed, progress), level, beyond_table, subgroups)


def _subgroups(cells: pd.Series) -> dict[str, Bool[np.ndarray, " rows"]]:
    words = read_words(cells).fillna("(empty)").to_numpy()
    in_order = words[np.argsort(cells.to_numpy())] if cells.dtype.kind in "iufM" else sorted(words)
    if len(names := dict.fromkeys(in_order)) > MOST_SUBGROUPS:
        raise ValueError(
            f"by has {len(names):,} values, and the most is {MOST_SUBGROUPS}. Cut it into ranges."
        )
    return {name: words == name for name in names}


def summarise(
    fitted: CrossFit,
    level: float,
    beyond_table: bool = False,
    subgroups: Mapping[str, Bool[np.ndarray, " rows"]] | None = None,
) -> MeanEstimate:
    """The estimates from cross-fitted predictions."""
    design, data, shares = fitted.design, fitted.design.data, fitted.design.data.names is not None
    values = np.eye(data.classes or 1)[data.y] if shares else data.y[:, None]
    y, set_aside = values[design.random], design.suggested
    variance = float(np.var(y)) if len(y) and np.ptp(y) else np.inf

    def estimates(parts: list[np.ndarray]) -> list[tuple[MeanEstimate, Interval]]:
        known = [set_aside[part[set_aside]] for part in parts]
        sizes = [int(part.sum()) - len(rows) for part, rows in zip(parts, known, strict=True)]
        samples = [
            fitted.sample(y, part, np.inf if beyond_table else size)
            for part, size in zip(parts, sizes, strict=True)
        ]
        usable = [sample for sample in samples if len(np.unique(sample.clusters)) > 1]
        lambda_, results = tune_lambda(usable) if usable else 0.0, []
        for sample, rows, size in zip(samples, known, sizes, strict=True):
            blank = np.full(y.shape[1], np.nan if size else 0.0)
            nothing = Interval(blank, blank, blank, blank, np.zeros((sample.cluster_count, 1)))
            helped, alone = (
                (
                    interval(sample, power, level, shares, variance) if len(sample.y) else nothing
                ).beside(values[rows].sum(axis=0), len(rows), size, shrink=not beyond_table)
                for power in (lambda_, 0.0)
            )
            *ends, worth = map(figure, helped[:4])
            plain = tuple(map(figure, alone[:3]))
            result = MeanEstimate(*ends, plain, worth, len(sample.y), level, data.names)  # type: ignore[arg-type, call-arg]
            results.append((result, helped))
        return results

    def figure(each: np.ndarray) -> Figure:
        return each if shares else each.item()

    ((whole, _),), subgroups = estimates([np.ones(len(data.y), bool)]), subgroups or {}
    parts = dict(zip(subgroups, estimates(list(subgroups.values())), strict=True))
    differences = {
        (first, second): Difference(*map(figure, parts[first][1].minus(parts[second][1])))
        for first, second in itertools.combinations(parts, 2)
    }
    by, warnings = {name: part for name, (part, _) in parts.items()}, list(fitted.warnings)
    if not np.isfinite(whole.high).all():
        warnings.append("The labels all agree, so they set no bound on the mean. Label more rows.")
    if few := [name for name, part in by.items() if part.labels < _FEW_LABELS]:
        warnings.append(
            f"Subgroup(s) {some(few)} have under {_FEW_LABELS} random labels, so their intervals "
            "are rough. Label more rows at random."
        )
    return dataclasses.replace(whole, warnings=warnings, by=by, differences=differences)
