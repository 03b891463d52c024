"""Settings by path, in scikit-learn's spelling: "model__rank" is `learner.model.rank`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from jaxpretrain.core.struct import Struct

S = TypeVar("S", bound=Struct)


def settings_of(struct: Struct) -> dict[str, Any]:
    """Every field of `struct`, and of each `Struct` within it, under its path."""
    settings = {}
    for field in dataclasses.fields(struct):  # type: ignore[arg-type]
        settings[field.name] = value = getattr(struct, field.name)
        if isinstance(value, Struct):
            settings |= {f"{field.name}__{path}": v for path, v in settings_of(value).items()}
    return settings


def with_settings(struct: S, settings: Mapping[str, Any]) -> S:
    """A copy of `struct` with the settings at these paths changed."""
    names = [field.name for field in dataclasses.fields(struct)]  # type: ignore[arg-type]
    own, inner = {}, dict[str, dict[str, Any]]()
    for path, value in settings.items():
        name, _, rest = path.partition("__")
        if name not in names:
            raise ValueError(
                f"{type(struct).__name__} has no setting {name!r}. "
                f"It has {', '.join(names) or 'none'}."
            )
        if rest:
            inner.setdefault(name, {})[rest] = value
        else:
            own[name] = value
    for name, changes in inner.items():
        part = own.get(name, getattr(struct, name))
        if not isinstance(part, Struct):
            raise ValueError(f"{name} is {part!r}, which has no {min(changes)}. Set {name} first.")
        own[name] = with_settings(part, changes)
    return struct.replace(**own)


def same_settings(first: object, second: object) -> bool:
    """Whether two pytrees have the same form and equal leaves."""
    (ours, form), (theirs, other_form) = jax.tree.flatten(first), jax.tree.flatten(second)
    return form == other_form and all(map(np.array_equal, ours, theirs))  # type: ignore[operator]
