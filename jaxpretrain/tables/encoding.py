"""The rows of a table as a learner's input: sampled, encoded, and padded with columns."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from jaxpretrain.tables.columns.cells import AnyTable, Matrix, Name, sample, take
from jaxpretrain.tables.columns.encoder import ColumnEncoder, FittedKinds
from jaxpretrain.tables.columns.vectors import Embed

ENCODER_ROWS = 2**15
_LEAST_WIDTH, _WIDTH_STEP = 16, 8


@dataclasses.dataclass(frozen=True)
class Encoding:
    """A fitted `ColumnEncoder`, whose features are padded with columns of zeros up to `width`.

    Constant columns do our own learners no harm, and let similar tables share a compilation.
    """

    encoder: ColumnEncoder
    width: int

    @classmethod
    def fit(
        cls,
        table: AnyTable,
        rows: Int[np.ndarray, " m"],
        column_kinds: Mapping[Name, str] | None,
        plain: bool,
        embed: Embed = None,
    ) -> Self:
        """Learn from these rows. With `plain`, numbers stay as they are, and nothing is padded."""
        if isinstance(column_kinds, FittedKinds):
            encoder = column_kinds.encoder
        else:
            rows = rows[sample(len(rows), ENCODER_ROWS)]
            encoder = ColumnEncoder.fit(
                take(table, rows), column_kinds, plain=plain, positions=rows, embed=embed
            )
        if not (used := len(encoder.groups)):
            raise ValueError(" ".join(["No column is left to learn from.", *encoder.notes]))
        embedded = sum(stop - start for start, stop in encoder.vectors)
        ordinary = max(_LEAST_WIDTH, -((embedded - used) // _WIDTH_STEP) * _WIDTH_STEP)
        return cls(encoder, used if plain else embedded + ordinary)

    def __call__(self, table: AnyTable, warnings: dict[Name, str] | None = None) -> Matrix:
        """The features (n, width). `warnings` is as for `ColumnEncoder.transform`."""
        features = self.encoder.transform(table, warnings)
        extra = self.width - features.shape[1]
        return np.pad(features, ((0, 0), (0, extra))) if extra else features

    @property
    def ordinary(self) -> Int[np.ndarray, " d"]:
        """The features that are no coordinate of an embedding, padding included."""
        embedded = [at for run in self.encoder.vectors for at in range(*run)]
        return np.delete(np.arange(self.width), embedded)

    @property
    def groups(self) -> Int[np.ndarray, " d"]:
        """The encoder's groups of the `ordinary` features, and one for each column of padding."""
        used = self.encoder.groups
        return np.append(used, np.arange(len(used), self.width))[self.ordinary]

    def refuse_nan(self, features: Matrix) -> None:
        """For a learner that takes no missing cells."""
        if features.size and np.isnan(features.min()):
            source = self.encoder.sources[np.isnan(features).any(axis=0).argmax()]
            raise ValueError(
                f"X holds NaN in column {self.encoder.names[source]!r}. Give the model "
                "missing=True, or impute."
            )


@dataclasses.dataclass(frozen=True)
class EncodedTable:
    """A table, with the features `x` and the weights of the `rows` that pretraining sees."""

    table: AnyTable
    encoding: Encoding
    rows: Int[np.ndarray, " m"]  # in rising order
    x: Float[np.ndarray, "m width"]
    weight: Float[np.ndarray, " m"]

    def features(self, rows: Int[np.ndarray, " n"]) -> Matrix:
        """The features of any of the table's rows."""
        places = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        if np.array_equal(self.rows[places], rows):
            return self.x[places]
        return self.encoding(take(self.table, rows))
