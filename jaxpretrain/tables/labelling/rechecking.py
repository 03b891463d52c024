"""The labels that the other labels contradict most."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.types import RowSelection, TableLike, Targets
from jaxpretrain.tables.columns.vectors import Embed
from jaxpretrain.tables.fit import TableFit
from jaxpretrain.tables.held_out import Outputs, Refits, make_folds
from jaxpretrain.tables.labelling.design import LEAST_LABELS
from jaxpretrain.tables.partly_labeled import PartlyLabeled
from jaxpretrain.tables.pipeline import Pipeline


class Doubts(NamedTuple):
    """What `recheck` returns, the most doubtful label first.

    Attributes:
        rows: their positions in the table.
        likelier: what the other labels predict there: a value, or the likeliest other class.
        doubt: that class's probability over the given one's, or the error in deviations.

    >>> jp.Doubts(np.array([7]), np.array(["cat"]), np.array([30.0])).likelier.tolist()
    ['cat']
    """

    rows: Int[np.ndarray, " count"]
    likelier: np.ndarray
    doubt: Float[np.ndarray, " count"]


def recheck(
    X: TableLike,
    y: Targets,
    count: int,
    seed: int = 0,
    *,
    task: str | None = None,
    proxy: str | Targets = None,
    exclude: RowSelection = None,
    column_kinds: Mapping[str | int, str] | None = None,
    embed: Embed = None,
    progress: bool = True,
) -> Doubts:
    """Return the `count` labeled rows that are most worth a second look, or all if fewer.

    Each is predicted by a head that was fitted without its fold. Classes are ranked by
    max_{c != y} p(c) / p(y), and values by |y - mean| / deviation.

    Args:
        X, y, task, proxy, column_kinds, embed: as for `compare`.
        exclude: the positions of rows not to pick, such as those that were rechecked before.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = np.where(np.arange(200) < 20, x[:, 0], np.nan)
    >>> y[7] += 2
    >>> jp.recheck(x, y, 1, progress=False).rows.tolist()
    [7]
    """
    check_count("seed", seed, least=0)
    data = PartlyLabeled.read(X, y, task, proxy=proxy)
    rows = open_to_recheck(data, count, exclude)
    pipeline = Pipeline(column_kinds=column_kinds, embed=embed, classes=data.classes)
    return doubts_of(Refits.of(pipeline, data, seed)._replace(progress=progress), rows, count, seed)


def open_to_recheck(data: PartlyLabeled, count: int, exclude: RowSelection) -> np.ndarray:
    """The labeled rows to choose among, if there are enough."""
    check_count("count", count)
    if (labels := data.labeled.sum()) < LEAST_LABELS or not np.ptp(data.y[data.labeled]):
        raise ValueError(
            f"A recheck needs {LEAST_LABELS} labels, not all of one value, and there are {labels}. "
            "Label more rows first."
        )
    if not len(rows := np.flatnonzero(data.labeled & ~data.selected(exclude, "exclude"))):
        raise ValueError("Every label has been rechecked already.")
    return rows


def doubts_of(refits: Refits, among: Int[np.ndarray, " n"], count: int, seed: int) -> Doubts:
    """`recheck`, given phase 1."""
    data, folds = refits.data, make_folds(refits.data.labeled, among, None, seed)
    if data.names is None:
        rows, predicted = refits.predictions(folds, _mean_and_deviation)
        likelier, deviation = predicted.T
        doubt = np.abs(data.y[rows] - likelier) / np.maximum(deviation, 1e-9 * deviation.max())
    else:
        rows, chances = refits.predictions(folds)
        given = data.y[rows, None] == np.arange(len(data.names))
        others = np.where(given, -1, chances)
        likelier, doubt = data.names[others.argmax(axis=1)], others.max(axis=1) / chances[given]
    order = np.argsort(-doubt, kind="stable")[:count]
    return Doubts(rows[order], likelier[order], doubt[order])


def _mean_and_deviation(fit: TableFit, x: np.ndarray) -> Outputs:
    return np.column_stack([fit.outputs(x), fit.apply_encoded("predict_std", x)])
