"""Import paths of earlier releases. Each names the very module that has taken its place."""

import importlib
import importlib.abc
import importlib.machinery
import sys
import types

_MOVED = {
    "comparison": "experiments.comparison",
    "core.lapack": "numerics.lapack",
    "core.margins": "features.marginals",
    "core.sources": "sources",
    "finetuning": "learners.finetuning",
    "heads.process": "heads.gp",
    "heads.process.classes": "heads.gp.indicators",
    "heads.process.features": "heads.gp.inputs",
    "heads.process.fitting": "heads.gp.conditioning",
    "heads.process.values": "heads.gp.warped",
    "models.dependence": "features.dependence",
    "io.media": "recipes.media",
    "pipeline": "learners.two_phase",
    "problems.learners": "learners.baselines",
    "reproduction": "experiments.reproduction",
    "selection": "learners.selection",
    "sklearn.labels": "columns.labels",
    "solvers.watching": "solvers.monitoring",
    "streams": "solvers.streams",
    "streams.moments": "sources.moments",
    "streams.source": "sources.stream",
    "streams.survey": "sources.survey",
    "sweeps": "experiments.sweeps",
    "throughput": "experiments.throughput",
}


def _new_name(name: str) -> str | None:
    package, _, path = name.partition(".")
    moved = [old for old in _MOVED if f"{path}.".startswith(f"{old}.")]
    if package != __package__ or not moved:
        return None
    old = max(moved, key=len)
    return f"{package}.{_MOVED[old]}{path.removeprefix(old)}"


class _Forwarder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:  # type: ignore[override]
        return importlib.machinery.ModuleSpec(name, self) if _new_name(name) else None

    def exec_module(self, module: types.ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(str(_new_name(module.__name__)))


def forward_old_paths() -> None:
    # First, or a moved package's submodules would be loaded a second time under their old names.
    sys.meta_path.insert(0, _Forwarder())
