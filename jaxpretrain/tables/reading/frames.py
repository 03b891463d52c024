"""A file's text as a data frame of values: numbers, booleans, dates, durations and words."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxpretrain.tables.columns import dates
from jaxpretrain.tables.columns.cells import Name, sample_filled, some
from jaxpretrain.tables.columns.detection import are_serial_dates, value_type
from jaxpretrain.tables.columns.kinds import MOST_CATEGORIES, Category, Kind, Number
from jaxpretrain.tables.columns.vectors import Embedded
from jaxpretrain.tables.reading.table import Table

# A column of this many cells with no known category was coded another way.
_RECODED_ROWS = 5
_IMAGE_PATH = r"(?i)\.(?:png|jpe?g|bmp|gif|webp|tiff?|p[bgp]m)$"


def to_values(table: Table, names: Sequence[str], categorical: Sequence[str]) -> pd.DataFrame:
    """These columns, as a user would hand them to an estimator."""
    return _frame(table, {name: _values(table, name, name in categorical) for name in names})


def _values(table: Table, name: str, categorical: bool) -> pd.Series | np.ndarray:
    cells = table.cells[name]
    if getattr(cells.dtype, "ordered", False):
        return cells
    if categorical or isinstance(cells.dtype, pd.CategoricalDtype):
        return table.keys(table.words(name)).astype("category")
    if cells.dtype.kind in "mM":
        return cells
    if (numbers := table.plain_numbers(name)) is None:
        held = value_type(name, table.with_cells(sample_filled(cells, 200).to_frame()).words(name))
        if held in ("date", "duration"):
            return _dates(table, name) if held == "date" else _durations(table, name)
        numbers = table.numbers(name)
    if numbers is not None:
        return _dates(table, name) if are_serial_dates(name, numbers) else numbers
    words = table.keys(table.words(name))
    if set(words.dropna().unique()) == {"true", "false"}:
        return (words == "true").astype("boolean")
    return words


def embedded_cells(table: Table, name: str) -> pd.Series:
    """The cells as they were typed. An image is looked for beside the table first."""
    cells = table.words(name)
    paths = cells.str.contains(_IMAGE_PATH).fillna(False).astype(bool)
    beside = {cell: table.conventions.folder / cell for cell in cells[paths]}
    found = cells.map({cell: str(path) for cell, path in beside.items() if path.is_file()})
    return found.astype("string").fillna(cells)


def frame_for(table: Table, columns: Sequence[Kind]) -> pd.DataFrame:
    """The columns that a model was fitted on, matched by name, and read as they were then."""
    if absent := [column.name for column in columns if table.find(str(column.name)) is None]:
        raise ValueError(
            f"The table lacks {len(absent)} column(s) that the model needs: {some(absent, 20)}."
        )
    frame = _frame(table, {column.name: _read_as(table, column) for column in columns})
    for column in columns:
        cells, warned = frame[column.name], table.conventions.warned
        if column.name not in warned and (warning := column.warning(cells, column.read(cells))):
            warned.add(str(column.name))
            table.note(warning)
    empty = frame.isna().to_numpy()
    note_missing_cells(table, empty.sum())
    if len(blank := frame.index[empty.all(axis=1)]):
        table.tally("blank", len(blank), f"row(s) have no feature, first on line {blank[0]}.")
    return frame


def note_missing_cells(table: Table, count: int) -> None:
    table.tally("missing", count, "feature cell(s) are missing, and are filled in by the model.")


def _read_as(table: Table, column: Kind) -> pd.Series | np.ndarray | None:
    name = table.require(str(column.name), "The model")
    if isinstance(column, Category):
        return _matched_to_categories(table, name, column.categories)
    if isinstance(column, Embedded):
        return embedded_cells(table, name)
    if column.kind in ("number", "vector"):
        values = np.asarray(table.numbers(name, required=True))
        return values / 100 if _fitted_on_fractions(table, name, column, values) else values
    if column.kind == "date":
        return _dates(table, name)
    return _durations(table, name) if column.kind == "duration" else table.keys(table.words(name))


def _fitted_on_fractions(table: Table, name: str, column: Kind, values: np.ndarray) -> bool:
    """Whether the model knows 15% as 0.15, as a data frame would hold it."""
    known = table.conventions
    if known.units.get(name) != "%" or not isinstance(column, Number) or column.fence is None:
        return False
    if name not in known.fractions and len(sizes := values[np.nan_to_num(values) != 0]):
        low, high = column.fence
        shown, fractions = (np.mean((low <= v) & (v <= high)) for v in (sizes, sizes / 100))
        known.fractions[name] = bool(shown < 0.5 < fractions)
        if known.fractions[name]:
            table.note(f"The model was fitted on fractions in {name!r}, so 15% is read as 0.15.")
    return known.fractions.get(name, False)


def _matched_to_categories(table: Table, name: str, categories: list[str]) -> pd.Series:
    """Each cell as the category that it differs from only in letter case or a number's form."""
    words, known = table.words(name), pd.Series(categories, dtype="string")
    by_key = dict(zip(table.with_cells(table.cells, decimal=None).keys(known), known, strict=True))
    keys = table.keys(words)
    if not known.str.match(r"0\d").any():
        keys = keys.str.replace(r"^0+(\d+)$", r"\1", regex=True)
    spelt = words.where(words.isin(categories), keys.map(by_key).astype("string").fillna(keys))
    # A model keeps only the commonest categories, so if it has that many, unknown ones are normal.
    listed = len(categories) < MOST_CATEGORIES
    if spelt.isin(categories).any():
        table.conventions.recognised.add(name)
    if listed and words.count() >= _RECODED_ROWS and name not in table.conventions.recognised:
        raise ValueError(
            f"In {name!r} the model has no category {some(sorted(set(keys.dropna())))}. Spell them "
            f"as in training: {some(categories)}. If they are new ones, empty the column."
        )
    return spelt


