"""A file's target column, from text to the array y: classes or values, and unlabeled rows."""

import dataclasses
import difflib
import itertools
import re
import shlex
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from jaxpretrain.tables.columns.cells import some
from jaxpretrain.tables.columns.target_array import MOST_CLASSES, infer_task, suspected_sentinel
from jaxpretrain.tables.reading.numerals import Numerals, unambiguous
from jaxpretrain.tables.reading.respelling import respelt_dates
from jaxpretrain.tables.reading.table import Table

# What people type when they have no answer. Any of these may also be meant as a class.
_DOUBT = (
    r"skip(?:ped)?|unsure|not sure|uncertain|unclear|unknown|undecided|(?:do ?n.?o?t|can.?n?o?t) "
    r"(?:know|tell|say)|no idea|idk|dk|tbd|to ?do|\?+"
)


def read_target(
    table: Table, name: str, task: str | None, marks: Sequence[str], few_labels: bool = False
) -> tuple[np.ndarray, list[str] | None]:
    """Values, or class numbers and the classes. Unlabeled rows are NaN.

    `marks` are the values that mark an unlabeled row. With "" among them, no other is suspected.
    """
    table, words = label_words(table, name, marks)
    doubts = words[words.str.lower().str.rstrip(".").str.fullmatch(_DOUBT).fillna(False)]
    if len(doubts) and "" not in marks:
        _ask(table, name, doubts)
    if words.isna().all():
        if few_labels:
            return np.full(len(words), np.nan), None if task == "regression" else []
        raise ValueError(f"There is no labeled row: column {name!r} is empty.")
    minus_one = (table.parse(words) == -1).to_numpy()
    values = None
    if task != "classification" and not minus_one.all():
        # Words or numbers? Asked without the -1s, which may only mark unlabeled rows.
        rest = table.with_cells(table.cells.loc[~minus_one, [name]])
        if rest.numbers(name, required=task == "regression") is not None:
            values = table.numbers(name)
    how = "as asked" if task else "inferred; --task overrides it"
    # 007 beside 7 shows that these are names, however many there are.
    if values is not None and not task and words.str.fullmatch(r"0\d+").any():
        values = values if table.keys(words).nunique() == table.parse(words).nunique() else None
    task = task or ("classification" if values is None else infer_task(values))

    if task == "regression":
        values = np.asarray(table.numbers(name, required=True))
        mark = suspected_sentinel(values[~np.isnan(values)])
    else:
        mark = _suspected_class(table, words.dropna())
    if mark is not None and "" not in marks:
        same = (words == mark) | (table.parse(words) == pd.to_numeric(mark, errors="coerce"))
        _ask(table, name, words[same.fillna(False)])
    result: tuple[np.ndarray, list[str] | None]
    if task == "regression":
        table.notes.append(f"Regression on {name!r} ({how}).")
        result = np.asarray(values), None
    else:
        result = _classes(table, name, words, how, few_labels)
    spellings = sorted(set(table.cells[name][words.isna()].dropna().astype(str)) - {""})
    marked = f", marked {some(spellings)}" if spellings else ""
    if words.isna().any():
        table.notes.append(f"{words.isna().sum():,} of {len(words):,} rows are unlabeled{marked}.")
    return result


def _ask(table: Table, name: str, cells: pd.Series) -> NoReturn:
    marks = cells.groupby(cells.str.lower(), sort=False).first()
    flags = " ".join(f"--unlabeled={shlex.quote(mark)}" for mark in marks)
    others = f", and also {some(marks.tolist()[1:])}" if len(marks) > 1 else ""
    raise ValueError(
        f"Column {name!r} holds {marks.iloc[0]} {table.place(name, cells.index[0])}{others}. If "
        f"that marks an unlabeled row, pass {flags}. If it is a real label, pass --unlabeled '' to "
        "keep it."
    )


def label_words(table: Table, name: str, marks: Sequence[str]) -> tuple[Table, pd.Series]:
    """A table that reads the marks of an unlabeled row as missing, and its labels as text."""
    marks = [*table.options.na, ".", *filter(None, marks)]
    table = dataclasses.replace(table.with_cells(table.cells, na=marks), target=name)
    # A label copied from `predict`'s file has the apostrophe that keeps it from being a formula.
    words = table.words(name).str.replace(r"^'([=+@-])", r"\1", regex=True)
    marked = table.parse(words).isin(table.parse(pd.Series(marks, dtype="string")).dropna())
    return table, words.mask(marked)


