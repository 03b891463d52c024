"""A sweep's finished trials on disk, so that a killed run loses none.

FOLDER/chunks/run.json holds the settings, and details.json the fingerprint of the problem, the
learners and the metrics. Each CELL-NAME.npz beside them holds format_version, and the seeds, risks,
statuses and metrics of some trials of that cell of the grid. The first release wrote neither
details.json nor metrics.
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

from jaxpretrain.storage.files import PathLike, atomic, write_json
from jaxpretrain.storage.folders import check_same, claim, read_versioned
from jaxpretrain.sweeps.chunks import Chunk

FORMAT_VERSION = 1
# Chunks that finish within this time share a file: a fast sweep finishes a hundred a second.
_GATHER_SECONDS = 0.5


class Store:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder) / "chunks"

    def claim(self, settings: dict[str, Any], seeds: np.ndarray, details: dict[str, Any]) -> None:
        """Check that the folder is new, or holds this sweep."""
        if (finished := self.folder.parent / "settings.json").exists():
            _check_extends(finished, settings, seeds)
        claim(self.folder / "run.json", FORMAT_VERSION, settings)
        if earlier := self.details():
            check_same(self.folder, earlier.get("fingerprint"), details["fingerprint"])
            return
        if any(name.endswith(".code") for name in details["fingerprint"]) and any(
            self.folder.glob("*.npz")
        ):
            warnings.warn(
                f"{self.folder} has no record of your code, so its trials are taken on trust. If "
                "the problem or a learner has changed since, use another folder.",
                stacklevel=3,
            )
        write_json(self.folder / "details.json", {"format_version": FORMAT_VERSION, **details})

    def settings(self) -> dict[str, Any]:
        return read_versioned(self.folder / "run.json", FORMAT_VERSION)["settings"]

    def details(self) -> dict[str, Any]:
        path = self.folder / "details.json"
        return read_versioned(path, FORMAT_VERSION) if path.exists() else {}

    def chunks(self, cell: int) -> Iterator[Chunk]:
        for path in sorted(self.folder.glob(f"{cell}-*.npz")):
            try:
                with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                    newer = arrays["format_version"] > FORMAT_VERSION
                    chunk = None if newer else _as_chunk(arrays)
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
            message = f"{error} The trials stored so far are safe: the same command carries on."
            raise OSError(message) from error


def _as_chunk(arrays: Any) -> Chunk:
    risks = arrays["risks"]
    metrics = arrays.get("metrics", np.zeros((*risks.shape, 0)))
    return Chunk(arrays["seeds"], risks, arrays["statuses"], metrics)


def _check_extends(path: Path, settings: dict[str, Any], seeds: np.ndarray) -> None:
    """Finished tables are rewritten only by the same sweep with at least their seeds."""
    earlier = read_versioned(path, FORMAT_VERSION)
    shared = ("problem", "fixed", "grid", "learners", "metrics")
    check_same(path.parent, *({name: s.get(name) for name in shared} for s in (earlier, settings)))
    kept = earlier["seeds"]
    kept = np.arange(kept) if isinstance(kept, int) else np.array(kept)
    if not np.isin(kept, seeds).all():
        raise ValueError(
            f"{path.parent} holds a finished sweep of {len(kept):,} seeds, and these seeds would "
            "drop some of them. Nothing was changed. Ask for more seeds, or choose another folder."
        )
