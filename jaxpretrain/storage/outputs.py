"""Checks on a command's `--out`, made before the work: it must not replace an input."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from jaxpretrain.storage.files import check_direct


def check_output(out: Path, *inputs: Path | None) -> None:
    """Raise unless the file `out` can be written and is none of the `inputs`, by any name."""
    if Path(os.path.realpath(out)).is_dir():
        raise ValueError(f"--out {out} is a folder. Name a file.")
    _check_is_no_input(out, inputs)
    check_direct(out)
    check_writable(Path(os.path.realpath(out.parent)))


def check_output_folder(out: Path, names: Iterable[str], *inputs: Path | None) -> None:
    """Likewise for a folder, in which the command writes the files `names`."""
    for name in names:
        _check_is_no_input(out / name, inputs)
    check_writable(out)


def check_writable(folder: Path) -> None:
    """Fail before the work, not after it. It makes nothing, so a refusal leaves no empty folder."""
    check_direct(folder)
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ValueError(f"Cannot write in {folder}: {error.strerror}. Change --out.") from error


def _check_is_no_input(out: Path, inputs: Iterable[Path | None]) -> None:
    """An input that is a folder, such as a model's, protects every file that it already holds."""
    real = Path(os.path.realpath(out))
    present = [path for path in inputs if path is not None and path.exists()]
    if real.exists() and any(
        place.samefile(path) for path in present for place in (real, *real.parents)
    ):
        raise ValueError(f"Writing {out} would overwrite an input. Change --out.")
