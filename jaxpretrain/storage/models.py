"""Saved models: arrays and JSON in one safetensors file. Loading runs no code."""

import copy
import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from jaxpretrain.storage.files import PathLike
from jaxpretrain.storage.migrations.models import upgrade_model
from jaxpretrain.storage.packing import (
    FORMAT_VERSION,
    Arrays,
    MissingClassError,
    UnsavableError,
    checksum,
    pack,
    unpacker,
    write_packed,
)


def save_model(model: Any, path: PathLike) -> None:
    """Store anything fitted: a `TwoPhaseFit`, a `Solution`, an estimator or a `TableModel`.

    Your own classes within it are stored as their name and their fields. A class can set
    `stored_name`, to keep its files when it is renamed.

    >>> fit = jp.TwoPhase(jp.Raw(), jp.Linear()).fit(key, jnp.eye(2), jnp.eye(2), jnp.ones(2))
    >>> jp.io.save_model(fit, "ones.model")
    """
    if isinstance(model, str | Path):
        raise TypeError("save_model takes the model first, and then the path.")
    if hasattr(model, "get_params"):
        model = _with_savable_settings(model)
    arrays: Arrays = {}
    write_packed(path, pack(model, arrays), arrays)


def _with_savable_settings(estimator: Any) -> Any:
    """A fitted estimator, without those settings that only a new fit reads and no file can hold."""
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(estimator)
    estimator = copy.copy(estimator)
    for name, value in estimator.get_params(deep=False).items():
        if isinstance(value, np.random.RandomState):
            setattr(estimator, name, None)
        elif name.endswith(("solver", "learner")):
            try:
                pack(value, {})
            except UnsavableError as error:
                warnings.warn(f"{name} is saved as None; the fit is whole. {error}", stacklevel=3)
                setattr(estimator, name, None)
    return estimator


def load_model(path: PathLike, classes: Iterable[Any] = ()) -> Any:
    """Return what `save_model` or `jaxpretrain fit` stored.

    Args:
        classes: your own classes and functions that the model uses. Nothing is imported by name.

    >>> fit = jp.TwoPhase(jp.Raw(), jp.Linear()).fit(key, jnp.eye(2), jnp.eye(2), jnp.ones(2))
    >>> jp.io.save_model(fit, "ones.model")
    >>> round(jp.io.load_model("ones.model").predict(jnp.ones((1, 2))).item(), 3)
    2.0
    """
    if not Path(path).is_file():
        raise ValueError(f"There is no model file {path}.")
    damaged = (
        f"{path} is damaged, or is no jaxpretrain model. Check that the model is named first, "
        "before any table. If it is a pickle, convert it with jp.io.convert_pickle. Otherwise fit "
        "it again, or restore a copy."
    )
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = int(metadata["format_version"]) if metadata["format"] == "jaxpretrain" else 0
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise ValueError(damaged) from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade "
            "jaxpretrain."
        )
    if not version or metadata.get("sha256") != checksum(metadata.get("content", ""), arrays):
        raise ValueError(damaged)
    try:
        content = upgrade_model(json.loads(metadata["content"]), arrays, version)
        return unpacker(arrays, classes)(content)
    except MissingClassError:
        raise
    except (KeyError, ValueError, TypeError) as error:
        # The checksum held, so the file is whole.
        raise ValueError(
            f"{path} does not match the classes that it names: {error}. If one of yours has "
            "changed its fields, give the new ones defaults."
        ) from error
