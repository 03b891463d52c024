"""Pickles of earlier releases. Each becomes a model file of version 2, which is then upgraded."""

import functools
import pickle
import re
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from jaxpretrain.storage import names
from jaxpretrain.storage.files import PathLike
from jaxpretrain.storage.migrations.models import object_node, upgrade_model
from jaxpretrain.storage.packing import Arrays, Json, is_fitted, pack, write_packed

# From a class's package and name to its stored name. Modules have moved, so theirs do not count.
_ALLOWED = {
    (re.split("[.:]", place)[0], place.partition(":")[2]): name
    for name, place in names.PLACES.items()
} | {
    ("jaxpretrain", "Classes"): "ClassLikelihood",
    ("jaxpretrain", "Values"): "ValueLikelihood",
    ("jaxpretrain", "Column"): "Column",
    ("jaxpretrain", "Linear"): "Linear",
    # Classes that share a name are told apart by their modules, which have not moved.
    ("jaxpretrain.encoders.dense", "Linear"): "LinearEncoder",
    ("jaxpretrain.models.factor.incomplete", "Statistics"): "FactorStatistics",
    ("jaxpretrain.models.mixture.statistics", "Statistics"): "MixtureStatistics",
    ("jaxpretrain.models.factor_mixture.statistics", "Statistics"): "FactorMixtureStatistics",
    ("jaxpretrain.models.mixed.statistics", "Statistics"): "MixedStatistics",
    # What `_plain_value` reads.
    **{("numpy", name): name for name in ("_reconstruct", "_frombuffer", "scalar", "dtype")},
    ("numpy", "ndarray"): "ndarray",
    ("jax", "_reconstruct_array"): "_reconstruct_array",
    ("pathlib", "PosixPath"): "path",
    ("pathlib", "WindowsPath"): "path",
}
# Random states and flax's bookkeeping, which a model file does not keep either.
_LEFT_OUT = ("numpy.random.", "flax.linen.module", "flax.ids")
_MALFORMED = EOFError, ValueError, TypeError, LookupError, AttributeError, RecursionError


def convert_pickle(source: PathLike, destination: PathLike) -> None:
    """Turn a pickle from an earlier release into a model file, which `load_model` opens.

    It may hold what `save_model` takes, or a list or a dict of such, made of jaxpretrain's own
    classes. Nothing that the pickle names is called.

    Raises:
        ValueError: if it names anything else, or is damaged.

    >>> import pathlib, pickle
    >>> _ = pathlib.Path("old.pkl").write_bytes(pickle.dumps({"weights": np.ones(2)}))
    >>> jp.io.convert_pickle("old.pkl", "new.model")
    >>> jp.io.load_model("new.model")["weights"].tolist()
    [1.0, 1.0]
    """
    if Path(destination).exists() and Path(destination).samefile(source):
        raise ValueError(f"{destination} is the pickle itself. Choose another destination.")
    arrays: Arrays = {}
    with Path(source).open("rb") as file:
        try:
            content = upgrade_model(_packed(_Unpickler(file).load(), arrays), arrays, 2)
        except (pickle.UnpicklingError, *_MALFORMED) as error:
            raise ValueError(
                f"{source} cannot be converted: {error}. Open it with the release that wrote it, "
                "and store it with jp.io.save_model."
            ) from error
    write_packed(destination, content, arrays)


class _StandIn:
    """Takes the place of a class or a function, and only records what it is given."""

    name: str | None
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> "_StandIn":
        self = super().__new__(cls)
        self.arguments = arguments
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_StandIn]:
        known = _ALLOWED.get((module, name)) or _ALLOWED.get((module.partition(".")[0], name))
        if known is None and not module.startswith(_LEFT_OUT):
            raise pickle.UnpicklingError(f"a model file cannot hold {module}.{name}")
        return type("StandIn", (_StandIn,), {"name": known})


def _packed(value: Any, arrays: Arrays) -> Json:
    """As `pack` would give for the objects that the stand-ins stand for."""

    def each(items: Any) -> list[Json]:
        return [_packed(item, arrays) for item in items]

    if isinstance(value, list | tuple):
        return each(value) if isinstance(value, list) else {"tuple": each(value)}
    if isinstance(value, dict):
        return {"keys": each(value), "values": each(value.values())}
    if isinstance(value, type) and issubclass(value, _StandIn):
        return {"ours": value.name}
    if not isinstance(value, _StandIn) or value.name not in (*names.PLACES, "Column"):
        return pack(_plain_value(value), arrays)
    kind = None if value.name == "Column" else names.resolve(value.name)
    if value.arguments:
        # A named tuple. Fields have only ever been added at the end.
        order = kind._fields if kind else ("name", "categories")
        return object_node(value.name, **dict(zip(order, each(value.arguments), strict=False)))
    state = dict(value.state or {})
    if hasattr(kind, "get_params"):
        state.pop("_sklearn_version", None)
        node = object_node(value.name) | {"fitted": {}}
        for name, item in state.items():
            node["fitted" if is_fitted(name) else "fields"][name] = _packed(item, arrays)
        return node
    fields = {
        name: _packed(item, arrays)
        for name, item in state.items()
        if not (name.startswith("_") or (name == "scope" and hasattr(kind, "apply")))
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }
    return object_node(value.name, **fields)


def _plain_value(value: Any) -> Any:
    """An array, a scalar or a path, from the arguments and the state that its pickle holds."""
    if not isinstance(value, _StandIn):
        return value
    match value.name, value.arguments, value.state:
        case None, _, _:
            return None
        case "path", parts, _:
            return PurePath(*parts)
        case "scalar", (dtype, data), _:
            return _array(data, dtype, (), False)[()]
        case "_frombuffer", (data, dtype, shape, order), _:
            return _array(data, dtype, shape, order == "F")
        case "_reconstruct", _, (_, shape, dtype, fortran, data):
            return _array(data, dtype, shape, fortran)
        case "_reconstruct_array", (_, _, (_, shape, dtype, fortran, data), _), _:
            return _array(data, dtype, shape, fortran)
    raise ValueError(f"a model file cannot hold this {value.name}")


def _array(data: Any, dtype: _StandIn, shape: tuple[int, ...], fortran: bool) -> np.ndarray:
    kind = np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1])
    if kind.kind == "O":
        return np.fromiter(map(_plain_value, data), object).reshape(shape)
    if kind.kind not in "biufU":
        raise ValueError(f"it holds an array of {kind}")
    return np.frombuffer(data, kind).reshape(shape, order="F" if fortran else "C")
