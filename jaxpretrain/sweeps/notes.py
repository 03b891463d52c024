"""What a reader must know of a sweep's figures, for whatever prints them."""

from collections.abc import Iterable, Mapping
from typing import Any

ONE_DATA_SET = (
    "Seeds are splits of one data set, so the errors say nothing of how another would come out."
)


def notes_on(settings: Mapping[str, Any]) -> list[str]:
    paths = settings.get("paths", {})
    names = dict.fromkeys(name for own in paths.values() for name in own)
    notes = [_reach(name, paths) for name in names]
    if chosen := settings.get("chosen"):
        count = validation_labels(settings)
        used = f"{count} validation labels beyond the n that are shown" if count else chosen["by"]
        notes.append(f"Each cell and seed chose its {_listed(chosen['grid'])} on {used}.")
    return notes + [ONE_DATA_SET] * settings.get("one_data_set", False)


def validation_labels(settings: Mapping[str, Any]) -> str | None:
    """How many labels `best_by` chose on, if that is known."""
    counts = settings.get("validation_labels", {}).get(settings.get("chosen", {}).get("by"))
    return counts and " to ".join(f"{count:,}" for count in dict.fromkeys(counts))


def _reach(name: str, paths: Mapping[str, Mapping[str, str]]) -> str:
    reached = (
        learner if name in (own[name], f"{learner}__{own[name]}") else f"{learner} (as {own[name]})"
        for learner, own in paths.items()
        if name in own
    )
    missed = [learner for learner, own in paths.items() if name not in own]
    return (
        f"{name} reaches {_listed(reached)}"
        + f", and not {_listed(missed, 'or')}" * bool(missed)
        + "."
    )


def _listed(names: Iterable[str], last: str = "and") -> str:
    *most, final = list(map(str, names)) or [""]
    return f"{', '.join(most)} {last} {final}" if most else final
