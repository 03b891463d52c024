"""Risk over a sweep's grid."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from jaxpretrain.core.checks import check_choice
from jaxpretrain.plots.style import COLOURS, figure, literal, tidy
from jaxpretrain.sweeps import ScalingLaw, SweepResult

_NAMES = {"m": "unlabeled rows, m", "n": "labeled rows, n"}
_MOST_PANELS = 24
_LETTERS_AN_INCH = 17
_THEORY = ((":", "x"), ((0, (1, 4)), "1"), ("-.", "+"))


def risk(
    result: SweepResult,
    along: str | None = None,
    metric: str | None = None,
    *,
    over: str | None = None,
) -> Figure:
    """Return a plot of the mean risk, or of another metric, with 95% Monte Carlo bands.

    It is drawn against `along`, by default the setting with the most values, with one panel for
    each combination of the others. A learner that a setting does not reach is marked as not varied.
    `Figure.savefig` writes PNG, PDF or SVG.

    Args:
        over: a learner whose value on the same seed is subtracted. Paired bands are far narrower.

    >>> problem = jp.problems.FactorProblem(dim=12, rank=2)
    >>> result = jp.sweep(problem, m=30, n=10, seeds=4, learners=["pretrained"], progress=False)
    >>> jp.plots.risk(result).axes[0].get_ylabel()
    'mean excess risk'
    """
    grid, summary = result.settings["grid"], result.summary()
    metric = result.checked_metric(metric)
    if metric != result.risk_name:
        summary = summary.assign(mean=summary[metric], standard_error=summary[f"{metric}_se"])
        summary = summary.drop(columns="predicted", errors="ignore")
    if over is not None:
        summary = _paired(result, summary, metric, over)
    summary = _in_every_panel(result, summary, over)
    along = along or max(["n", *grid], key=lambda name: len(grid[name]))
    check_choice("along", along, grid)
    others = [name for name in grid if name != along]
    panels = list(summary.groupby(others, sort=False, dropna=False))
    means = summary["mean"].dropna()
    log = (means > 0).any() if metric == "excess_risk" else 0 < 10 * means.min() < means.max()
    log = log and over is None
    label = f"mean {metric.replace('_', ' ')}" + (f" less {over}'s" if over else "")
    shown = panels[:_MOST_PANELS]
    # A row of panels for each run through the last setting that varies.
    last = [len(grid[name]) for name in others if len(grid[name]) > 1][-1:] or [1]
    columns = last[0] if last[0] <= 4 else 3
    rows = -(-len(shown) // columns)
    canvas = figure(rows, columns, (5.6, 4.0) if len(shown) == 1 else (4.2, 3.5))
    for index, (values, table) in enumerate(shown):
        first = canvas.axes[0] if index else None
        axes = canvas.add_subplot(rows, columns, index + 1, sharey=first)
        _panel(axes, table, along, log)
        title = ", ".join(f"{name} = {value}" for name, value in zip(others, values, strict=True))
        failures = table["failures"].sum()
        axes.set_title(literal(title) + (f" ({failures} failed)" if failures else ""), fontsize=10)
        axes.set_ylabel("" if index % columns else literal(label))
        if over is not None:
            axes.axhline(0, color="k", lw=0.8)
    max(canvas.axes, key=lambda axes: len(axes.lines)).legend(frameon=False)
    cut = f" (first {len(shown)} of {len(panels)} panels)" if len(shown) < len(panels) else ""
    canvas.suptitle(literal(result.settings["problem"]) + cut)
    _caption(canvas, result.notes)
    return canvas


def scaling_law(law: ScalingLaw) -> Figure:
    """Return a plot of each cell's mean risk, with 95% bars, and of the law: against m, and n.

    >>> problem, grid = jp.problems.FactorProblem(dim=12, rank=2), {"m": 30, "n": [20, 40, 80]}
    >>> result = jp.sweep(problem, seeds=50, learners=["oracle"], progress=False, **grid)
    >>> jp.plots.scaling_law(result.scaling_law("oracle")).axes[0].get_xlabel()
    'labeled rows, n'
    """
    cells = law.cells
    pairs = [pair for pair in ("mn", "nm") if cells[pair[0]].nunique() > 1] or ["nm"]
    canvas = figure(1, len(pairs), (5.0, 4.2))
    for index, (along, other) in enumerate(map(tuple, pairs)):
        axes = canvas.add_subplot(1, len(pairs), index + 1)
        for line, (value, curve) in enumerate(cells.groupby(other)):
            colour, half = COLOURS[line % len(COLOURS)], _half_width(curve)
            name = f"{other} = {value:,}"
            axes.errorbar(curve[along], curve["mean"], half, fmt="o", ms=4, c=colour, label=name)
            sizes = np.geomspace(curve[along].min(), curve[along].max())
            smooth = law.predict(**{along: sizes, other: value})
            line_of = (
                (sizes, smooth)
                if np.isfinite(smooth).all()
                else curve[[along, "fitted"]].to_numpy().T
            )
            axes.plot(*line_of, c=colour, lw=1)
        name = {"m": "alpha", "n": "beta"}[along]
        power, (low, high) = getattr(law, name), law.intervals[name]
        found = (
            "is not identified" if np.isnan(power) else f"= {power:.2f} ({low:.2f} to {high:.2f})"
        )
        axes.set(xscale="log", yscale="log", xlabel=_NAMES[along])
        axes.set_title(f"{name} {found}", fontsize=10)
        axes.set_ylabel("" if index else literal(f"mean {law.metric.replace('_', ' ')}"))
        tidy(axes, sorted(set(cells[along])))
        if cells["mean"].max() < 10 * cells["mean"].min():
            axes.set_yscale("linear")
        axes.legend(frameon=False, fontsize=8)
    canvas.suptitle(literal(law.learner) + r": floor $+\ a\,m^{-\alpha} + b\,n^{-\beta}$")
    _caption(canvas, law.notes)
    return canvas


def _half_width(cells: pd.DataFrame) -> pd.Series:
    """Of a mean's 95% interval, by Student's t."""
    return (special.stdtrit(cells["trials"] - 1, 0.975) * cells["standard_error"]).fillna(0)


def _caption(canvas: Figure, notes: list[str]) -> None:
    width, height = canvas.get_size_inches()
    lines = [line for note in notes for line in textwrap.wrap(note, int(_LETTERS_AN_INCH * width))]
    if lines:
        canvas.set_figheight(height + 0.13 * len(lines))
        canvas.supxlabel(literal("\n".join(lines)), fontsize=7.5, x=0.01, ha="left", color="0.3")


def _in_every_panel(result: SweepResult, summary: pd.DataFrame, over: str | None) -> pd.DataFrame:
    """The rows of a learner that a setting does not reach, once for each value of that setting."""
    grid, parts = result.settings["grid"], []
    for learner, own in summary.groupby("learner", sort=False):
        reach = [name for side in {learner, over or learner} for name in result.axes_of(side)]
        for name in (missed := [name for name in grid if name not in reach]):
            own = own.drop(columns=name).merge(pd.DataFrame({name: grid[name]}), how="cross")
        parts.append(own.assign(learner=f"{learner} (not varied)") if missed else own)
    return pd.concat(parts, ignore_index=True)


def _paired(result: SweepResult, summary: pd.DataFrame, metric: str, over: str) -> pd.DataFrame:
    """The summary's rows for the other learners, with their paired differences from `over`."""
    check_choice("over", over, names := result.settings["learners"])
    if len(names) < 2:
        raise ValueError("over needs a second learner to compare with.")
    parts = []
    for name in summary["learner"].unique():
        if name != over:
            gaps = result.paired(name, over, metric).rename(columns={"se": "standard_error"})
            keys = result.axes_of(name)
            failures = summary.loc[summary["learner"] == name, [*keys, "learner", "failures"]]
            parts.append(gaps.merge(failures, on=keys))
    return pd.concat(parts, ignore_index=True)


