"""The latest state of a long run, kept by orbax."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpretrain.core.struct import PyTree
from jaxpretrain.storage.files import PathLike, writing

FORMAT_VERSION = 1
# A checkpoint may hold more of these than a run asks for. Some hold an optimizer's memory of
# running statistics, which no optimizer moves.
_OPTIONAL = ("notes.", "memory.")


class Checkpoints:
    """A folder of numbered states. A state is whole or absent, and only arrays are stored."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).resolve()

    @contextlib.contextmanager
    def _manager(self) -> Iterator[Any]:
        import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        with ocp.CheckpointManager(
            self.folder, options=options, item_handlers=ocp.StandardCheckpointHandler()
        ) as manager:
            yield manager

    def save(self, step: int, state: PyTree, notes: PyTree = None) -> None:
        """`notes` are what the run has observed, such as its loss at each step."""
        import orbax.checkpoint as ocp

        arrays = named_arrays(state) | named_arrays({"notes": notes})
        arrays["format_version"] = np.asarray(FORMAT_VERSION)
        with writing(self.folder), self._manager() as manager:
            try:
                manager.save(step, args=ocp.args.StandardSave(arrays))
            except ValueError as error:  # how tensorstore reports a failed write
                raise OSError(str(error).split(" [")[0]) from error

    def latest(self, like: PyTree) -> PyTree:
        """The last state saved, in the structure of `like`; or None."""
        return (self.resume(like, None) or [None])[0]

    def resume(self, like: PyTree, notes: PyTree) -> tuple[PyTree, PyTree] | None:
        """The last state saved, and `notes` overwritten as far as the stored ones reach; or None.

        So a run can carry on with more steps than it began with, or begin to keep notes.
        """
        if (stored := self._read()) is None:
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
        return (
            jax.tree.unflatten(jax.tree.structure(like), state),
            jax.tree.unflatten(jax.tree.structure(notes), blanks.values()),
        )

    def _read(self) -> dict[str, np.ndarray] | None:
        import orbax.checkpoint as ocp

        with self._manager() as manager:
            if (step := manager.latest_step()) is None:
                return None
            try:
                listed = manager.item_metadata(step).items()
                like = {name: np.empty(entry.shape, entry.dtype) for name, entry in listed}
                stored = manager.restore(step, args=ocp.args.StandardRestore(like))
                version = stored.pop("format_version")
            except (ValueError, KeyError, OSError, AttributeError) as error:
                raise self._unfit() from error
        if version > FORMAT_VERSION:
            raise ValueError(f"The checkpoint in {self.folder} is newer. Upgrade jaxpretrain.")
        return stored

    def _unfit(self) -> ValueError:
        return ValueError(
            f"The checkpoint in {self.folder} is damaged, or is from another model. Use another "
            "folder, or delete this one to start again."
        )


def _in_c_order(leaf: PyTree) -> np.ndarray:
    """safetensors copies an array's memory as it lies, so a transposed one would be scrambled."""
    return np.asarray(leaf, order="C")


def named_arrays(tree: PyTree, convert: Callable[[PyTree], Any] = _in_c_order) -> dict[str, Any]:
    """Each leaf under its dotted path, in the order of the leaves."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): convert(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
