"""Writing files so that a reader sees the old one or the whole new one."""

import contextlib
import errno
import hashlib
import json
import math
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]

# Without a byte-order mark, Excel on Windows reads UTF-8 as the local code page.
FOR_EXCEL = "utf-8-sig"


def cache_folder(purpose: str) -> Path:
    if given := os.environ.get("JAXPRETRAIN_CACHE"):
        return Path(given)
    import platformdirs

    return platformdirs.user_cache_path(f"jaxpretrain-{purpose}")


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Name `path` in an error from the block: that of a full disk names no file."""
    try:
        yield
    except OSError as error:
        # NumPy reports a short write with no number.
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, None)
        remedy = "Make room on its disk, or choose" if full else "Choose"
        cause = error.strerror or error
        named = type(error)(f"Cannot write {path}: {cause}. {remedy} another place.")
        named.errno = error.errno
        raise named from error


def check_direct(path: Path) -> None:
    """Refuse a path such as `nope/../t.csv`, if t.csv exists and the folder `nope` does not.

    Until `nope` is made the path seems free, so it would pass every check against overwriting.
    """
    if not path.exists() and ".." in path.parts and (real := Path(os.path.realpath(path))).exists():
        raise ValueError(
            f"{path} leads through a folder that does not exist to {real}, which does. If you "
            "mean that, name it directly."
        )


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block finishes.

    A file that is replaced keeps its permissions, and a link to it stays a link.
    """
    check_direct(path := Path(path))
    real = Path(os.path.realpath(path))
    partial = real.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if old := real.exists() and real.stat():
                partial.touch(0o600)  # a private file's content is never open to others
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            if old:
                with contextlib.suppress(AttributeError, PermissionError):  # Windows has no chown
                    os.chown(partial, -1, old.st_gid)
                partial.chmod(stat.S_IMODE(old.st_mode))
            partial.replace(real)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_figure(path: PathLike, figure: "Figure") -> None:
    with atomic(path) as partial:
        figure.savefig(partial)


def write_json(path: PathLike, content: object) -> None:
    """NaN and infinity, which JSON lacks, become null."""
    write_text(path, json.dumps(_finite(content), indent=2, ensure_ascii=False) + "\n")


def write_csv(path: PathLike, table: "pd.DataFrame", encoding: str = "utf-8") -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    write_csv_batches(path, [table], encoding)


def write_csv_batches(path: PathLike, batches: Iterable["pd.DataFrame"], encoding: str) -> int:
    """Likewise for a table that comes in parts. Returns the number of rows."""
    rows = 0
    with atomic(path) as partial, partial.open("w", encoding=encoding, newline="") as file:
        for index, table in enumerate(batches):
            text = table.select_dtypes(exclude="number").columns
            table = table.assign(**{name: table[name].map(_defuse) for name in text})
            table.rename(columns=_defuse).to_csv(file, header=not index, index=False)
            rows += len(table)
    return rows


def _defuse(value: object) -> object:
    if not (isinstance(value, str) and len(value) > 1 and value.lstrip()[:1] in tuple("=+-@")):
        return value
    try:
        float(value)
    except ValueError:
        return "'" + value
    return value


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
