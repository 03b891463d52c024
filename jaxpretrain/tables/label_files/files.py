"""The files that `suggest` writes and a person fills in.

They have the columns `line`, the table's own, `selection`, for random rows `draw`, and `row key`.
A file of rows to recheck also shows each one's given label, and a likelier one.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxpretrain.storage.files import FOR_EXCEL, write_csv
from jaxpretrain.storage.migrations.label_files import upgrade_label_columns
from jaxpretrain.tables.label_files import matching
from jaxpretrain.tables.label_files.draws import Positions, read_records
from jaxpretrain.tables.label_files.matching import UNPLACED, Filled, Rows
from jaxpretrain.tables.label_files.row_keys import Keys, read_keys, row_keys, spell_keys
from jaxpretrain.tables.reading.files import read_table
from jaxpretrain.tables.reading.grids import ReadOptions
from jaxpretrain.tables.reading.table import Table
from jaxpretrain.tables.reading.target_text import label_words, portable_labels

# The file's own columns. A table's column of the same name is written as "line (as given)".
LINE, SELECTION, DRAW, KEY = OWN_COLUMNS = "line", "selection", "draw", "row key"
RANDOM, SUGGESTED, RECHECK = "random", "suggested", "recheck"


@dataclasses.dataclass
class LabelFiles:
    """Writes and reads the label files of one table.

    Attributes:
        identifier: the column of `--id`.
        marks: the labels that mean "no answer", beside those that any cell may have for missing.
        keys_by_file: for each file that was read, the table's keys as that file knows them.
    """

    table: Table
    target: str
    identifier: str | None = None
    marks: Sequence[str] = ()
    keys_by_file: dict[str, Keys] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def _cells(self) -> pd.DataFrame:
        """With the dropped columns, so that a key does not depend on `--drop`."""
        cells = self.table.cells.drop(columns=self.target)
        return pd.concat([cells, self.table.dropped], axis=1).loc[cells.index]

    @functools.cached_property
    def keys(self) -> Keys:
        return row_keys(self._cells)

    def write(
        self,
        path: Path,
        shown: Table,
        rows: Positions,
        draw: list[str] | None = None,
        doubts: tuple[Sequence[object], Sequence[object]] | None = None,
    ) -> None:
        """Write some rows of `shown` with an empty target.

        Args:
            draw: for random rows, their records.
            doubts: for rows to recheck, their given labels and likelier ones.
        """
        cells = shown.cells.iloc[rows].assign(**{self.target: ""}).rename(columns=_name_in_file)
        own: dict[str, object] = {SELECTION: RANDOM, DRAW: draw} if draw else {SELECTION: SUGGESTED}
        if doubts:
            own = dict(zip(self._doubt_columns, doubts, strict=True)) | {SELECTION: RECHECK}
        cells = cells.assign(**own, **{KEY: spell_keys(self.keys[rows])})
        write_csv(path, cells.reset_index(names=LINE), FOR_EXCEL)

    @property
    def _doubt_columns(self) -> tuple[str, str]:
        return f"given {self.target} label", f"likelier {self.target} label"

    def is_unfilled(self, path: Path) -> bool:
        """Whether this is a label file of the table, in which nothing has been typed."""
        try:
            with _naming(path):
                file = self._open(path)
                copies, target = self._copies(file, self._cells), _require(file, self.target)
                lines = file.cells[file.require(LINE, "It")].astype(int)
                file.require(SELECTION, "It")
        except ValueError:
            return False
        rows = self.table.cells.index.get_indexer(lines)
        own = sum(name in file.cells for name in OWN_COLUMNS if name not in copies or name == LINE)
        own += sum(name in file.cells for name in self._doubt_columns)
        edited = matching.RowMatcher(self._cells, copies).differences(rows).any(axis=None)
        added = file.cells.shape[1] > copies.shape[1] + own + 1
        return not (added or edited or UNPLACED in rows or (file.cells[target] != "").any())

    def read(self, path: Path) -> pd.DataFrame:
        """A line for each of the file's rows. A label that has no certain row is an error.

        Its columns are the fields of the draw's record, and: `row`, the position in the table or
        -1; `label` or NA; `marked`, whether anything was typed; `random`; `recheck`; `shown` and
        `shown_value`, a recheck's given label; `source`, the file; and `line`, the line in it.
        """
        with _naming(path):
            file = self._open(path)
            target = _require(file, self.target)
            if self.identifier:
                names = file.cells[_require(file, self.identifier, "--id")]
                file.conventions.places[target] = lambda line: (
                    f"on line {line} ({self.identifier} {names[line]!r})"
                )
            labels = portable_labels(file, target, self.marks)
            filled, random = labels.notna().to_numpy(), _drawn_at_random(file)
            shown = self._shown(file)
            keyed, self.keys_by_file[str(path)] = self._by_key(file)
            rows = self._place_the_rest(file, keyed, filled)
        marked = (file.cells[target].astype("string").fillna("") != "").to_numpy(bool)
        kind = "drawn at random" if random.all() else "not random"
        kind = "partly random" if random.any() and not random.all() else kind
        recheck = file.keys(_own_column(file, SELECTION)).isin([RECHECK]).to_numpy(bool)
        kind = "rechecked" if recheck.all() else kind
        passed = f", and {(marked & ~filled).sum():,} marked as having no answer"
        self.table.note(
            f"{path}: {filled.sum():,} of {len(filled):,} rows are labeled ({kind})"
            f"{passed if (marked & ~filled).any() else ''}."
        )
        if recheck.any() and not marked.any():
            self.table.note(f"{path} changes no label. Answers belong in its column {target!r}.")
        for note in file.notes:
            self.table.note(f"{path}: {note}")
        return read_records(_own_column(file, DRAW)).assign(
            row=rows,
            label=labels,
            marked=marked,
            random=random,
            recheck=recheck,
            shown=shown,
            shown_value=file.parse(shown),
            by_key=keyed != UNPLACED,
            has_lines=file.find(LINE) is not None,
            source=str(path),
            line=file.cells.index,
        )

    def _shown(self, file: Table) -> pd.Series:
        if name := file.find(self._doubt_columns[0]):
            return label_words(file, name, self.marks)[1]
        return pd.Series(pd.NA, file.cells.index, "string")

    def drawn_beside(
        self, folders: Sequence[Path], others: Sequence[Path]
    ) -> dict[Path, Positions]:
        """The random rows of this table's label files in these folders, but for the `others`."""
        known, found = {path.resolve() for path in others}, {}
        for path in sorted({path for folder in folders for path in folder.glob("*.csv")}):
            with contextlib.suppress(ValueError, OSError):
                if path.is_file() and path.resolve() not in known and _starts_as_ours(path):
                    known.add(path.resolve())
                    _require(file := self._open(path), self.target)
                    keyed, nothing = self._by_key(file)[0], np.zeros(len(file.cells), bool)
                    rows = self._place_the_rest(file, keyed, nothing)
                    if len(rows := rows[_drawn_at_random(file) & (rows != UNPLACED)]):
                        found[path] = rows
        return found

    def _open(self, path: Path) -> Table:
        """The flags about the table's layout and encoding do not apply: `suggest` wrote this."""
        options = self.table.options
        file = read_table(path, ReadOptions(decimal=options.decimal, na=options.na))
        # `write_csv` puts an apostrophe before a name that looks like a formula.
        cells = file.cells.rename(columns=lambda name: name.removeprefix("'"))
        has_keys = bool(read_keys(_own_column(file, KEY)).any())
        columns = upgrade_label_columns(list(cells), [*self._cells, self.target], has_keys)
        return file.with_cells(cells.set_axis(columns, axis=1))

    def _copies(self, file: Table, cells: pd.DataFrame) -> pd.DataFrame:
        found = {name: _find(file, name) for name in cells if name != self.target}
        shared = {name: file.cells[column] for name, column in found.items() if column}
        return pd.DataFrame(shared, file.cells.index)

    def _by_key(self, file: Table) -> tuple[Rows, Keys]:
        wanted, keys = read_keys(_own_column(file, KEY)), self.keys
        shared = [name for name in self._cells if _find(file, name)]
        if wanted.any() and not np.isin(wanted, keys).any() and len(shared) < self._cells.shape[1]:
            # The table has gained columns, such as one for `--by`.
            keys = row_keys(self._cells[shared])
        return np.where(wanted, pd.Index(keys).get_indexer(wanted), UNPLACED), keys

    def _place_the_rest(self, file: Table, keyed: Rows, filled: Filled) -> Rows:
        """By identifier or by line, for the rows that have no key or have changed in the table."""
        table, rows, rest = self.table, keyed.copy(), keyed == UNPLACED
        copies, lines = self._copies(file, table.cells), _own_column(file, LINE)
        matching.check_keys(table, copies, keyed, filled)
        if not rest.any():
            return rows
        if self.identifier and self.identifier in copies:
            rows[rest] = matching.match_by_id(
                table, file, copies[rest], self.identifier, filled[rest]
            )
        elif lines.notna().any() and not copies.columns.empty:
            stated = pd.to_numeric(lines[~rest], errors="coerce").fillna(0)
            moved = bool((stated != table.cells.index[keyed[~rest]]).any())
            rows[rest] = matching.match_by_line(
                table, file, copies[rest], lines[rest], filled[rest], moved
            )
        elif filled[rest].any():
            raise ValueError(
                f"Its line {file.cells.index[rest & filled][0]} has no {KEY!r} that is in the "
                f"table, and cannot be matched without the column {LINE!r} and the table's "
                "columns. Keep the columns that `suggest` wrote, or name a column of identifiers "
                "with --id."
            )
        return rows


