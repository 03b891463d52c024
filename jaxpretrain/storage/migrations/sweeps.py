"""Sweep folders of earlier releases.

Versions 1 and 2 held one grid, with a file for each cell and a column for each learner. Version 1
listed every setting, and version 2 those that differ from the defaults. `parts` are the problem,
the learners and `vary` that are to carry on: they supply the defaults.
"""

import dataclasses
import itertools
import math
import re
from typing import Any

import jax
import numpy as np

from jaxpretrain.core.struct import Struct
from jaxpretrain.storage.fingerprint import at_defaults, fingerprint, label, without_addresses
from jaxpretrain.storage.folders import digest
from jaxpretrain.storage.packing import Arrays

# For one point of the grid, the key of each learner's column, or None if it is of no more use.
Keys = list[str | None]

# The fields that version 1 listed only when they were set. One that is added later belongs here.
_LATE_FIELDS = {
    "Blend": "only blocks",
    "ColumnViews": "vectors",
    "GaussianProcess": "prior",
    "MLP": "flatten",
    "Optax": "history validation stop_after callback every track",
    "Training": "history validation stop_after callback every differentiable track",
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
        return label(value) if has_fingerprint or _is_repr_of(old, value) else old

    fixed, grid, learners = (dict(stored.get(key, {})) for key in ("fixed", "grid", "learners"))
    for name, old in fixed.items():
        fixed[name] = relabeled(old, getattr(parts["problem"], name, None))
    for name, old in learners.items():
        learners[name] = relabeled(old, parts["learners"].get(name))
    for name, values in parts["vary"].items():
        if len(grid.get(name, ())) == len(values):
            grid[name] = list(map(relabeled, grid[name], values))
    return stored | {"fixed": fixed, "grid": grid, "learners": learners}


def _is_repr_of(old: str, value: Any) -> bool:
    spelt = old.replace(", anchors=", ", inducing_points=")
    return bool(re.fullmatch(_repr_pattern(value), spelt))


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


def is_label_of(old: Any, value: Any) -> bool:
    """Whether `old` is how any release wrote `value` in a grid."""
    if isinstance(old, str) and not isinstance(value, str | int | float | None):
        return old == label(value) or _is_repr_of(old, value)
    new = label(value)
    # JSON has null in place of infinity.
    return old == (None if isinstance(new, float) and not math.isfinite(new) else new)


def earlier_identity(settings: dict[str, Any], problem: Any, learners: Any) -> dict[str, Any]:
    """What run.json held for a sweep with these settings, besides its type of float."""
    leaves = jax.tree.leaves((problem, learners))
    shown = ("problem", "fixed", "grid", "learners", "metrics")
    return {name: settings[name] for name in shown if name in settings} | {
        "the order": [*settings["grid"], *settings["learners"]],
        "the arrays' digest": digest([a for a in leaves if hasattr(a, "dtype") and np.ndim(a)]),
    }


def earlier_call(run: dict[str, Any], details: dict[str, Any]) -> tuple[dict[str, Any], list[Keys]]:
    """The folder's one call as today's record, and the keys that this gives its cells."""
    stored = run["settings"]
    shown = ("problem", "fixed", "grid", "learners", "metrics")
    settings = {name: stored[name] for name in shown if name in stored}
    settings["environment"] = details.get("environment", {"float": stored["float"]})
    grid, learners = settings["grid"], list(settings["learners"])
    points = [dict(zip(grid, at, strict=True)) for at in itertools.product(*grid.values())]
    keys: list[Keys] = [[f"{at} {name}" for name in learners] for at in range(len(points))]
    predicted = iter(details.get("predicted", ()))
    cells = [
        {"key": key, "learner": name, "point": point, "predicted": next(predicted, None)}
        for point, own in zip(points, keys, strict=True)
        for name, key in zip(learners, own, strict=True)
    ]
    return {"settings": settings, "cells": cells}, keys


def upgrade_sweep_chunk(arrays: Arrays, name: str, keys: list[Keys]) -> Arrays:
    """The file of this name, with its learners' columns one after the other."""
    seeds, risks = arrays["seeds"], arrays["risks"]
    own = keys[int(name.partition("-")[0])]
    # The first release had no metrics.
    columns = {"metrics": np.zeros((*risks.shape, 0))} | arrays
    return {
        "keys": np.array([key or "" for key in own]),
        "counts": np.full(len(own), len(seeds)),
        "seeds": np.tile(seeds, len(own)),
        **{n: np.concatenate(columns[n].swapaxes(0, 1)) for n in ("risks", "statuses", "metrics")},
    }
