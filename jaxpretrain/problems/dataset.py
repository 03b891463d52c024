"""A real data set as a problem."""

import dataclasses
import math
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxpretrain.core.data import as_data
from jaxpretrain.core.solution import Status
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.types import Key, Value
from jaxpretrain.heads import Head, KernelClassifier, Logistic, TunedRidge
from jaxpretrain.heads.base import class_count
from jaxpretrain.learners.base import Fit, Learner, accepts_nan, model_of
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Autoregressive, MaskedAutoencoder, Raw
from jaxpretrain.problems import arrays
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
        x: an array (rows, ...) or a data frame of numbers, or a tuple or dict of such. NaN marks a
            missing cell, for the models that take one.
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
    has_nan: bool = _derived()

    risk_name = "risk"
    default_learners = ("pretrained", "scratch", "supervised")
    data_fields = ("x", "y", "test", "groups")

    def check_settings(self) -> None:
        y, names = arrays.as_labels("y", self.y)
        x, test, groups, sizes = arrays.as_inputs("x", self.x, len(y)), self.test, None, None
        if self.groups is not None:
            groups, sizes = arrays.as_groups(self.groups, y, classes=names is not None)
        if isinstance(test, tuple | list) and len(test) == 2:
            test_x = arrays.in_order_of(self.x, test[0])
            test, tested = arrays.as_test_set((test_x, test[1]), (x, y), names), 0
        else:
            tested, test = arrays.as_count("test", test, len(y)), Size(test)
        validated = arrays.as_count("validation", self.validation, len(y))
        vars(self).update(x=x, y=y, test=test, validation=Size(self.validation), groups=groups)
        vars(self).update(classes=None if names is None else len(names))
        vars(self).update(sides=(Side.of(tested, sizes), Side.of(validated, sizes)))
        vars(self).update(has_nan=arrays.has_nan((x, test)))
        self.check_sizes(1, 1)

    @property
    def default_metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("validation_risk",) if self.validation else ()

    @property
    def validation_labels(self) -> tuple[int, int]:
        return self.sides[1].least, self.sides[1].most

    @property
    def risk_meaning(self) -> str:
        return (
            f"error rate among {self.classes:,} classes" if self.classes else "mean squared error"
        )

    def check_learner(self, learner: object) -> None:
        if isinstance(model := model_of(learner), Autoregressive):
            # Within a trial the tokens are traced, and a stray one could only fail the fit.
            for x in (self.x, *(self.test[:1] if isinstance(self.test, tuple) else ())):
                model.prepare(as_data(x))
        elif hasattr(learner, "__sklearn_tags__"):
            kind = learner.__sklearn_tags__().estimator_type
            if kind == ("regressor" if self.classes else "classifier"):
                raise ValueError(f"{type(learner).__name__} is a {kind}, {self._labels_are}")

    @property
    def _labels_are(self) -> str:
        if self.classes:
            return f"but y has {self.classes:,} classes. For a regression, pass y as floats."
        return "but y holds floats. For classes, pass y as integers."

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
        if self.has_nan and not accepts_nan(fit, default=True):
            raise ValueError(
                f"x has NaN, which {type(model_of(fit)).__name__} does not take. Fill those cells "
                "in, or use a model with missing=True."
            )
        # A fit that met NaN still names a class, which would pass for a poor prediction.
        failed = getattr(fit, "status", None) == Status.NON_FINITE
        return jnp.where(failed, jnp.nan, row_losses(predictions, y))

    def _check_head(self, head: Head, predicts_floats: bool) -> None:
        count = class_count(head)
        too_few = self.classes and (count < self.classes if count else predicts_floats)
        if too_few or (count and not self.classes):
            predicts = f"{count:,} classes" if count else "real values"
            raise ValueError(f"{type(head).__name__} predicts {predicts}, {self._labels_are}")
