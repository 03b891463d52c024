"""What a column can be. Each kind reads cells as values, and turns values into features."""

import dataclasses
from typing import ClassVar

import numpy as np
import pandas as pd

from jaxpretrain.tables.columns.cells import (
    Cells,
    Matrix,
    Name,
    Numbers,
    read_numbers,
    read_words,
    some,
)

MOST_CATEGORIES = 50


@dataclasses.dataclass(frozen=True)
class Kind:
    """One column of a user's table.

    Attributes:
        missing_indicator: whether a last feature says which cells are missing.
    """

    kind: ClassVar[str]
    name: Name
    missing_indicator: bool = dataclasses.field(default=False, kw_only=True)

    def read(self, cells: Cells) -> np.ndarray:
        """One value for each cell, NaN or None where it is missing."""
        return read_numbers(self.name, cells)

    def features(self, values: np.ndarray) -> Matrix:
        """(n, len(parts)). NaN stands for a feature that is to be imputed."""
        return values[:, None]

    @property
    def parts(self) -> list[int]:
        """For each feature a number, from 0, shared by those that mean something only together."""
        return [0]

    @property
    def is_vector(self) -> bool:
        """Whether the features are coordinates of an embedding, which mean nothing singly."""
        return self.kind == "vector"

    def warning(self, cells: Cells, values: np.ndarray) -> str | None:
        """What the user should know about cells that are unlike those of the fit."""
        return None


@dataclasses.dataclass(frozen=True)
class LeftOut(Kind):
    """A column that gives no feature."""

    kind = "left out"
    reason: str

    def read(self, cells: Cells) -> Numbers:
        return np.zeros(len(cells))

    def features(self, values: Numbers) -> Matrix:
        return np.empty((len(values), 0))

    @property
    def parts(self) -> list[int]:
        return []


@dataclasses.dataclass(frozen=True)
class Number(Kind):
    """A measurement or a count.

    Attributes:
        fence: the ends, far outside the fit's values, at which a cell is clipped.
        outliers: the values beyond the fence that the fit met. They read as missing.
        far_sides: -1 if some of them lie below it, and 1 if above. Each gives a feature that says
            which cells do, so that the labels decide whether being far out matters.
    """

    kind = "number"
    fence: tuple[float, float] | None = None
    outliers: tuple[float, ...] = ()
    far_sides: tuple[int, ...] = ()

    def features(self, values: Numbers) -> Matrix:
        if self.fence is None:
            return values[:, None]
        far = [
            values < self.fence[0] if side < 0 else values > self.fence[1]
            for side in self.far_sides
        ]
        unlike = np.any([np.isin(values, self.outliers), *far], axis=0)
        return np.column_stack([np.where(unlike, np.nan, np.clip(values, *self.fence)), *far])

    @property
    def parts(self) -> list[int]:
        return list(range(1 + len(self.far_sides)))

    def warning(self, cells: Cells, values: Numbers) -> str | None:
        if self.fence is None:
            return None
        far = values[(values < self.fence[0]) | (values > self.fence[1])]
        if not len(far) or not len(far := np.setdiff1d(far, self.outliers)):
            return None
        return f"Column {self.name!r} holds {far[0]:g}, far outside its values in the fit."


@dataclasses.dataclass(frozen=True)
class Boolean(Kind):
    """True or false, as 1 or 0."""

    kind = "boolean"

    def read(self, cells: Cells) -> Numbers:
        if cells.dtype.kind not in "biuf":
            cells = read_words(cells).map(lambda word: _TRUTH.get(str(word).lower(), word))
        return read_numbers(self.name, cells)


_TRUTH = {"true": 1, "false": 0}


@dataclasses.dataclass(frozen=True)
class Category(Kind):
    """One indicator for each category, or the rank if they are ordered. Others read as missing.

    Attributes:
        complete: whether every cell of the fit had one of them. If so, an unknown category
            gives NaN, which is imputed. If not, it gives zeros, as some rows of the fit did.
    """

    kind = "category"
    categories: list[str]
    ordered: bool = False
    complete: bool = False

    def read(self, cells: Cells) -> Numbers:
        codes = pd.Index(self.categories, object).get_indexer(read_words(cells))
        return np.where(codes < 0, np.nan, codes)

    def features(self, values: Numbers) -> Matrix:
        if self.ordered:
            return values[:, None]
        indicators = (values[:, None] == np.arange(len(self.categories))).astype(float)
        indicators[np.isnan(values) & self.complete] = np.nan
        return indicators

    @property
    def parts(self) -> list[int]:
        return [0] * (1 if self.ordered else len(self.categories))

    def warning(self, cells: Cells, values: Numbers) -> str | None:
        unknown = sorted(set(read_words(cells[np.isnan(values)]).dropna()))
        # Beside the commonest categories, the fit met rare ones too.
        if not unknown or (len(self.categories) == MOST_CATEGORIES and not self.complete):
            return None
        return f"In {self.name!r} the model has no category {some(unknown)}: read as missing."
