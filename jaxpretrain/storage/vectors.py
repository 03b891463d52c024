"""Embedding vectors, kept between runs in a database of bounded size."""

import contextlib
import hashlib
import sqlite3
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxpretrain.storage.files import cache_folder

MOST_BYTES = 2**30
_KEYS_A_QUERY, _CHECKSUM_BYTES = 900, 8


def read_vectors(keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
    """Those that are stored and whole. They then count as recently used."""
    found: dict[bytes, np.ndarray] = {}
    with _database() as database:
        for start in range(0, len(keys) if database else 0, _KEYS_A_QUERY):
            part = keys[start : start + _KEYS_A_QUERY]
            query = f"SELECT key, vector FROM vectors WHERE key IN ({','.join('?' * len(part))})"
            for key, stored in database.execute(query, part):  # type: ignore[union-attr]
                if isinstance(stored, bytes) and stored == _sealed(key, stored[:-_CHECKSUM_BYTES]):
                    found[key] = np.frombuffer(stored[:-_CHECKSUM_BYTES], "<f4")
        if database:
            stamps = ((time.time(), key) for key in found)
            database.executemany("UPDATE vectors SET used = ? WHERE key = ?", stamps)
    return found


def write_vectors(vectors: Mapping[bytes, np.ndarray]) -> None:
    """Store them. Past `MOST_BYTES`, the least recently used quarter of all vectors is dropped."""
    with _database() as database:
        if database is None:
            return
        rows = (
            (key, time.time(), _sealed(key, v.astype("<f4").tobytes()))
            for key, v in vectors.items()
        )
        database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
        size = """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        oldest = (
            "SELECT key FROM vectors ORDER BY used LIMIT 1 + (SELECT count(*) FROM vectors) / 4"
        )
        while database.execute(size).fetchone()[0] > MOST_BYTES:
            if not database.execute(f"DELETE FROM vectors WHERE key IN ({oldest})").rowcount:
                break


def _sealed(key: bytes, vector: bytes) -> bytes:
    """SQLite does not notice a changed byte within a value."""
    return vector + hashlib.sha256(key + vector).digest()[:_CHECKSUM_BYTES]


@contextlib.contextmanager
def _database() -> Iterator[sqlite3.Connection | None]:
    """One transaction. A cache that fails costs only time, so that is a warning."""
    # The format's version is in the name.
    path, opened = cache_folder("vectors") / "vectors-2.sqlite", False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, timeout=30)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key PRIMARY KEY, used, vector)")
            opened = True
            yield database
    except (OSError, sqlite3.Error) as error:
        message = f"Cannot keep vectors in {path}: {error}. Delete it, or set JAXPRETRAIN_CACHE."
        warnings.warn(message, stacklevel=1)
        if not opened:
            yield None
