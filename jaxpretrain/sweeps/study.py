"""What one call of `sweep` asks for: its cells, and how they are described and told apart."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from jaxpretrain.problems import Problem
from jaxpretrain.runtime.versions import environment
from jaxpretrain.storage.fingerprint import at_defaults, checksum, fingerprint, label
from jaxpretrain.sweeps import varying
from jaxpretrain.sweeps.chunks import Cell
from jaxpretrain.sweeps.metrics import Metric
from jaxpretrain.sweeps.trials import LEARNERS, as_learner

Point = dict[str, Any]


class Entry(NamedTuple):
    """A cell, and how it came about.

    Attributes:
        point: the labels of m, n and each varied setting that reaches the cell.
    """

    learner: str
    point: Point
    cell: Cell
    varied: varying.Varied

    @property
    def predicted(self) -> float:
        name, (problem, _, m, n, _) = self.varied.learner, self.cell
        named = isinstance(name, str) and name in LEARNERS
        return float(problem.predicted_risk(name, m, n)) if named else math.nan


class Study:
    """A learner has one entry for each combination of the settings that reach it.

    Args:
        axes: the values of m, n and each name in `vary`.

    Attributes:
        entries: in the order of the result's rows.
        places: for each point of the whole grid, where each learner's entry is.
    """

    def __init__(
        self,
        problem: Problem,
        learners: Mapping[str, Any],
        axes: Mapping[str, list[Any]],
        metrics: Mapping[str, Metric],
    ) -> None:
        self.problem, self.learners, self.axes, self.metrics = problem, learners, axes, metrics
        self.fields = [own.name for own in dataclasses.fields(problem) if own.init]  # type: ignore[arg-type]
        self.vary = {name: values for name, values in axes.items() if name not in ("m", "n")}
        self.built = {name: as_learner(learner) for name, learner in learners.items()}
        for learner in learners.values():
            problem.check_learner(learner)
        self.grid = {name: [self._label(name, v) for v in own] for name, own in axes.items()}
        self.entries, self.places = list[Entry](), list[list[int]]()
        self._problems: dict[tuple[int, ...], Problem] = {}
        found, settings = dict[tuple, int](), functools.cache(self._at)
        for m, n, *at in itertools.product(*map(range, map(len, axes.values()))):
            own, learned = settings(n, *at)
            own.check_sizes(*(sizes := (axes["m"][m], axes["n"][n])))
            labels = {name: self.grid[name][i] for name, i in zip(axes, (m, n, *at), strict=True)}
            self.places.append([])
            for name, (varied, ready) in learned.items():
                reach = "m", "n", *self.fields, *varied.paths
                point = {axis: value for axis, value in labels.items() if axis in reach}
                if (key := (name, *point.items())) not in found:
                    found[key], cell = len(found), Cell(own, ready, *sizes, tuple(metrics.items()))
                    self.entries.append(Entry(name, point, cell, varied))
                self.places[-1].append(found[key])
        self._check_reached()

    def _at(self, n: int, *at: int) -> tuple[Problem, dict[str, tuple[varying.Varied, Any]]]:
        """The problem and the learners, at these places among the values of n and of `vary`."""
        point = {name: values[i] for (name, values), i in zip(self.vary.items(), at, strict=True)}
        changes = {name: point.pop(name) for name in self.fields if name in point}
        # Once for each point of its own, since a data set is checked and hashed whole.
        own = tuple(i for name, i in zip(self.vary, at, strict=True) if name in changes)
        if own not in self._problems:
            self._problems[own] = self.problem.replace(**changes) if changes else self.problem
        problem, learned = self._problems[own], {}
        for name in self.learners:
            varied = varying.apply(point, name, self.learners, problem, self.axes["n"][n])
            learned[name] = varied, as_learner(varied.learner) if varied.paths else self.built[name]
        return problem, learned

    def _check_reached(self) -> None:
        for name in sorted(
            self.vary.keys() - {*self.fields, *itertools.chain(*self.paths.values())}
        ):
            raise ValueError(
                f"vary names {name!r}, but the problem has only {', '.join(self.fields)}, and no "
                "learner has that setting. A learner's is a path, such as 'head__ridge'."
            )

    def _label(self, name: str, value: Any) -> Any:
        holds_data = name in self.problem.data_fields and jax.tree.leaves(value)
        plain = isinstance(value, int | float)
        return f"checksum {checksum(value)}" if holds_data and not plain else label(value)

    @property
    def paths(self) -> dict[str, dict[str, str]]:
        paths: dict[str, dict[str, str]] = {name: {} for name in self.learners}
        for entry in self.entries:
            paths[entry.learner] |= entry.varied.paths
        return paths

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """A result's settings, but for the seeds."""
        problem, paths = self.problem, self.paths
        fixed = (name for name in self.fields if name not in self.vary)
        least, most = zip(
            *(own.cell.problem.validation_labels for own in self.entries), strict=True
        )
        validating = [name for name, metric in self.metrics.items() if metric == "validation_risk"]
        optional = {
            "metrics": list(self.metrics),
            "paths": any(paths.values()) and paths,
            "risk": problem.risk_name != Problem.risk_name and problem.risk_name,
            "risk_meaning": problem.risk_meaning,
            "one_data_set": bool(problem.data_fields),
            "validation_labels": {name: [min(least), max(most)] for name in validating},
        }
        return {
            "problem": type(problem).__name__,
            "fixed": {name: self._label(name, getattr(problem, name)) for name in fixed},
            "grid": self.grid,
            "learners": {name: label(learner) for name, learner in self.learners.items()},
            **{name: value for name, value in optional.items() if value},
            "environment": environment(),
        }

    @functools.cached_property
    def keys(self) -> list[str]:
        """For each entry, a digest of all that its trials depend on, and of nothing else."""
        digests: dict[int, str] = {}

        def of(part: object) -> str:
            if id(part) not in digests:
                digests[id(part)] = checksum(part)
            return digests[id(part)]

        shared = [checksum(self.metrics), environment()["float"]]
        return [
            checksum([of(cell.problem), of(varied.learner), int(cell.m), int(cell.n), *shared])
            for _, _, cell, varied in self.entries
        ]

    def fingerprints(self) -> dict[str, dict[str, dict[str, str]]]:
        """Of each part on its own, since the next call may share only some of them."""
        unset = at_defaults(self.problem)
        problem = {
            name: getattr(self.problem, name) for name in self.fields if name not in self.vary
        }
        groups = {"problem": {"class": type(self.problem), **problem}, "learners": self.learners}
        return {
            group: {
                name: {}
                if group == "problem" and name in unset
                else fingerprint({name: part}, at_defaults)
                for name, part in parts.items()
            }
            for group, parts in (groups | {"metrics": self.metrics}).items()
        }
