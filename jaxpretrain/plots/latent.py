"""Figures of a fitted `FactorAnalysis` or `LatentClass`."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxpretrain.plots.style import COLOURS, figure, literal

if TYPE_CHECKING:
    from jaxpretrain.sklearn import FactorAnalysis, LatentClass

_MOST_EIGENVALUES, _MOST_LINES = 30, 150
_LINE_INCHES = 0.22
_MARKERS = "os^D"


def scree(fit: "FactorAnalysis") -> Figure:
    """Return the eigenvalues of the correlations, beside those that chance gives.

    >>> from jaxpretrain.sklearn import FactorAnalysis
    >>> rows = np.random.default_rng(0).normal(size=(200, 5))
    >>> jp.plots.scree(FactorAnalysis(1).fit(rows[:, :1] + rows[:, 1:])).savefig("scree.png")
    """
    table = fit.eigenvalues().iloc[: max(_MOST_EIGENVALUES, 2 * fit.n_components_)]
    canvas = figure()
    axes = canvas.add_subplot()
    axes.plot(table["eigenvalue"], color=COLOURS[0], marker="o", ms=4, label="observed")
    label = "independent columns, 95th percentile"
    axes.plot(table["chance"], color=COLOURS[1], ls="--", label=label)
    axes.axvline(fit.n_components_ + 0.5, color=COLOURS[-1], lw=0.8, label="factors kept")
    axes.set(xlabel="Component", ylabel="Eigenvalue of the correlations", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return canvas


def loadings(fit: "FactorAnalysis") -> Figure:
    """Return a panel for each factor: the sorted, standardised loadings, with 95% intervals.

    >>> from jaxpretrain.sklearn import FactorAnalysis
    >>> rows = np.random.default_rng(0).normal(size=(200, 5))
    >>> jp.plots.loadings(FactorAnalysis(1).fit(rows[:, :1] + rows[:, 1:])).savefig("loadings.png")
    """
    summary = fit.summary()
    lines, rank = summary.loadings.shape
    if not rank:
        raise ValueError("This fit has no factors, so it has no loadings to draw.")
    _check_lines(lines, "summary().loadings")
    canvas = figure(size=(1.5 + 1.6 * max(rank, 2), 1.2 + _LINE_INCHES * lines))
    panels = canvas.subplots(1, rank, sharex=True, sharey=True, squeeze=False)[0]
    reach = 1.1 * max(1, summary.loadings.abs().max(axis=None))
    for axes, (name, values) in zip(panels, summary.loadings.items(), strict=True):
        half, colours = 1.96 * summary.standard_errors[name], np.where(values < 0, *COLOURS[1::-1])
        axes.barh(range(lines), values, color=colours)
        axes.hlines(range(lines), values - half, values + half, color="black", lw=0.8)
        axes.axvline(0, color=COLOURS[-1], lw=0.6)
        axes.set_title(f"{name}: {summary.variance.loc['share', name]:.0%}", fontsize=10)
        axes.set(xlim=(-reach, reach), ylim=(lines - 0.4, -0.6))
        axes.grid(axis="x", alpha=0.25)
    panels[0].set_yticks(range(lines), list(map(literal, summary.loadings.index)), fontsize=8)
    canvas.supxlabel("Standardised loading, and each factor's share of variance", fontsize=10)
    return canvas


def profiles(fit: "LatentClass") -> Figure:
    """Return each class's probability of each level, and its standardised means of the rest.

    >>> from jaxpretrain.sklearn import LatentClass
    >>> fit = LatentClass(1).fit([["cat", 0], ["cat", 0], ["dog", 1]])
    >>> jp.plots.profiles(fit).savefig("profiles.png")
    """
    table, weights = fit.profiles(), fit.weights_
    chances, scores = dict[str, np.ndarray](), dict[str, np.ndarray]()
    for name, kind in zip(table.index.unique("column"), fit.kinds_, strict=True):
        own = table.xs(name).to_numpy()
        if kind in ("gaussian", "count"):
            gaps, within = own[0] - own[0] @ weights, own[0] if kind == "count" else own[1] ** 2
            scores[str(name)] = gaps / np.sqrt((within + gaps**2) @ weights)
        else:
            levels = [f"{name} = {level}" for level in table.xs(name).index]
            # Of two levels only the second is drawn, since their probabilities sum to 1.
            chances |= dict(list(zip(levels, own, strict=True))[len(own) == 2 :])
    titles = {"Probability": chances, "Mean, in standard deviations from all rows' mean": scores}
    shown = {title: lines for title, lines in titles.items() if lines}
    _check_lines(len(chances) + len(scores), "profiles()")
    heights = [len(lines) + 0.5 for lines in shown.values()]
    canvas = figure(size=(7.5, 0.6 + 0.7 * len(shown) + _LINE_INCHES * sum(heights)))
    panels = canvas.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    nudges = 0.5 * ((np.arange(len(weights)) + 0.5) / len(weights) - 0.5)
    for axes, (title, lines) in zip(panels, shown.items(), strict=True):
        for index, values in enumerate(np.transpose(list(lines.values()))):
            style = _MARKERS[index % len(_MARKERS)]
            colour, label = COLOURS[index % len(COLOURS)], f"Class {index}: {weights[index]:.0%}"
            places = np.arange(len(lines)) + nudges[index]
            axes.plot(values, places, style, color=colour, ms=5, label=label)
        axes.set_yticks(range(len(lines)), list(map(literal, lines)), fontsize=8)
        axes.set(xlabel=title, ylim=(len(lines) - 0.4, -0.6))
        axes.set_xlim((-0.03, 1.03) if lines is chances else None)
        axes.grid(alpha=0.25)
    handles, columns = panels[0].get_lines(), min(len(weights), 4)
    canvas.legend(handles=handles, loc="outside upper center", ncols=columns, frameon=False)
    return canvas


def _check_lines(lines: int, table: str) -> None:
    if lines > _MOST_LINES:
        raise ValueError(f"A figure holds {_MOST_LINES} lines, not {lines}. Read {table} instead.")
