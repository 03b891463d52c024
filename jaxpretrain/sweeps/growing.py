"""Which calls may add to a folder: those with its problem and metrics, and no changed learner."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxpretrain.storage.fingerprint import at_defaults, fingerprint
from jaxpretrain.storage.folders import check_same
from jaxpretrain.storage.migrations import sweeps as migrations
from jaxpretrain.sweeps.columns import seed_values
from jaxpretrain.sweeps.study import Study

Record = dict[str, Any]


def check_same_study(folder: Path, stored: Record, call: Record) -> None:
    """Compare what two calls share. Either may have sizes, settings and learners of its own."""
    old, new = (_description(own["settings"]) for own in (stored, call))
    for group in ("fixed", "learners"):
        old[group], new[group] = _in_both(old[group], new[group])
    check_same(folder, json.loads(json.dumps(old), parse_constant=lambda _: None), new)
    for group, parts in call["fingerprints"].items():
        check_same(folder, *_in_both(stored["fingerprints"][group], parts))


def _description(settings: Record) -> Record:
    names = "problem", "fixed", "learners", "metrics"
    return {name: settings.get(name) for name in names} | {
        "float": settings["environment"]["float"]
    }


def _in_both(first: Record, second: Record) -> tuple[Record, Record]:
    names = [name for name in first if name in second]
    return {name: first[name] for name in names}, {name: second[name] for name in names}


def check_keeps_tables(
    folder: Path, finished: Record, study: Study, seeds: np.ndarray, has_fingerprint: bool
) -> None:
    """Finished tables are rewritten only by a sweep that has all their trials."""
    part = _part_of(study, finished, folder)
    stored = _comparable(finished, finished["format_version"], part, has_fingerprint)
    shared = ("problem", "fixed", "grid", "learners", "metrics")
    check_same(folder, *({name: s.get(name) for name in shared} for s in (stored, part.settings)))
    kept = seed_values(finished)
    if not np.isin(kept, seeds).all():
        raise ValueError(
            f"{folder} holds a finished sweep of {len(kept):,} seeds, and these seeds would "
            "drop some of them. Nothing was changed. Ask for more seeds, or choose another folder."
        )


def earlier_keys(folder: Path, run: Record, details: Record, study: Study) -> list[migrations.Keys]:
    """Today's keys for the cells of a folder of version 1 or 2, which `study` must include."""
    part = _part_of(study, run["settings"], folder)
    identity = migrations.earlier_identity(part.settings, part.problem, tuple(part.built.values()))
    stored = _comparable(run["settings"], run["format_version"], part, bool(details))
    check_same(folder, stored, identity | {"float": part.settings["environment"]["float"]})
    wanted = fingerprint(parts := _parts(part), omit=at_defaults)
    if details:
        check_same(folder, migrations.upgrade_sweep_fingerprint(details, parts), wanted)
    elif any(name.endswith(".code") for name in wanted) and any(folder.glob("*.npz")):
        warnings.warn(
            f"{folder} has no record of your code, so its trials are taken on trust. If the "
            "problem or a learner has changed since, use another folder.",
            stacklevel=4,
        )
    # Those releases changed only the settings that a name gave directly.
    keys = [
        key if own.varied.direct else None for key, own in zip(part.keys, part.entries, strict=True)
    ]
    return [[keys[place] for place in places] for places in part.places]


def _part_of(study: Study, stored: Record, folder: Path) -> Study:
    """`study`, cut down to the stored grid and learners."""

    def dropped(what: str) -> ValueError:
        return ValueError(
            f"{folder} holds a run with other settings: it has {what}, and this sweep does not. "
            "Nothing was changed. List the earlier values beside the new ones, and only the new "
            "trials are run. Or choose another folder."
        )

    def matching(name: str, old: Any) -> Any:
        for value, label in zip(study.axes.get(name, ()), study.grid.get(name, ()), strict=True):
            if old == label or migrations.is_label_of(old, value):
                return value
        raise dropped(f"{name}={old}")

    check_same(folder, {"problem": stored["problem"]}, {"problem": study.settings["problem"]})
    for name in stored["learners"].keys() - study.learners.keys():
        raise dropped(f"the learner {name!r}")
    axes = {name: [matching(name, old) for old in own] for name, own in stored["grid"].items()}
    fixed = {
        name: matching(name, old) for name, old in stored["fixed"].items() if name in study.vary
    }
    problem = study.problem.replace(**fixed) if fixed else study.problem
    learners = {name: study.learners[name] for name in stored["learners"]}
    return Study(problem, learners, axes, study.metrics)


def _parts(study: Study) -> Record:
    return {
        "problem": study.entries[0].cell.problem,
        "learners": study.learners,
        "vary": study.vary,
        "metrics": study.metrics,
    }


def _comparable(stored: Record, version: int, study: Study, has_fingerprint: bool) -> Record:
    """Stored settings in today's labels, with any field of the problem that is new since."""
    parts, fixed = _parts(study), study.settings["fixed"]
    stored = migrations.upgrade_sweep_settings(stored, version, parts, has_fingerprint)
    unset = {name: fixed[name] for name in at_defaults(parts["problem"]) & fixed.keys()}
    return stored | {"fixed": unset | _in_both(stored["fixed"], fixed)[0]}
