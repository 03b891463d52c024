"""What would make a comparison mislead: rows that are not independent, a leak, a rare class."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Num
from sklearn.neighbors import NearestNeighbors

from jaxpretrain.tables.columns.cells import AnyTable, Matrix, named_columns, sample, take
from jaxpretrain.tables.columns.encoder import ColumnEncoder
from jaxpretrain.tables.encoding import EncodedTable
from jaxpretrain.tables.partly_labeled import PartlyLabeled

Labels = Num[np.ndarray, " n"]
Paired = Num[np.ndarray, "*pairs"]
Codes = Int[np.ndarray, " n"]

GROUP = "pass --group COLUMN (groups= in Python)"
_SUBJECT = re.compile(
    r"(?i:(.*[ _.-])?(subject|patient|participant|person|user|customer|client|household|respondent"
    r"|session|speaker|animal|device|account|id)([ _.-]?(id|no|number|code|name))?)|.*[a-z]I[Dd]"
)
_NEAR_ROWS, _FAR_ROWS, _LEAST_LABELS = 4000, 600, 40
_LEAK, _IMBALANCE = 0.97, 0.8
# A category with so many values, whose rows agree this well on their label, may name subjects.
_SUBJECT_LEVELS, _SUBJECT_AGREEMENT = 15, 0.5
_MOST_ROWS = 20_000


class Column(NamedTuple):
    """One of the user's columns, on the labeled rows."""

    name: str
    ranks: Codes  # equal for equal cells, and rising with numbers
    is_date: bool
    is_category: bool
    used: bool  # as a feature


def labeled_sample(
    data: PartlyLabeled, encoded: EncodedTable
) -> tuple[Matrix, Labels, list[Column]]:
    """The features, labels and columns that `diagnose` looks at."""
    rows = np.flatnonzero(data.labeled)
    rows = rows[sample(len(rows), _MOST_ROWS)]
    columns = describe(data.table, rows, encoded.encoding.encoder)
    return encoded.features(rows), data.y[rows], list(columns)


def describe(table: AnyTable, rows: np.ndarray, encoder: ColumnEncoder) -> Iterator[Column]:
    """The columns that vary on these rows."""
    if encoder.reduction is not None:
        return
    for (name, cells), kind in zip(named_columns(take(table, rows)), encoder.kinds, strict=True):
        cells = pd.Series(cells)
        ordered = cells.dtype.kind in "iufmM"
        ranks = pd.factorize(cells if ordered else cells.astype(str), sort=True)[0]
        if ranks.max() > 0:
            yield Column(str(name), ranks, kind == "date", not ordered, kind != "left out")


def diagnose(
    x: Matrix, y: Labels, classify: bool, columns: list[Column], grouped: bool, timed: bool
) -> Iterator[str]:
    """Warnings about the labeled rows x and their labels y."""
    rng = np.random.default_rng(0)
    x = np.nan_to_num((x - _seen_mean(x)) / np.sqrt(_seen_mean((x - _seen_mean(x)) ** 2) + 1e-300))
    named = [] if grouped else subjects(columns, y, classify)
    if not grouped:
        if (share := _repeated_share(rng, x)) > 0.1:
            yield (
                f"{share:.0%} of the labeled rows repeat another. A copy on each side of a split "
                f"makes every score too high. Drop the copies, or {GROUP}."
            )
        elif _clustered_by_subject(rng, x, y, classify):
            yield (
                "The labeled rows lie in small clumps that each share a label, as several rows of "
                f"one subject do. If so, every score is too high for new subjects: {GROUP}."
            )
    for column in columns:
        ordered, agreement = _along(column, y, classify)
        if column.is_date and not timed:
            yield (
                f"Column {column.name!r} holds dates. If the model will predict later rows, pass "
                f"--time {column.name!r} (time= in Python), so that it is tested on later rows."
            )
        elif column.name in named:
            levels = len(np.unique(column.ranks))
            yield (
                f"Column {column.name!r} looks like a subject: the labeled rows share {levels:,} "
                "values. To score on new subjects, "
                f"pass --group {column.name!r} (groups= in Python)."
            )
        elif (
            column.used
            and len(y) >= _LEAST_LABELS
            and (agreement > _LEAK or _sorts_classes(ordered, classify))
        ):
            yield (
                f"Column {column.name!r} alone predicts the target almost perfectly. If it is not "
                f"known when you predict, it gives the target away: --drop {column.name!r}."
            )


