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
from jaxpretrain.sweeps.result import STATUSES, SweepResult, tabulate
from jaxpretrain.sweeps.store import FORMAT_VERSION, Store


def save_sweep(result: SweepResult, folder: PathLike) -> None:
    """Write trials.csv, summary.csv, settings.json and risk.png, and return nothing.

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

    Of a sweep that was stopped, it returns the trials that were finished.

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
            found.append(_from_chunks(Store(folder)))
    except (KeyError, IndexError, TypeError) as error:
        raise ValueError(f"{folder} is damaged, or holds something other than a sweep.") from error
    if not found:
        raise ValueError(f"{folder} holds no sweep: it has no settings.json, and no chunks.")
    # A sweep that was given more seeds after it was saved has them in its chunks alone.
    return max(found, key=lambda result: len(result.trials))


def _read(path: Path) -> pd.DataFrame:
    """As text: pandas' own parser of floats may lose the last digit."""
    return pd.read_csv(path, dtype=object)


def _cell_count(settings: dict[str, Any]) -> int:
    return math.prod(map(len, settings["grid"].values()))


def _from_tables(folder: Path) -> SweepResult:
    """Labels come from settings.json: CSV does not tell "1" from 1, nor "NA" from nothing."""
    settings = read_versioned(folder / "settings.json", FORMAT_VERSION)
    del settings["format_version"]
    seeds = settings["seeds"]
    seeds = np.arange(seeds) if isinstance(seeds, int) else np.array(seeds)
    table = _read(folder / "trials.csv")
    shape = _cell_count(settings), len(settings["learners"]), len(seeds)
    edited = ValueError(
        f"{folder / 'trials.csv'} was edited: its rows are not those of its settings."
    )
    if len(table) != math.prod(shape) or not table["status"].isin(STATUSES).all():
        raise edited
    count = len(settings.get("metrics", ()))
    columns = (
        table[["excess_risk"]].to_numpy(float),
        table[["status"]].map(STATUSES.index).to_numpy(),
        table.iloc[:, table.shape[1] - count :].to_numpy(float),
    )
    risks, statuses, metrics = (c.reshape(*shape, c.shape[1]).swapaxes(1, 2) for c in columns)
    cells = map(Chunk, [seeds] * shape[0], risks[..., 0], statuses[..., 0], metrics)
    trials = tabulate(settings, list(cells))
    for name in trials.select_dtypes("integer"):
        if not np.array_equal(trials[name], table[name].to_numpy(float)):
            raise edited
    if (
        table["learner"].factorize(use_na_sentinel=False)[0].tolist()
        != trials["learner"].factorize()[0].tolist()
    ):
        raise edited
    for name, values in settings["grid"].items():
        # JSON has null in place of infinity.
        if None in values and (endless := table[name].isin(["inf", "-inf"])).any():
            trials.loc[endless, name] = table.loc[endless, name].to_numpy(float)
    summary = _read(folder / "summary.csv")
    predicted = summary.get("predicted", pd.Series(np.nan, summary.index))
    return SweepResult(trials, settings, predicted.to_numpy(float).tolist())


def _from_chunks(store: Store) -> SweepResult:
    stored, details = store.settings(), store.details()
    names = ("problem", "fixed", "grid", "learners", "metrics")
    settings = {name: stored[name] for name in names if name in stored}
    learners, metrics = len(settings["learners"]), len(settings.get("metrics", ()))
    blank = np.zeros((0, learners))
    empty = Chunk(np.zeros(0, int), blank, blank.astype(int), np.zeros((0, learners, metrics)))
    cells = []
    for index in range(_cell_count(settings)):
        columns = list(map(np.concatenate, zip(empty, *store.chunks(index), strict=True)))
        order = np.unique(columns[0], return_index=True)[1]
        cells.append(Chunk(*(column[order] for column in columns)))
    seeds = np.unique(np.concatenate([cell.seeds for cell in cells]))
    settings["seeds"] = len(seeds) if seeds[-1] == len(seeds) - 1 else seeds.tolist()
    settings["environment"] = details.get("environment", {"float": stored["float"]})
    predicted = np.array(details.get("predicted", [None] * len(cells) * learners), float)
    begun = np.repeat([len(cell.seeds) > 0 for cell in cells], learners)
    return SweepResult(tabulate(settings, cells), settings, predicted[begun].tolist())
