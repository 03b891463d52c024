"""A sweep's finished trials on disk, so that a killed run loses none.

FOLDER/chunks/run.json holds the settings, and details.json the fingerprint of the problem, the
learners and the metrics. Each CELL-NAME.npz beside them holds format_version, and the seeds, risks,
statuses and metrics of some trials of that cell of the grid.

A learner or a problem is known by the settings that differ from their defaults, so a new field
changes nothing. A changed default needs a new format version, and a migration.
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

from jaxpretrain.runtime.versions import environment
from jaxpretrain.storage.files import PathLike, atomic, write_json
from jaxpretrain.storage.fingerprint import at_defaults, fingerprint
from jaxpretrain.storage.folders import check_same, read_versioned
from jaxpretrain.storage.migrations import sweeps as migrations
from jaxpretrain.sweeps.chunks import Chunk

FORMAT_VERSION = 2
# Chunks that finish within this time share a file: a fast sweep finishes a hundred a second.
_GATHER_SECONDS = 0.5
# Cells advance side by side, and each has files of its own.
_FILES_A_SECOND = 8

Settings = dict[str, Any]


class Store:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder) / "chunks"

    def claim(
        self, settings: Settings, seeds: np.ndarray, parts: dict[str, Any], predicted: list[float]
    ) -> None:
        """Check that the folder is new, or holds this sweep.

        Args:
            parts: the "problem", "learners", "vary" and "metrics" that `settings` describes.
        """
        details, wanted = self.details(), fingerprint(parts, omit=at_defaults)

        def comparable(stored: Settings, version: int) -> Settings:
            stored = migrations.upgrade_sweep_settings(stored, version, parts, bool(details))
            unset = at_defaults(parts["problem"]) & settings["fixed"].keys()
            fixed = {name: settings["fixed"][name] for name in unset} | stored.get("fixed", {})
            return stored | {"fixed": fixed}

        if (path := self.folder.parent / "settings.json").exists():
            finished = read_versioned(path, FORMAT_VERSION)
            _check_extends(path, comparable(finished, finished["format_version"]), settings, seeds)
        if not (path := self.folder / "run.json").exists():
            write_json(path, {"format_version": FORMAT_VERSION, "settings": settings})
        run = read_versioned(path, FORMAT_VERSION)
        check_same(
            self.folder, comparable(run.get("settings", {}), run["format_version"]), settings
        )
        if details:
            check_same(self.folder, migrations.upgrade_sweep_fingerprint(details, parts), wanted)
            return
        if any(name.endswith(".code") for name in wanted) and any(self.folder.glob("*.npz")):
            warnings.warn(
                f"{self.folder} has no record of your code, so its trials are taken on trust. If "
                "the problem or a learner has changed since, use another folder.",
                stacklevel=3,
            )
        details = {"fingerprint": wanted, "predicted": predicted, "environment": environment()}
        write_json(self.folder / "details.json", {"format_version": FORMAT_VERSION, **details})

    def settings(self) -> Settings:
        return read_versioned(self.folder / "run.json", FORMAT_VERSION)["settings"]

    def details(self) -> dict[str, Any]:
        path = self.folder / "details.json"
        return read_versioned(path, FORMAT_VERSION) if path.exists() else {}

    def chunks(self, cell: int) -> Iterator[Chunk]:
        for path in sorted(self.folder.glob(f"{cell}-*.npz")):
            try:
                with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                    if not (newer := arrays["format_version"] > FORMAT_VERSION):
                        stored = migrations.upgrade_sweep_chunk(dict(arrays))
                        chunk = Chunk(*(stored[name] for name in Chunk._fields))
            except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
                warnings.warn(f"{path} is damaged, so its trials are run again.", stacklevel=2)
                continue
            if newer:
                raise ValueError(f"{path} has a newer format. Upgrade jaxpretrain.")
            yield chunk

    @contextlib.contextmanager
    def writer(self, cell: int, cells: int) -> Iterator[Callable[[Chunk], None]]:
        """Yield a function that keeps a chunk of one of so many `cells`."""
        held: list[Chunk] = []
        written = -np.inf

        def keep(chunk: Chunk) -> None:
            nonlocal written
            held.append(chunk)
            if time.monotonic() - written >= max(_GATHER_SECONDS, cells / _FILES_A_SECOND):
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


def _check_extends(path: Path, earlier: Settings, settings: Settings, seeds: np.ndarray) -> None:
    """Finished tables are rewritten only by the same sweep with at least their seeds."""
    shared = ("problem", "fixed", "grid", "learners", "metrics")
    check_same(path.parent, *({name: s.get(name) for name in shared} for s in (earlier, settings)))
    kept = earlier["seeds"]
    kept = np.arange(kept) if isinstance(kept, int) else np.array(kept)
    if not np.isin(kept, seeds).all():
        raise ValueError(
            f"{path.parent} holds a finished sweep of {len(kept):,} seeds, and these seeds would "
            "drop some of them. Nothing was changed. Ask for more seeds, or choose another folder."
        )
