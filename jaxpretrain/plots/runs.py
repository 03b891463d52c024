"""The loss along a run, and what else it tracked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxpretrain.core.solution import Solution
from jaxpretrain.plots.style import COLOURS, figure, literal

_MOST_LANES = 50


def history(solutions: Solution | Mapping[str, Solution]) -> Figure:
    """Return a plot of the loss by step, for one solution or for several by name.

    A validation loss is dashed, with a ring at its least. Of many lanes, the first 50 are drawn.

    >>> fit = jp.solve(key, jp.Factor(1), 3 * jnp.eye(3), jp.Optax(max_steps=9, history=True))
    >>> jp.plots.history(fit).axes[0].get_xlabel()
    'step'
    """
    named = solutions if isinstance(solutions, Mapping) else {"training": solutions}
    canvas = figure()
    axes = canvas.add_subplot()
    for index, (name, solution) in enumerate(named.items()):
        if getattr(solution, "history", None) is None:
            raise ValueError(
                "This has no history. Give the solver history=True, and pass a Solution, such as "
                "fit.pretraining."
            )
        for curves, held in ((solution.history, False), (solution.validation_history, True)):
            if curves is None:
                continue
            lanes = np.reshape(np.asarray(curves), (-1, curves.shape[-1]))
            colour = COLOURS[(index + held * (len(named) == 1)) % len(COLOURS)]
            style: dict[str, Any] = {"color": colour, "alpha": 1 if len(lanes) == 1 else 0.4}
            label = "validation" if held and len(named) == 1 else f"{name}{', validation' * held}"
            for lane, curve in enumerate(lanes[:_MOST_LANES]):
                steps = np.flatnonzero(np.isfinite(curve))
                shown = None if lane else literal(label)
                axes.plot(steps, curve[steps], "--" if held else "-", lw=1.3, label=shown, **style)
                if held and len(steps):
                    axes.plot(np.nanargmin(curve), np.nanmin(curve), "o", mfc="none", **style)
    _finish(axes, "loss")
    return canvas


def tracked(solutions: Solution | Mapping[str, Solution], name: str) -> Figure:
    """Return a plot of a number in the solver's `track` by step, with a line for each lane.

    Pass one solution, or several by name. Of many lanes, the first 50 are drawn.

    >>> solver = jp.Training(40, track={"size": lambda params: jnp.linalg.norm(params.loadings)})
    >>> fit = jp.solve(key, jp.Factor(1), 3 * jnp.eye(3), solver)
    >>> jp.plots.tracked(fit, "size").axes[0].lines[0].get_xdata().tolist()
    [10.0, 20.0, 30.0, 40.0]
    """
    named = solutions if isinstance(solutions, Mapping) else {name: solutions}
    canvas = figure()
    axes = canvas.add_subplot()
    for index, (label, solution) in enumerate(named.items()):
        kept = getattr(solution, "tracked", None) or {}
        if name not in kept:
            raise ValueError(
                f"This did not track {name!r}. Give the solver track={{{name!r}: function}}, and "
                "pass a Solution, such as fit.pretraining."
            )
        steps = np.asarray(solution.tracked_steps)
        if getattr(kept[name], "shape", None) != steps.shape:
            raise ValueError(f"{name!r} must be one number at each check, to be drawn.")
        x, y = (np.reshape(a, (-1, steps.shape[-1]))[:_MOST_LANES].T for a in (steps, kept[name]))
        colour, alpha = COLOURS[index % len(COLOURS)], 1 if x.shape[1] == 1 else 0.4
        axes.plot(x, y, color=colour, alpha=alpha, lw=1.3)[0].set_label(literal(label))
    _finish(axes, literal(name))
    return canvas


def _finish(axes: Axes, quantity: str) -> None:
    if 0 < 20 * axes.dataLim.ymin < axes.dataLim.ymax:
        axes.set_yscale("log")
    axes.set(xlabel="step", ylabel=quantity)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
