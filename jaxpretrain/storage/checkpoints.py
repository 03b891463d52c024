"""The latest state of a long run, kept by orbax."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxpretrain.storage.files import PathLike

FORMAT_VERSION = 1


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

    def save(self, step: int, state: Any) -> None:
        import orbax.checkpoint as ocp

        with self._manager() as manager:
            manager.save(step, args=ocp.args.StandardSave(_flat(state)))

    def latest(self, like: Any) -> Any:
        """The last state saved, in the structure of `like`; or None."""
        import orbax.checkpoint as ocp

        wanted = _flat(like)
        with self._manager() as manager:
            if (step := manager.latest_step()) is None:
                return None
            try:
                stored = manager.restore(step, args=ocp.args.StandardRestore(wanted))
                shapes = {name: np.shape(array) for name, array in stored.items()}
                if shapes != {name: array.shape for name, array in wanted.items()}:
                    raise ValueError("the shapes differ")
            except (ValueError, KeyError, OSError) as error:
                raise ValueError(
                    f"The checkpoint in {self.folder} is damaged, or is from another model. Use "
                    "another folder, or delete this one to start again."
                ) from error
        if stored.pop("format_version") > FORMAT_VERSION:
            raise ValueError(f"The checkpoint in {self.folder} is newer. Upgrade jaxpretrain.")
        leaves = [stored[name] for name in wanted if name in stored]
        return jax.tree.unflatten(jax.tree.structure(like), leaves)


def named_arrays(tree: Any, convert: Callable[[Any], Any] = np.asarray) -> dict[str, Any]:
    """Each leaf under its dotted path, in the order of the leaves."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): convert(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _flat(state: Any) -> dict[str, np.ndarray]:
    return {**named_arrays(state), "format_version": np.asarray(FORMAT_VERSION)}
