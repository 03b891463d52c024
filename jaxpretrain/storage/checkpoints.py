"""The latest state of a long run, with a record of which run it is."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jaxpretrain.core.struct import PyTree
from jaxpretrain.storage.files import PathLike, atomic
from jaxpretrain.storage.folders import digest
from jaxpretrain.storage.migrations.checkpoints import orbax_checkpoints, read_orbax_checkpoint

FORMAT_VERSION = 2
# A checkpoint may hold more of these than a run asks for. Some hold an optimizer's memory of
# running statistics, which no optimizer moves.
_OPTIONAL = ("notes.", "memory.")

Run = dict[str, Any]


class Checkpoint(NamedTuple):
    """A state, what its run had observed, and the run's record, or None if it kept none."""

    state: PyTree
    notes: PyTree
    run: Run | None


class Checkpoints:
    """A folder with one state, which is whole or absent. Only arrays and JSON are stored."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).resolve()
        self._path = self.folder / "checkpoint.safetensors"

    def save(self, state: PyTree, notes: PyTree, run: Run) -> None:
        """`notes` are what the run has observed, such as its loss at each step."""
        arrays = named_arrays(state, _storable) | named_arrays({"notes": notes}, _storable)
        metadata = {"format_version": str(FORMAT_VERSION), "run": json.dumps(run)}
        metadata["checksum"] = digest(arrays)
        with atomic(self._path) as partial:
            partial.write_bytes(safetensors.numpy.save(arrays, metadata))
        for folder in orbax_checkpoints(self.folder):
            shutil.rmtree(folder)
        for left_by_a_kill in self.folder.glob(".*.partial.safetensors"):
            left_by_a_kill.unlink(missing_ok=True)

    def resume(
        self, like: PyTree, notes: PyTree, check: Callable[[Run], None] = lambda _: None
    ) -> Checkpoint | None:
        """The last state saved, and `notes` overwritten as far as the stored ones reach; or None.

        So a run can carry on with more steps than it began with, or begin to keep notes. `check`
        may refuse the run's record, which says more than a mismatch of shapes can.
        """
        if self._path.exists():
            stored, run = self._read()
            check(run)
        elif older := orbax_checkpoints(self.folder):
            # A damaged one gives no arrays, and is refused below.
            stored, run = read_orbax_checkpoint(older[-1]), None
        else:
            return None
        wanted = named_arrays(like)
        kept = {name for name in stored if name in wanted or not name.startswith(_OPTIONAL)}
        if {name: stored[name].shape for name in kept} != named_arrays(like, np.shape):
            raise self._unfit()
        blanks = named_arrays({"notes": notes}, np.array)
        for name in blanks.keys() & stored.keys():
            shared = tuple(map(slice, map(min, blanks[name].shape, stored[name].shape)))
            blanks[name][shared] = stored[name][shared]
        state = [stored[name].astype(array.dtype, copy=False) for name, array in wanted.items()]
        return Checkpoint(
            jax.tree.unflatten(jax.tree.structure(like), state),
            jax.tree.unflatten(jax.tree.structure(notes), blanks.values()),
            run,
        )

    def _read(self) -> tuple[dict[str, np.ndarray], Run]:
        try:
            with safetensors.safe_open(self._path, "numpy") as file:
                metadata = file.metadata() or {}
                stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            version, run = int(metadata["format_version"]), json.loads(metadata.get("run", "{}"))
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise self._unfit() from error
        if version > FORMAT_VERSION:
            raise ValueError(f"The checkpoint in {self.folder} is newer. Upgrade jaxpretrain.")
        if metadata.get("checksum") != digest(stored):
            raise self._unfit()
        return stored, run

    def _unfit(self) -> ValueError:
        return ValueError(
            f"The checkpoint in {self.folder} is damaged, or is from another model. Use another "
            "folder, or delete this one to start again."
        )


def _in_c_order(leaf: PyTree) -> np.ndarray:
    """safetensors copies an array's memory as it lies, so a transposed one would be scrambled."""
    return np.asarray(leaf, order="C")


def _storable(leaf: PyTree) -> np.ndarray:
    """NumPy has no bfloat16 of its own to read one back into. float32 holds it exactly."""
    array = _in_c_order(leaf)
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def named_arrays(tree: PyTree, convert: Callable[[PyTree], Any] = _in_c_order) -> dict[str, Any]:
    """Each leaf under its dotted path, in the order of the leaves."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): convert(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
