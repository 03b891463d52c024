"""A published model's files, from a local folder or from Hugging Face."""

import re
import sys
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from jaxpretrain.storage.files import PathLike

WEIGHTS = "model.safetensors"

INSTALL_HUB = f"Install it: `{sys.executable} -m pip install huggingface-hub tokenizers`."


def find(source: PathLike, name: str) -> Path | None:
    """The model's file of this name, downloaded if need be, or None if it has none."""
    if (path := Path(source)).is_file():
        return path if name == WEIGHTS else None
    if path.is_dir():
        return path / name if (path / name).is_file() else None
    if path.suffix == ".safetensors" or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(source)):
        raise ValueError(
            f"There is no file {source}, and it is no Hugging Face name (owner/model)."
        )
    try:
        import huggingface_hub
    except ImportError as error:
        raise ValueError(
            f"Downloading {source} needs the extra `hub`. {INSTALL_HUB} Or give the "
            "path of a local copy."
        ) from error
    # A file that was fetched before is used as it is, so a saved model keeps its weights.
    if (cached := huggingface_hub.try_to_load_from_cache(str(source), name)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(huggingface_hub.hf_hub_download(str(source), name))
    except Exception as error:  # the client's errors share no narrower base
        if type(error).__name__ in ("EntryNotFoundError", "RemoteEntryNotFoundError"):
            return None
        raise ValueError(
            f"Could not fetch {name} of {source} from Hugging Face ({type(error).__name__}). "
            "Check the name and the connection, or give a local copy."
        ) from error


def is_at_hand(source: PathLike) -> bool:
    """Whether the model can be loaded with no download."""
    if Path(source).exists():
        return True
    try:
        import huggingface_hub

        return isinstance(huggingface_hub.try_to_load_from_cache(str(source), WEIGHTS), str)
    except (ImportError, ValueError):
        return False


def require(source: PathLike, name: str) -> Path:
    if (path := find(source, name)) is None:
        raise ValueError(f"{source} has no {name}. Give a model that is published with one.")
    return path


def read_tensors(source: PathLike) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(require(source, WEIGHTS))
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{source} is not a safetensors file. Convert it: PyTorch's own files can run code."
        ) from error
