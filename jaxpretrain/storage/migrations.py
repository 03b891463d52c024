"""All that reads an earlier release's files: it rewrites their content into today's format.

In order: model files, pickles, sweep folders, checkpoints and label files. Nothing else in the
package knows an older format. tests/released holds examples, with the answers that they gave.
"""

import dataclasses
import functools
import pickle
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import Any

import jax
import numpy as np

from jaxpretrain.core.struct import Struct
from jaxpretrain.storage import names
from jaxpretrain.storage.files import PathLike
from jaxpretrain.storage.fingerprint import at_defaults, fingerprint, label, without_addresses
from jaxpretrain.storage.packing import FORMAT_VERSION, Arrays, Json, is_fitted, pack, write_packed

# Model files. A release could open an older model and save it again, so a file of version 2 may
# hold objects of any age. Each step therefore goes by the fields that it finds.

# For a stored name: each field's former name, and today's.
_RENAMED = {
    "ProcessParams": {"anchors": "inducing_points"},
    "Process": {"relevance": "ard", "left_out": "leave_one_out", "wild": "outliers"},
    "ProcessKernel": {"gaussian": "rbf", "sharpness": "inverse_squared_length", "relevance": "ard"},
    "ValueLikelihood": {
        "probe": "quantiles",
        "reach": "most_curvature",
        "bend": "curvature",
        "daring": "extrapolation",
        "spread": "deviation_factor",
        "stretch": "quantile_factors",
    },
    "ClassLikelihood": {
        "shares": "class_prior",
        "emphasis": "class_weight",
        "sharpness": "inverse_temperature",
        "doubt": "smoothing",
    },
    "ViewParams": {"ties": "log_dependence"},
}
_RENAMED["ProbitLikelihood"] = _RENAMED["ClassLikelihood"]
_RENAMED |= {
    name: {"marks_missing": "missing_indicator", "wild": "outliers", "rarity": "idf"}
    for name in names.PLACES
    if name.endswith("Column")
}


def upgrade_model(content: Json, arrays: Arrays, version: int) -> Json:
    """A model file's JSON in today's format. The arrays that it needs are added to `arrays`."""
    if version == 1:
        content = _from_version_1(content)
    return _upgraded(content, arrays) if version < FORMAT_VERSION else content


def stored_kind(content: Json, version: int) -> Json:
    """The class of what a model file holds, from its JSON alone."""
    return (_from_version_1(content) if version == 1 else content).get("kind")


def _from_version_1(content: Json) -> Json:
    """Version 1 held one estimator, and beside it any table's columns, target and classes."""
    estimator = _object(content["estimator"], **content["settings"]["fields"])
    estimator["fitted"] = content["fitted"]["fields"]
    if not content["table"]:
        return estimator
    table = dict(zip(("columns", "target", "classes"), content["table"], strict=True))
    return _object("TableModel", estimator=estimator, **table)


def _object(stored_name: str, /, **fields: Json) -> Json:
    return {"kind": {"ours": stored_name}, "fields": fields}


