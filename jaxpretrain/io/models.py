"""Saved models: arrays and JSON in one safetensors file. Loading runs no code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from sklearn.utils.validation import check_is_fitted

from jaxpretrain.io.names import TYPES as _TYPES
from jaxpretrain.io.table_model import Estimator, TableModel
from jaxpretrain.sklearn import PretrainedClassifier, PretrainedRegressor
from jaxpretrain.storage.files import PathLike, atomic

FORMAT_VERSION = 1

_ESTIMATORS = {kind.__name__: kind for kind in (PretrainedClassifier, PretrainedRegressor)}
_FITTED = ("fit_", "classes_", "n_labeled_", "n_features_in_", "feature_names_in_")


def save_model(model: TableModel | Estimator, path: PathLike) -> None:
    """Store a `TableModel`, or a fitted `PretrainedClassifier` or `PretrainedRegressor`."""
    estimator = model.estimator if isinstance(model, TableModel) else model
    if type(estimator).__name__ not in _ESTIMATORS:
        raise TypeError(
            f"Only {' and '.join(_ESTIMATORS)} can be saved, not {type(model).__name__}."
        )
    check_is_fitted(estimator)
    settings = estimator.get_params(deep=False)
    if isinstance(settings["random_state"], np.random.RandomState):
        settings["random_state"] = None
    arrays: dict[str, np.ndarray] = {}
    content = {
        "estimator": type(estimator).__name__,
        "settings": _pack(settings, arrays),
        "fitted": _pack(
            {n: getattr(estimator, n) for n in _FITTED if hasattr(estimator, n)}, arrays
        ),
        "table": _pack([model.columns, model.target, model.classes], arrays)
        if isinstance(model, TableModel)
        else None,
    }
    text = json.dumps(content)
    metadata = {
        "format": "jaxpretrain",
        "format_version": str(FORMAT_VERSION),
        "content": text,
        "sha256": _digest(text, arrays),
    }
    with atomic(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, metadata))


def load_model(path: PathLike) -> TableModel | Estimator:
    """What `save_model` or `jaxpretrain fit` stored."""
    if not Path(path).is_file():
        raise ValueError(f"There is no model file {path}.")
    damaged = (
        f"{path} is damaged, or is no jaxpretrain model. Fit the model again, or restore a copy."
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
    if not version or metadata.get("sha256") != _digest(metadata.get("content", ""), arrays):
        raise ValueError(damaged)
    try:
        content = json.loads(metadata["content"])
        estimator: Any = _ESTIMATORS[content["estimator"]](**_unpack(content["settings"], arrays))
        fitted = _unpack(content["fitted"], arrays)
        vars(estimator).update({name: fitted[name] for name in _FITTED if name in fitted})
        return (
            TableModel(estimator, *_unpack(content["table"], arrays))
            if content["table"]
            else estimator
        )
    except (KeyError, ValueError, TypeError) as error:
        raise ValueError(damaged) from error


def _digest(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def _pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | float | None):
        return value
    if hasattr(value, "dtype"):
        if value.dtype.kind in "OU":
            return {"words": value.tolist(), "objects": value.dtype == object}
        arrays[name := str(len(arrays))] = np.array(value, order="C")
        return {"array": name}
    if isinstance(value, list):
        return [_pack(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"fields": {name: _pack(item, arrays) for name, item in value.items()}}
    if _TYPES.get(type(value).__name__) is not type(value):
        raise TypeError(
            f"A {type(value).__name__} cannot be saved: loading it would have to run your code."
        )
    fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
    return {"type": type(value).__name__, **_pack(fields, arrays)}


def _unpack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_unpack(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "words" in value:
        return np.array(value["words"], object if value["objects"] else str)
    fields = {name: _unpack(item, arrays) for name, item in dict(value["fields"]).items()}
    return _TYPES[value["type"]](**fields) if "type" in value else fields
