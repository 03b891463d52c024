"""A real data set as a problem."""

import dataclasses
import math
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpretrain.core.checks import as_floats, as_rows
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.types import Key, Value
from jaxpretrain.heads import Head, KernelClassifier, Logistic, TunedRidge
from jaxpretrain.heads.base import class_count
from jaxpretrain.learners.base import Fit, Learner
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import MaskedAutoencoder, Raw
from jaxpretrain.problems.base import Labeled, Problem, Truth, row_losses
from jaxpretrain.problems.splits import Numbers, Side, split_rows

_WIDTHS = 256, 64


class Size(float):
    """A share or a count of rows. It sets a shape, so it is not traced."""


jax.tree_util.register_pytree_node(Size, lambda self: ((), float(self)), lambda own, _: Size(own))


def _derived() -> Any:
    return dataclasses.field(default=None, init=False, metadata={"static": True})


class Dataset(Problem):
    """Real rows and their labels. Each seed draws disjoint test, validation and training rows.

    The n labeled and the m unlabeled rows are disjoint parts of the training rows, and each holds
    those of every smaller size. Classes come in proportion. A sweep reports `risk` on the test rows
    and `validation_risk`: the error rate for classes, and otherwise the mean squared error.

    Seeds share the data, so their standard error says nothing of another data set. In place of true
    parameters, `truth.model` holds the seed's row numbers: `test`, `validation` and `training`.

    Attributes:
        x: an array (rows, ...), or a tuple or dict of such arrays.
        y: (rows,). Integers, booleans and text are classes, which are numbered from 0 in sorted
            order. Floats are real labels, and may have shape (rows, targets).
        test: a share of the rows, a count, or a fixed test set (x, y).
        validation: a share of the rows, or a count. With 0 there is no `validation_risk`.
        groups: (rows,). Rows of one group, such as one patient's, are all test rows, all validation
            rows or all training rows. Only the training rows are then stratified.

    >>> problem = jp.problems.Dataset(np.arange(40.0)[:, None], np.arange(40) % 2)
    >>> truth = problem.truth(key)
    >>> len(truth.model.test), int(problem.labeled(key, truth, 6)[1].sum())
    (8, 3)
    """

    x: PyTree
    y: PyTree
    test: PyTree = 0.2
    validation: PyTree = 0.1
    groups: PyTree = None
    classes: int | None = _derived()
    sides: tuple[Side, Side] = _derived()

    risk_name = "risk"
    default_learners = ("pretrained", "scratch", "supervised")
    data_fields = ("x", "y", "test", "groups")

    def check_settings(self) -> None:
        y, names = _encoded("y", self.y)
        x, test, groups, sizes = _rows("x", self.x, len(y)), self.test, None, None
        if self.groups is not None:
            groups, _, sizes = _numbered("groups", self.groups)
            groups = _rows("groups", groups, len(y))
        if isinstance(test, tuple | list) and len(test) == 2:
            test, tested = _fixed_test(test[0], test[1], x, y, names), 0
        else:
            tested, test = _count("test", test, len(y), least=1), Size(test)
        validated = _count("validation", self.validation, len(y), least=0)
        vars(self).update(x=x, y=y, test=test, validation=Size(self.validation), groups=groups)
        vars(self).update(classes=None if names is None else len(names))
        vars(self).update(sides=(Side.of(tested, sizes), Side.of(validated, sizes)))
        self.check_sizes(1, 1)

    @property
    def default_metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("validation_risk",) if self.validation else ()

    @property
    def validation_labels(self) -> tuple[int, int]:
        return self.sides[1].least, self.sides[1].most

    def check_sizes(self, m: int, n: int) -> None:
        test, validation = (side.most for side in self.sides)
        if m + n > (spare := len(self.y) - test - validation):
            up_to = "up to " * (self.groups is not None)
            raise ValueError(
                f"The data cannot supply m={m:,} unlabeled and n={n:,} labeled rows. Of its "
                f"{len(self.y):,} rows, {up_to}{test:,} are for the test and {up_to}{validation:,} "
                f"for validation, so m + n may be at most {max(spare, 0):,}."
            )

    def truth(self, key: Key) -> Truth:
        classes = self.y if self.classes else None
        return Truth(split_rows(key, len(self.y), self.sides, classes, self.groups), None)

    def unlabeled(self, key: Key, truth: Truth, m: int) -> PyTree:
        return self._take(truth.model.training[::-1][:m])[0]

    def labeled(self, key: Key, truth: Truth, n: int) -> Labeled:
        return self._take(truth.model.training[:n])

    def excess_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        """Return the whole risk on the test rows, since no best predictor is known."""
        if isinstance(self.test, tuple):
            return jnp.mean(self._losses(fit, *self.test))
        return self._risk(fit, truth.model.test)

    def validation_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        if not self.validation:
            raise ValueError("There is no validation_risk with validation=0. Give it a share.")
        return self._risk(fit, truth.model.validation)

    def pretrained(self, n: int) -> TwoPhase:
        """Return a masked autoencoder of dense layers, under a linear head."""
        from jaxpretrain.encoders import MLP  # flax is slow to import

        cells = math.prod(jax.tree.leaves(self.x)[0].shape[1:])
        networks = MLP(_WIDTHS, jax.nn.relu, flatten=True), MLP((_WIDTHS[0], cells), jax.nn.relu)
        head = Logistic(self.classes) if self.classes else TunedRidge(intercept=True)
        return TwoPhase(MaskedAutoencoder(*networks), head)

    def supervised(self, n: int) -> Learner:
        """Return a tuned kernel classifier, or a tuned ridge regression, on the raw cells."""
        head = KernelClassifier(self.classes) if self.classes else TunedRidge(intercept=True)
        return TwoPhase(Raw(), head)

    def oracle(self, n: int, truth: Truth) -> NoReturn:
        raise ValueError("A Dataset has no true model, and so no oracle. Leave that learner out.")

    def _take(self, numbers: Numbers) -> Labeled:
        return jax.tree.map(lambda leaf: leaf[numbers], (self.x, self.y))

    def _risk(self, fit: Fit, numbers: Numbers) -> Value:
        # A filler repeats the side's first row, so that `predict` sees no row of another side.
        losses = self._losses(fit, *self._take(jnp.where(numbers < 0, numbers[0], numbers)))
        return jnp.mean(losses, where=numbers >= 0)

    def _losses(self, fit: Fit, x: PyTree, y: Array) -> Array:
        predictions = fit.predict(x)
        if isinstance(head := getattr(fit, "head", None), Head):
            self._check_head(head, jnp.issubdtype(predictions.dtype, jnp.floating))
        return row_losses(predictions, y)

    def _check_head(self, head: Head, predicts_floats: bool) -> None:
        name, count = type(head).__name__, class_count(head)
        if count and not self.classes:
            raise ValueError(f"{name} predicts classes, but y holds floats. Pass y as integers.")
        if self.classes and (count < self.classes if count else predicts_floats):
            raise ValueError(
                f"y has {self.classes} classes, but {name} has {count or 'none'}. Use a head such "
                f"as Logistic({self.classes}), or pass y as floats for a regression."
            )


