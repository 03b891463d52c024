"""A folder that belongs to one run, so that work of another is never mixed in or overwritten."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpretrain.core.struct import PyTree

_MOST_DIFFERENCES = 5


def digest(tree: PyTree) -> str:
    """A short fingerprint of the numbers in a pytree."""
    total = hashlib.sha256()
    for array in jax.tree.leaves(tree):
        total.update(np.asarray(array).tobytes())
    return total.hexdigest()[:16]


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON file of ours, whose format_version is at most `newest`."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or was not written by jaxpretrain.") from error
    if version > newest:
        raise ValueError(
            f"{path} has format version {version}, newer than {newest}. Upgrade jaxpretrain."
        )
    return content


def check_same(folder: Path, stored: object, settings: dict[str, Any]) -> None:
    wanted = json.loads(json.dumps(settings), parse_constant=lambda _: None)
    if differences := list(_differences("", stored, wanted))[:_MOST_DIFFERENCES]:
        raise another_run(folder, "; ".join(differences))


def another_run(folder: Path, difference: str) -> ValueError:
    return ValueError(
        f"{folder} holds a run with other settings: {difference}. Nothing was changed. Repeat "
        "those settings, or choose another folder."
    )


def _differences(name: str, stored: object, wanted: object) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for key in {**stored, **wanted}:
            yield from _differences(key, stored.get(key), wanted.get(key))
    elif stored != wanted:
        yield f"{name} was {json.dumps(stored)} and is now {json.dumps(wanted)}"
