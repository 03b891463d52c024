"""From a table's columns to a matrix of features and a target."""

import dataclasses
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxpretrain.io.grids import check_size
from jaxpretrain.io.tables import Table, some
from jaxpretrain.io.targets import read_target

_MOST_CATEGORIES = 50
# A column of this many cells with no known category was coded another way.
_RECODED_ROWS = 5
_IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?(id|index|key|no|row|sample)|unnamed.*)|.*[a-z]I[Dd]")


class Column(NamedTuple):
    """A feature column: numbers, or one indicator for each of `categories`."""

    name: str
    categories: list[str] | None = None


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A table, ready to learn from.

    Attributes:
        y: values, or class numbers that index `classes`. Unlabeled rows are NaN.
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
    y, classes = read_target(
        table, target, "classification" if target in categorical else task, unlabeled
    )
    columns, blocks, left_out = [], [], dict[str, list[str]]()
    for name in table.cells.columns.drop(target):
        values = None if name in categorical else table.numbers(name)
        keys = table.keys(table.words(name)) if values is None else pd.Series(values)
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
    table.notes.extend(f"Left out {some(names)}: {reason}." for reason, names in left_out.items())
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
    blank &= np.isnan(y)
    if blank.any():
        table.notes.append(f"Left out {blank.sum()} row(s) with no feature and no label.")
    task = "regression" if classes is None else "classification"
    return Dataset(X[~blank], y[~blank], columns, target, task, classes, table.notes)


def to_features(table: Table, columns: list[Column]) -> np.ndarray:
    """The matrix (rows, features) for columns chosen earlier, matched by name."""
    if absent := [column.name for column in columns if table.find(column.name) is None]:
        raise ValueError(
            f"The table lacks {len(absent)} column(s) that the model needs: {some(absent, 20)}."
        )
    blocks = []
    for column in columns:
        name = table.require(column.name, "The model")
        if column.categories is None:
            blocks.append(np.asarray(table.numbers(name, required=True))[:, None])
            continue
        keys = table.keys(table.words(name))
        blocks.append(_indicators(keys, column))
        unknown = keys[keys.notna() & ~keys.isin(column.categories)]
        if len(unknown):
            problem = f"In {name!r} the model has no category {some(sorted(set(unknown)))}"
            if len(unknown) == keys.count() >= _RECODED_ROWS:
                raise ValueError(
                    f"{problem}. Spell them as in training: {some(column.categories)}."
                )
            table.notes.append(f"{problem}: {len(unknown):,} cell(s) are read as empty.")
    return _join(table, blocks)


def _join(table: Table, blocks: list[np.ndarray]) -> np.ndarray:
    check_size(len(table.cells), sum(block.shape[1] for block in blocks))
    X = np.hstack(blocks, dtype=float)
    if gaps := np.isnan(X).sum():
        table.notes.append(f"{gaps:,} feature cell(s) are missing, and are filled in by the model.")
    return X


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
        and (
            (present.min() in (0, 1) and np.ptp(present) == distinct - 1)
            or _IDENTIFIER.fullmatch(name)
        )
    ):
        return "a row identifier"
    return None
