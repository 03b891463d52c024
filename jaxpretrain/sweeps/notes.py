"""What a reader must know of a sweep's figures, for whatever prints them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

ONE_DATA_SET = (
    "Seeds are splits of one data set, so the errors say nothing of how another would come out."
)


def notes_on(settings: Mapping[str, Any], trials: "pd.DataFrame") -> list[str]:
    paths, meaning = settings.get("paths", {}), settings.get("risk_meaning")
    names = dict.fromkeys(name for own in paths.values() for name in own)
    notes = [f"The risk is the {meaning}."] * bool(meaning) + [
        _reach(name, paths) for name in names
    ]
    if chosen := settings.get("chosen"):
        count = validation_labels(settings)
        used = f"{count} validation labels beyond the n that are shown" if count else chosen["by"]
        notes.append(f"Each cell and seed chose its {_listed(chosen['grid'])} on {used}.")
        notes += [n for name, own in chosen["grid"].items() for n in _at_an_end(name, own, trials)]
    failed = trials.loc[trials["status"] != "converged", "learner"].value_counts(sort=False)
    if len(failed):
        counts = _listed(f"{count:,} of {learner}" for learner, count in failed.items())
        notes.append(f"Trials that did not converge, or met NaN: {counts}. See the column status.")
    return notes + [ONE_DATA_SET] * settings.get("one_data_set", False)


def _at_an_end(name: str, values: list[Any], trials: "pd.DataFrame") -> Iterator[str]:
    """Which learners a wider grid might serve better. Of two values, each is an end."""
    if len(values) < 3 or not all(isinstance(value, int | float) for value in values):
        return
    for end, value in {"least": min(values), "largest": max(values)}.items():
        shares = (trials[name] == value).groupby(trials["learner"], sort=False).mean()
        if len(learners := shares.index[shares > 0.5]):
            yield f"Most choices of {_listed(learners)} were the {end} {name}, so try beyond it."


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
    missed = _listed((learner for learner, own in paths.items() if name not in own), "or")
    return (
        f"{name} was varied in {_listed(reached)}" + f", but not in {missed}" * bool(missed) + "."
    )


def _listed(names: Iterable[str], last: str = "and") -> str:
    *most, final = list(map(str, names)) or [""]
    return f"{', '.join(most)} {last} {final}" if most else final
