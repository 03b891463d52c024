"""The files that `suggest` writes and a person fills in, and their labels' way into the table."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxpretrain.columns.cells import some
from jaxpretrain.io.grids import ReadOptions
from jaxpretrain.io.matching import RowMatcher
from jaxpretrain.io.numerals import Numerals, unambiguous
from jaxpretrain.io.reading import read_table
from jaxpretrain.io.tables import Table
from jaxpretrain.io.targets import label_words
from jaxpretrain.storage.files import write_csv

# The file's own two columns. A table's column of the same name is written as "line (as given)".
LINE, SELECTION = "line", "selection"
RANDOM, SUGGESTED = "random", "suggested"
_UNPLACED = -1


class Labeled(NamedTuple):
    """A table with its label files' labels in it, and the lines of those that are not random."""

    table: Table
    suggested: Int[np.ndarray, " n"]


def write_label_file(path: Path, rows: pd.DataFrame, target: str, random: bool) -> None:
    """Write a table's rows with an empty target. Each records its line and how it was chosen."""
    rows = rows.assign(**{target: ""}).rename(columns=_name_in_file)
    rows[SELECTION] = RANDOM if random else SUGGESTED
    write_csv(path, rows.reset_index(names=LINE))


def may_hold_labels(path: Path, target: str) -> bool:
    """An earlier batch may have been filled in, and saved again in any way."""
    try:
        earlier = read_table(path)
        return bool(earlier.words(earlier.require(_name_in_file(target), "--target")).count())
    except ValueError:
        return path.exists()


def add_labels(
    table: Table, paths: Sequence[Path], target: str, identifier: str | None, unlabeled: str | None
) -> Labeled:
    """Fill in the table's target, in memory. A label that has no certain row is an error.

    A label in the table itself counts as random, unless only files of suggested rows list its row.
    """
    if not paths:
        return Labeled(table, np.zeros(0, int))
    own = _portable(table, target, unlabeled).dropna()
    parts = [pd.DataFrame({"line": own.index, "label": own.array, "source": "the table"})]
    parts += [_read(path, table, target, identifier, unlabeled) for path in paths]
    listed = pd.concat(parts, ignore_index=True)
    given = listed.dropna(subset="label")
    _refuse_disagreement(table, given)
    labels = given.drop_duplicates("line").set_index("line")["label"].astype("string")

    in_files = listed.dropna(subset="random")
    # The file that holds a row's label decides, since only there did the draw lead to a label.
    filled = in_files["label"].notna()
    deciding = in_files[filled | ~in_files["line"].isin(in_files["line"][filled])]
    random = deciding["random"].astype(bool).groupby(deciding["line"]).any()
    cells = table.cells.assign(**{target: labels.reindex(table.cells.index).fillna("")})
    return Labeled(table.with_cells(cells), np.intersect1d(random.index[~random], labels.index))


def _name_in_file(name: str) -> str:
    return f"{name} (as given)" if name.casefold() in (LINE, SELECTION) else name


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if isinstance(error.__cause__, UnicodeError):
            remedy = "Save it as CSV UTF-8, or as xlsx."
            raise ValueError(f"The label file {path} is not in UTF-8. {remedy}") from error
        cause = str(error)
        if any(flag in cause for flag in ("--skip", "--sep", "--sheet", "--drop")):
            cause += " (--sep, --sheet, --skip-lines and --skip-rows do not apply to label files.)"
        raise ValueError(f"In the label file {path}: {cause}") from error


def _open(path: Path, options: ReadOptions) -> Table:
    """The flags about the table's layout do not apply, since `suggest` wrote this file."""
    shared = ReadOptions(decimal=options.decimal, na=options.na)
    try:
        file = read_table(path, shared)
    except ValueError as error:
        if not isinstance(error.__cause__, UnicodeError):
            raise
        file = read_table(path, dataclasses.replace(shared, encoding=options.encoding))
    # `write_csv` puts an apostrophe before a name that looks like a formula.
    return file.with_cells(file.cells.rename(columns=lambda name: name.removeprefix("'")))


