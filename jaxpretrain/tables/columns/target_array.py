"""The array y that a user passes in Python: which rows are labeled, and with what."""

import numbers
import warnings

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array, column_or_1d

from jaxpretrain.core.types import Targets

TASKS = ("classification", "regression")
MOST_CLASSES = 200
_MOST_INFERRED_CLASSES = 20


def unmasked(y: Targets) -> Targets:
    """A masked array's hidden entries are unlabeled rows. NumPy would read what lies under them."""
    if not np.ma.is_masked(y):
        return y
    values = np.asarray(y)
    blank = np.array(np.nan if values.dtype.kind == "f" else None)
    return np.where(np.ma.getmaskarray(np.ma.asarray(y)), blank, values)


def infer_task(y: Targets) -> str:
    """Text, or up to 20 whole numbers that repeat, are classes."""
    _require(y)
    labels = pd.Series(np.asarray(unmasked(y), object).ravel()).dropna().infer_objects()
    if labels.dtype.kind not in "iuf":
        return "classification"
    distinct = labels.nunique()
    few = distinct <= max(2, min(_MOST_INFERRED_CLASSES, len(labels) / 2))
    return "classification" if few and (labels % 1 == 0).all() else "regression"


def holds_amounts(cells: pd.Series, named: float | None) -> bool:
    """Whether a proxy is a quantity, such as a probability, and not a category.

    Args:
        named: the share of its cells that name a class, or None if the target is real.
    """
    if cells.dtype.kind not in "iuf":
        return False
    if named is None or (cells.dropna() % 1 != 0).any():
        return True
    return named < 0.5 and infer_task(cells) == "regression"


def suspected_sentinel(values: np.ndarray) -> str | None:
    """A number such as -1 or -999 that is too common among real values to be one of them."""
    for mark in (-1, -9, -99, -999, -9999):
        others = values[values != mark]
        unlike = np.all(others >= 0) or len(np.unique(others)) > len(others) / 2
        if len(values) - len(others) > max(2, len(values) / 10) and unlike:
            return str(mark)
    return None


def encode_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes, sorted, and each label's place among them."""
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. Label rows of another.")
    if len(classes) > MOST_CLASSES:
        raise ValueError(f"y has {len(classes)} classes; the most is {MOST_CLASSES}.")
    return classes, codes


def read_values(y: Targets, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Real targets (n,) or (n, targets), and which rows have them. NaN or None marks the others."""
    _require(y)
    try:
        values = check_array(
            unmasked(y),
            ensure_2d=False,
            dtype=np.float64,
            ensure_all_finite="allow-nan",
            input_name="y",
        )
    except ValueError as error:
        if "could not convert" not in str(error):
            raise
        raise ValueError(
            f"y must hold numbers, but {error}. For classes use PretrainedClassifier."
        ) from error
    _check_length(values, rows)
    empty = np.isnan(values.reshape(rows, -1))
    if np.any(partial := empty.any(axis=1) != empty.all(axis=1)):
        raise ValueError(
            f"Row {partial.argmax()} of y has some targets and lacks others. Fit each target apart."
        )
    if (mark := suspected_sentinel(values[~np.isnan(values)])) is not None:
        message = f"y often holds {mark}, which counts as a real value. NaN marks an unlabeled row."
        warnings.warn(message, stacklevel=4)
    return values, _labeled(empty[:, 0], "NaN")


def read_classes(
    y: Targets, rows: int, known: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The labels of the labeled rows, and which rows those are.

    None, NaN and the number -1 mark an unlabeled row. `known` are a fitted estimator's classes.
    """
    _require(y)
    y = unmasked(y)
    # Without this NumPy would turn a list's -1 into the text "-1".
    mixed = isinstance(y, list | tuple) or not isinstance(
        getattr(y, "dtype", np.dtype(int)), np.dtype
    )
    cells = column_or_1d(np.asarray(y, object if mixed else None), warn=True)
    _check_length(cells, rows)
    empty = np.array(pd.isna(cells))
    marked = np.zeros(rows, bool)
    marked[~empty] = cells[~empty] == -1
    labels = cells[~empty & ~marked]
    if labels.dtype == object:
        kinds = {isinstance(label, numbers.Number | np.bool_) for label in labels}
        if len(kinds) > 1:
            raise ValueError("y mixes numbers and text. Use one kind, and None for unlabeled rows.")
        labels = np.array(labels.tolist()) if kinds == {True} else labels
    if labels.dtype.kind in "OU" and np.any(
        np.isin(labels.astype(str), ["-1", "-1.0", "nan", "None", ""])
    ):
        raise ValueError(
            'y holds "-1", "nan", "None" or "" as text, which is what NumPy makes of unlabeled '
            "rows among text labels. Mark them with None, in a list or an array of dtype object."
        )
    if labels.dtype.kind == "f" and not np.all(np.isfinite(labels) & (labels == np.round(labels))):
        raise ValueError(
            "Unknown label type: y is continuous or infinite. Use PretrainedRegressor."
        )
    if known is None and marked.any() and len(np.unique(labels)) == 1:
        raise ValueError(
            f"y holds only -1 and {labels[0]}, and -1 marks an unlabeled row, which leaves one "
            "class. If -1 is a class, recode it as 0."
        )
    # Beside NaN, or as a minority beside 0 and 1, -1 may well have been meant as a class.
    signed = marked.mean() < 0.5 and set(labels.tolist()) == {0, 1}
    if known is None and marked.any() and (empty.any() or signed):
        message = (
            f"The {marked.sum()} rows whose y is -1 are unlabeled. If -1 is a class, recode it."
        )
        warnings.warn(message, stacklevel=4)
    return labels, _labeled(empty | marked, "-1, None or NaN")


def _require(y: Targets) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def _check_length(y: np.ndarray, rows: int) -> None:
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(y)}. Give every row a value of y.")


def _labeled(unlabeled: np.ndarray, marks: str) -> np.ndarray:
    if unlabeled.all():
        raise ValueError(f"There is no labeled row: every value of y is {marks}.")
    return ~unlabeled
