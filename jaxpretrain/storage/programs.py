"""Compiled programs, kept between runs in a folder of bounded size."""

import contextlib
import os
import warnings
from pathlib import Path

import filelock
import jax

MOST_BYTES = 2**28


def keep_programs_in(folder: Path) -> None:
    """Make `folder` JAX's compilation cache, which drops the programs least recently used."""
    # If the cache fails JAX compiles as usual, and its warnings would bury the command's own error.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
        jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
    if jax.config.jax_compilation_cache_max_size > 0:  # type: ignore[attr-defined]
        _drop_unfinished(folder)


def _drop_unfinished(folder: Path) -> None:
    """JAX writes an entry in place and then stamps it, so one with no stamp may be cut short.

    It would never be written again, and in jax 0.10 it stops every later entry from being kept.
    """
    with contextlib.suppress(OSError), filelock.FileLock(folder / ".lockfile", timeout=1):
        stamped = {path.name.removesuffix("-atime") for path in folder.glob("*-atime")}
        for entry in folder.glob("*-cache"):
            if entry.name.removesuffix("-cache") not in stamped:
                entry.unlink()
