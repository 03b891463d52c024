"""`--embed` and a stored model: where its pretrained encoders are on this machine."""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jaxpretrain.tables.columns.kinds import Kind
from jaxpretrain.tables.columns.vectors import Embedded
from jaxpretrain.tables.reading.grids import embed_sources

if TYPE_CHECKING:
    from jaxpretrain.sklearn.table_model import TableModel


def encoder_folders(flags: Sequence[str], columns: Sequence[Kind] = ()) -> list[Path]:
    """Where this machine holds the encoders that the flags name, and those of a model's columns."""
    sources = [
        *embed_sources(flags).values(),
        *(c.location for c in columns if isinstance(c, Embedded)),
    ]
    if not sources:
        return []
    from jaxpretrain.encoders.hub import folder_of

    return [folder for source in sources if (folder := folder_of(source))]


def with_encoders(model: "TableModel", flags: Sequence[str]) -> "TableModel":
    """The model, reading its encoders from where the flags say. Without a flag none is fetched."""
    asked = {name and name.casefold(): source for name, source in embed_sources(flags).items()}
    names = {str(c.name).casefold() for c in model.columns if isinstance(c, Embedded)}
    if asked and not (names and asked.keys() <= names | {None}):
        raise ValueError("--embed names no column that this model embeds. Leave the flag out.")
    if not names:
        return model
    from jaxpretrain.encoders.hub import is_at_hand

    def moved(column: Kind) -> Kind:
        if not isinstance(column, Embedded):
            return column
        source = asked.get(str(column.name).casefold(), asked.get(None))
        if source is None and not is_at_hand(column.location):
            raise ValueError(
                f"This model needs the encoder {column.source}, which is not on this machine. Pass "
                "--embed with its name on Hugging Face, or with a folder that holds it."
            )
        return dataclasses.replace(column, source=source or column.source)

    estimator = copy.copy(model.estimator)
    columns = list(map(moved, estimator.encoder_.columns))
    estimator.encoder_ = dataclasses.replace(estimator.encoder_, columns=columns)
    return dataclasses.replace(model, estimator=estimator, columns=[c for c in columns if c.parts])