def _panel(axes: Axes, table: pd.DataFrame, along: str, log: bool) -> None:
    numeric = table[along].dtype.kind in "iuf" and table[along].notna().all()
    table = table.sort_values(along, kind="stable") if numeric else table
    for index, (learner, curve) in enumerate(table.groupby("learner", sort=False)):
        x = curve[along] if numeric else list(map(literal, curve[along]))
        mean, half = curve["mean"], _half_width(curve)
        low = np.maximum(mean - half, mean / 10) if log else mean - half
        colour = COLOURS[index % len(COLOURS)]
        # Dashes keep the oracle from hiding a learner that matches it.
        style = {"ls": "--", "mfc": "none", "ms": 8} if learner == "oracle" else {"ms": 4}
        axes.plot(x, mean, marker="o", color=colour, label=literal(learner), **style)
        axes.fill_between(x, low, mean + half, color=colour, alpha=0.2, lw=0)
        axes.vlines(x, low, mean + half, color=colour, lw=1)
        if numeric and "predicted" in curve and curve["predicted"].notna().any():
            dashes, marker = _THEORY[index % len(_THEORY)]
            label = f"{literal(learner)}, by theory"
            axes.plot(x, curve["predicted"], c="k", ls=dashes, marker=marker, lw=1, label=label)
    if log:
        axes.set_yscale("log")
    if numeric:
        axes.set_xscale("log" if (table[along] > 0).all() else "linear")
        tidy(axes, sorted(set(table[along])))
    axes.set_xlabel(_NAMES.get(along, literal(along)))
