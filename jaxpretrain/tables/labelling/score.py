"""How good the default learner is on a table: a cross-validated score, with its interval."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Int

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.types import RowSelection, TableLike, Targets
from jaxpretrain.tables.columns.vectors import Embed
from jaxpretrain.tables.comparison import diagnostics
from jaxpretrain.tables.comparison.metrics import METRICS
from jaxpretrain.tables.design_columns import read_groups
from jaxpretrain.tables.held_out import Fold, Outputs, Positions, Refits, make_folds
from jaxpretrain.tables.labelling.design import FOLDS, LEAST_LABELS
from jaxpretrain.tables.labelling.score_figures import Figure, difference, proportion, r_squared
from jaxpretrain.tables.partly_labeled import PartlyLabeled, TooFewRandomLabels
from jaxpretrain.tables.pipeline import Pipeline

# More would barely narrow the interval, and each fold is a fit to nearly all the labels.
_TESTED_ROWS = 2000
# Of the squared error. A label that makes more than this draws a warning.
_DOMINANT_SHARE = 0.75

Mask = Bool[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class Score:
    """What `cross_validate` returns. Intervals are at 95%.

    Attributes:
        metric: "accuracy" or "r2".
        score, low, high: that metric, and the ends of its interval.
        constant: the score of the best constant guess.
        tested, folds: how many random labels were predicted, and by how many fits.
        others: for classes, "balanced_accuracy" and "auc", each as (score, low, high).
        classes, confusion: row i, column j counts the labels of class i that were predicted as j.
        added: what the labels `latest` add to the score, as (gain, low, high).
        by_subject: for a column that seems to name subjects, the score on new ones.
        warnings: reasons to doubt the score, each with its remedy.

    >>> counts = np.array([[2, 0], [1, 1]])
    >>> found = jp.Score("accuracy", 0.75, 0.3, 0.95, 0.5, 4, 4, confusion=counts)
    >>> found.recall.tolist(), found.precision.round(2).tolist()
    ([1.0, 0.5], [0.67, 1.0])
    """

    metric: str
    score: float
    low: float
    high: float
    constant: float
    tested: int
    folds: int
    others: dict[str, Figure] = dataclasses.field(default_factory=dict)
    classes: np.ndarray | None = None
    confusion: Int[np.ndarray, "classes classes"] | None = None
    added: Figure | None = None
    by_subject: dict[str, Figure] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)

    @property
    def precision(self) -> np.ndarray:
        """Of the rows predicted as each class, the share that are it. NaN if there is none."""
        return self._share_right(axis=0)

    @property
    def recall(self) -> np.ndarray:
        """Of each class's rows, the share that are predicted as it. NaN if there is none."""
        return self._share_right(axis=1)

    def _share_right(self, axis: int) -> np.ndarray:
        if self.confusion is None:
            raise ValueError("Only classes have a precision and a recall.")
        totals = self.confusion.sum(axis)
        return np.diag(self.confusion) / np.where(totals, totals, np.nan)

    def summary(self) -> dict[str, Any]:
        """Return every figure, as JSON values."""
        figures = {self.metric: Figure(self.score, self.low, self.high), **self.others}
        summary: dict[str, Any] = {name: figure._asdict() for name, figure in figures.items()}
        summary |= {"constant": self.constant, "tested": self.tested, "folds": self.folds}
        if self.confusion is not None:
            arrays = ("classes", "precision", "recall", "confusion")
            summary |= {name: np.asarray(getattr(self, name)).tolist() for name in arrays}
        subjects = {name: figure._asdict() for name, figure in self.by_subject.items()}
        return summary | {"by_subject": subjects, "warnings": self.warnings}


def cross_validate(
    X: TableLike,
    y: Targets,
    seed: int = 0,
    *,
    task: str | None = None,
    suggested: RowSelection = None,
    latest: RowSelection = None,
    groups: str | Targets = None,
    proxy: str | Targets = None,
    class_weight: Literal["balanced"] | None = None,
    column_kinds: Mapping[str | int, str] | None = None,
    embed: Embed = None,
    progress: bool = True,
) -> Score:
    """Return the `Score` that the default learner, fitted to all of y, will have on new rows.

    Each random label y_i is predicted by a head f_i that was fitted anew without its fold. The
    score is mean(f_i = y_i), or 1 - mean((f_i - y_i)^2) / var(y). No label is left out of it.

    Args:
        X, y, task, suggested, groups, proxy, column_kinds, embed: as for `compare`.
        latest: the positions of the last round's labels, to measure what they added.
        class_weight: as for `PretrainedClassifier`.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> found = jp.cross_validate(x, np.where(np.arange(200) < 20, x[:, 0], np.nan), progress=False)
    >>> found.metric, bool(0.8 < found.low < found.score < found.high < 1)
    ('r2', True)
    """
    check_count("seed", seed, least=0)
    data = given = PartlyLabeled.read(X, y, task, proxy=proxy)
    if class_weight not in (None, "balanced") or (class_weight and not data.classes):
        raise ValueError(f'class_weight is "balanced", and for classes, not {class_weight!r}.')
    table, codes = read_groups(data.table, groups)
    data = data._replace(table=table)
    random, newest = data.drawn_at_random(suggested), data.selected(latest, "latest")
    check_testable(data, random, codes)
    pipeline = Pipeline(
        column_kinds=data.kinds_among(column_kinds, given), embed=embed, classes=data.classes
    )
    refits = Refits.of(pipeline, data, seed)
    refits = refits._replace(balanced=bool(class_weight), progress=progress)
    return score_of(refits, random, codes, seed, newest)


