"""A table together with the labels of its label files."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxpretrain.tables.label_files.draws import Mask, Sampling, sampling_of
from jaxpretrain.tables.label_files.files import LabelFiles
from jaxpretrain.tables.labelling.design import LEAST_LABELS
from jaxpretrain.tables.reading.respelling import respelt_numbers
from jaxpretrain.tables.reading.table import Table
from jaxpretrain.tables.reading.target_text import label_words, portable_labels, refuse_respelt

SKIP = "skip"
OUTDATED = (
    "The table has been reordered since the draw, and has also grown or had its cells changed, so "
    "old rows cannot be told from new ones. With the old rows in their order and any new ones at "
    "either end, the labels would count again."
)
_TABLE = "the table"
# So many disagreements, among the rows that are labeled twice, are more than slips.
_WIDE_ROWS, _WIDE_SHARE = 3, 0.05


class Labeled(NamedTuple):
    """A table with its label files' labels in it.

    Attributes:
        listed: the rows that some label file holds, labeled or not.
        given: each label, with its `row`, its `source` and its `line` there.
        rechecked, changed: the rows that a recheck has answered, and given another label.
    """

    table: Table
    files: LabelFiles
    sampling: Sampling
    listed: Mask
    given: pd.DataFrame
    rechecked: Mask
    changed: Mask

    @property
    def answered(self) -> Mask:
        return np.isin(np.arange(len(self.listed)), self.given["row"])

    @property
    def random(self) -> Mask:
        """The labeled rows that were drawn at random."""
        return self.answered & ~self.sampling.suggested

    @property
    def free(self) -> Mask:
        """The rows that have no label, and are in no label file."""
        return ~self.answered & ~self.listed

    @property
    def warnings(self) -> list[str]:
        """For any figure that rests on the random labels."""
        count = np.sum(self.changed & self.random)
        if not count or self.rechecked[self.random].all():
            return []
        return [
            f"A recheck changed {count:,} of the {self.random.sum():,} random labels. It looked "
            "only at labels that the model doubts, so errors that agree with the model remain, and "
            "these figures are no longer sure to be valid: they lean towards the model. For valid "
            "ones, recheck every random label."
        ]

    def last_round(self) -> tuple[str, Mask]:
        """The last file that labels new rows, and those rows."""
        first = self.given[~self.given["recheck"]].drop_duplicates("row")
        last = first["source"].iloc[-1] if len(first) else _TABLE
        rows = first["row"][(first["source"] == last) & (last != _TABLE)]
        return last, np.isin(np.arange(len(self.listed)), rows)

    def new_rows(self) -> tuple[Mask, int]:
        """The rows that the draws left with too few random labels, and how many to draw of them.

        That is as large a share as was drawn of the others, but no more labels than those have.
        """
        strata, random = self.sampling.strata, self.random
        counts, free = np.bincount(strata, random), np.bincount(strata, self.free)
        new = ((counts < LEAST_LABELS) & (free > 0) & strata.any())[strata]
        drawn = random[~new].sum()
        share = min(drawn, round(drawn / max((~new).sum(), 1) * new.sum()))
        return new, int(min(max(share, LEAST_LABELS), self.free[new].sum()))

    def train_only(self) -> Mask:
        """The labeled rows to leave out of a test, so that each stratum has its due share in it."""
        strata, random = self.sampling.strata, self.random
        counts, sizes = np.bincount(strata, random), np.bincount(strata)
        rate = np.min(counts / sizes, where=counts > 0, initial=1)
        order = np.random.default_rng(0).permutation(np.flatnonzero(random))
        places = pd.Series(strata[order]).groupby(strata[order]).cumcount().to_numpy()
        kept = order[places < np.round(rate * sizes)[strata[order]]]
        return self.answered & ~np.isin(np.arange(len(strata)), kept)

    def check_spellings(self) -> None:
        """Refuse classes such as 01 in the table and 1 in a label file."""
        given = self.given[self.given["recheck"] | ~self.rechecked[self.given["row"].astype(int)]]
        if given["source"].nunique() < 2:
            return
        keys = self.table.keys(given["label"].astype("string"))
        for (_, ours), (_, theirs) in itertools.combinations(keys.groupby(given["source"]), 2):
            for pair in respelt_numbers(ours, theirs):
                rows = [given["row"][keys == key].iloc[0] for key in pair]
                cells = self.table.cells[self.files.target]
                refuse_respelt(self.table, self.files.target, cells.iloc[rows])


def add_labels(
    table: Table, paths: Sequence[Path], target: str, identifier: str | None, marks: Sequence[str]
) -> Labeled:
    """Fill in the table's target, in memory.

    A label in the table itself counts as random, unless only files of suggested rows list its row.
    A recheck's answer replaces the row's label, and leaves it as random as it was.
    """
    index, nothing = table.cells.index, np.zeros(len(table.cells), bool)
    given = pd.DataFrame(columns=["row", "label", "source", "line", "recheck"])

    def name(line: int) -> str:
        return f"{identifier} {table.cells[identifier][line]!r}"

    def place(line: int) -> str:
        own = given[(given["row"] == index.get_loc(line)) & (given["source"] != _TABLE)]
        own = own.sort_values("recheck", ascending=False, kind="stable")
        if own.empty:
            return f"on line {line}" + (f" ({name(line)})" if identifier else "")
        row = name(line) if identifier else f"the table's line {line}"
        return f"on line {own['line'].iloc[0]} of {own['source'].iloc[0]} ({row})"

    table.conventions.places[target] = place
    if not paths:
        words = label_words(table, target, marks)[1]
        given = pd.DataFrame(
            {"row": np.flatnonzero(words.notna()), "source": _TABLE, "recheck": False}
        )
        everywhere = Sampling(np.zeros(len(index), int), nothing, nothing, nothing, [])
        files = LabelFiles(table, target, identifier)
        return Labeled(table, files, everywhere, nothing, given, nothing, nothing)
    own = portable_labels(table, target, marks).dropna()
    # Where the table has a class of that name, `read_target` asks what it means.
    skips = [] if (table.keys(own) == SKIP).any() else [SKIP]
    files = LabelFiles(table, target, identifier, [*marks, *skips])
    listed = pd.concat(list(map(files.read, paths)), ignore_index=True)
    typed = {"row": index.get_indexer(own.index), "label": own.array, "line": own.index}
    in_table = pd.DataFrame(typed).assign(source=_TABLE, recheck=False)
    given = pd.concat([in_table, listed[given.columns].dropna(subset="label")], ignore_index=True)
    again = given["recheck"].astype(bool)
    given = given.assign(recheck=again)
    settled = given[again | ~given["row"].isin(given["row"][again])]
    _refuse_disagreement(table, settled, identifier)

    def mask(rows: pd.Series) -> Mask:
        return np.isin(np.arange(len(index)), rows)

    labels = settled.drop_duplicates("row").set_index("row")["label"].astype("string")
    labels = labels.reindex(range(len(index)))
    rechecked, changed = mask(given["row"][again]), mask(_torn(table, given)["row"])
    if rechecked.any():
        table.note(f"Of {rechecked.sum():,} rechecked label(s), {changed.sum():,} changed.")
    _note_typed_over(table, target, listed[~listed["row"].isin(given["row"][again])], labels)
    listed = listed[~(listed["recheck"] & listed["row"].isin(given["row"][~again]))]
    sampling = sampling_of(listed, files.keys_by_file, labels.notna().to_numpy())
    for source in sampling.outdated:
        table.note(f"{source}: its labels no longer count as random. {OUTDATED}")
    table.conventions.merged.add(target)
    cells = table.cells.assign(**{target: labels.fillna("").array})
    in_files = mask(listed["row"])
    return Labeled(table.with_cells(cells), files, sampling, in_files, given, rechecked, changed)


def _note_typed_over(table: Table, target: str, listed: pd.DataFrame, labels: pd.Series) -> None:
    """A correction may be typed over a recheck's given label. Or its source has been corrected."""
    listed = listed[listed["shown"].notna() & listed["row"].isin(labels.dropna().index)]
    own = labels[listed["row"]].set_axis(listed.index)
    values, shown = table.parse(own), listed["shown_value"]
    # A spreadsheet may have rounded a number.
    moved = (values - shown).abs() > 1e-6 * values.abs()
    differs = moved | (values.isna() & (table.keys(own) != table.keys(listed["shown"])))
    for source, rows in listed[differs].groupby("source"):
        table.note(
            f"{source}: in {len(rows):,} row(s), from its line {rows['line'].iloc[0]} on, the "
            f"given label is not the row's. A correction counts only in the column {target!r}."
        )


