"""What the encoder did to which column, in sentences."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from jaxpretrain.tables.columns.cells import Name, some
from jaxpretrain.tables.columns.kinds import MOST_CATEGORIES, Category, Kind, LeftOut, Number
from jaxpretrain.tables.columns.text import Text
from jaxpretrain.tables.columns.times import Duration
from jaxpretrain.tables.columns.vectors import GOOD_MODEL, Coordinate, Embedded
from jaxpretrain.tables.columns.wide import Reduction

_MOST_OUTLIER_NOTES = 5
# A frame's index, or each row's position in the user's array. None numbers the rows from 0.
RowNames: TypeAlias = pd.Index | Sequence[int] | np.ndarray | None


class TableWarning(UserWarning):
    """An outlying cell or label, a column taken for an identifier, or a category new to the fit."""


def describe(columns: Sequence[Kind], reduction: Reduction | None) -> list[str]:
    """One sentence for each set of columns that were treated alike."""
    if reduction:
        return [
            f"Of {reduction.width:,} sparse columns, kept {len(reduction.full)} as they are, and "
            f"reduced {len(reduction.mixed):,} to their {reduction.axes.shape[1]} leading axes."
        ]
    alike = defaultdict[tuple[str, str], list[Name]](list)
    for column in columns:
        if isinstance(column, LeftOut):
            alike["Left out", f": {column.reason}"].append(column.name)
        elif reading := _reading(column):
            alike["Read", f" as {reading}"].append(column.name)
        if column.missing_indicator:
            full = isinstance(column, Category) and len(column.categories) == MOST_CATEGORIES
            alike[
                "Being rare or missing in" if full else "Being missing in", " may be a feature too"
            ].append(column.name)
    return [f"{start} {some(names)}{end}." for (start, end), names in alike.items()]


def _reading(column: Kind) -> str | None:
    match column:
        case Category(ordered=True):
            return "ranks"
        case Category(categories=[_]):
            return "a tick mark: there or not"
        case Category(categories=kept, complete=False) if len(kept) == MOST_CATEGORIES:
            return f"categories, one indicator for each of the {len(kept)} commonest"
        case Category(categories=kept):
            return f"{len(kept)} categories, one indicator each"
        case Text():
            return (
                "free text, by its spelling alone. A pretrained encoder usually does far better: "
                f"--embed {GOOD_MODEL} (embed= in Python)"
            )
        case Embedded(source=source, width=width):
            return f"vectors of {width:,} numbers, from {getattr(source, '__name__', source)}"
        case Coordinate():
            return "coordinates of an embedding"
        case Duration(cycles=cycles):
            return f"a {column.kind}" + (
                f", with its cycles: {', '.join(cycles)}" if cycles else ""
            )
    return None


def describe_outliers(
    columns: Sequence[Kind],
    values: Sequence[np.ndarray],
    rows: RowNames,
    reduction: Reduction | None,
) -> list[str]:
    """One sentence for each of the first few columns with outliers. `rows` names the rows."""
    notes = []
    for column, read in zip(columns, values, strict=True):
        if isinstance(column, Number) and column.outliers:
            found = np.flatnonzero(np.isin(read, column.outliers))
            name = f"Column {column.name!r}"
            if reduction:
                full = reduction.full[int(column.name) :]
                name = f"Column {full[0]}" if len(full) else "An axis of the sparse columns"
            notes.append(
                f"{name} holds {read[found[0]]:g} {place(rows, found)}, far from its other values. "
                "Of such an outlier the model sees only that it is far out, and on which side."
            )
    if (more := len(notes) - _MOST_OUTLIER_NOTES) > 0:
        notes[_MOST_OUTLIER_NOTES:] = [f"{more} more column(s) hold outliers."]
    return notes


def place(rows: RowNames, found: np.ndarray) -> str:
    """Where the first of these positions is, by a frame's index if there is one."""
    first = found[0] if rows is None else rows[found[0]]
    more = f" (and {len(found) - 1} more like it)" if len(found) > 1 else ""
    return f"{'on line' if getattr(rows, 'name', None) == 'line' else 'in row'} {first}{more}"