def check_testable(data: PartlyLabeled, random: Mask, groups: Positions | None) -> None:
    if random.sum() < LEAST_LABELS:
        raise TooFewRandomLabels("A score", LEAST_LABELS, random.sum())
    if not np.ptp(data.y[data.labeled]):
        raise ValueError("A score needs labels that differ, and these are all alike.")
    if groups is not None and len(np.unique(groups[random])) < FOLDS:
        raise ValueError(
            f"A score needs {LEAST_LABELS} labels in {FOLDS} groups. Label more groups."
        )


def score_of(
    refits: Refits, random: Mask, groups: Positions | None, seed: int, latest: Mask | None = None
) -> Score:
    """`cross_validate`, given phase 1, for labels that `check_testable` accepts."""
    data = refits.data
    folds = _folds(data, random, groups, seed)
    rows, predicted = refits.predictions(folds)
    y, units = data.y[rows], rows if groups is None else groups[rows]
    found: dict[str, Any] = {"tested": len(rows), "folds": len(folds), "constant": 0.0}
    if data.classes:
        found |= _of_classes(y, predicted, units) | {"classes": data.names}

    losses = _losses(data, y, predicted)
    earlier = [] if latest is None else [Fold(f.test, f.train[~latest[f.train]]) for f in folds]
    if latest is not None and latest.any() and all(len(fold.train) for fold in earlier):
        before = refits.predictions(earlier)[1]
        found["added"] = difference(_losses(data, y, before) - losses, units)

    warnings, subjects = _diagnose(refits, groups is not None)
    if not data.classes and losses.max() > _DOMINANT_SHARE * losses.sum():
        warnings.append(
            f"One label, {y[losses.argmax()]:g}, makes most of the error, so the score is unsure. "
            "If it is mistyped, `suggest --recheck` (jp.recheck in Python) shows its row."
        )
    for name in subjects[:1]:
        if len(np.unique((codes := diagnostics.codes_of(data.table, name))[random])) >= FOLDS:
            others, guesses = refits.predictions(_folds(data, random, codes, seed))
            found["by_subject"] = {name: _main(data, data.y[others], guesses, codes[others])}
    metric = "accuracy" if data.classes else "r2"
    return Score(metric, *_main(data, y, predicted, units), warnings=warnings, **found)


def _diagnose(refits: Refits, grouped: bool) -> tuple[list[str], list[str]]:
    """The warnings that `compare` would give, and the columns that seem to name subjects."""
    x, y, columns = diagnostics.labeled_sample(refits.data, refits.pretrained.encoded)
    if not np.ptp(y):
        return [], []
    classify = bool(refits.data.classes)
    warnings = diagnostics.diagnose(x, y, classify, columns, grouped, timed=True)
    return list(warnings), [] if grouped else diagnostics.subjects(columns, y, classify)


def _folds(
    data: PartlyLabeled, random: Mask, groups: Positions | None, seed: int
) -> Sequence[Fold]:
    folds = make_folds(data.labeled, np.flatnonzero(random), groups, seed)
    sizes = np.cumsum([len(fold.test) for fold in folds])
    return folds if groups is not None else folds[: np.searchsorted(sizes, _TESTED_ROWS) + 1]


def _main(data: PartlyLabeled, y: np.ndarray, predicted: Outputs, units: Positions) -> Figure:
    if data.classes:
        return proportion(1.0 * (predicted.argmax(axis=1) == y), units, len(y))
    return r_squared(y, predicted[:, 0], units)


def _losses(data: PartlyLabeled, y: np.ndarray, predicted: Outputs) -> np.ndarray:
    """Each row's part in 1 less the score."""
    if data.classes:
        return 1.0 * (predicted.argmax(axis=1) != y)
    return (predicted[:, 0] - y) ** 2 / (y.var(ddof=1) or np.nan)


def _of_classes(y: np.ndarray, predicted: Outputs, units: Positions) -> dict[str, Any]:
    count, sizes = predicted.shape[1], np.unique(y, return_counts=True)[1]
    # A mean over classes is as uncertain as one over so many rows.
    effective = len(sizes) ** 2 / np.sum(1 / sizes)
    others = {
        name.replace("-", "_"): proportion(METRICS[name].values(y, predicted, y), units, effective)
        for name in ("balanced-accuracy", "auc")
    }
    confusion = np.bincount(y * count + predicted.argmax(axis=1), minlength=count**2)
    return {
        "others": others,
        "confusion": confusion.reshape(count, count),
        "constant": float(sizes.max() / len(y)),
    }
