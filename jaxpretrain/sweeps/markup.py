"""Tables as Markdown or LaTeX. A cell is text, or an array of a mean and its standard error."""

import math
import re
from collections.abc import Sequence

import numpy as np

# Underscores within a word mean nothing to Markdown, and are easier to read as they are.
_MARKDOWN_SIGN = re.compile(r"(?P<inner>(?<=[^\W_])_+(?=[^\W_]))|[\\|*_<\[`]")
_IN_WORDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum"}
_IN_WORDS |= {"<": "less", ">": "greater", "|": "bar"}


def markdown(
    header: Sequence[str], rows: Sequence[Sequence[object]], notes: Sequence[str] = ()
) -> str:
    def cell(value: object) -> str:
        if isinstance(value, np.ndarray):
            return " ± ".join(_rounded(*value))
        text = " ".join(str(value).split())
        return _MARKDOWN_SIGN.sub(lambda found: found["inner"] or "\\" + found[0], text)

    lines = [map(cell, header), ["---:"] * len(header), *(map(cell, row) for row in rows)]
    below = ["", *map(cell, notes)] if notes else []
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), *below])


def latex(
    header: Sequence[str], rows: Sequence[Sequence[object]], notes: Sequence[str] = ()
) -> str:
    def escaped(found: re.Match[str]) -> str:
        return rf"\text{_IN_WORDS[found[0]]}{{}}" if found[0] in _IN_WORDS else "\\" + found[0]

    def cell(value: object) -> str:
        if isinstance(value, np.ndarray):
            return "$" + r" \pm ".join(_rounded(*value)) + "$"
        text = re.sub(r"[\\~^<>|&%$#_{}]", escaped, " ".join(str(value).split()))
        # After a line break, LaTeX would take a leading bracket or star for an option.
        return "{}" * text.startswith(("[", "*")) + text

    first, *rest = (" & ".join(map(cell, row)) + r" \\" for row in (header, *rows))
    opening = rf"\begin{{tabular}}{{{'r' * len(header)}}}"
    span = rf"\multicolumn{{{len(header)}}}{{p{{0.9\linewidth}}}}"
    below = (rf"{span}{{\footnotesize {cell(note)}}} \\" for note in notes)
    lines = opening, r"\hline", first, r"\hline", *rest, r"\hline", *below, r"\end{tabular}"
    return "\n".join(lines)


def _rounded(mean: float, error: float) -> list[str]:
    """To the second digit of the error, if there is one."""
    if not 0 < error < math.inf:
        return [f"{mean:.4g}"]
    digits = max(0, 1 - math.floor(math.log10(error)))
    return [f"{mean:.{digits}f}", f"{error:.{digits}f}"]


FORMATS = {"markdown": markdown, "latex": latex}