def _upgraded(node: Json, arrays: Arrays) -> Json:
    """Each object after those within it, so that a step finds its parts in today's format."""
    if isinstance(node, list):
        return [_upgraded(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    node = {
        key: {name: _upgraded(item, arrays) for name, item in dict(part).items()}
        if key in ("fields", "fitted", "attributes")
        else _upgraded(part, arrays)
        for key, part in node.items()
    }
    if "type" in node:  # version 1
        node["kind"] = {"ours": node.pop("type")}
    if "kind" not in node or "fields" not in node:
        return node
    name = dict(node["kind"]).get("ours", "")
    if {"chains", "steps", "anchors", "blocks"} <= node["fields"].keys():
        name = "GaussianProcess"  # or a user's subclass of it
    renamed = _RENAMED.get(name, {})
    node["fields"] = {renamed.get(field, field): item for field, item in node["fields"].items()}
    if name in _STEPS:
        _STEPS[name](node, arrays)
    return node


def _estimator(node: Json, arrays: Arrays) -> None:
    """The first release read numbers alone, and padded an `Ensemble`'s columns with zeros."""
    fitted = node["fitted"]
    if "fit_" not in fitted or "encoder_" in fitted:
        return
    fit, count = fitted["fit_"]["fields"], fitted["n_features_in_"]
    width, filler = count, None
    if fit["model"]["kind"] == {"ours": "Ensemble"}:
        mean = arrays[fit["pretraining"]["fields"]["params"]["fields"]["mean"]["array"]]
        width = len(mean)
        # The default learner took a column's mean for a cell that was missing only at prediction.
        if node["fields"]["model"] is None and not fit["model"]["fields"]["missing"]:
            parts = {
                "mean": mean[:count],
                "scale": np.ones(count),
                "loadings": np.zeros((count, 1)),
            }
            filler = _object("Filler", **pack(parts, arrays)["fields"])
    given = fitted["feature_names_in_"]["words"] if "feature_names_in_" in fitted else range(count)
    columns = [_object("NumberColumn", name=name) for name in given]
    encoder = _object("ColumnEncoder", columns=columns, filler=filler)
    fitted |= {"encoder_": encoder, "_width": width, "notes_": []}


def _table_model(node: Json, arrays: Arrays) -> None:
    """In the first release the table model made the indicators, and its estimator got a matrix."""
    fields = node["fields"]
    if not any(column["kind"] == {"ours": "Column"} for column in fields["columns"]):
        return
    old = [column["fields"] for column in fields["columns"]]
    fields["columns"] = [
        _object("CategoryColumn", **own)
        if own.get("categories")
        else _object("NumberColumn", name=own["name"])
        for own in old
    ]
    fitted = fields["estimator"]["fitted"]
    fitted["encoder_"]["fields"]["columns"] = fields["columns"]
    fitted["feature_names_in_"] = pack(np.array([own["name"] for own in old], object), arrays)
    fitted["n_features_in_"] = len(old)


def _gaussian_process(node: Json, arrays: Arrays) -> None:
    fields = node["fields"]
    anchors = fields.pop("anchors", None)
    fields["inducing_points"] = fields.get("inducing_points") or anchors


def _value_likelihood(node: Json, arrays: Arrays) -> None:
    """The second release took the warped labels' moments from their quantiles."""
    fields = node["fields"]
    quantiles, curvature = (arrays[fields[name]["array"]] for name in ("quantiles", "curvature"))
    widens = fields.get("moments") is not None
    added = {"widens_beyond_labels": np.full(curvature.shape, widens)}
    if not widens:
        c = curvature[..., None, None]
        warped = np.log1p(quantiles * np.expm1(c)) / c
        mean, deviation = warped.mean(axis=-2), np.sqrt(warped.var(axis=-2) + 1e-3)
        whole = np.stack([np.zeros_like(mean), np.ones_like(mean)], axis=-2)
        added |= {"moments": np.stack([mean, deviation], axis=-2), "limits": whole}
        # Only a fit reads these two.
        added |= {"bulk": whole, "threshold": np.full_like(curvature, np.inf)}
    fields |= pack(added, arrays)["fields"]


def _view_params(node: Json, arrays: Arrays) -> None:
    """The second release had 200 cluster features, and none for their strength."""
    fields = node["fields"]
    if fields.get("cluster_strength") is not None:
        strength = arrays[fields["cluster_strength"]["array"]][..., None]
    else:
        strength = arrays[fields["log_dependence"]["array"]][..., :0]
        eigenmap = fields["eigenmap"]["fields"]
        narrow = arrays[eigenmap["projection"]["array"]]
        padding = [(0, 0)] * (narrow.ndim - 1) + [(0, 200 - narrow.shape[-1])]
        eigenmap["projection"] = pack(np.pad(narrow, padding), arrays)
    fields["cluster_strength"] = pack(strength, arrays)


def _embedded(node: Json, arrays: Arrays) -> None:
    """The third release kept no recipe, and followed only an encoder's basic settings."""
    node["fields"].setdefault("basic", node["fields"].get("recipe") is None)


def _density(node: Json, arrays: Arrays) -> None:
    """Earlier releases did not keep what `summary` reads."""
    if node["fitted"]:
        node["fitted"].setdefault("_evidence", None)


_STEPS: dict[str, Callable[[Json, Arrays], object]] = {
    "PretrainedClassifier": _estimator,
    "PretrainedRegressor": _estimator,
    "TableModel": _table_model,
    "GaussianProcess": _gaussian_process,
    "ValueLikelihood": _value_likelihood,
    "ViewParams": _view_params,
    "EmbeddedColumn": _embedded,
    "FactorAnalysis": _density,
    "LatentClass": _density,
    "ProcessParams": lambda node, _: node["fields"].setdefault("hyperparameters", None),
    "TextColumn": lambda node, _: node["fields"].setdefault("by_characters", False),
}


# Pickles. They become the content of a model file of version 2, which is then upgraded.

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
        return _object(value.name, **dict(zip(order, each(value.arguments), strict=False)))
    state = dict(value.state or {})
    if hasattr(kind, "get_params"):
        state.pop("_sklearn_version", None)
        node = _object(value.name) | {"fitted": {}}
        for name, item in state.items():
            node["fitted" if is_fitted(name) else "fields"][name] = _packed(item, arrays)
        return node
    fields = {
        name: _packed(item, arrays)
        for name, item in state.items()
        if not (name.startswith("_") or (name == "scope" and hasattr(kind, "apply")))
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }
    return _object(value.name, **fields)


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


# Sweep folders. Version 1 listed every setting, and version 2 those that differ from the defaults.
# `parts` are the problem, the learners and `vary` that are to carry on: they supply the defaults.

# The fields that version 1 listed only when they were set. One that is added later belongs here.
_LATE_FIELDS = {
    "Blend": "only blocks",
    "ColumnViews": "vectors",
    "GaussianProcess": "prior",
    "Optax": "history validation stop_after callback every",
    "Training": "history validation stop_after callback every differentiable",
    "Problem": "solver level tails outliers outlier_size shift fit_rank fit_components",
}


def upgrade_sweep_settings(
    stored: dict[str, Any], version: int, parts: dict[str, Any], has_fingerprint: bool
) -> dict[str, Any]:
    """With today's label in place of each repr that describes the object at its place in `parts`.

    A fingerprint sees all that a repr does, so where the folder has one, that is left to decide.
    """
    if version > 1:
        return stored

    def relabeled(old: Any, value: Any) -> Any:
        if not isinstance(old, str) or isinstance(value, str | int | float | None):
            return old
        spelt = old.replace(", anchors=", ", inducing_points=")
        return label(value) if has_fingerprint or re.fullmatch(_repr_pattern(value), spelt) else old

    fixed, grid, learners = (dict(stored.get(key, {})) for key in ("fixed", "grid", "learners"))
    for name, old in fixed.items():
        fixed[name] = relabeled(old, getattr(parts["problem"], name, None))
    for name, old in learners.items():
        learners[name] = relabeled(old, parts["learners"].get(name))
    for name, values in parts["vary"].items():
        if len(grid.get(name, ())) == len(values):
            grid[name] = list(map(relabeled, grid[name], values))
    return stored | {"fixed": fixed, "grid": grid, "learners": learners}


def _repr_pattern(value: Any) -> str:
    """Matches the repr of `value` in any release: a field at its default may not have existed."""
    pattern = re.escape(without_addresses(value))
    if isinstance(value, Struct):
        optional, fields = at_defaults(value), ""
        for name in (field.name for field in dataclasses.fields(value)):  # type: ignore[arg-type]
            fields += f"(?:{name}={_repr_pattern(getattr(value, name))}(?:, )?)"
            fields += "?" if name in optional else ""
        return rf"(?:{pattern}|{re.escape(type(value).__qualname__)}\({fields}\))"
    for part in jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, Struct)):
        if isinstance(part, Struct):
            pattern = pattern.replace(re.escape(without_addresses(part)), _repr_pattern(part))
    return pattern


