"""A data set's arrays, checked, from whatever the user holds them in."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpretrain.core.checks import as_floats, as_rows
from jaxpretrain.core.struct import PyTree

_HIDES_LABELS = "A study hides labels itself, so leave out the rows that have none."


def _is_frame(value: object) -> bool:
    return hasattr(value, "select_dtypes")


def as_inputs(name: str, x: PyTree, count: int) -> PyTree:
    """x as arrays of `count` rows, on the device."""

    def numbers(part: PyTree) -> PyTree:
        if not _is_frame(part):
            return part
        for column in part.select_dtypes(exclude=["number", "bool"]):
            raise ValueError(f"{name} must hold numbers, unlike its column {column!r}. Encode it.")
        return part.to_numpy(float, na_value=np.nan)

    rows = as_rows(name, jax.tree.map(numbers, x))
    if (shape := jax.tree.leaves(rows)[0].shape)[:1] != (count,):
        raise ValueError(f"{name} must have a row for each of the {count:,} labels, not {shape}.")
    if any(np.isinf(part).any() for part in map(np.asarray, jax.tree.leaves(rows))):
        raise ValueError(f"{name} has infinite cells. Clip them, or leave those rows out.")
    return rows


def has_nan(tree: PyTree) -> bool:
    return any(np.isnan(np.asarray(part)).any() for part in jax.tree.leaves(tree))


def in_order_of(x: PyTree, other: PyTree) -> PyTree:
    """`other` with the columns of x, where both are data frames."""
    if not (_is_frame(x) and _is_frame(other)):
        return other
    if different := set(x.columns) ^ set(other.columns):
        raise ValueError(f"x and the test set differ in the columns {sorted(map(str, different))}.")
    return other[x.columns]


def _numbered(name: str, values: PyTree) -> tuple[Array, np.ndarray, np.ndarray]:
    """Each value's place among the distinct ones, those values, and their counts."""
    import pandas as pd

    if (given := np.asarray(values)).ndim != 1:
        raise ValueError(f"{name} must have shape (rows,), not {given.shape}.")
    if pd.isna(given).any():
        raise ValueError(f"{name} needs a value in each row: none may be missing. {_HIDES_LABELS}")
    distinct, numbers, counts = np.unique(given, return_inverse=True, return_counts=True)
    return jnp.asarray(numbers, jnp.int32), distinct, counts


def as_labels(name: str, y: PyTree) -> tuple[Array, np.ndarray | None]:
    """Floats, or class numbers and the classes that they stand for."""
    values = np.asarray(y)
    if values.dtype == object and all(isinstance(own, float) for own in values.flat):
        values = values.astype(float)
    if values.dtype.kind == "f":
        if not np.isfinite(values).all() or values.ndim not in (1, 2):
            raise ValueError(f"{name} must have a finite label for each row. {_HIDES_LABELS}")
        return as_floats(name, values), None
    numbers, classes, _ = _numbered(name, values)
    if len(classes) < 2:
        raise ValueError(f"{name} must have at least two classes.")
    if classes[:2].tolist() == [-1, 0]:
        raise ValueError(
            f"{name} has -1 beside 0, which often marks an unlabeled row. {_HIDES_LABELS} If -1 is "
            "a class, add 1."
        )
    return numbers, classes


def as_groups(groups: PyTree, y: Array, *, classes: bool) -> tuple[Array, np.ndarray]:
    """Each row's group, numbered from 0, and the groups' sizes."""
    numbers, _, sizes = _numbered("groups", groups)
    numbers = as_inputs("groups", numbers, len(y))
    if classes and len(np.unique(np.c_[numbers, y], axis=0)) == len(np.unique(y)):
        raise ValueError(
            "Each class lies within one group, so no test row's class would have a label. Group "
            "the rows by something that the classes share."
        )
    return numbers, sizes


def as_test_set(
    test: tuple[PyTree, PyTree], data: tuple[PyTree, Array], classes: np.ndarray | None
) -> tuple[PyTree, Array]:
    """A fixed test set in the form of `data`, whose labels number the `classes`."""
    if classes is None:
        y = as_labels("The test set's y", np.asarray(test[1], float))[0]
    else:
        numbers, names, _ = _numbered("The test set's y", test[1])
        known = {name: number for number, name in enumerate(classes.tolist())}
        if not any(name in known for name in names.tolist()):
            raise ValueError("The test set's y has none of y's classes. Spell them alike.")
        # A class that only the test set has gets a number that no fit predicts.
        y = jnp.asarray([known.get(name, len(known)) for name in names.tolist()])[numbers]
    x = as_inputs("The test set's x", test[0], len(y))
    theirs, ours = (jax.tree.map(lambda part: part.shape[1:], rows) for rows in ((x, y), data))
    if theirs != ours:
        raise ValueError(f"The test set's rows and labels have shapes {theirs}, and not {ours}.")
    _check_held_out(x, data[0])
    return x, y


def _check_held_out(test: PyTree, x: PyTree) -> None:
    def hashes(rows: PyTree) -> np.ndarray:
        parts = zip(*map(np.asarray, jax.tree.leaves(rows)), strict=True)
        return np.array([hash(b"".join(part.tobytes() for part in row)) for row in parts])

    seen = hashes(x)
    distinct, counts = np.unique(seen, return_counts=True)
    repeated = np.isin(hashes(test), distinct)
    # Discrete rows repeat by chance: as often as a row of x is repeated within x (Good and Turing).
    by_chance = 1 - np.sum(counts == 1) / len(seen)
    if repeated.mean() > by_chance + 0.5:
        raise ValueError(
            f"{repeated.sum():,} of the test set's {len(repeated):,} rows are in x too, where a "
            "fit would see them. Leave them out of x."
        )


def as_count(name: str, size: object, rows: int) -> int:
    """The rows that a share or a count stands for. Only the validation rows may be none."""
    if isinstance(size, float):
        if 0 < size < 1:
            return max(1, round(size * rows))
        # 1 could be a share or a count.
        if size.is_integer() and (size > 1 or (size == 0 and name == "validation")):
            return int(size)
    given = size if isinstance(size, float) else f"a {type(size).__name__}"
    also = ", or a pair (x, y)" * (name == "test")
    raise ValueError(f"{name} must be a share below 1 or a count above 1{also}, not {given}.")