def _read(
    path: Path, table: Table, target: str, identifier: str | None, unlabeled: str | None
) -> pd.DataFrame:
    """For each row of a label file: its line in the table, its label or NA, and if it is random."""
    with _naming(path):
        file = _open(path, table.options)
        labels = _portable(file, file.require(_name_in_file(target), "--target"), unlabeled)
        filled, random = labels.notna().to_numpy(), _drawn_at_random(file)
        shared = {
            name: file.cells[found]
            for name in table.cells.columns.drop(target)
            if (found := file.find(_name_in_file(name).removeprefix("'")))
        }
        copies = pd.DataFrame(shared, file.cells.index)
        if identifier:
            file.require(_name_in_file(identifier), "--id")
            rows = _match_by_id(table, file, copies, filled, identifier)
        else:
            rows = _match_by_line(table, file, copies, filled)
    kind = "drawn at random" if random.all() else "partly random" if random.any() else "not random"
    table.note(f"{path}: {filled.sum():,} of {len(filled):,} rows are labeled ({kind}).")
    if (random & ~filled).any() and (random & filled).any():
        file.note("The random labels are a fair sample only if no row was skipped for its content.")
    for note in file.notes:
        table.note(f"{path}: {note}")
    columns = {"line": table.cells.index[rows], "label": labels.array, "random": random}
    return pd.DataFrame(columns).assign(source=str(path))[rows != _UNPLACED]


def _portable(table: Table, name: str, unlabeled: str | None) -> pd.Series:
    """The labels as text that reads the same in any file: 1.368 may be 1368 in another."""
    table, words = label_words(table, name, unlabeled)
    doubtful = Numerals.read(words).ambiguous & (table.options.decimal is None)
    values = None
    if table.cells[name].dtype.kind == "f":
        values, doubtful = table.cells[name].to_numpy(float), words.notna().to_numpy()
    elif doubtful.any():
        values = table.with_cells(words.fillna("").to_frame(name)).numbers(name)
    if values is None:
        return words
    units = Numerals.read(words[doubtful]).units
    words[doubtful] = [
        f"{unambiguous(value, table.options.decimal)} {unit}".strip()
        for value, unit in zip(values[doubtful].tolist(), units, strict=True)
    ]
    return words


def _drawn_at_random(file: Table) -> Bool[np.ndarray, " n"]:
    if (name := file.find(SELECTION)) is None:
        file.note(f"It has no column {SELECTION!r}, so its labels do not count as random.")
        return np.zeros(len(file.cells), bool)
    words = file.keys(file.words(name)).fillna("")
    if len(stray := words[~words.isin([RANDOM, SUGGESTED])]):
        raise ValueError(
            f"Column {name!r} holds {stray.iloc[0]!r} on line {stray.index[0]}. It must say how "
            f"the row was chosen: {RANDOM} or {SUGGESTED}."
        )
    return (words == RANDOM).to_numpy(bool)


def _match_by_line(
    table: Table, file: Table, copies: pd.DataFrame, filled: Bool[np.ndarray, " n"]
) -> Int[np.ndarray, " n"]:
    """Each copy's row: at its line, or if rows have moved, the only one with its content."""
    if (name := file.find(LINE)) is None or copies.columns.empty:
        raise ValueError(
            f"Its rows cannot be matched without the column {LINE!r} and the table's columns. Keep "
            "the columns that `suggest` wrote, or name a column of identifiers with --id."
        )
    lines = file.words(name).str.replace(r"[.,]0{1,2}$|[.,'\s](?=\d{3})", "", regex=True)
    numbers = pd.to_numeric(lines, errors="coerce").to_numpy(float, na_value=np.nan)
    stated = table.cells.index.get_indexer(numbers)
    matcher, everyone = RowMatcher(table.cells, copies), np.arange(len(copies))
    differences = matcher.differences(everyone, stated)
    astray = differences.any(axis=1).to_numpy() | (stated == _UNPLACED)
    rows = np.where(astray, _UNPLACED, stated)
    # Once a row has moved, another that agrees at its old line may do so by chance.
    if any(len(matcher.search(copy)) for copy in everyone[astray]):
        whole = len(copies.columns) == len(table.cells.columns) - 1
        found = map(matcher.search, everyone)
        rows = np.array([each[0] if len(each) == 1 else _UNPLACED for each in found])
        rows = np.where(whole | (rows == stated), rows, _UNPLACED)
    if (lost := filled & (rows == _UNPLACED)).any():
        first = int(np.argmax(lost & astray if (lost & astray).any() else lost))
        raise ValueError(
            f"The table has changed under it, or its rows were edited. {lost.sum():,} label(s) "
            f"match no single row: those with {LINE} {_listed(lines.fillna('(empty)')[lost])}. "
            f"{_difference(table, copies, differences, first, stated[first])}Undo the change (new "
            "rows can go at the table's end), or match by a column of identifiers with --id."
        )
    if (moved := filled & (rows != stated)).any():
        file.note(
            f"The table has changed. The rows with {LINE} {_listed(lines[moved])} were found by "
            f"their content, on lines {_listed(table.cells.index[rows[moved]])}."
        )
    return rows


