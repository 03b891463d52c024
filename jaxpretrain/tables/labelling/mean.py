"""The mean of the target, or its classes' shares, over a table's rows and over its subgroups."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxpretrain.core.types import RowSelection, TableLike, Targets
from jaxpretrain.learners.base import Learner
from jaxpretrain.learners.default import default_learner
from jaxpretrain.tables.columns.cells import read_words, some
from jaxpretrain.tables.columns.vectors import Embed
from jaxpretrain.tables.design_columns import column_of
from jaxpretrain.tables.labelling.cross_fitting import CrossFit, check_request, cross_fit
from jaxpretrain.tables.labelling.design import LEAST_LABELS, Design, Draw, Part
from jaxpretrain.tables.labelling.mean_intervals import Interval, Means
from jaxpretrain.tables.partly_labeled import PartlyLabeled
from jaxpretrain.tables.pipeline import Pipeline

ASSUMPTION = (
    "The interval needs labels drawn at random from the table, as `suggest --random` draws them. "
    "A suggested row counts as one only if its label comes from its file, through --labels."
)
MOST_SUBGROUPS = 50
_LEAST_IN_SUBGROUP = 5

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
        labels_worth: how many labels alone would give as narrow an interval.
        labels: how many were drawn at random.
        classes: their names, or None for a mean.
        warnings: why an interval is wide or missing, or is not to be trusted.
        by: with `by=`, each subgroup's own estimate. One with under 5 random labels has NaN.
        differences: for each pair of subgroups, the first's figure less the second's.
        lacking: for a subgroup with no figure, how many more rows to draw from the whole table.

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
    lacking: int = 0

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
            "lacking": self.lacking,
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
    strata: str | Targets = None,
    skipped: RowSelection = None,
    bounds: tuple[float, float] | None = None,
    proxy: str | Targets = None,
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
        suggested: the positions of rows that were not drawn at random, such as those from
            `suggest`. The model learns from their labels, and each counts for its own row alone.
        strata: a column's name, or (rows,), if each of its values had a random draw of its own.
        skipped: the positions of rows that were drawn and got no label. The interval holds whatever
            their labels are, so for a real target it is unbounded without `bounds`.
        bounds: the least and the greatest value that a real target can take.
        learner: in place of the default one.
        proxy: a column's name, or (rows,): cheap guesses at y. Each row's own guess goes into its
            prediction, and the interval is valid however wrong they are.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = np.where(np.arange(200) < 40, x[:, 0], np.nan)
    >>> found = jp.estimate_mean(x, y, progress=False)
    >>> bool(abs(found.estimate - x[:, 0].mean()) < 0.05 and found.labels_worth > 2 * 40)
    True
    """
    check_request(level, seed)
    data = PartlyLabeled.read(X, y, task, one_class=True, proxy=proxy)
    subgroups = {} if by is None else _subgroups(column_of(data.table, by, "by"))
    design = Design.read(data, groups, weight, suggested, strata, skipped, bounds)
    kinds = design.data.kinds_among(column_kinds, data)
    pipeline = Pipeline(learner or default_learner, kinds, embed, classes=data.classes)
    fitted = cross_fit(pipeline, design, seed, progress)
    return summarise(fitted, level, beyond_table, subgroups)


def _subgroups(cells: pd.Series) -> dict[str, Part]:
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
    subgroups: Mapping[str, Part] | None = None,
) -> MeanEstimate:
    """The estimates from cross-fitted predictions."""
    means, data = Means(fitted, level), fitted.design.data

    def figure(each: np.ndarray) -> Figure:
        return each.item() if data.names is None else each

    def estimates(parts: list[Part]) -> list[tuple[MeanEstimate, Interval]]:
        draws = [Draw(fitted.design, part, beyond_table) for part in parts]
        lambda_, results = means.tuned_lambda(draws), []
        for part, draw in zip(parts, draws, strict=True):
            alone = means.interval(draw, 0.0)
            helped = means.interval(draw, lambda_) if lambda_ else alone
            labels, lacking = int(np.sum((part & data.labeled)[fitted.design.random])), 0
            if labels < _LEAST_IN_SUBGROUP and (unlabeled := np.sum(part & ~data.labeled)):
                helped = alone = helped.blank()
                wanted = min(LEAST_LABELS - labels, unlabeled)
                lacking = math.ceil(wanted * np.sum(~data.labeled) / unlabeled)
            estimate, low, high, worth = map(figure, helped[:4])
            plain = figure(alone.estimate), figure(alone.low), figure(alone.high)
            result = MeanEstimate(
                estimate, low, high, plain, worth, labels, level, data.names, lacking=lacking
            )
            results.append((result, helped))
        return results

    ((whole, _),), subgroups = estimates([np.ones(len(data.y), bool)]), subgroups or {}
    parts = dict(zip(subgroups, estimates(list(subgroups.values())), strict=True))
    differences = {
        (first, second): Difference(*map(figure, parts[first][1].minus(parts[second][1])))
        for first, second in itertools.combinations(parts, 2)
    }
    by = {name: part for name, (part, _) in parts.items()}
    warnings = fitted.warnings + means.causes_of_width()
    if few := [name for name, part in by.items() if part.lacking]:
        warnings.append(
            f"Subgroup(s) {some(few)} have under {_LEAST_IN_SUBGROUP} random labels, and get no "
            f"figure. Draw about {max(part.lacking for part in by.values()):,} more at random from "
            "the whole table."
        )
    return dataclasses.replace(whole, warnings=warnings, by=by, differences=differences)
