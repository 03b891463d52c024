"""Learning curves, and a picture of the representation."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxpretrain.plots.style import COLOURS, figure, literal, tidy
from jaxpretrain.tables.comparison import Comparison
from jaxpretrain.tables.comparison.metrics import METRICS, metrics_for
from jaxpretrain.tables.comparison.sentences import PARTS

_OURS = {"pretrained": (COLOURS[0], "-", "o"), "labels only": (COLOURS[5], "--", "s")}
_OTHERS = [
    (COLOURS[index], ":", mark) for index, mark in zip((1, 2, 3, 4, 6), "^DvPX", strict=True)
]
_MOST_CLASSES = 20


def learning_curves(comparison: Comparison) -> Figure:
    """Return a figure of the score against the number of labels, with a line at a constant guess.

    It shows the pretrained learner with its 95% band, the same without unlabeled rows, and up to
    five of the others. Each has its own colour and marker.

    >>> scores = np.full((3, 2, 6), 0.8)
    >>> result = jp.Comparison("classification", [10, 20], scores, np.full(3, 0.5), {}, 0, 0)
    >>> jp.plots.learning_curves(result).axes[0].get_xlabel()
    'labeled rows'
    """
    canvas = figure(size=(5.6, 4.8))
    axes, budgets, curves = canvas.add_subplot(), comparison.budgets, comparison.curves
    rule = METRICS[comparison.scored_by or metrics_for(comparison.task)[0]]
    others = [name for name in comparison.learners if name not in _OURS]
    # A partial learner, such as "factors only", is drawn only if it is the best of the others.
    others.sort(key=lambda name: -rule.sign * np.mean(curves[name]["score"]))
    others[1:] = [name for name in others[1:] if name not in PARTS]
    styles = {name: style for name, style in _OURS.items() if name in curves}
    styles |= dict(zip(others, _OTHERS, strict=False))
    lines = []
    for name, (colour, dashes, mark) in styles.items():
        curve, main = curves[name], dashes == "-"
        size: dict[str, Any] = {"lw": 2.4, "zorder": 4} if main else {"lw": 1.5, "mfc": "white"}
        lines += axes.plot(budgets, curve["score"], color=colour, ls=dashes, marker=mark, **size)
        if main:
            axes.fill_between(budgets, curve["low"], curve["high"], color=colour, alpha=0.15, lw=0)
            axes.vlines(budgets, curve["low"], curve["high"], color=colour, lw=1)
    lines.append(axes.axhline(comparison.guess[0], color="black", lw=1, dashes=(8, 3)))
    if rule.percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    better = "" if rule.sign > 0 else " (less is better)"
    axes.set(xscale="log", xlabel="labeled rows", ylabel=f"held-out {comparison.metric}{better}")
    tidy(axes, budgets)
    _legend(canvas, lines, [*styles, "a constant guess"], 3)
    return canvas


def _legend(canvas: Figure, marks: list[Any], names: list[Any], columns: int) -> None:
    blank = ["label"] * len(marks)
    legend = canvas.legend(marks, blank, loc="outside lower center", ncols=columns, frameon=False)
    # Set afterwards: matplotlib hides a label that starts with an underscore.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(literal(str(name)[:30]))


def representation(comparison: Comparison) -> Figure:
    """Return a figure of held-out rows in the representation's two leading directions.

    >>> points, labels, scores = np.eye(4, 2), np.array(list("aabb")), np.zeros((3, 2, 6))
    >>> result = jp.Comparison("classification", [10, 20], scores, np.zeros(3), {}, points, labels)
    >>> [text.get_text() for text in jp.plots.representation(result).legends[0].get_texts()]
    ['a', 'b']
    """
    canvas = figure(size=(5.6, 4.8))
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
        longest = max(len(str(name)[:30]) for name in shown)
        _legend(canvas, dots, list(shown), max(1, min(5, 48 // (longest + 6))))
    axes.set(xticks=[], yticks=[], xlabel="first direction", ylabel="second direction")
    return canvas
