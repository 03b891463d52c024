"""From a table's columns to features and a target."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxpretrain.tables.columns.cells import Matrix, Name
from jaxpretrain.tables.columns.encoder import ColumnEncoder, encode, with_zeros_for_unknown
from jaxpretrain.tables.columns.kinds import Kind
from jaxpretrain.tables.columns.vectors import Embed
from jaxpretrain.tables.reading.embedding import embedded_cells, embedded_columns
from jaxpretrain.tables.reading.frames import frame_for, typed_frame
from jaxpretrain.tables.reading.grids import MOST_COLUMNS
from jaxpretrain.tables.reading.table import Table
from jaxpretrain.tables.reading.targets import read_target


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A table, ready to learn from.

    Attributes:
        frame: every column but the target, typed, and indexed by line. The estimators take this.
        y: values, or class numbers that index `classes`. Unlabeled rows are NaN.
        columns: those that give features.
        kinds: the `column_kinds` that the flags ask for.
        embed: the pretrained encoder of each column that has one.
    """

    frame: pd.DataFrame
    y: Float[np.ndarray, " n"]
    columns: list[Kind]
    target: str
    task: str
    classes: list[str] | None
    notes: list[str]
    kinds: dict[Name, str] = dataclasses.field(default_factory=dict)
    embed: Embed = None

    @functools.cached_property
    def X(self) -> Matrix:
        """The features of `columns`, with NaN where a cell is missing."""
        return encode(self.columns, self.frame[[column.name for column in self.columns]])


def to_dataset(
    table: Table,
    target: str,
    task: str | None = None,
    unlabeled: str | Sequence[str] | None = None,
    *,
    few_labels: bool = False,
) -> Dataset:
    """Type the columns and read the target. Returns a `Dataset`, whose notes say what was done.

    Args:
        task: "classification" or "regression"; by default inferred.
        unlabeled: one or more values of the target that mark an unlabeled row, as an empty cell
            does. With "" among them, a doubtful value such as -1 or "unsure" is a label.
        few_labels: allow a target with no label yet, or with a single class.

    >>> _ = open("t.csv", "w").write("size,side,y\\n1.5,up,a\\n2,down,b\\n4,up,\\n")
    >>> data = jp.io.to_dataset(jp.io.read_table("t.csv"), "y")
    >>> data.X[0], data.y, data.classes
    (array([1.5, 0. , 1. ]), array([ 0.,  1., nan]), ['a', 'b'])
    """
    target = table.require(target, "--target")
    categorical = table.listed(table.options.categorical, "--categorical")
    task = "classification" if target in categorical else task
    marks = [unlabeled] if isinstance(unlabeled, str) else unlabeled or ()
    y, classes = read_target(table, target, task, marks, few_labels)
    frame = typed_frame(table, table.cells.columns.drop(target), categorical)
    kinds: dict[Name, str] = {
        name: "number" if frame[name].dtype.kind == "f" else "category"
        for name in table.listed(table.options.keep, "--keep")
        if name in frame and frame[name].dtype.kind not in "mM"
    }
    kinds |= {name: "vector" for name in frame if name in table.conventions.vectors}
    embed = embedded_columns(table, frame)
    for name in embed:
        frame[name] = embedded_cells(table, str(name))
    encoder = ColumnEncoder.fit(frame, kinds, embed=embed) if frame.size else ColumnEncoder([])
    columns = [with_zeros_for_unknown(column) for column in encoder.columns if column.parts]
    table.notes.extend(encoder.notes)
    if not columns:
        raise ValueError(" ".join(["No column is left to learn from.", *table.notes]))
    if len(encoder.groups) > 2 * MOST_COLUMNS:
        raise ValueError(
            f"The columns give {len(encoder.groups):,} features; the limit is "
            f"{2 * MOST_COLUMNS:,}. Leave some out with --drop."
        )
    empty = frame.isna()[[column.name for column in columns]].to_numpy()
    if (blank := empty.all(axis=1) & np.isnan(y)).any():
        table.notes.append(f"Left out {blank.sum()} row(s) with no feature and no label.")
        frame, y = frame[~blank], y[~blank]
    _note_gaps(table, empty[~blank].sum())
    task = "regression" if classes is None else "classification"
    return Dataset(frame, y, columns, target, task, classes, table.notes, kinds, embed or None)


def to_frame(table: Table, columns: Sequence[Kind]) -> pd.DataFrame:
    """The columns that a model was fitted on, matched by name, and read as they were then."""
    frame = frame_for(table, columns)
    empty = frame.isna().to_numpy()
    _note_gaps(table, empty.sum())
    if len(blank := frame.index[empty.all(axis=1)]):
        table.tally("blank", len(blank), f"row(s) have no feature, first on line {blank[0]}.")
    return frame


def _note_gaps(table: Table, gaps: int) -> None:
    table.tally("gaps", gaps, "feature cell(s) are missing, and are filled in by the model.")
