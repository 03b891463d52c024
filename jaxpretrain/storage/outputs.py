"""What a command's `--out` may replace: an empty file, or its own output as it wrote it.

A command leaves a receipt, the checksum of each file, in the user's cache folder. A file without
one, as from another machine or an earlier release, is judged by its form.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxpretrain.storage.files import cache_folder, check_direct, file_checksum

# `benchmark run` also serves machines that have no platformdirs to name a cache folder.
_NO_RECEIPT = (OSError, ImportError)


class Writer(NamedTuple):
    """A command, and whether a file has the form of its output."""

    command: str
    has_form: Callable[[Path], bool]


@contextlib.contextmanager
def replacing(
    paths: Sequence[Path], writer: Writer, inputs: Iterable[Path | None] = (), force: bool = False
) -> Iterator[list[Path]]:
    """A block that writes `paths`. It is entered only if that would lose nothing, or by `force`.

    Not even `force` replaces one of the `inputs`, or writes in one that is a folder. The block
    gets the files that only `force` lets it replace.
    """
    present = [path for path in inputs if path is not None and path.exists()]
    for path in paths:
        _check_place(path, present)
    objections = {path: why for path in paths if (why := _objection(path, writer))}
    if objections and not force:
        path, why = next(iter(objections.items()))
        raise ValueError(
            f"{path} {why}, so it may hold someone's work. Nothing was changed. Change --out, or "
            "pass --force to replace it."
        )
    foreign = {path: _identity(path) for path in objections}
    # A run that is killed leaves no receipt, rather than a stale one that would bar its rerun.
    for path in set(paths) - set(foreign):
        with contextlib.suppress(*_NO_RECEIPT):
            _receipt(path).unlink()
    try:
        yield list(foreign)
    finally:
        for path in paths:
            with contextlib.suppress(*_NO_RECEIPT):
                if _identity(path) != foreign.get(path):
                    _receipt(path).parent.mkdir(parents=True, exist_ok=True)
                    _receipt(path).write_text(f"1 {file_checksum(path)} {writer.command}")


def check_writable(folder: Path) -> None:
    """Fail before the work, not after it. It makes nothing, so a refusal leaves no empty folder."""
    check_direct(folder)
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ValueError(f"Cannot write in {folder}: {error.strerror}. Change --out.") from error


def _check_place(path: Path, inputs: list[Path]) -> None:
    real = Path(os.path.realpath(path))
    for place in filter(Path.exists, (real, *real.parents)):
        if clashes := [given for given in inputs if place.samefile(given)]:
            within = "" if place == real else f", the folder {clashes[0]}"
            raise ValueError(f"Writing {path} would overwrite an input{within}. Change --out.")
    if real.exists() and not real.is_file():
        kind = "a folder" if real.is_dir() else "a device or a pipe"
        raise ValueError(f"{path} is {kind}, where a file is to be written. Change --out.")
    check_direct(path)
    check_writable(real.parent)


def _objection(path: Path, writer: Writer) -> str | None:
    if not path.exists() or not path.stat().st_size:
        return None
    other = f"is not what `{writer.command}` writes, or has been edited"
    try:
        _, checksum, command = _receipt(path).read_text().split(" ", 2)
    except (*_NO_RECEIPT, ValueError):
        return None if writer.has_form(path) else other
    if command != writer.command:
        return other
    return None if checksum == file_checksum(path) else f"has changed since `{command}` wrote it"


def _identity(path: Path) -> tuple[int, int]:
    return path.stat().st_ino, path.stat().st_mtime_ns


def _receipt(path: Path) -> Path:
    """A file that holds the format's version, the checksum and the command."""
    name = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]
    return cache_folder("receipts") / f"{name}.receipt"
