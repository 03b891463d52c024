"""Columns that are, or become, embedding vectors. Their coordinates mean nothing singly."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike

from jaxpretrain.tables.columns.cells import Cells, Matrix, Name, read_words
from jaxpretrain.tables.columns.kinds import Kind, Number

if TYPE_CHECKING:
    from jaxpretrain.tables.columns.embedders import Embedder

# A name on Hugging Face, a local folder, or a function from a list of cells to (cells, width).
Source: TypeAlias = str | os.PathLike | Callable[[list[str]], ArrayLike]
# One for every free-text column, or one for each named column.
Embed: TypeAlias = Source | Mapping[Name, Source] | Mapping[Name | None, Source] | None

GOOD_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LEAST_COORDINATES = 32


@dataclasses.dataclass(frozen=True)
class Coordinate(Kind):
    """One of the numeric columns that together hold the user's own vectors."""

    kind = "vector"


@dataclasses.dataclass(frozen=True)
class Embedded(Kind):
    """Texts, or paths of images, through a pretrained encoder. An empty cell gives zeros.

    Attributes:
        checksum: of the weights that the fit used; None for a function.
        recipe: its tokenizer and settings, as the fit found them.
        revision: the encoder's commit on Hugging Face.
        basic: whether to ignore the publisher's prefix, prompt and preprocessing.
    """

    kind = "vector"
    source: str | Callable[[list[str]], ArrayLike]
    width: int
    checksum: str | None = None
    recipe: dict[str, Any] | None = dataclasses.field(default=None, hash=False)
    revision: str | None = None
    basic: bool = False

    @classmethod
    def fit(cls, name: Name, cells: Cells, source: Source) -> Self:
        if callable(source):
            first = read_words(cells).dropna().iloc[:1].tolist() or [""]
            return cls(name, source, _call(source, first).shape[1])
        source = str(Path(source).resolve() if Path(source).exists() else source)
        embedder = _load(source)
        return cls(
            name, source, embedder.width, embedder.checksum, embedder.recipe, embedder.revision
        )

    @property
    def location(self) -> str:
        """The fit's own revision if this machine has it, since the hub's newest may differ."""
        from jaxpretrain.encoders.hub import is_at_hand

        source = str(self.source)
        pinned = self.revision and "@" not in source and f"{source}@{self.revision}"
        return pinned if pinned and not Path(source).exists() and is_at_hand(pinned) else source

    @property
    def _embedder(self) -> "Embedder":
        recipe = self.recipe or {}
        embedder = _load(self.location, self.basic, recipe.get("prefix"))
        remedy = f"Pass --embed NAME@{self.revision}" if self.revision else "Restore its files"
        if embedder.checksum != self.checksum:
            raise ValueError(
                f"The weights of {self.source} are not those that this model was fitted with, "
                f"whose SHA-256 is {self.checksum}. {remedy}, or fit again."
            )
        changes = [
            f"{name} was {then!r} and is now {now!r}"
            for name, then in recipe.items()
            if (now := embedder.recipe.get(name)) != then
        ]
        if changes:
            raise ValueError(
                f"The settings of {self.source} are not those that this model was fitted with: "
                f"{'; '.join(changes)}. {remedy}, or fit again."
            )
        return embedder

    def read(self, cells: Cells) -> np.ndarray:
        return read_words(cells).to_numpy()

    def features(self, values: np.ndarray) -> Matrix:
        codes, distinct = pd.factorize(values)
        vectors = np.zeros((len(distinct) + 1, self.width))
        if len(distinct):
            embed = self.source if callable(self.source) else self._embedder
            vectors[:-1] = _call(embed, list(distinct))
        return vectors[codes]

    @property
    def parts(self) -> list[int]:
        return [0] * self.width

    def warning(self, cells: Cells, values: np.ndarray) -> str | None:
        if callable(self.source):
            return None
        present = values[pd.notna(values)]
        note = self._embedder.note(list(present), self.features(present))
        return note and f"In {self.name!r}, {note}."


def with_coordinates(columns: list[Kind], cells: Sequence[Cells]) -> list[Kind]:
    """Recognise many numeric columns that give every row a length of 1."""
    numbers = {at: c.read(cells[at]) for at, c in enumerate(columns) if type(c) is Number}
    small = {at: v for at, v in numbers.items() if np.all(np.abs(v) <= 1) and np.any(v % 1)}
    if len(small) < LEAST_COORDINATES or not np.allclose(
        sum(values**2 for values in small.values()), 1, atol=0.01
    ):
        return columns
    return [Coordinate(c.name) if at in small else c for at, c in enumerate(columns)]


def _load(source: str, basic: bool = False, prefix: str | None = None) -> "Embedder":
    # flax is slow to import.
    from jaxpretrain.tables.columns.embedders import load_embedder

    return load_embedder(source, basic, prefix)


def _call(embed: Callable[[list[str]], ArrayLike], cells: list[str]) -> Matrix:
    vectors = np.asarray(embed(cells), float)
    if vectors.ndim != 2 or len(vectors) != len(cells) or not np.isfinite(vectors).all():
        raise ValueError(
            f"embed must give a row of finite numbers for each cell. For {len(cells)} cell(s) it "
            f"gave shape {vectors.shape}{'' if np.isfinite(vectors).all() else ', with NaN'}."
        )
    return vectors