def _torn(table: Table, given: pd.DataFrame) -> pd.DataFrame:
    """The labels of the rows that have different ones."""
    repeated = given[given["row"].duplicated(keep=False)]
    words = repeated["label"].astype("string")
    numbers = table.parse(words).mask(words.str.match(r"0\d"))
    keys = table.keys(words).mask(numbers.notna(), numbers.astype("string"))
    return repeated[keys.groupby(repeated["row"]).transform("nunique") > 1]


def _refuse_disagreement(table: Table, given: pd.DataFrame, identifier: str | None) -> None:
    if (torn := _torn(table, given)).empty:
        return
    cases = [
        f"line {table.cells.index[row]} "
        + (f"({identifier} {table.cells[identifier].iloc[row]!r}) " if identifier else "")
        + "is "
        + " and ".join(f"{each.label!r} in {each.source}" for each in rows.itertuples())
        for row, rows in torn[torn["row"].isin(np.unique(torn["row"])[:10])].groupby("row")
    ]
    count, twice = torn["row"].nunique(), given["row"][given["row"].duplicated()].nunique()
    widely = count >= max(_WIDE_ROWS, _WIDE_SHARE * twice)
    raise ValueError(
        f"The labels of {count:,} row(s) of the table disagree: {'; '.join(cases)}. Correct or "
        "empty the wrong ones."
        + widely
        * (
            " If one source holds guesses, such as a language model's, they are no labels: put "
            "them in a column of their own in the table, and pass --proxy COLUMN."
        )
    )