def portable_labels(table: Table, name: str, marks: Sequence[str]) -> pd.Series:
    """The labels as text that reads the same in any file: 1.368 may be 1368 in another."""
    table, words = label_words(table, name, marks)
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


def refuse_respelt(table: Table, name: str, pair: pd.Series) -> NoReturn:
    """`pair` holds two labels, under their lines."""
    first, second = (f"{label!r} {table.place(name, line)}" for line, label in pair.items())
    raise ValueError(
        f"The labels {first} and {second} look like one class that a spreadsheet has respelt. "
        "Spell them alike; typing an apostrophe first keeps a cell as it is typed. If they are two "
        "classes, rename one. If they are amounts, pass --task regression."
    )


def _suspected_class(table: Table, words: pd.Series) -> str | None:
    """-1 or a dash, unless its only partner is +1 or a plus sign."""
    numbers = table.parse(words)
    if (numbers == -1).any() and set(numbers.fillna(0)) != {-1, 1}:
        return "-1"
    dashes = words[words.str.fullmatch("[-\N{EN DASH}\N{EM DASH}]+")]
    return dashes.iloc[0] if len(dashes) and not (words == "+").any() else None


def _classes(
    table: Table, name: str, words: pd.Series, how: str, few_labels: bool
) -> tuple[np.ndarray, list[str] | None]:
    keys = table.keys(words)
    if keys.nunique() > MOST_CLASSES:
        raise ValueError(
            f"Column {name!r} has {keys.nunique():,} classes; the most is {MOST_CLASSES}. Check "
            "--target and --task."
        )
    spelling = words.groupby(keys).agg(lambda group: group.mode().iloc[0])
    numeric = table.parse(spelling)
    spelling = (
        spelling[numeric.sort_values(kind="stable").index] if numeric.notna().all() else spelling
    )

    def first(key: str) -> int:
        return keys.index[keys.isin([key])][0]

    for pair in respelt_dates(spelling.index):
        refuse_respelt(table, name, words[list(map(first, pair))])
    if len(spelling) < 2 and not few_labels:
        raise ValueError(
            f"Column {name!r} has only one class, {spelling.iloc[0]!r}. Label rows of another."
        )
    table.notes.append(
        f"Classification of {name!r} ({how}) into {len(spelling)} "
        f"class{'es' * (len(spelling) != 1)}: {some(list(spelling), 12)}."
    )
    if len(lonely := spelling[keys.value_counts()[spelling.index] == 1]):
        table.notes.append(
            f"Only one row is labeled {some(list(lonely))}: {lonely.iloc[0]!r} is "
            f"{table.place(name, first(lonely.index[0]))}. Check the spelling."
        )
    for slip, known in _typing_slips(keys.value_counts()):
        places = " and ".join(table.place(name, line) for line in keys.index[keys.isin([slip])][:3])
        table.notes.append(
            f"Warning: the class {spelling[slip]!r}, {places}, may be a typing slip for "
            f"{spelling[known]!r}. It counts as a class of its own until you correct it."
        )
    if len(others := words[words.notna() & ~words.isin(spelling)]):
        table.notes.append(
            "Labels that differ only in case, spacing, a full stop or a number's form are one "
            f"class, as {others.iloc[0]!r} and {spelling[keys[others.index[0]]]!r} are."
        )
    return np.where(keys.isna(), np.nan, spelling.index.get_indexer(keys)), list(spelling)


def _typing_slips(counts: pd.Series) -> list[tuple[str, str]]:
    """Each rare class that is spelt almost as a commoner one is. `counts` is in falling order."""
    slips: dict[str, str] = {}
    for (known, many), (rare, few) in itertools.combinations(counts.items(), 2):
        if few <= max(2, many / 3) and rare not in slips and _spelt_alike(str(known), str(rare)):
            slips[str(rare)] = str(known)
    return list(slips.items())


def _spelt_alike(first: str, second: str) -> bool:
    """One letter added, lost, changed or swapped, or in a long name a few. Digits are no slips."""
    if re.findall(r"\d+", first) != re.findall(r"\d+", second) or len(first + second) < 4:
        return False
    # Both lose a letter in a change or a swap, and one of them otherwise.
    near, far = ({w, *(w[:i] + w[i + 1 :] for i in range(len(w)))} for w in (first, second))
    lettered = any(map(str.isalpha, first))
    return lettered and bool(near & far or difflib.get_close_matches(second, [first], cutoff=0.85))
