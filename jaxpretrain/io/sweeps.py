"""A sweep's folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from jaxpretrain import plots
from jaxpretrain.experiments.sweeps.store import FORMAT_VERSION
from jaxpretrain.storage.files import PathLike, write_csv, write_figure, write_json

if TYPE_CHECKING:
    from jaxpretrain.experiments.sweeps import SweepResult


def save_sweep(result: "SweepResult", folder: PathLike) -> None:
    """Write trials.csv, summary.csv, settings.json and risk.png."""
    folder = Path(folder)
    write_csv(folder / "trials.csv", result.trials)
    write_csv(folder / "summary.csv", result.summary())
    write_json(folder / "settings.json", {"format_version": FORMAT_VERSION, **result.settings})
    write_figure(folder / "risk.png", plots.risk(result))
