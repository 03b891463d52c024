"""Excess risk over a sweep's grid."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxpretrain.plots.style import COLOURS, figure, literal, tidy

if TYPE_CHECKING:
    from jaxpretrain.experiments.sweeps import SweepResult

_NAMES = {"m": "unlabeled rows, m", "n": "labeled rows, n"}
_MOST_PANELS = 24


def risk(result: "SweepResult", along: str | None = None) -> Figure:
    """Mean excess risk with 95% Monte Carlo bands, on log axes.

    It is drawn against `along`, by default the setting with the most values, with one panel for
    each combination of the others.
    """
    grid = result.settings["grid"]
    along = along or max(["n", *grid], key=lambda name: len(grid[name]))
    others = [name for name in grid if name != along]
    panels = list(result.summary().groupby(others, sort=False, dropna=False))
    shown = panels[:_MOST_PANELS]
    # A row of panels for each run through the last setting that varies.
    last = [len(grid[name]) for name in others if len(grid[name]) > 1][-1:] or [1]
    columns = last[0] if last[0] <= 4 else 3
    rows = -(-len(shown) // columns)
    canvas = figure(rows, columns, (5.6, 4.0) if len(shown) == 1 else (4.2, 3.5))
    for index, (values, table) in enumerate(shown):
        first = canvas.axes[0] if index else None
        axes = canvas.add_subplot(rows, columns, index + 1, sharey=first)
        _panel(axes, table, along)
        title = ", ".join(f"{name} = {value}" for name, value in zip(others, values, strict=True))
        failures = table["failures"].sum()
        axes.set_title(literal(title) + (f" ({failures} failed)" if failures else ""), fontsize=10)
        axes.set_ylabel("" if index % columns else "mean excess risk")
    max(canvas.axes, key=lambda axes: len(axes.lines)).legend(frameon=False)
    cut = f" (first {len(shown)} of {len(panels)} panels)" if len(shown) < len(panels) else ""
    canvas.suptitle(literal(result.settings["problem"]) + cut)
    return canvas


def _panel(axes: Axes, table: Any, along: str) -> None:
    numeric = table[along].dtype.kind in "iuf" and table[along].notna().all()
    table = table.sort_values(along, kind="stable") if numeric else table
    for index, (learner, curve) in enumerate(table.groupby("learner", sort=False)):
        x = curve[along] if numeric else list(map(literal, curve[along]))
        mean, half = curve["mean"], 1.96 * curve["standard_error"].fillna(0)
        low, colour = np.maximum(mean - half, mean / 10), COLOURS[index % len(COLOURS)]
        # Dashes keep the oracle from hiding a learner that matches it.
        style = {"ls": "--", "mfc": "none", "ms": 8} if learner == "oracle" else {"ms": 4}
        axes.plot(x, mean, marker="o", color=colour, label=literal(learner), **style)
        axes.fill_between(x, low, mean + half, color=colour, alpha=0.2, lw=0)
        axes.vlines(x, low, mean + half, color=colour, lw=1)
    if "predicted" in table and numeric:
        for index, (_, curve) in enumerate(table.dropna(subset="predicted").groupby("learner")):
            label = None if index else "theory"
            axes.plot(curve[along], curve["predicted"], "k:", marker="x", ms=4, lw=1, label=label)
    if (table["mean"] > 0).any():
        axes.set_yscale("log")
    if numeric:
        axes.set_xscale("log" if (table[along] > 0).all() else "linear")
        tidy(axes, sorted(set(table[along])))
    axes.set_xlabel(_NAMES.get(along, along))
