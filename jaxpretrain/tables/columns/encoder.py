"""From a user's columns to features, fitted once and then applied to any rows."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from jaxpretrain.core.types import TableLike
from jaxpretrain.tables.columns.cells import (
    AnyTable,
    Matrix,
    Name,
    as_table,
    named_columns,
    sample,
    take,
)
from jaxpretrain.tables.columns.detection import ASKABLE, IDENTIFIER, columns_to_embed, detect
from jaxpretrain.tables.columns.filling import Filler
from jaxpretrain.tables.columns.kinds import Category, Kind, LeftOut
from jaxpretrain.tables.columns.missing import with_missing_indicators
from jaxpretrain.tables.columns.notes import describe, describe_outliers
from jaxpretrain.tables.columns.vectors import Coordinate, Embed, Embedded, with_coordinates
from jaxpretrain.tables.columns.wide import MOST_DENSE, Reduction

_FILLER_ROWS = 4096


@dataclasses.dataclass(frozen=True)
class ColumnEncoder:
    """How each column becomes features. It holds only arrays and JSON.

    Attributes:
        columns: each column's fitted kind. With a `reduction`, those of its dense columns.
        filler: the imputer, present if the fit's rows were complete. Without it, features
            may be NaN.
        reduction: for a sparse matrix of more than 512 columns.
        notes: what was done to which column, in sentences.
        warnings: those of the notes that point to a fault in the table, or may be a wrong guess.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"size": [1.5, 2.0, 4.0], "side": ["up", "down", "up"]})
    >>> encoder = ColumnEncoder.fit(table)
    >>> encoder.kinds, encoder.sources.tolist()
    (['number', 'category'], [0, 1, 1])
    >>> encoder.transform(table[:1])
    array([[1.5, 0. , 1. ]])
    """

    columns: list[Kind]
    filler: Filler | None = None
    reduction: Reduction | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def fit(
        cls,
        X: TableLike,
        kinds: Mapping[Name, str] | None = None,
        *,
        plain: bool = False,
        positions: Sequence[int] | np.ndarray | None = None,
        embed: Embed = None,
    ) -> Self:
        """Learn from the rows of a data frame, an array or a sparse matrix.

        Args:
            kinds: "number", "category", "text" or "vector" for columns that should not be detected.
            plain: let numbers through untouched: never left out, clipped, imputed or given a
                missing indicator.
            positions: of these rows in the user's table, for the notes on an array.
            embed: a pretrained encoder for the free text, or one for each named column.
        """
        table, reduction = as_table(X), None
        if sparse.issparse(table) and table.shape[1] > MOST_DENSE:
            reduction = Reduction.fit(table)
            table = reduction(table)
        given, asked = list(named_columns(table)), dict(kinds or {})
        _check_asked(asked, [] if reduction else [name for name, _ in given])
        sources = columns_to_embed(embed, dict(given), asked)
        columns = [
            Embedded.fit(name, cells, sources[name])
            if name in sources
            else detect(name, cells, asked.get(name), plain)
            for name, cells in given
        ]
        if not any(column.parts for column in columns):
            # With nothing else to learn from, a count is a measurement after all.
            columns = [
                detect(name, cells, "number", plain) if c == LeftOut(name, IDENTIFIER) else c
                for c, (name, cells) in zip(columns, given, strict=True)
            ]
        if plain:
            columns = [with_zeros_for_unknown(column) for column in columns]
            return cls(columns, None, reduction, describe(columns, reduction))
        columns = with_coordinates(columns, [cells for _, cells in given])
        values = [column.read(cells) for column, (_, cells) in zip(columns, given, strict=True)]
        absences = [pd.isna(read) for read in values]
        columns, filler = with_missing_indicators(columns, absences), None
        holes = (
            c.features(v[a][:1])
            for c, v, a in zip(columns, values, absences, strict=True)
            if a.any()
        )
        if not any(np.isnan(hole).any() for hole in holes):
            filler = Filler.fit(encode(columns, take(table, sample(table.shape[0], _FILLER_ROWS))))
        rows = table.index if isinstance(table, pd.DataFrame) else positions
        outliers = describe_outliers(columns, values, rows, reduction)
        notes = describe(columns, reduction)
        guesses = [note for note in notes if note.endswith(f"{IDENTIFIER}.")]
        outliers += [
            warning
            for column, (_, cells), read in zip(columns, given, values, strict=True)
            if isinstance(column, Embedded) and (warning := column.warning(cells, read))
        ]
        return cls(columns, filler, reduction, notes + outliers, guesses + outliers)

    def transform(self, X: TableLike, warnings: dict[Name, str] | None = None) -> Matrix:
        """The features (n, width), as float64. Columns are matched by position.

        Args:
            warnings: gains a sentence for each column with a new category or a far-out cell.
        """
        table = as_table(X)
        if table.shape[1] != len(self.names):
            raise ValueError(f"X has {table.shape[1]} columns, and the fit had {len(self.names)}.")
        if self.reduction:
            table, warnings = self.reduction(table), None
        features = encode(self.columns, table, warnings)
        if self.filler is not None:
            self.filler.fill(features)
        return features

    @property
    def missing(self) -> bool:
        """Whether the features may hold NaN."""
        return self.filler is None

    @property
    def names(self) -> Sequence[Name]:
        """Of the user's columns."""
        return range(self.reduction.width) if self.reduction else [c.name for c in self.columns]

    @property
    def kinds(self) -> list[str]:
        """For each: number, boolean, category, date, duration, text, vector or left out."""
        return ["number"] * len(self.names) if self.reduction else [c.kind for c in self.columns]

    @property
    def sources(self) -> Int[np.ndarray, " width"]:
        """For each feature, the position of the user's column that it came from, or -1 if many."""
        if self.reduction is None:
            return self.owners
        return np.append(self.reduction.full, [-1] * self.reduction.axes.shape[1])[self.owners]

    @property
    def groups(self) -> Int[np.ndarray, " width"]:
        """Numbers, from 0 and below `width`, shared by the features that share one relevance.

        A category's indicators are one group. A date's trend and each of its cycles stand apart,
        and so does a missing indicator.
        """
        parts = [p for c in self.columns for p in c.parts + [-1] * c.missing_indicator]
        starts = np.diff(self.owners, prepend=-1) | np.diff(np.array(parts, int), prepend=0)
        return np.cumsum(starts != 0) - 1

    @property
    def vectors(self) -> tuple[tuple[int, int], ...]:
        """The (start, stop) of each embedding among the features. Adjacent coordinates are one."""
        runs, start, previous = list[tuple[int, int]](), 0, None
        for column in self.columns:
            stop = start + len(column.parts)
            if isinstance(column, Coordinate) and isinstance(previous, Coordinate):
                runs[-1] = runs[-1][0], stop
            elif column.is_vector:
                runs.append((start, stop))
            start, previous = stop + column.missing_indicator, column if column.parts else previous
        return tuple(runs)

    def by_column(self, shares: Float[np.ndarray, " width"]) -> Float[np.ndarray, " columns"]:
        """A figure for each feature, summed over each of the user's columns."""
        totals = np.bincount(self.owners, shares, len(self.columns)).astype(float)
        return self.reduction.spread(totals) if self.reduction else totals

    @property
    def owners(self) -> Int[np.ndarray, " width"]:
        """For each feature, its place in `columns`."""
        widths = [len(column.parts) + column.missing_indicator for column in self.columns]
        return np.repeat(np.arange(len(widths)), np.array(widths, int))


