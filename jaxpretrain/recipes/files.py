"""Files on disk as a column of rows."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Num

from jaxpretrain.recipes.settings import MASK, Modality
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.storage.images import MissingDecoder, Preprocessing

MOST_NAMED = 5
_KEPT_BYTES = 2**27


@dataclasses.dataclass(frozen=True)
class Files:
    """A column of rows that are read from disk when asked for. The first 128 MB are kept."""

    paths: Sequence[Path]
    modality: Modality
    size: int | Preprocessing
    _kept: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, numbers: Iterable[int]) -> Num[np.ndarray, "n ..."]:
        return np.stack([self._row(number) for number in numbers])

    def _row(self, number: int) -> np.ndarray:
        if (row := self._kept.get(number)) is None:
            row = self.modality.read(self.paths[number], self.size)
            if len(self._kept) * row.nbytes < _KEPT_BYTES:
                self._kept[number] = row
        return row


def check_decoders(columns: Iterable[Files]) -> None:
    """Read one file of each format, so that a missing package is reported at once."""
    for column in columns:
        for number in {path.suffix: at for at, path in enumerate(column.paths)}.values():
            _row_or_fault(column, number)


def _row_or_fault(column: Files, number: int) -> np.ndarray | str:
    try:
        return column[[number]]
    except MissingDecoder:
        raise
    except ValueError as error:
        return str(error)


def read_all(columns: list[Files], title: str | bool) -> tuple[str, int]:
    """A digest of what the files hold, and the largest class in a mask."""
    digest, last_class = hashlib.sha256(), 0
    faults: list[str] = []
    with progress_bar(str(title), sum(map(len, columns)), bool(title)) as advance:
        for column in columns:
            for number, path in enumerate(column.paths):
                if isinstance(row := _row_or_fault(column, number), str):
                    faults.append(row)
                    continue
                digest.update(os.fsencode(f"{path.parent.name}/{path.name}") + row.tobytes())
                last_class = max(last_class, int(row.max()) if column.modality is MASK else 0)
                advance(1)
    if faults:
        more = [f"{len(faults)} files in all cannot be read."] if len(faults) > MOST_NAMED else []
        raise ValueError("\n".join(faults[:MOST_NAMED] + more))
    return digest.hexdigest()[:16], last_class
