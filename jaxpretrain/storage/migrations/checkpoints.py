"""Checkpoints of version 1, which is orbax's FOLDER/STEP and has no record of its run."""

from pathlib import Path

import numpy as np

from jaxpretrain.storage.packing import Arrays


def orbax_checkpoints(folder: Path) -> list[Path]:
    """The checkpoints of version 1 in `folder`, the latest last."""
    found = (path.parent for path in folder.glob("*/_CHECKPOINT_METADATA"))
    return sorted((path for path in found if path.name.isdigit()), key=lambda path: int(path.name))


def read_orbax_checkpoint(path: Path) -> Arrays:
    """Its arrays, under today's names; or none, if it is damaged."""
    import orbax.checkpoint as ocp

    try:
        with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as reader:
            listed = reader.metadata(path / "default").item_metadata.items()
            like = {name: np.empty(entry.shape, entry.dtype) for name, entry in listed}
            stored = reader.restore(path / "default", args=ocp.args.StandardRestore(like))
        del stored["format_version"]
    except (ValueError, KeyError, OSError, AttributeError):
        return {}
    return stored
