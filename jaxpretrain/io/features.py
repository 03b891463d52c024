"""From a table's columns to a matrix of features and a target."""

import dataclasses
import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxpretrain.io.grids import check_size
from jaxpretrain.io.tables import Table
from jaxpretrain.sklearn.labels import MOST_CLASSES, infer_task

_MOST_CATEGORIES = 50
_IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?(id|index|key|no|row|sample)|unnamed.*)|.*[a-z]I[Dd]")


class Column(NamedTuple):
    """A feature column: numbers, or one indicator for each of `categories`."""

    name: str
    categories: list[str] | None = None


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A table, ready to learn from.

    Attributes:
        y: floats, with NaN for unlabeled rows; or class numbers, which index `classes`, with -1 for
            unlabeled rows.
    """

    X: np.ndarray
    y: np.ndarray
    columns: list[Column]
    target: str
    task: str
    classes: list[str] | None
    notes: list[str]


def to_dataset(
    table: Table, target: str, task: str | None = None, unlabeled: str | None = None
) -> Dataset:
    """Choose and encode the features, and read the target.

    Args:
        task: "classification" or "regression"; by default inferred.
        unlabeled: a value of the target that marks an unlabeled row, as an empty cell does.
    """
    target = table.require(target, "--target")
    categorical = table.listed(table.options.categorical, "--categorical")
    y, classes = _read_target(
        table, target, "classification" if target in categorical else task, unlabeled
    )
    columns, blocks, left_out = [], [], dict[str, list[str]]()
    for name in table.cells.columns.drop(target):
        values = None if name in categorical else table.numbers(name)
        keys = _keys(table, name) if values is None else pd.Series(values)
        if reason := _useless(name, keys, name in categorical):
            left_out.setdefault(reason, []).append(name)
        elif values is not None:
            columns.append(Column(name))
            blocks.append(values[:, None])
        else:
            counts = keys.value_counts().sort_index().sort_values(ascending=False, kind="stable")
            columns.append(Column(name, sorted(counts.index[:_MOST_CATEGORIES])))
            blocks.append(_indicators(keys, columns[-1]))
            rare = (
                f"; the {_MOST_CATEGORIES} commonest are kept"
                if len(counts) > _MOST_CATEGORIES
                else ""
            )
            table.notes.append(
                f"Read {name!r} as {len(counts)} categories, one indicator each{rare}."
            )
    table.notes.extend(f"Left out {_some(names)}: {reason}." for reason, names in left_out.items())
    if not columns:
        raise ValueError(" ".join(["No column is left to learn from.", *table.notes]))
    X = _join(table, blocks)
    blank = np.all(
        [
            np.isnan(b[:, 0]) if c.categories is None else ~b.any(1)
            for c, b in zip(columns, blocks, strict=True)
        ],
        0,
    )
    blank &= np.isnan(y) if classes is None else y < 0
    if blank.any():
        table.notes.append(f"Left out {blank.sum()} row(s) with no feature and no label.")
    task = "regression" if classes is None else "classification"
    return Dataset(X[~blank], y[~blank], columns, target, task, classes, table.notes)


def to_features(table: Table, columns: list[Column]) -> np.ndarray:
    """The matrix (rows, features) for columns chosen earlier, matched by name."""
    if absent := [column.name for column in columns if table.find(column.name) is None]:
        raise ValueError(
            f"The table lacks {len(absent)} column(s) that the model needs: {_some(absent, 20)}."
        )
    blocks = []
    for column in columns:
        name = table.require(column.name, "The model")
        if column.categories is None:
            blocks.append(np.asarray(table.numbers(name, required=True))[:, None])
            continue
        keys = _keys(table, name)
        blocks.append(_indicators(keys, column))
        if unknown := sorted(set(keys.dropna()) - set(column.categories)):
            table.notes.append(
                f"In {name!r} the model has no category {_some(unknown)}; read as empty."
            )
    return _join(table, blocks)


def _join(table: Table, blocks: list[np.ndarray]) -> np.ndarray:
    check_size(len(table.cells), sum(block.shape[1] for block in blocks))
    X = np.hstack(blocks, dtype=float)
    if gaps := np.isnan(X).sum():
        table.notes.append(f"{gaps:,} feature cell(s) are missing, and are filled in by the model.")
    return X


def _some(names: list[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def _keys(table: Table, name: str, words: pd.Series | None = None) -> pd.Series:
    """Text that is equal for "Yes" and "yes", and for "1" and "1.0"."""
    words = table.words(name) if words is None else words
    distinct = pd.Series(words.dropna().unique(), dtype="string")
    keys = [
        " ".join(unicodedata.normalize("NFKC", word).casefold().split())
        if np.isnan(number)
        else f"{number:.17g}"
        for word, number in zip(distinct, table.parse(distinct), strict=True)
    ]
    return words.map(dict(zip(distinct, keys, strict=True))).astype("string")


def _indicators(keys: pd.Series, column: Column) -> np.ndarray:
    codes = pd.Index(column.categories).get_indexer(keys)
    return codes[:, None] == np.arange(len(column.categories or ()))


def _useless(name: str, cells: pd.Series, insisted: bool) -> str | None:
    present, distinct = cells.dropna(), cells.nunique()
    # One word among empty cells is a tick mark, which tells rows apart.
    if distinct == 0 or (distinct == 1 and (cells.dtype.kind == "f" or len(present) == len(cells))):
        return "constant" if distinct else "empty"
    if cells.dtype.kind != "f":
        unique = distinct > max(10, len(present) / 2) and not insisted
        return (
            "text that is different in most rows, such as an identifier or a date"
            if unique
            else None
        )
    if (
        distinct == len(present) > max(10, 0.9 * len(cells))
        and (present % 1 == 0).all()
        and (np.ptp(present) == distinct - 1 or _IDENTIFIER.fullmatch(name))
    ):
        return "a row identifier"
    return None


def _read_target(
    table: Table, name: str, task: str | None, unlabeled: str | None
) -> tuple[np.ndarray, list[str] | None]:
    if unlabeled:
        options = dataclasses.replace(table.options, na=[*table.options.na, unlabeled])
        table = dataclasses.replace(table, options=options)
    words = table.words(name)
    words = words.mask(
        table.parse(words).isin(
            table.parse(pd.Series(list(table.options.na), dtype="string")).dropna()
        )
    )
    if words.isna().all():
        raise ValueError(f"There is no labeled row: column {name!r} is empty.")
    marks = (table.parse(words) == -1).to_numpy()
    values = None
    if task != "classification" and not marks.all():
        # Asked before the rest is read as numbers or as words, since -1 would sway that.
        rest = dataclasses.replace(table, cells=table.cells.loc[~marks, [name]])
        if rest.numbers(name, required=task == "regression") is not None:
            values = table.numbers(name)
    how = "as asked" if task else "inferred; --task overrides it"
    task = task or ("classification" if values is None else infer_task(values))
    others = table.parse(words[~marks].dropna())
    if task == "classification":
        suspect = marks.any() and not (len(others) and (others == 1).all())
    else:
        suspect = marks.mean() > 0.1 and (others >= 0).all()
    if suspect and unlabeled is None:
        raise ValueError(
            f"Column {name!r} holds -1 in {marks.sum()} row(s). If that marks an unlabeled row, "
            "pass --unlabeled=-1. If it is a real label, pass --unlabeled '' so that only empty "
            "cells do."
        )
    if task == "regression":
        values = np.asarray(table.numbers(name, required=True))
        table.notes.append(f"Regression on {name!r} ({how}).")
        return values, None
    keys = _keys(table, name, words)
    if keys.nunique() > MOST_CLASSES:
        raise ValueError(
            f"Column {name!r} has {keys.nunique():,} classes; the most is {MOST_CLASSES}. Check "
            "--target and --task."
        )
    spelling = words.groupby(keys).agg(lambda group: group.mode().iloc[0])
    numeric = table.parse(spelling)
    spelling = spelling[numeric.sort_values().index] if numeric.notna().all() else spelling
    if len(spelling) < 2:
        raise ValueError(
            f"Column {name!r} has only one class, {spelling.iloc[0]!r}. Label rows of another."
        )
    table.notes.append(
        f"Classification of {name!r} ({how}) into {len(spelling)} classes: "
        f"{_some(list(spelling), 12)}."
    )
    if lonely := list(spelling[keys.value_counts()[spelling.index] == 1]):
        table.notes.append(f"Only one row is labeled {_some(lonely)}. Check the spelling.")
    if words.nunique() > len(spelling):
        table.notes.append(
            "Labels that differ only in letter case, spacing or trailing zeros are one class."
        )
    return spelling.index.get_indexer(keys), list(spelling)
