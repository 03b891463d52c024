"""A sweep's folder."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxpretrain import plots
from jaxpretrain.storage.files import PathLike, write_csv, write_figure, write_json
from jaxpretrain.storage.folders import read_versioned
from jaxpretrain.sweeps.chunks import Chunk
from jaxpretrain.sweeps.columns import (
    STATUSES,
    seed_values,
    setting_values,
    tabulate,
    trial_columns,
    with_trials,
)
from jaxpretrain.sweeps.result import SweepResult
from jaxpretrain.sweeps.store import FORMAT_VERSION, Folder


def save_sweep(result: SweepResult, folder: PathLike) -> None:
    """Write trials.csv, summary.csv, settings.json and risk.png, and return nothing.

    They replace those of any earlier result, so give that of `best_by` a folder of its own.

    >>> problem = jp.problems.FactorProblem(dim=12, rank=2)
    >>> result = jp.sweep(problem, m=30, n=10, seeds=4, learners=["pretrained"], progress=False)
    >>> jp.io.save_sweep(result, "study")
    """
    folder = Path(folder)
    write_csv(folder / "trials.csv", result.trials)
    write_csv(folder / "summary.csv", result.summary())
    write_json(folder / "settings.json", {"format_version": FORMAT_VERSION, **result.settings})
    write_figure(folder / "risk.png", plots.risk(result))


def load_sweep(folder: PathLike) -> SweepResult:
    """Return the sweep in a folder of `save_sweep`, of `sweep(out=...)` or of the command.

    Of a sweep that was stopped, it returns the trials that were finished. Of a study that has
    grown, it returns those of every call that varied the same settings as the last.

    >>> problem = jp.problems.FactorProblem(dim=12, rank=2)
    >>> grid = {"m": 30, "n": 10, "seeds": 4, "learners": ["pretrained"], "progress": False}
    >>> jp.sweep(problem, out="study", **grid).trials.equals(jp.io.load_sweep("study").trials)
    True
    """
    folder, found = Path(folder), []
    try:
        if (folder / "settings.json").exists():
            found.append(_from_tables(folder))
        if any(folder.glob("chunks/*.npz")):
            found.append(_from_chunks(Folder(folder)))
    except (KeyError, IndexError, TypeError) as error:
        raise ValueError(f"{folder} is damaged, or holds something other than a sweep.") from error
    if not found:
        raise ValueError(f"{folder} holds no sweep: it has no settings.json, and no chunks.")
    # A study that has grown since it was saved has the new trials in its chunks alone.
    return max(found, key=lambda own: own.settings.get("chosen", {}).get("trials", len(own.trials)))


def _read(path: Path) -> pd.DataFrame:
    """As text: pandas' own parser of floats may lose the last digit."""
    return pd.read_csv(path, dtype=object, keep_default_na=False)


def _numbers(texts: pd.Series | pd.DataFrame) -> np.ndarray:
    cells = texts.to_numpy(object)
    return np.where(cells == "", "nan", cells).astype(float)


def _labels(texts: pd.Series, known: list[Any]) -> pd.Series:
    """The labels that a column stands for: CSV does not tell "1" from 1, nor "NA" from nothing."""
    spelt = {f"'{own}": own for own in known} | {str(own): own for own in known}

    def parsed(text: str) -> Any:
        if text in spelt or not text:
            return spelt.get(text)
        # JSON has null in place of infinity.
        return float(text) if math.isinf(float(text)) else known[known.index(float(text))]

    codes, distinct = texts.factorize()
    return pd.Series(list(map(parsed, distinct))).iloc[codes].reset_index(drop=True)


def _from_tables(folder: Path) -> SweepResult:
    settings = read_versioned(folder / "settings.json", FORMAT_VERSION)
    del settings["format_version"]
    table, summary = _read(folder / "trials.csv"), _read(folder / "summary.csv")
    known = {"learner": list(settings["learners"]), **setting_values(settings)}
    try:
        # By position, since a name may have been escaped for spreadsheets.
        table = table.set_axis(trial_columns(settings), axis=1)
        labels = pd.DataFrame({name: _labels(table[name], own) for name, own in known.items()})
        seeds, statuses = (
            table["seed"].to_numpy(int),
            table["status"].map(STATUSES.index).to_numpy(),
        )
        risks, metrics = _numbers(table.iloc[:, 4]), _numbers(table[settings.get("metrics", [])])
        trials = with_trials(settings, labels, Chunk(seeds, risks, statuses, metrics))
        predicted = _numbers(summary.get("predicted", pd.Series("", summary.index)))
        result = SweepResult(trials, settings, predicted.tolist())
        cells = result.summary()
        same = cells["learner"].equals(_labels(summary["learner"], known["learner"]))
        same &= np.isin(seeds, seed_values(settings)).all()
        counted = ["m", "n", "trials"]
        same &= not trials.duplicated([*known, "seed"]).any()
        if same and np.array_equal(cells[counted], _numbers(summary[counted])):
            return result
    except ValueError:
        pass
    raise ValueError(f"{folder / 'trials.csv'} was edited: its rows are not those of its settings.")


def _from_chunks(folder: Folder) -> SweepResult:
    calls, stored = folder.calls(), folder.chunks()
    settings, cells = calls[0]["settings"], dict[tuple[str, str], Any]()

    def form(own: dict[str, Any]) -> tuple[Any, ...]:
        return own["fixed"], own["grid"].keys()

    for call in (own for own in calls if form(own["settings"]) == form(settings)):
        for name, values in call["settings"]["grid"].items():
            settings["grid"][name] = list(dict.fromkeys(settings["grid"][name] + values))
        for group in {"learners", "paths"} & call["settings"].keys():
            settings[group] = settings.get(group, {}) | call["settings"][group]
        for cell in filter(lambda cell: cell["key"] in stored, call["cells"]):
            cells.setdefault((cell["learner"], str(sorted(cell["point"].items()))), cell)
    if not cells:
        raise ValueError(f"{folder.path} holds no trial that can be read.")
    rows = []
    for cell in cells.values():
        chunk = Chunk.joined(stored[cell["key"]])
        chunk = chunk.take(np.unique(chunk.seeds, return_index=True)[1])
        rows.append((cell["learner"], cell["point"], chunk))
    seeds = np.unique(np.concatenate([chunk.seeds for _, _, chunk in rows]))
    settings["seeds"] = len(seeds) if seeds[-1] == len(seeds) - 1 else seeds.tolist()
    predicted = np.array([cell["predicted"] for cell in cells.values()], np.float64)
    return SweepResult(tabulate(settings, rows), settings, predicted.tolist())