def subjects(columns: list[Column], y: Labels, classify: bool) -> list[str]:
    """The columns that seem to name a subject, by their name or by the labels that they give."""

    def is_subject(column: Column) -> bool:
        levels = len(np.unique(column.ranks))
        if column.is_date or not 6 <= levels <= 0.85 * len(y):
            return False
        many = column.is_category and (not classify or levels > 2 * len(np.unique(y)))
        least = _SUBJECT_AGREEMENT if levels >= _SUBJECT_LEVELS else _LEAK
        return bool(_SUBJECT.fullmatch(column.name)) or (
            many and _along(column, y, classify)[1] > least
        )

    return [column.name for column in columns if is_subject(column)]


def codes_of(table: AnyTable, name: str) -> Codes:
    """A number for each value of the column that `describe` calls `name`."""
    cells = next(cells for own, cells in named_columns(table) if str(own) == name)
    return pd.factorize(pd.Series(cells).astype(str), use_na_sentinel=False)[0]


def _along(column: Column, y: Labels, classify: bool) -> tuple[Labels, float]:
    """The labels in a column's order, and how well neighbours agree. Equal cells are shuffled."""
    ordered = y[np.lexsort((np.random.default_rng(0).random(len(y)), column.ranks))]
    pairs = (np.diff(np.sort(column.ranks)) == 0) | (not column.is_category)
    if pairs.sum() <= len(y) / 3:
        return ordered, 0.0
    return ordered, _agreement(ordered[1:][pairs], ordered[:-1][pairs], classify, y)


def imbalance(y: Codes, auc: str) -> Iterator[str]:
    if (share := np.bincount(y).max() / len(y)) >= _IMBALANCE:
        yield (
            f"One class holds {share:.0%} of the labels, so always naming it scores that much, and "
            f"accuracy is a poor guide. {auc} Pass --metric auc or --metric balanced-accuracy."
        )


def _seen_mean(x: Matrix) -> Float[np.ndarray, " d"]:
    return np.nansum(x, axis=0) / np.maximum(np.sum(~np.isnan(x), axis=0), 1)


def _agreement(first: Paired, second: Paired, classify: bool, y: Num[np.ndarray, " all"]) -> float:
    """1 if the two always agree, and 0 if they do as often as two labels drawn at random."""
    if classify:
        return 1 - np.mean(first != second) / (1 - np.sum((np.bincount(y) / len(y)) ** 2))
    return 1 - np.mean((first - second) ** 2) / (2 * y.var())


def _sorts_classes(ordered: Labels, classify: bool) -> bool:
    """Whether each class is one unbroken run, which chance hardly ever gives."""
    if not classify or np.sort(np.bincount(ordered))[-2] < 5:
        return False
    return int(np.count_nonzero(np.diff(ordered))) < len(np.unique(ordered))


def _repeated_share(rng: np.random.Generator, x: Matrix) -> float:
    """Of rows that repeat, beyond those that would if the columns were independent."""
    distinct, by_chance = (len(np.unique(rows, axis=0)) for rows in (x, rng.permuted(x, axis=0)))
    # Few, coarse columns repeat by nature.
    return (by_chance - distinct) / len(x) if by_chance > 0.98 * len(x) else 0


def _clustered_by_subject(rng: np.random.Generator, x: Matrix, y: Labels, classify: bool) -> bool:
    """Whether a row's label tells much of its nearest neighbour's, and little of those beyond."""
    if len(y) < _LEAST_LABELS:
        return False

    def agreement(rows: int, nearest: int, farthest: int) -> float:
        chosen = rng.permutation(len(y))[:rows]
        others = NearestNeighbors(n_neighbors=farthest).fit(x[chosen]).kneighbors()[1]
        own, theirs = np.broadcast_arrays(y[chosen, None], y[chosen][others[:, nearest - 1 :]])
        return _agreement(own, theirs, classify, y)

    # Far, but well within the reach of a class that is one cluster.
    reach = min(len(y), _FAR_ROWS) // max(2 * len(np.unique(y)) if classify else 0, 10)
    reach = max(2, min(reach, 40))
    near, far = agreement(_NEAR_ROWS, 1, 1), agreement(_FAR_ROWS, reach // 2 + 1, reach)
    return near > 0.5 and far < near / 4