def _match_by_id(
    table: Table, file: Table, copies: pd.DataFrame, filled: Bool[np.ndarray, " n"], name: str
) -> Int[np.ndarray, " n"]:
    """Each copy's row. Content decides among identifiers that a spreadsheet has cut short."""
    names = copies[name].astype("string").fillna("")
    by_id = RowMatcher(table.cells, copies[[name]])
    by_content = RowMatcher(table.cells, copies.drop(columns=name))
    spelt = table.cells[name].astype("string").fillna("").reset_index(drop=True)
    places = spelt[spelt.isin(names)].groupby(spelt).groups
    rows = np.full(len(copies), _UNPLACED)
    for copy in np.flatnonzero(names != ""):
        text = names.iloc[copy]
        found = np.asarray(places[text]) if text in places else by_id.search(copy)
        found = by_content.search(copy, found) if len(found) > 1 else found
        rows[copy] = found[0] if len(found) == 1 else _UNPLACED
    if (lost := filled & (rows == _UNPLACED)).any():
        raise ValueError(
            f"No single row of the table has the {name!r} {some(names[lost].tolist())}. Mend the "
            "identifiers, or if those rows have left the table, delete them from the label file."
        )
    differences = by_content.differences(np.arange(len(copies)), rows)
    changed = np.flatnonzero(filled & differences.any(axis=1).to_numpy())
    # After a renumbering, an identifier leads to another row, and its own row is elsewhere.
    others = [c for c in changed if differences.loc[c].mean() > 0.5 or len(by_content.search(c))]
    if others:
        raise ValueError(
            f"The table has changed under it: the {name!r} {some(names.iloc[others].tolist())} now "
            f"seem to name other rows. "
            f"{_difference(table, copies, differences, others[0], rows[others[0]])}If they are "
            "the same rows, delete the columns that changed from the label file."
        )
    if len(changed):
        file.note(
            f"Warning: the rows with the {name!r} {some(names.iloc[changed].tolist())} have "
            f"changed. {_difference(table, copies, differences, changed[0], rows[changed[0]])}"
            "They keep their labels."
        )
    return rows


def _difference(
    table: Table, copies: pd.DataFrame, differences: pd.DataFrame, copy: int | np.integer, row: int
) -> str:
    if row == _UNPLACED or not differences.loc[copy].any():
        return ""
    name = differences.loc[copy].idxmax()
    ours, theirs = (
        str(cell)[:60] for cell in (table.cells[name].iloc[row], copies[name].iloc[copy])
    )
    return f"Line {table.cells.index[row]} has {ours!r} in {name!r}, and the file {theirs!r}. "


def _listed(lines: pd.Series | pd.Index) -> str:
    return some(lines.tolist(), 10).replace("'", "")


def _refuse_disagreement(table: Table, given: pd.DataFrame) -> None:
    repeated = given[given["line"].duplicated(keep=False)]
    words = repeated["label"].astype("string")
    numbers = table.parse(words).mask(words.str.match(r"0\d"))
    keys = table.keys(words).mask(numbers.notna(), numbers.astype("string"))
    torn = repeated[keys.groupby(repeated["line"]).transform("nunique") > 1]
    if len(torn):
        cases = [
            f"line {line} is "
            + " and ".join(f"{row.label!r} in {row.source}" for row in rows.itertuples())
            for line, rows in torn.groupby("line")
        ]
        raise ValueError(
            f"The labels of {len(cases):,} row(s) of the table disagree: {'; '.join(cases[:10])}. "
            "Correct or empty the wrong ones."
        )
