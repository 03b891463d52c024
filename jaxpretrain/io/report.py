"""A comparison's folder."""

import base64
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from matplotlib.figure import Figure

from jaxpretrain import plots
from jaxpretrain.core.versions import environment
from jaxpretrain.storage.files import PathLike, atomic, write_json, write_text

if TYPE_CHECKING:
    from jaxpretrain.experiments.comparison import Comparison

FORMAT_VERSION = 1


def save_comparison(
    comparison: "Comparison",
    folder: PathLike,
    *,
    title: str = "your table",
    notes: Sequence[str] = (),
    command: str | None = None,
) -> None:
    """Write summary.json, curves.png and the self-contained report.html.

    Args:
        notes: what was read, and what was left out.
        command: how to repeat the run.
    """
    folder = Path(folder)
    summary = {
        "format_version": FORMAT_VERSION,
        "title": title,
        **comparison.summary(),
        "notes": list(notes),
        "command": command,
        "environment": environment(),
    }
    write_json(folder / "summary.json", summary)
    curves, picture = (
        _png(plots.learning_curves(comparison)),
        _png(plots.representation(comparison)),
    )
    with atomic(folder / "curves.png") as partial:
        partial.write_bytes(curves)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    images = [base64.b64encode(image).decode() for image in (curves, picture)]
    page = pages.get_template("report.html").render(summary, images=images, show=comparison.format)
    write_text(folder / "report.html", page)


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := BytesIO(), format="png")
    return buffer.getvalue()