def upgrade_sweep_fingerprint(details: dict[str, Any], parts: dict[str, Any]) -> dict[str, str]:
    """The fingerprint in details.json, less the entries that only repeat a default."""
    stored = dict(details.get("fingerprint", {}))
    if details["format_version"] > 1:
        return stored
    for path in [path.removesuffix("anchors") for path in stored if path.endswith(".anchors")]:
        if f"{path}chains" in stored:  # a GaussianProcess
            stored.setdefault(f"{path}inducing_points", stored.pop(f"{path}anchors"))
    listed, wanted = fingerprint(parts, omit=_unlisted), fingerprint(parts, omit=at_defaults)
    # Hundreds of entries are stored as one digest, which can only be matched whole.
    if stored == listed:
        return wanted
    defaults = listed.items() - wanted.items()
    return dict(entry for entry in stored.items() if entry not in defaults)


def _unlisted(value: object) -> set[str]:
    """The defaults that version 1 left out already."""
    fields = " ".join(_LATE_FIELDS.get(kind.__name__, "") for kind in type(value).__mro__)
    return at_defaults(value) & set(fields.split())


def upgrade_sweep_chunk(arrays: Arrays) -> Arrays:
    """The first release had no metrics."""
    return {"metrics": np.zeros((*arrays["risks"].shape, 0))} | arrays


# Checkpoints. Version 1 is orbax's FOLDER/STEP, and has no record of its run.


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


# Label files. Version 1 is a file of today's without the columns `draw` and `row key`.


def upgrade_label_columns(
    columns: Sequence[str], of_table: Sequence[str], has_keys: bool
) -> list[str]:
    """Today's names for a file's columns. In version 1, `draw` and `row key` were the table's."""
    in_file = {name.casefold() for name in columns}
    copied = {"draw", "row key"} & {name.casefold() for name in of_table}
    copied = {name for name in copied if not has_keys and f"{name} (as given)" not in in_file}
    return [f"{name} (as given)" if name.casefold() in copied else name for name in columns]