class FittedKinds(dict[Name, str]):
    """A `column_kinds` with the encoder that was already fitted by it, which a pipeline reuses.

    The encoder has seen every row, so this is not for a fit that holds rows out.
    """

    def __init__(self, kinds: Mapping[Name, str], encoder: ColumnEncoder) -> None:
        super().__init__(kinds)
        self.encoder = encoder


def encode(
    columns: Sequence[Kind], table: AnyTable, warnings: dict[Name, str] | None = None
) -> Matrix:
    """Each column's features side by side, with NaN where one is missing."""
    ends = np.cumsum([len(column.parts) + column.missing_indicator for column in columns])
    features = np.empty((table.shape[0], ends[-1]), order="F")
    blocks = np.split(features, ends[:-1], axis=1)
    for column, (_, cells), block in zip(columns, named_columns(table), blocks, strict=True):
        values = column.read(cells)
        block[:, : len(column.parts)] = column.features(values)
        if column.missing_indicator:
            block[:, -1] = pd.isna(values)
        if warnings is not None and (warning := column.warning(cells, values)):
            warnings.setdefault(column.name, warning)
    return features


def with_zeros_for_unknown(column: Kind) -> Kind:
    """The column, but giving an unknown category zeros, where a `Filler` would want NaN."""
    return dataclasses.replace(column, complete=False) if isinstance(column, Category) else column


def _check_asked(asked: dict[Name, str], names: list[Name]) -> None:
    for name, kind in asked.items():
        if name not in names:
            raise ValueError(f"column_kinds names {name!r}, which is no column of X.")
        if kind not in ASKABLE:
            raise ValueError(f"column_kinds takes {', '.join(map(repr, ASKABLE))}, not {kind!r}.")
