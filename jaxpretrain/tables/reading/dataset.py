"""From a table's columns to features and a target."""

import dataclasses
import functools
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxpretrain.tables.columns.cells import Matrix, Name
from jaxpretrain.tables.columns.detection import columns_to_embed
from jaxpretrain.tables.columns.encoder import (
    ColumnEncoder,
    FittedKinds,
    encode,
    with_zeros_for_unknown,
)
from jaxpretrain.tables.columns.kinds import Kind
from jaxpretrain.tables.columns.vectors import Embed, Source
from jaxpretrain.tables.reading.frames import embedded_cells, note_missing_cells, to_values
from jaxpretrain.tables.reading.grids import MOST_COLUMNS, embed_sources
from jaxpretrain.tables.reading.proxy_text import read_proxy
from jaxpretrain.tables.reading.table import Table
from jaxpretrain.tables.reading.target_text import read_target


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A table, ready to learn from.

    Attributes:
        frame: every column but the target, typed, and indexed by line. The estimators take this.
        y: values, or class numbers that index `classes`. Unlabeled rows are NaN.
        encoder: fitted to all the rows of `frame`.
        kinds: the `column_kinds` that the flags ask for.
        embed: the pretrained encoder of each column that has one.
        proxy: each row's cheap guess, which is in no column of `frame`. A class is its number.
    """

    frame: pd.DataFrame
    y: Float[np.ndarray, " n"]
    encoder: ColumnEncoder
    target: str
    classes: list[str] | None
    notes: list[str]
    kinds: dict[Name, str]
    embed: Embed
    proxy: pd.Series | None = None

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"

    @property
    def columns(self) -> list[Kind]:
        """Those that give features."""
        return [with_zeros_for_unknown(column) for column in self.encoder.columns if column.parts]

    @property
    def fitted_kinds(self) -> FittedKinds:
        """The `column_kinds` with which a pipeline takes `encoder`, and fits none of its own."""
        return FittedKinds(self.kinds, self.encoder)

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
    design: Collection[str] = (),
    proxy: str | None = None,
) -> Dataset:
    """Type the columns and read the target. Returns a `Dataset`, whose notes say what was done.

    Args:
        task: "classification" or "regression"; by default inferred.
        unlabeled: one or more values of the target that mark an unlabeled row, as an empty cell
            does. With "" among them, a doubtful value such as -1 or "unsure" is a label.
        few_labels: allow a target with no label yet, or with a single class.
        design: columns that stay in `frame` and give no feature, such as groups or weights.
        proxy: a column of cheap guesses at the target, which gives no feature either.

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
    guesses = None if proxy is None else read_proxy(table, proxy, target, classes, marks)
    others = table.cells.columns.drop([target] if guesses is None else [target, guesses.name])
    frame = to_values(table, others, categorical)
    design = [name for name in frame if name in map(table.find, design)]
    features = frame.columns.drop(design)
    kinds: dict[Name, str] = {
        name: "number" if frame[name].dtype.kind == "f" else "category"
        for name in table.listed(table.options.keep, "--keep")
        if name in features and frame[name].dtype.kind not in "mM"
    }
    kinds |= {name: "vector" for name in features if name in table.conventions.vectors}
    sources: dict[Name | None, Source] = {
        name and table.require(name, "--embed"): source
        for name, source in embed_sources(table.options.embed).items()
    }
    embed = columns_to_embed(sources, dict(frame[features].items()), {})
    for name in embed:
        frame[name] = embedded_cells(table, str(name))

    encoder = _fit_encoder(table, frame[features], kinds, embed)
    used = [column.name for column in encoder.columns if column.parts]
    if (blank := frame[used + design].isna().to_numpy().all(axis=1) & np.isnan(y)).any():
        table.notes.append(f"Left out {blank.sum()} row(s) with no feature and no label.")
        frame, y = frame[~blank], y[~blank]
        # Only a fit could tell these rows, and they made it take every column for incomplete.
        encoder = _fit_encoder(table, frame[features], kinds, embed)
    table.notes.extend(encoder.notes)
    note_missing_cells(table, frame[used].isna().to_numpy().sum())
    guesses = None if guesses is None else guesses[frame.index]
    return Dataset(frame, y, encoder, target, classes, table.notes, kinds, embed or None, guesses)


def _fit_encoder(
    table: Table, frame: pd.DataFrame, kinds: dict[Name, str], embed: Embed
) -> ColumnEncoder:
    encoder = ColumnEncoder.fit(frame, kinds, embed=embed) if frame.size else ColumnEncoder([])
    if not any(column.parts for column in encoder.columns):
        notes = [*table.notes, *encoder.notes]
        raise ValueError(" ".join(["No column is left to learn from.", *notes]))
    if len(encoder.groups) > 2 * MOST_COLUMNS:
        raise ValueError(
            f"The columns give {len(encoder.groups):,} features; the limit is "
            f"{2 * MOST_COLUMNS:,}. Leave some out with --drop."
        )
    return encoder
