"""A published model's files, from a folder, or from Hugging Face as owner/model[@revision]."""

import json
import re
import sys
from pathlib import Path
from typing import Any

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
    if path.suffix == ".safetensors" or not re.fullmatch(
        r"\w[\w.-]*/[\w.-]+(@[\w.-]+)?", str(source)
    ):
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
    if (cached := huggingface_hub.try_to_load_from_cache(**_address(source, name))) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(huggingface_hub.hf_hub_download(**_address(source, name)))
    except Exception as error:  # the client's errors share no narrower base
        # A mirror answers 404 without the hub's error code, so the client cannot name the cause.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        absent = type(error).__name__ in ("EntryNotFoundError", "RemoteEntryNotFoundError")
        if absent or (status == 404 and name not in (WEIGHTS, "config.json")):
            return None
        raise ValueError(
            f"Could not fetch {name} of {source} from Hugging Face ({type(error).__name__}). "
            "Check the name and the connection, or give a local copy."
        ) from error


def _address(source: PathLike, name: str) -> dict[str, Any]:
    model, _, revision = str(source).partition("@")
    return {"repo_id": model, "filename": name, "revision": revision or None}


def revision_of(source: PathLike) -> str | None:
    """The commit on Hugging Face that the weights came from, or None for a local model."""
    return None if Path(source).exists() else require(source, WEIGHTS).parent.name


def is_at_hand(source: PathLike) -> bool:
    """Whether the model can be loaded with no download."""
    if Path(source).exists():
        return True
    try:
        import huggingface_hub

        return isinstance(huggingface_hub.try_to_load_from_cache(**_address(source, WEIGHTS)), str)
    except (ImportError, ValueError):
        return False


def folder_of(source: PathLike) -> Path | None:
    """The folder or the file that holds the model on this machine, if there is one."""
    if Path(source).exists():
        return Path(source)
    return require(source, WEIGHTS).parents[2] if is_at_hand(source) else None


def require(source: PathLike, name: str) -> Path:
    if (path := find(source, name)) is None:
        raise ValueError(f"{source} has no {name}. Give a model that is published with one.")
    return path


def read_json(source: PathLike, name: str) -> Any:
    """One of a model's settings files. It is empty if the model has no such file."""
    if (path := find(source, name)) is None:
        return {}
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{name} of {source} is not JSON. Fetch the model again.") from error


def require_settings(source: PathLike, given: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Refuse by name a setting that is given another value. None wants it absent or empty."""
    for name, value in wanted.items():
        if (found := given.get(name)) is not None and found != value and (found or value):
            supported = (
                "which is not supported" if value is None else f"and only {value!r} is supported"
            )
            raise ValueError(
                f"{source} has {name} {found!r}, {supported}. Use a plain BERT or ResNet, such as "
                "sentence-transformers/all-MiniLM-L6-v2 or timm/resnet18.a1_in1k, or pass a "
                "function as embed=."
            )


def read_tensors(source: PathLike) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(require(source, WEIGHTS))
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{source} is not a safetensors file. Convert it: PyTorch's own files can run code."
        ) from error
