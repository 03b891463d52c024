"""One point of `vary`, applied to the problem and to the learners."""

import copy
import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import jax

from jaxpretrain.core.settings import settings_of, with_settings
from jaxpretrain.core.struct import Struct
from jaxpretrain.learners.base import Learner
from jaxpretrain.problems import Problem
from jaxpretrain.sweeps.estimators import is_estimator
from jaxpretrain.sweeps.trials import Recipe, as_learner, built


def apply(
    point: Mapping[str, Any], problem: Problem, learners: Mapping[str, Any], n: int
) -> tuple[Problem, dict[str, Any]]:
    """The problem and the learners at `point`. A learner that it does not touch stays as it is.

    A name is a field of the problem; or a learner's label and a path; or a path in any learner.
    """
    fields = [field.name for field in dataclasses.fields(problem)]  # type: ignore[arg-type]
    problem = problem.replace(**{name: point[name] for name in point if name in fields})
    rest, changed, used = [name for name in point if name not in fields], dict(learners), set()
    for label, learner in learners.items() if rest else ():
        known = _settings(learner, problem, n)
        paths = {name: _path(name, label, learners) for name in rest}
        if mine := {name: path for name, path in paths.items() if path in known}:
            changes = {path: point[name] for name, path in mine.items()}
            changed[label] = _changed(learner, changes, known, problem, n)
            used |= set(mine)
    for name in sorted(set(rest) - used):
        raise ValueError(
            f"vary names {name!r}, but the problem has only {', '.join(fields)}, and no learner "
            "has that setting. A learner's is a path, such as 'head__ridge'."
        )
    return problem, changed


def _path(name: str, label: str, learners: Mapping[str, Any]) -> str | None:
    owner, _, path = name.partition("__")
    if path and owner in learners:
        return path if owner == label else None
    return name


def _is_built_later(learner: Learner) -> bool:
    return isinstance(learner, str | Recipe) or not hasattr(learner, "fit")


def _settings(learner: Any, problem: Problem, n: int) -> dict[str, bool]:
    """Each setting's path, and whether it is static."""
    if _is_built_later(learner):
        return _on_built(as_learner(learner), problem, n, lambda made: _settings(made, problem, n))
    if is_estimator(learner):
        return dict.fromkeys(learner.get_params(), True)
    if not isinstance(learner, Struct):
        return dict.fromkeys(getattr(learner, "__dict__", ()), True)
    owners = {"": learner} | {f"{path}__": part for path, part in settings_of(learner).items()}
    return {
        prefix + field.name: bool(field.metadata.get("static"))
        for prefix, owner in owners.items()
        if isinstance(owner, Struct)
        for field in dataclasses.fields(owner)  # type: ignore[arg-type]
    }


def _on_built(recipe: Recipe, problem: Problem, n: int, function: Any) -> Any:
    """`function` of the learner that a recipe builds, computing nothing."""
    answers = []

    def probe() -> None:
        answers.append(function(built(recipe, problem, problem.truth(jax.random.key(0)), n)))

    jax.eval_shape(probe)
    return answers[0]


def _changed(
    learner: Any, changes: dict[str, Any], static: dict[str, bool], problem: Problem, n: int
) -> Any:
    if _is_built_later(learner):
        fixed = tuple((path, v) for path, v in changes.items() if static[path] or callable(v))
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
