"""Rows and their weights on the host: checked, joined, padded, and copied to disk."""

import contextlib
import tempfile
from collections.abc import Iterable
from typing import Any, BinaryIO

import jax
import numpy as np
from jaxtyping import Shaped

from jaxpretrain.core.struct import PyTree

Weight = Shaped[np.ndarray, " n"]
Piece = tuple[PyTree, Shaped[np.ndarray, " size"]]


def padded_size(rows: int, least: int = 64) -> int:
    """The next power of two. Data of similar size, such as folds, then shares one compilation."""
    return max(least, 1 << (rows - 1).bit_length())


def pad(rows: PyTree, weight: Weight, size: int) -> Piece:
    """Fill up to `size` with copies of the first row that weigh nothing."""
    extra = size - len(weight)
    if not extra:
        return rows, weight
    filled = jax.tree.map(lambda part: np.concatenate([part, part[:1].repeat(extra, 0)]), rows)
    return filled, np.pad(weight, (0, extra))


def join(pieces: list[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


def check_weights(weight: Any, rows: int) -> Weight:
    weight = np.asarray(1.0 if weight is None else weight)
    if weight.shape not in ((), (rows,)) or weight.dtype.kind not in "biuf":
        raise ValueError(f"The weights must be numbers of shape ({rows},), not {weight.shape}.")
    if not (weight.min() >= 0 and np.isfinite(weight.max())):
        raise ValueError("The weights must be finite and not negative.")
    return np.broadcast_to(weight, (rows,))


def spool(pieces: Iterable[Piece]) -> Piece:
    """The pieces, at least one, end to end, as memory maps of temporary files."""
    files: list[Any] = []
    count = 0
    with contextlib.ExitStack() as stack:
        for rows, weight in pieces:
            parts, structure = jax.tree.flatten((rows, np.asarray(weight, float)))
            if not files:
                files = [stack.enter_context(tempfile.TemporaryFile()) for _ in parts]
                forms = [(part.dtype, part.shape[1:]) for part in parts]
            for file, part, (dtype, _) in zip(files, parts, forms, strict=True):
                if not np.can_cast(part.dtype, dtype, "same_kind" if dtype.kind == "f" else "safe"):
                    raise ValueError(
                        f"A batch holds {part.dtype}, after batches of {dtype}. Give all one type."
                    )
                _write(file, np.ascontiguousarray(part, dtype))
            count += len(weight)
        maps = [
            np.memmap(file, dtype, "r+", shape=(count, *shape))
            for file, (dtype, shape) in zip(files, forms, strict=True)
        ]
    return jax.tree.unflatten(structure, maps)


def _write(file: BinaryIO, part: np.ndarray) -> None:
    try:
        file.write(part.data)
        file.flush()
    except OSError as error:
        raise OSError(
            f"Cannot copy the batches to {tempfile.gettempdir()}: {error.strerror}. Make room "
            "there, or set TMPDIR."
        ) from error
