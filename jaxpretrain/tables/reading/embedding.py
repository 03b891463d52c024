"""From `--embed [COLUMN=]MODEL` to the columns that a pretrained encoder reads."""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from jaxpretrain.tables.columns.cells import Name
from jaxpretrain.tables.columns.detection import columns_to_embed
from jaxpretrain.tables.columns.kinds import Kind
from jaxpretrain.tables.columns.vectors import Embedded, Source
from jaxpretrain.tables.reading.table import Table

if TYPE_CHECKING:
    from jaxpretrain.sklearn.table_model import TableModel

_IMAGE_PATH = r"(?i)\.(?:png|jpe?g|bmp|gif|webp|tiff?|p[bgp]m)$"


def _parse(flags: Sequence[str]) -> dict[str | None, str]:
    pairs = (("", "", flag) if Path(flag).exists() else flag.rpartition("=") for flag in flags)
    return {name.strip() or None: source.strip() for name, _, source in pairs}


def encoder_folders(flags: Sequence[str], model: "TableModel | None" = None) -> list[Path]:
    """Where this machine holds the encoders that the flags name, and those of a model."""
    columns = model.columns if model else ()
    sources = [*_parse(flags).values(), *(c.location for c in columns if isinstance(c, Embedded))]
    if not sources:
        return []
    from jaxpretrain.encoders.hub import folder_of

    return [folder for source in sources if (folder := folder_of(source))]


def embedded_columns(table: Table, frame: pd.DataFrame) -> dict[Name, Source]:
    """The encoder of each of the frame's columns that the table's options give one."""
    asked: dict[Name | None, Source] = {
        name and table.require(name, "--embed"): source
        for name, source in _parse(table.options.embed).items()
    }
    return columns_to_embed(asked, dict(frame.items()), {}) if asked else {}


def embedded_cells(table: Table, name: str) -> pd.Series:
    """The cells as they were typed. An image is looked for beside the table first."""
    cells = table.words(name)
    paths = cells.str.contains(_IMAGE_PATH).fillna(False).astype(bool)
    beside = {cell: table.conventions.folder / cell for cell in cells[paths]}
    found = cells.map({cell: str(path) for cell, path in beside.items() if path.is_file()})
    return found.astype("string").fillna(cells)


def with_encoders(model: "TableModel", flags: Sequence[str]) -> "TableModel":
    """The model, reading its encoders from where the flags say. Without a flag none is fetched."""
    asked = {name and name.casefold(): source for name, source in _parse(flags).items()}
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