def _name_in_file(name: str) -> str:
    return f"{name} (as given)" if name.casefold() in OWN_COLUMNS else name


def _find(file: Table, name: str) -> str | None:
    """The file's copy of a table's column."""
    return file.find(_name_in_file(name).removeprefix("'"))


def _require(file: Table, name: str, flag: str = "--target") -> str:
    return _find(file, name) or file.require(_name_in_file(name), flag)


def _own_column(file: Table, name: str) -> pd.Series:
    found = file.find(name)
    return file.words(found) if found else pd.Series(pd.NA, file.cells.index, "string")


def _starts_as_ours(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline(2**20)
    return LINE.encode() in header and SELECTION.encode() in header


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if isinstance(error.__cause__, UnicodeError):
            remedy = "Save it as CSV UTF-8, or as xlsx: --encoding is for the table alone."
            raise ValueError(f"The label file {path} is not in UTF-8. {remedy}") from error
        cause = str(error)
        if any(flag in cause for flag in ("--skip", "--sep", "--sheet", "--drop")):
            cause += " (--sep, --sheet, --skip-lines and --skip-rows do not apply to label files.)"
        raise ValueError(f"In the label file {path}: {cause}") from error


def _drawn_at_random(file: Table) -> Bool[np.ndarray, " n"]:
    if (name := file.find(SELECTION)) is None:
        drawn = read_records(_own_column(file, DRAW))["draw"].notna().to_numpy()
        if not drawn.any():
            file.note(f"It has no column {SELECTION!r}, so its labels do not count as random.")
        return drawn
    words = file.keys(file.words(name)).fillna("")
    if len(stray := words[~words.isin([RANDOM, SUGGESTED, RECHECK])]):
        raise ValueError(
            f"Column {name!r} holds {stray.iloc[0]!r} on line {stray.index[0]}. It must say how "
            f"the row was chosen: {RANDOM} or {SUGGESTED}, or {RECHECK}."
        )
    return (words == RANDOM).to_numpy(bool)
