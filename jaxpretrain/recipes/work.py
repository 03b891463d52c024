"""A run's folder: which of its stored work still holds under other settings.

Work is kept only where it is what a fresh run would have made, so no result depends on the past.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxpretrain.recipes.settings import TASKS
from jaxpretrain.storage.files import write_json, writing
from jaxpretrain.storage.folders import check_same, read_versioned

FORMAT_VERSION = 1
EMBEDDINGS, TEACHER_SCORES = "teacher.npy", "teacher.json"
PREPROCESSING = "the teacher's preprocessing"

Settings = dict[str, Any]

_EPOCHS = ("epochs", "downstream_epochs")
_HEAD = {"downstream_rate", "downstream_epochs", "frozen"}
_TEACHING = {"teacher", "teacher_size", "the teacher's digest", PREPROCESSING, "loss"}
_PRETRAINING = {"epochs", "learning_rate", "temperature"}


def checkpoint(step: str) -> str:
    return f"checkpoints/{step.replace(' ', '-')}"


def follows_publisher(out: Path) -> bool:
    """False for a run that records no preprocessing: its teacher goes on seeing whole images."""
    return not (out / "run.json").exists() or PREPROCESSING in _settings_in(out)


def prepare(out: Path, settings: Settings, reuse: Iterable[Path]) -> None:
    """Claim `out` for a run that is new, or the same but for more epochs, and copy work into it."""
    others = {folder: _settings_in(folder) for folder in reuse}
    if (out / "run.json").exists():
        old, new = _settings_in(out), _in_full(settings)
        grown = {name: new[name] for name in _EPOCHS if new[name] >= old[name]}
        check_same(out, old | grown, new)
        # Before the settings change, so that a run killed here never meets work that is stale.
        for name, holds in _still_holds(old, new).items():
            if not holds and (out / name).exists():
                _remove((out / name).rename(_scrap(out)))
    write_json(out / "run.json", {"format_version": FORMAT_VERSION, "settings": settings})
    for folder, theirs in others.items():
        for name, holds in _still_holds(theirs, _in_full(settings)).items():
            if holds and (folder / name).exists() and not (out / name).exists():
                copy = shutil.copytree if (folder / name).is_dir() else shutil.copy
                with writing(out / name):
                    copy(folder / name, scrap := _scrap(out))
                    (out / name).parent.mkdir(exist_ok=True)
                    scrap.rename(out / name)


def _still_holds(old: Settings, new: Settings) -> dict[str, bool]:
    """For each piece of work done under `old`, whether a run under `new` would have made it too."""
    changed = {name for name in old | new if old.get(name) != new.get(name)}
    # Pretraining has a constant rate, so a short run is the start of a long one. A head's drops.
    longer = {"epochs"} if new["epochs"] >= old["epochs"] else set()
    given = new["teacher"] != "infonce"
    teacher = {"loss", *(_PRETRAINING | {"network", "width"} if given else ())}
    embeddings = teacher | _HEAD | ({"batch_size", "seed"} if given else set())
    unaffected_by = {
        checkpoint("teacher"): _HEAD | {"loss"} | longer,
        EMBEDDINGS: embeddings,
        TEACHER_SCORES: teacher | {"frozen"} if TASKS[new["task"]].dense else embeddings,
        checkpoint("student"): _HEAD | (longer if given else set()),
        checkpoint("self-supervised"): _HEAD | _TEACHING | longer,
        checkpoint("head distilled"): set(),
        checkpoint("head self-supervised"): _TEACHING,
        checkpoint("head from scratch"): _TEACHING | _PRETRAINING | {"frozen"},
    }
    return {name: changed <= free for name, free in unaffected_by.items()}


def _settings_in(folder: Path) -> Settings:
    try:
        return _in_full(read_versioned(folder / "run.json", FORMAT_VERSION)["settings"])
    except (FileNotFoundError, KeyError, TypeError) as error:
        raise ValueError(f"{folder} holds no run of `jaxpretrain distill`.") from error


def _in_full(settings: Settings) -> Settings:
    follows = {"teacher_size": "size", "downstream_epochs": "epochs"}
    return settings | {name: settings.get(name) or settings[to] for name, to in follows.items()}


def _scrap(out: Path) -> Path:
    """A free name that no run reads, so that a piece of work comes and goes whole."""
    _remove(out / ".partial")
    return out / ".partial"


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
