"""Model files of earlier releases.

A release could open an older model and save it again, so a file of version 2 may hold objects of
any age. Each step therefore goes by the fields that it finds.
"""

from collections.abc import Callable

import numpy as np

from jaxpretrain.storage import names
from jaxpretrain.storage.packing import Arrays, Json, pack

# Changes one object's JSON in place.
Step = Callable[[Json, Arrays], object]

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
    for last, step in ((2, _from_version_2), (3, _from_version_3)):
        if version <= last:
            content = _upgraded(content, arrays, step)
    return content


def stored_kind(content: Json, version: int) -> Json:
    """The class of what a model file holds, from its JSON alone."""
    return (_from_version_1(content) if version == 1 else content).get("kind")


def _from_version_1(content: Json) -> Json:
    """Version 1 held one estimator, and beside it any table's columns, target and classes."""
    estimator = object_node(content["estimator"], **content["settings"]["fields"])
    estimator["fitted"] = content["fitted"]["fields"]
    if not content["table"]:
        return estimator
    table = dict(zip(("columns", "target", "classes"), content["table"], strict=True))
    return object_node("TableModel", estimator=estimator, **table)


def object_node(stored_name: str, /, **fields: Json) -> Json:
    return {"kind": {"ours": stored_name}, "fields": fields}


def _upgraded(node: Json, arrays: Arrays, step: Step) -> Json:
    """Each object after those within it, so that a step finds its parts already upgraded."""
    if isinstance(node, list):
        return [_upgraded(item, arrays, step) for item in node]
    if not isinstance(node, dict):
        return node
    node = {
        key: {name: _upgraded(item, arrays, step) for name, item in dict(part).items()}
        if key in ("fields", "fitted", "attributes")
        else _upgraded(part, arrays, step)
        for key, part in node.items()
    }
    if "type" in node:  # version 1
        node["kind"] = {"ours": node.pop("type")}
    if "kind" in node and "fields" in node:
        step(node, arrays)
    return node


def _from_version_3(node: Json, arrays: Arrays) -> None:
    """The ARD prior had a slope on each column's dependence: the second hyperparameter."""
    name, fields = dict(node["kind"]).get("ours"), node["fields"]
    if name == "KernelPrior":
        fields.pop("dependence", None)
    if name == "ProcessParams" and (theta := fields["hyperparameters"]):
        arrays[theta["array"]] = np.delete(arrays[theta["array"]], 1, axis=-1)


def _from_version_2(node: Json, arrays: Arrays) -> None:
    name = dict(node["kind"]).get("ours", "")
    if {"chains", "steps", "anchors", "blocks"} <= node["fields"].keys():
        name = "GaussianProcess"  # or a user's subclass of it
    renamed = _RENAMED.get(name, {})
    node["fields"] = {renamed.get(field, field): item for field, item in node["fields"].items()}
    if name in _STEPS:
        _STEPS[name](node, arrays)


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
            filler = object_node("Filler", **pack(parts, arrays)["fields"])
    given = fitted["feature_names_in_"]["words"] if "feature_names_in_" in fitted else range(count)
    columns = [object_node("NumberColumn", name=name) for name in given]
    encoder = object_node("ColumnEncoder", columns=columns, filler=filler)
    fitted |= {"encoder_": encoder, "_width": width, "notes_": []}


def _table_model(node: Json, arrays: Arrays) -> None:
    """In the first release the table model made the indicators, and its estimator got a matrix."""
    fields = node["fields"]
    if not any(column["kind"] == {"ours": "Column"} for column in fields["columns"]):
        return
    old = [column["fields"] for column in fields["columns"]]
    fields["columns"] = [
        object_node("CategoryColumn", **own)
        if own.get("categories")
        else object_node("NumberColumn", name=own["name"])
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


_STEPS: dict[str, Step] = {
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