def _dates(table: Table, name: str) -> pd.Series:
    if table.cells[name].dtype.kind == "M":
        return table.cells[name]
    words = table.words(name, among_numbers=True)
    days = table.parse(words)
    if 2 * days.count() > words.count() and dates.are_serial(days.to_numpy()):
        table.note(f"Took the numbers in {name!r} for a spreadsheet's days since 1900.")
        return _all_read(name, "dates", words, dates.from_serial(days))
    orders = table.conventions.date_orders
    try:
        moments, order = dates.parse_dates(words, table.options.dates or orders.get(name))
    except dates.AmbiguousDates as error:
        raise ValueError(
            f"In column {name!r}, {error}. Pass --dates day-first, --dates month-first or --dates "
            f"year-first. If these are no dates, pass --categorical {name!r}."
        ) from error
    if order:
        orders[name] = order
    return _all_read(name, "dates", words, moments)


def _durations(table: Table, name: str) -> pd.Series:
    if table.cells[name].dtype.kind == "m":
        return table.cells[name]
    words = table.words(name, among_numbers=True)
    return _all_read(name, "durations", words, dates.parse_durations(words))


def _all_read(name: str, kind: str, words: pd.Series, read: pd.Series) -> pd.Series:
    if len(stray := words[words.notna() & read.isna()]):
        order = " If day and month are swapped, see --dates." if kind == "dates" else ""
        raise ValueError(
            f"Column {name!r} holds {stray.iloc[0]!r} on line {stray.index[0]}, where {kind} "
            f"belong.{order} If it means missing, pass --na {stray.iloc[0]!r}. If the row is "
            f"broken, mend it or pass --skip-lines {stray.index[0]}. Or --drop the column."
        )
    return read


def _frame(table: Table, columns: dict[Name, pd.Series | np.ndarray | None]) -> pd.DataFrame:
    return pd.DataFrame(columns, table.cells.index, copy=False).rename_axis("line")
