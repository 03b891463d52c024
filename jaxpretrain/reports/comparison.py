"""A comparison's folder."""

import warnings
from collections.abc import Sequence
from io import StringIO
from pathlib import Path

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from jaxpretrain import plots
from jaxpretrain.runtime.versions import environment
from jaxpretrain.storage.files import PathLike, write_figure, write_json, write_text
from jaxpretrain.tables.comparison import Comparison

# Keys are only ever added, so a reader of version 1 still finds its own.
FORMAT_VERSION = 1
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def save_comparison(
    comparison: Comparison,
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

    >>> points, scores = np.eye(4, 2), np.full((3, 2, 6), 0.8)
    >>> design = dict.fromkeys("rows labeled_rows features folds draws test_rows".split(), 4)
    >>> parts = [10, 20], scores, np.zeros(3), design, points, np.arange(4)
    >>> jp.io.save_comparison(jp.Comparison("regression", *parts), "report")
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
    with warnings.catch_warnings():
        # The browser draws the page's text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        curves = plots.learning_curves(comparison)
        write_figure(folder / "curves.png", curves)
        images = [_svg(curves), _svg(plots.representation(comparison))]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    views = [comparison.by(name) for name in comparison.by_metric] or [comparison]
    page = pages.get_template("report.html").render(
        summary, images=images, result=comparison, views=views
    )
    write_text(folder / "report.html", page)


def _svg(figure: Figure) -> Markup:
    """For a place within the page. matplotlib escapes the text."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer := StringIO(), format="svg", metadata=_NO_METADATA)
    text = buffer.getvalue()
    return Markup(text[text.index("<svg") :])
