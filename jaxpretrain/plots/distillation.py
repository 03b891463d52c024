"""A distillation run: each step's loss by epoch, and the test scores beside chance."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxpretrain.plots.style import COLOURS, figure

_COLOURS = {
    "student": COLOURS[0],
    "distilled": COLOURS[0],
    "from scratch": COLOURS[1],
    "self-supervised": COLOURS[2],
}
_TEACHER = COLOURS[3]
_FEW_EPOCHS = 20


def losses_and_scores(
    losses: Mapping[str, Mapping[str, Sequence[float | None]]],
    scores: Mapping[str, float],
    metric: str,
) -> Figure:
    """Return the figure of what scores.json holds."""
    canvas = figure(1, len(losses) + 1, (4.2, 3.6))
    *panels, bars = canvas.subplots(1, len(losses) + 1)
    for axes, (phase, curves) in zip(panels, losses.items(), strict=True):
        for name, curve in curves.items():
            axes.plot(
                np.arange(len(curve)) + 1,
                np.array(curve, float),
                ".-" if len(curve) <= _FEW_EPOCHS else "-",
                color=_COLOURS.get(name, _TEACHER),
                label=name,
            )
        axes.set(title=f"Training {phase}", xlabel="epoch", ylabel="mean loss")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    shown = {name: score for name, score in scores.items() if name != "chance"}
    colours = [_COLOURS.get(name, _TEACHER) for name in shown]
    drawn = bars.barh(list(shown), list(shown.values()), 0.6, color=colours)
    bars.bar_label(drawn, fmt="{:.1%}", padding=3)
    label = f"chance, {scores['chance']:.1%}"
    bars.axvline(scores["chance"], color="black", ls="--", lw=1, label=label)
    # The top row stays free for the legend.
    bars.set(title="Test files", xlabel=metric, ylim=(len(shown) - 0.5, -1.2))
    bars.set_xlim(0, 1.2 * max(scores.values()))
    bars.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    bars.xaxis.set_major_formatter(PercentFormatter(1, 0))
    bars.legend(loc="upper right", edgecolor="none", framealpha=1, borderaxespad=0)
    for axes in canvas.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return canvas
