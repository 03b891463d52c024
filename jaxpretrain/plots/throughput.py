"""Throughput against each size, for one machine or several."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxpretrain.plots.style import COLOURS, figure, literal, tidy
from jaxpretrain.sweeps.throughput.workloads import REFERENCE

_SIZES = ("m", "seeds", "d", "devices")


def throughput(results: Mapping[str, dict[str, Any]]) -> Figure:
    """Return a row of panels for each workload. Bars run from the slowest repeat to the fastest.

    >>> from jaxpretrain.sweeps.throughput import measure_throughput
    >>> result = measure_throughput("cpu", [], scale=0.001, scaling=False, progress=False)
    >>> figure = jp.plots.throughput({"this machine": result})
    """
    every = [row for result in results.values() for row in result["rows"]]
    usual = {row["workload"]: row for row in every if row["varied"] is None}
    varied = any(row["varied"] for row in every)
    columns = 3 if varied else 1
    canvas = figure(len(usual), columns, (3.3, 2.0) if varied else (7.0, 1.4))
    canvas.set_figheight(canvas.get_figheight() + 0.5)
    grid = canvas.subplots(len(usual), columns, squeeze=False, sharey="row")
    for panels, (name, example) in zip(grid, usual.items(), strict=True):
        sizes = [size for size in _SIZES if size in example]
        for axes in panels[len(sizes) :]:
            axes.set_visible(False)
        for axes, size in zip(panels, sizes, strict=False):
            ticks = set()
            for index, result in enumerate(results.values()):
                own = [row for row in result["rows"] if row["workload"] == name]
                own = sorted((r for r in own if r["varied"] in (None, size)), key=lambda r: r[size])
                x, colour = [row[size] for row in own], COLOURS[index % len(COLOURS)]
                typical, low, high = (
                    [_height(row) * row["seconds"] / row[end] for row in own]
                    for end in ("seconds", "slowest", "fastest")
                )
                axes.plot(x, typical, marker="osD^v"[index % 5], ms=6, mfc="none", color=colour)
                axes.vlines(x, low, high, color=colour, lw=1)
                ticks.update(x)
            axes.set(xscale="log", xlabel=size)
            axes.margins(x=0.15)
            tidy(axes, sorted(ticks))
        panels[0].set_ylim(0, 1.1 * panels[0].get_ylim()[1])
        panels[0].yaxis.set_major_formatter("{x:,.12g}")
        unit = "GFLOP" if name == REFERENCE else example["unit"]
        panels[0].set_ylabel(literal(f"{name}\n{unit}/s"))
    lines = [Line2D([], [], color=COLOURS[i % len(COLOURS)]) for i in range(len(results))]
    canvas.legend(lines, map(literal, results), loc="outside upper center", ncols=2, frameon=False)
    return canvas


def _height(row: dict[str, Any]) -> float:
    return row["flops"] / 1e9 if row["workload"] == REFERENCE else row["rate"]
