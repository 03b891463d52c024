"""A study's finished trials on disk, so that a killed run loses none and a larger one adds to them.

FOLDER/chunks holds:
    run.json: the format's version.
    call-NAME.json: for each different call of `sweep`, its settings, fingerprints and cells.
    trials-NAME.npz: the seeds, risks, statuses and metrics of some trials. `keys` and `counts` say
        which cell each stretch of them belongs to.

A cell's key is a digest of its problem, learner, sizes and metrics, so any call can find it. Those
are known by the settings that differ from their defaults, so a new field changes nothing. A changed
default needs a new format version, and a migration.
"""

import collections
import contextlib
import json
import time
import uuid
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxpretrain.storage.files import PathLike, atomic, write_json, write_text
from jaxpretrain.storage.fingerprint import checksum
from jaxpretrain.storage.folders import read_versioned
from jaxpretrain.storage.migrations import sweeps as migrations
from jaxpretrain.sweeps import growing
from jaxpretrain.sweeps.chunks import Chunk
from jaxpretrain.sweeps.study import Study

FORMAT_VERSION = 3
# Chunks that finish within this time share a file: a fast sweep finishes a hundred a second.
_GATHER_SECONDS = 0.5

Record = dict[str, Any]


class Folder:
    """What a folder holds, whichever release wrote it."""

    def __init__(self, folder: PathLike) -> None:
        self.path = Path(folder) / "chunks"
        self.run, self.details = self._read("run.json"), self._read("details.json")

    def _read(self, name: str) -> Record:
        path = self.path / name
        return read_versioned(path, FORMAT_VERSION) if path.exists() else {}

    @property
    def is_earlier(self) -> bool:
        return self.run.get("format_version", FORMAT_VERSION) < FORMAT_VERSION

    def calls(self) -> list[Record]:
        """The latest first."""
        if self.is_earlier:
            return [migrations.earlier_call(self.run, self.details)[0]]
        calls = (self._read(path.name) for path in self.path.glob("call-*.json"))
        return sorted(calls, key=lambda call: -call["time"])

    def chunks(self) -> dict[str, list[Chunk]]:
        """The stored trials, by their cell's key."""
        found, keys = collections.defaultdict(list), self.run.get("earlier_keys", [])
        if self.is_earlier:
            keys = migrations.earlier_call(self.run, self.details)[1]
        for path in sorted(self.path.glob("[!.]*.npz")):
            try:
                with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                    arrays, version = dict(stored), stored["format_version"]
                if version < FORMAT_VERSION:
                    arrays = migrations.upgrade_sweep_chunk(arrays, path.name, keys)
                parts = list(_by_cell(arrays)) if version <= FORMAT_VERSION else None
            except (zipfile.BadZipFile, ValueError, LookupError, EOFError):
                warnings.warn(f"{path} is damaged, so its trials are run again.", stacklevel=2)
                continue
            if parts is None:
                raise ValueError(f"{path} has a newer format. Upgrade jaxpretrain.")
            for key, chunk in parts:
                found[key].append(chunk)
        return found


def _by_cell(arrays: dict[str, np.ndarray]) -> Iterator[tuple[str, Chunk]]:
    whole, ends = Chunk(*(arrays[name] for name in Chunk._fields)), np.cumsum(arrays["counts"])
    for key, count, end in zip(arrays["keys"], arrays["counts"], ends, strict=True):
        yield str(key), whole.take(slice(end - count, end))


class Store:
    """A folder as one call sees it. Raises if it holds a study that this call does not fit into."""

    def __init__(self, folder: PathLike, study: Study, seeds: np.ndarray) -> None:
        self._folder, self._keys, self._recorded = Folder(folder), study.keys, False
        cells = [
            {"key": key, "learner": own.learner, "point": own.point, "predicted": own.predicted}
            for key, own in zip(study.keys, study.entries, strict=True)
        ]
        self._call: Record = {"settings": study.settings, "fingerprints": study.fingerprints()}
        self._call |= {"cells": cells, "time": time.time()}
        path, run, details = self._folder.path, self._folder.run, self._folder.details
        if not self._folder.is_earlier:
            for call in self._folder.calls():
                growing.check_same_study(path, call, self._call)
        if (tables := path.parent / "settings.json").exists():
            finished = read_versioned(tables, FORMAT_VERSION)
            growing.check_keeps_tables(path.parent, finished, study, seeds, bool(details))
        if self._folder.is_earlier:
            self._folder.run = {"earlier_keys": growing.earlier_keys(path, run, details, study)}
            self._record()

    def stored(self) -> list[list[Chunk]]:
        """For each of the call's cells."""
        chunks = self._folder.chunks()
        return [chunks.get(key, []) for key in self._keys]

    @contextlib.contextmanager
    def writer(self) -> Iterator[Callable[[int, Chunk], None]]:
        """Yield a function that keeps a chunk of the cell with this number."""
        held: list[tuple[int, Chunk]] = []
        written = -np.inf

        def keep(cell: int, chunk: Chunk) -> None:
            nonlocal written
            held.append((cell, chunk))
            if time.monotonic() - written >= _GATHER_SECONDS:
                self._write(held)
                written = time.monotonic()

        try:
            yield keep
        finally:
            if held:
                self._write(held)
        self._record()

    def _record(self) -> None:
        """Not before there are trials, so that a call which fails at once binds no later one."""
        if not self._recorded:
            path, version = self._folder.path, {"format_version": FORMAT_VERSION}
            name = checksum([self._keys, list(self._call["settings"]["learners"])])
            # Python's JSON, which keeps an infinite setting.
            write_text(path / f"call-{name}.json", json.dumps(version | self._call))
            write_json(path / "run.json", self._folder.run | version)
            self._recorded = True

    def _write(self, held: list[tuple[int, Chunk]]) -> None:
        cells, chunks = zip(*held, strict=True)
        held.clear()
        arrays: Any = Chunk.joined(chunks)._asdict()
        arrays["keys"] = [self._keys[cell] for cell in cells]
        arrays["counts"] = [len(chunk.seeds) for chunk in chunks]
        try:
            self._record()
            with atomic(self._folder.path / f"trials-{uuid.uuid4().hex[:16]}.npz") as partial:
                np.savez(partial, format_version=FORMAT_VERSION, **arrays)
        except OSError as error:
            message = f"{error} The trials stored so far are safe: the same command carries on."
            raise OSError(message) from error