def _rows(name: str, values: PyTree, count: int) -> PyTree:
    rows = as_rows(name, values)
    if (shape := jax.tree.leaves(rows)[0].shape)[:1] != (count,):
        raise ValueError(f"{name} must have a row for each of the {count:,} labels, not {shape}.")
    return rows


def _numbered(name: str, values: PyTree) -> tuple[Array, np.ndarray, np.ndarray]:
    """Each value's place among the distinct ones, those values, and their counts."""
    import pandas as pd

    given = np.asarray(values)
    if given.ndim != 1 or pd.isna(given).any():
        raise ValueError(f"{name} must have one value for each row, and none may be missing.")
    distinct, numbers, counts = np.unique(given, return_inverse=True, return_counts=True)
    return jnp.asarray(numbers, jnp.int32), distinct, counts


def _encoded(name: str, y: PyTree) -> tuple[Array, np.ndarray | None]:
    """Floats, or class numbers and the classes that they stand for."""
    if np.asarray(y).dtype.kind == "f":
        if not np.isfinite(y := np.asarray(y)).all() or y.ndim not in (1, 2):
            raise ValueError(
                f"{name} must have a finite label for each row. A study hides labels itself, so "
                "leave out the rows that have none."
            )
        return as_floats(name, y), None
    numbers, classes, _ = _numbered(name, y)
    if len(classes) < 2:
        raise ValueError(f"{name} must have at least two classes.")
    if classes[:2].tolist() == [-1, 0]:
        raise ValueError(
            f"{name} has -1 beside 0, which often marks an unlabeled row. Leave those rows out, "
            "since a study hides labels itself. If -1 is a class, add 1."
        )
    return numbers, classes


def _fixed_test(
    x: PyTree, y: PyTree, own_x: PyTree, own_y: Array, classes: np.ndarray | None
) -> Labeled:
    if classes is None:
        y = _encoded("The test set's y", np.asarray(y, float))[0]
    else:
        numbers, names, _ = _numbered("The test set's y", y)
        known = {name: number for number, name in enumerate(classes.tolist())}
        if not any(name in known for name in names.tolist()):
            raise ValueError("The test set's y has none of y's classes. Spell them alike.")
        # A class that only the test set has gets a number that no fit predicts.
        y = jnp.asarray([known.get(name, len(known)) for name in names.tolist()])[numbers]
    test = _rows("The test set's x", x, len(y)), y
    theirs, ours = (jax.tree.map(lambda a: a.shape[1:], rows) for rows in (test, (own_x, own_y)))
    if theirs != ours:
        raise ValueError(f"The test set's rows and labels have shapes {theirs}, and not {ours}.")
    return test


def _count(name: str, size: object, rows: int, least: int) -> int:
    valid = isinstance(size, float) and (0 < size < 1 or (size.is_integer() and size >= least))
    if not (valid and isinstance(size, float)):
        also = ", or a pair (x, y)" * (name == "test")
        raise ValueError(f"{name} must be a share between 0 and 1, or a count{also}, not {size!r}.")
    return max(1, round(size * rows)) if 0 < size < 1 else int(size)
