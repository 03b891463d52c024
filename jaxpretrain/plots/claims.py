"""Measured rates against the paper's."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from jaxpretrain.plots.style import COLOURS, figure, tidy
from jaxpretrain.sweeps.reproduction import Claim


def rates(claims: Sequence[Claim]) -> Figure:
    """Return a panel for each claimed rate: the means with 95% bars, and the predicted slope.

    >>> claims = jp.reproduce(["negative"], effort=0.02, progress=False)
    >>> len(jp.plots.rates(claims["negative"]).axes)
    1
    """
    drawn = [(claim, claim.curve) for claim in claims if claim.curve is not None]
    columns = min(len(drawn), 3 if len(drawn) > 4 else 2)
    rows = -(-len(drawn) // columns)
    canvas = figure(rows, columns, (4.2, 3.3))
    for index, (claim, curve) in enumerate(drawn, 1):
        axes, mean = canvas.add_subplot(rows, columns, index), curve.values.mean(axis=0)
        half = 1.96 * curve.values.std(axis=0) / len(curve.values) ** 0.5
        label = f"measured: {claim.measured:.2f} ± {claim.standard_error:.2f}"
        axes.errorbar(curve.sizes, mean, half, color=COLOURS[0], marker="o", ms=4, label=label)
        line = mean[0] * (curve.sizes / curve.sizes[0]) ** claim.predicted
        label = f"claimed: {claim.relation} {claim.predicted:g}"
        axes.plot(curve.sizes, line, color=COLOURS[1], ls="--", label=label)
        axes.set(xscale="log", yscale="log", xlabel=curve.x_label, ylabel=curve.y_label)
        if 0 < mean.max() < 4 * mean.min():
            # A flat curve, magnified to fill the panel, would look like a trend.
            middle = np.sqrt(mean.max() * mean.min())
            axes.set_ylim(middle / 4, middle * 4)
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set_title(f"{claim.claim}: {claim.verdict}", fontsize=10)
        axes.legend(frameon=False, fontsize=8)
        tidy(axes, curve.sizes.tolist())
    return canvas
