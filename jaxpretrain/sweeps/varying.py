"""One point of `vary`, applied to a learner."""

import copy
import dataclasses
import numbers
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax

from jaxpretrain.core.settings import with_settings
from jaxpretrain.core.struct import Struct
from jaxpretrain.learners.base import HasDefaultSolvers, Learner
from jaxpretrain.problems import Problem
from jaxpretrain.sweeps.estimators import is_estimator
from jaxpretrain.sweeps.trials import Recipe, as_learner, built

# How a wrapper, such as `FineTuned`, reaches the learner within it.
_INNER = "learner__"


class Varied(NamedTuple):
    """A learner at one point.

    Attributes:
        paths: for each name that reached it, the setting that was changed.
        direct: whether none of them lay in a wrapped learner or in a default solver.
    """

    learner: Any
    paths: dict[str, str]
    direct: bool = True


class _Setting(NamedTuple):
    """`defaults` are the solvers, by path, that must stand in for None before it can be set."""

    static: bool
    defaults: dict[str, Any]


def apply(
    point: Mapping[str, Any], label: str, learners: Mapping[str, Any], problem: Problem, n: int
) -> Varied:
    """The learner with this label at `point`, whose names are paths, perhaps after a label."""
    learner = learners[label]
    asked = {name: path for name in point if (path := _path(name, label, learners))}
    known = _settings(learner, problem, n) if asked else {}
    paths = {name: found for name, path in asked.items() if (found := _within(path, known))}
    if not paths:
        return Varied(learner, {})
    if len(set(paths.values())) < len(paths):
        raise ValueError(f"vary gives {label!r} one setting under two names: {', '.join(paths)}.")
    changes = {path: point[name] for name, path in paths.items()}
    defaults = {at: own for path in changes for at, own in known[path].defaults.items()}
    direct = not defaults and paths.items() <= asked.items()
    return Varied(_changed(learner, defaults | changes, known, problem, n), paths, direct)


def _path(name: str, label: str, labels: Collection[str]) -> str | None:
    owner, _, path = name.partition("__")
    if path and owner in labels:
        return path if owner == label else None
    return name


def _within(path: str, known: Collection[str]) -> str | None:
    """`path` in the learner itself, or else in the outermost that it wraps which has it."""
    prefix = ""
    while prefix + path not in known:
        prefix += _INNER
        if not any(own.startswith(prefix) for own in known):
            return None
    return prefix + path


def _is_built_later(learner: Learner) -> bool:
    return isinstance(learner, str | Recipe) or not hasattr(learner, "fit")


def _settings(learner: Any, problem: Problem, n: int) -> dict[str, _Setting]:
    if _is_built_later(learner):
        return _on_built(as_learner(learner), problem, n, lambda made: _settings(made, problem, n))
    if isinstance(learner, Struct):
        return _fields(learner, "", {})
    names = learner.get_params() if is_estimator(learner) else getattr(learner, "__dict__", ())
    return dict.fromkeys(names, _Setting(True, {}))


def _fields(struct: Struct, prefix: str, defaults: dict[str, Any]) -> dict[str, _Setting]:
    solvers, found = struct.default_solvers if isinstance(struct, HasDefaultSolvers) else {}, {}
    for field in dataclasses.fields(struct):  # type: ignore[arg-type]
        path, value, needed = prefix + field.name, getattr(struct, field.name), defaults
        found[path] = _Setting(bool(field.metadata.get("static")), defaults)
        if value is None and field.name in solvers:
            value, needed = solvers[field.name], defaults | {path: solvers[field.name]}
        if isinstance(value, Struct):
            found |= _fields(value, f"{path}__", needed)
    return found


def _on_built(recipe: Recipe, problem: Problem, n: int, function: Any) -> Any:
    """`function` of the learner that a recipe builds, computing nothing."""
    answers = []

    def probe() -> None:
        answers.append(function(built(recipe, problem, problem.truth(jax.random.key(0)), n)))

    jax.eval_shape(probe)
    return answers[0]


def _changed(
    learner: Any, changes: dict[str, Any], known: dict[str, _Setting], problem: Problem, n: int
) -> Any:
    if _is_built_later(learner):
        fixed = tuple((path, v) for path, v in changes.items() if known[path].static or callable(v))
        traced = {path: v for path, v in changes.items() if path not in dict(fixed)}
        # 1 and 0.5 have different types in JAX, and each would compile.
        traced = {p: float(v) if isinstance(v, numbers.Real) else v for p, v in traced.items()}
        recipe = as_learner(learner).replace(traced=traced, fixed=fixed)
        _on_built(recipe, problem, n, id)  # the values are checked while they are still plain
        return recipe
    if is_estimator(learner):
        return copy.deepcopy(learner).set_params(**changes)
    if isinstance(learner, Struct):
        return with_settings(learner, changes)
    vars(learner := copy.copy(learner)).update(changes)
    return learner
