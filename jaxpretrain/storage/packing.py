"""Objects as JSON beside a dict of arrays, and back. A file can name only what it is allowed to."""

import dataclasses
import hashlib
import inspect
import json
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import safetensors.numpy

from jaxpretrain.storage import names
from jaxpretrain.storage.files import PathLike, atomic

FORMAT_VERSION = 4

Arrays = dict[str, np.ndarray]
Json = Any


class UnsavableError(TypeError):
    """Raised for what cannot be stored without its code."""


class MissingClassError(ValueError):
    """Raised when a file names a user's class that the caller did not hand over."""


def pack(value: Any, arrays: Arrays) -> Json:
    """`value` as JSON. Its arrays of numbers are added to `arrays`."""

    def each(items: Iterable[Any]) -> list[Json]:
        return [pack(item, arrays) for item in items]

    def fields(named: dict[str, Any]) -> Json:
        return dict(zip(named, each(named.values()), strict=True))

    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str | int | float | None):
        return value
    if hasattr(value, "__array__") and hasattr(value, "dtype") and not inspect.isclass(value):
        return _pack_array(np.asarray(value), arrays)
    if type(value) in (list, tuple):
        return each(value) if isinstance(value, list) else {"tuple": each(value)}
    if isinstance(value, dict):
        if all(isinstance(name, str) for name in value):
            return {"fields": fields(value)}
        return {"keys": each(value), "values": each(value.values())}
    if (known := names.name_of(value)) is not None:
        return {"ours": known}
    if inspect.isroutine(value) or inspect.isclass(value):
        return {"theirs": _users_name(value)}
    kind = pack(type(value), arrays)
    if hasattr(value, "get_params"):
        settings = value.get_params(deep=False)
        fitted = {name: item for name, item in vars(value).items() if is_fitted(name)}
        return {"kind": kind, "fields": fields(settings), "fitted": fields(fitted)}
    if hasattr(value, "_asdict"):
        return {"kind": kind, "fields": fields(value._asdict())}
    if dataclasses.is_dataclass(value):
        # A flax module's parent is its place in a running network, which a stored one lacks.
        given = [f.name for f in dataclasses.fields(value) if f.init]
        given = [name for name in given if name != "parent" or not hasattr(value, "apply")]
        return {"kind": kind, "fields": fields({name: getattr(value, name) for name in given})}
    if not hasattr(value, "__dict__") or callable(value):
        raise UnsavableError(f"{value!r} cannot be saved. Hold arrays, numbers, text or Structs.")
    return {"kind": kind, "attributes": fields(vars(value))}


def _pack_array(array: np.ndarray, arrays: Arrays) -> Json:
    if array.dtype.kind in "OU":
        return {"words": pack(array.tolist(), arrays), "objects": array.dtype == object}
    if array.dtype.kind in "mM":
        return {"times": _pack_array(array.astype(np.int64), arrays), "unit": array.dtype.name}
    arrays[name := str(len(arrays))] = np.array(array, order="C")
    return {"array": name}


def is_fitted(name: str) -> bool:
    return (name.endswith("_") or name.startswith("_")) and not name.startswith("__")


def _users_name(value: Any) -> str:
    name = vars(value).get("stored_name", value.__name__) if inspect.isclass(value) else None
    if name is None and "<" in value.__qualname__:
        raise UnsavableError(
            f"The function {value.__qualname__} cannot be saved: it has no name of its own. Define "
            "it at the top of a module, and hand it to load_model in classes=[...]."
        )
    return name or value.__name__


def write_packed(path: PathLike, content: Json, arrays: Arrays) -> None:
    """Write a model file: the arrays as safetensors, with the JSON in its metadata."""
    text = json.dumps(content)
    metadata = {
        "format": "jaxpretrain",
        "format_version": str(FORMAT_VERSION),
        "content": text,
        "sha256": checksum(text, arrays),
    }
    with atomic(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, metadata))


def checksum(text: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def unpacker(arrays: Arrays, classes: Iterable[Any] = ()) -> Callable[[Json], Any]:
    """The reverse of `pack`. `classes` are the user's own classes and functions."""
    theirs = {_users_name(kind): kind for kind in classes}

    def fields(packed: Json) -> dict[str, Any]:
        return {name: unpack(item) for name, item in dict(packed).items()}

    def build(kind: Any, value: Json) -> Any:
        if not inspect.isclass(kind):
            raise TypeError(f"{kind!r} is no class")
        if "attributes" in value:
            made, state = object.__new__(kind), fields(value["attributes"])
        else:
            made, state = kind(**fields(value["fields"])), fields(value.get("fitted", {}))
            state = {name: item for name, item in state.items() if is_fitted(name)}
        if state:
            vars(made).update(state)
        return made

    def unpack(value: Json) -> Any:
        match value:
            case list():
                return [unpack(item) for item in value]
            case {"array": name}:
                return arrays[name]
            case {"words": words, "objects": objects}:
                return np.array(unpack(words), object if objects else str)
            case {"times": times, "unit": str(unit)} if unit.startswith(("datetime", "timedelta")):
                return unpack(times).astype(unit)
            case {"tuple": items}:
                return tuple(unpack(items))
            case {"keys": keys, "values": values}:
                return dict(zip(unpack(keys), unpack(values), strict=True))
            case {"ours": name}:
                return names.resolve(name)
            case {"theirs": name} if name in theirs:
                return theirs[name]
            case {"theirs": name}:
                raise MissingClassError(
                    f"This model uses your own {name}, and loading never imports by name. Pass "
                    f"it: load_model(path, classes=[{name}])."
                )
            case {"kind": kind}:
                return build(unpack(kind), value)
            case dict():
                return fields(value["fields"])
        return value

    return unpack
