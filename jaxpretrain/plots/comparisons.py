"""Learning curves, and a picture of the representation."""

from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxpretrain.plots.style import COLOURS, figure, literal, tidy

if TYPE_CHECKING:
    from jaxpretrain.experiments.comparison import Comparison

_STYLES = {
    "pretrained": (COLOURS[0], "-"),
    "factors only": (COLOURS[5], "--"),
    "mixtures only": (COLOURS[2], "--"),
    "best baseline": (COLOURS[1], "-"),
    "linear": (COLOURS[4], ":"),
    "kernel": (COLOURS[3], ":"),
}
_MOST_CLASSES = 20


def learning_curves(comparison: "Comparison") -> Figure:
    """Score against the number of labels, with 95% bands."""
    canvas = figure(size=(7.4, 4.2))
    axes, budgets, curves = canvas.add_subplot(), comparison.budgets, comparison.curves
    for name, (colour, dashes) in _STYLES.items():
        curve, main = curves[name], dashes == "-"
        size: dict[str, Any] = {"lw": 2.4, "ms": 5, "zorder": 3} if main else {"lw": 1.3, "ms": 2.5}
        axes.plot(budgets, curve["score"], color=colour, ls=dashes, marker="o", label=name, **size)
        axes.fill_between(
            budgets, curve["low"], curve["high"], color=colour, alpha=0.2 if main else 0.06, lw=0
        )
    if comparison.task == "classification":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        # One hopeless learner must not flatten the rest.
        main_low = min(curves["pretrained"]["low"] + curves["best baseline"]["low"])
        axes.set_ylim(bottom=max(axes.get_ylim()[0], min(main_low, 0) - 0.1))
    axes.set(xscale="log", xlabel="labeled rows", ylabel=f"{comparison.metric} on held-out rows")
    tidy(axes, budgets)
    canvas.legend(loc="outside right upper", frameon=False)
    return canvas


def representation(comparison: "Comparison") -> Figure:
    """Held-out rows in the representation's two leading directions, coloured by their labels."""
    canvas = figure(size=(7.4, 4.4))
    axes, (x, y), labels = canvas.add_subplot(), comparison.picture.T, comparison.picture_labels
    if comparison.task == "regression":
        low, high = np.quantile(labels, [0.02, 0.98])
        canvas.colorbar(axes.scatter(x, y, c=labels, s=14, vmin=low, vmax=high), label="target")
    else:
        names, counts = np.unique(labels, return_counts=True)
        shown = names[np.sort(np.argsort(-counts)[:_MOST_CLASSES])]
        colours = matplotlib.colormaps["tab10" if len(shown) <= 10 else "tab20"]
        rare = ~np.isin(labels, shown)
        axes.scatter(x[rare], y[rare], color="lightgrey", s=10)
        dots = [
            axes.scatter(
                x[labels == name], y[labels == name], color=colours(i), s=14, alpha=0.8, lw=0
            )
            for i, name in enumerate(shown)
        ]
        legend = canvas.legend(
            dots, ["label"] * len(dots), loc="outside right upper", frameon=False, fontsize=8
        )
        # Set afterwards: matplotlib hides a label that starts with an underscore.
        for text, name in zip(legend.get_texts(), shown, strict=True):
            text.set_text(literal(str(name)[:30]))
    axes.set(xticks=[], yticks=[], xlabel="first direction", ylabel="second direction")
    return canvas
