"""A sweep's finished trials on disk, so that a killed run loses none.

FOLDER/chunks/run.json holds the settings. Each CELL-NAME.npz beside it holds format_version, and
the seeds, risks and statuses of some trials of that cell of the grid.
"""

import contextlib
import time
import uuid
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxpretrain.experiments.sweeps.chunks import Chunk
from jaxpretrain.storage.files import PathLike, atomic
from jaxpretrain.storage.folders import check_same, claim, read_versioned

FORMAT_VERSION = 1
# Chunks that finish within this time share a file: a fast sweep finishes a hundred a second.
_GATHER_SECONDS = 0.5


class Store:
    """Opening it checks that the folder is new, or holds this sweep."""

    def __init__(self, folder: PathLike, settings: dict[str, Any], seeds: np.ndarray) -> None:
        self.folder = Path(folder) / "chunks"
        if (finished := Path(folder) / "settings.json").exists():
            _check_extends(finished, settings, seeds)
        claim(self.folder / "run.json", FORMAT_VERSION, settings)

    def chunks(self, cell: int) -> Iterator[Chunk]:
        for path in sorted(self.folder.glob(f"{cell}-*.npz")):
            try:
                with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                    newer = arrays["format_version"] > FORMAT_VERSION
                    chunk = None if newer else Chunk(*(arrays[name] for name in Chunk._fields))
            except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
                warnings.warn(f"{path} is damaged, so its trials are run again.", stacklevel=2)
                continue
            if chunk is None:
                raise ValueError(f"{path} has a newer format. Upgrade jaxpretrain.")
            yield chunk

    @contextlib.contextmanager
    def writer(self, cell: int) -> Iterator[Callable[[Chunk], None]]:
        """Yield a function that keeps a chunk."""
        held: list[Chunk] = []
        written = -np.inf

        def keep(chunk: Chunk) -> None:
            nonlocal written
            held.append(chunk)
            if time.monotonic() - written >= _GATHER_SECONDS:
                self._write(cell, held)
                written = time.monotonic()

        try:
            yield keep
        finally:
            if held:
                self._write(cell, held)

    def _write(self, cell: int, held: list[Chunk]) -> None:
        joined: Any = Chunk(*map(np.concatenate, zip(*held, strict=True)))._asdict()
        held.clear()
        try:
            with atomic(self.folder / f"{cell}-{uuid.uuid4().hex[:16]}.npz") as partial:
                np.savez(partial, format_version=FORMAT_VERSION, **joined)
        except OSError as error:
            raise OSError(
                f"Cannot write in {self.folder}: {error.strerror}. The trials stored so far are "
                "safe. Make room, and run the same command again."
            ) from error


def _check_extends(path: Path, settings: dict[str, Any], seeds: np.ndarray) -> None:
    """Finished tables are rewritten only by the same sweep with at least their seeds."""
    earlier = read_versioned(path, FORMAT_VERSION)
    shared = ("problem", "fixed", "grid", "learners")
    check_same(path.parent, *({name: s.get(name) for name in shared} for s in (earlier, settings)))
    kept = earlier["seeds"]
    kept = np.arange(kept) if isinstance(kept, int) else np.array(kept)
    if not np.isin(kept, seeds).all():
        raise ValueError(
            f"{path.parent} holds a finished sweep of {len(kept):,} seeds, and these seeds would "
            "drop some of them. Nothing was changed. Ask for more seeds, or choose another folder."
        )
