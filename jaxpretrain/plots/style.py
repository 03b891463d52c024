"""What the figures share."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")


def figure(rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 4.2)) -> Figure:
    return Figure(figsize=(size[0] * columns, size[1] * rows), dpi=130, layout="constrained")


def literal(text: object) -> str:
    """Users' text as it stands: matplotlib would read $...$ as mathematics."""
    return str(text).replace("$", r"\$")


def tidy(axes: Axes, ticks: Sequence[float]) -> None:
    """Light grid lines, and a tick at each measured value."""
    axes.set_xticks(ticks, [f"{tick:,.10g}" for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
