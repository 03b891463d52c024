"""A learner's fit together with its encoding, so that it predicts from tables."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import cast

import jax
import numpy as np
from jaxtyping import Bool, Float, Num
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score

from jaxpretrain.core.devices import widest_floats
from jaxpretrain.core.solution import FitError, Solution, Status
from jaxpretrain.core.struct import Struct
from jaxpretrain.core.types import TableLike
from jaxpretrain.heads.base import SupportsProbabilities
from jaxpretrain.learners.base import Fit, fit_supports
from jaxpretrain.learners.padding import apply_rows, compiled_method, most_in_batch
from jaxpretrain.learners.two_phase import TwoPhaseFit
from jaxpretrain.models import Raw
from jaxpretrain.runtime.compiling import small_job
from jaxpretrain.solvers.streams.pieces import padded_size
from jaxpretrain.tables.columns.cells import AnyTable, Matrix, Name, as_table, take
from jaxpretrain.tables.columns.importances import permutation_importances
from jaxpretrain.tables.duplicates import WeightedRows
from jaxpretrain.tables.encoding import Encoding

_CELLS_AT_ONCE, _HOST_ROWS, _SMALL_ROWS = 2**21, 2048, 4096


@dataclasses.dataclass(frozen=True)
class TableFit:
    """What `Pretrained.fit_head` returns. Rows are encoded and predicted in pieces.

    Attributes:
        fit: what the learner returned.
        classes: how many there are, or None for regression.
        accepts_nan: whether a missing cell may reach the fit.
        labeled: the rows that the head was fitted to. A stored estimator no longer has them.
        batch: how many rows to predict at once, where many fits are to share their compilations.
            The model and the head then have a program each.
    """

    encoding: Encoding
    fit: Fit
    classes: int | None
    accepts_nan: bool
    labeled: WeightedRows | None = None
    batch: int | None = None

    def predict(self, X: TableLike) -> Num[np.ndarray, "n ..."]:
        """Values, or class numbers."""
        return self.apply("predict", as_table(X))

    def apply(
        self,
        method: str,
        table: AnyTable,
        *arguments: float,
        notes: dict[Name, str] | None = None,
    ) -> Num[np.ndarray, "n ..."]:
        """Any of the fit's methods, such as "predict_proba", on the rows of a table.

        Args:
            notes: gains a sentence for each column with a new category or a far-out cell.
        """
        widest = max(self.encoding.width, len(self.encoding.encoder.columns))
        step = padded_size(_CELLS_AT_ONCE // widest)
        pieces = (take(table, slice(at, at + step)) for at in range(0, table.shape[0], step))
        encoded = (self.encoding(rows, notes) for rows in pieces)
        with self._effort_for(table.shape[0]):
            return np.concatenate([self.apply_encoded(method, x, *arguments) for x in encoded])

    def rehearse(self, x: Matrix, rows: int) -> None:
        """Predict one batch of features x, by the program that a table of so many rows needs."""
        with self._effort_for(rows):
            self.apply_encoded("predict", x[: most_in_batch(_cost_of_row(x))])

    def _effort_for(self, rows: int) -> contextlib.AbstractContextManager:
        light = isinstance(self.fit, Struct) and self.fit.compiles_lightly
        return small_job(light and rows <= _SMALL_ROWS)

    def apply_encoded(self, method: str, x: Matrix, *arguments: float) -> Num[np.ndarray, "n ..."]:
        """As `apply`, on features that `encoding` gave, so that many fits can share them."""
        if isinstance(self.fit, Struct):
            compute = compiled_method(self._on_device, method)
            return self._in_batches(lambda rows: compute(rows, *arguments), x)
        self._refuse_nan(x)
        compute = compiled_method(self.fit, method)
        pieces = np.split(x, range(_HOST_ROWS, len(x), _HOST_ROWS))
        with widest_floats():
            return np.concatenate([compute(rows, *arguments) for rows in pieces])

    def _in_batches(
        self, compute: Callable[[np.ndarray], jax.Array], x: Matrix
    ) -> Num[np.ndarray, "n ..."]:
        self._refuse_nan(x)
        with widest_floats():
            return apply_rows(compute, x, float, _cost_of_row(x), self.batch)

    def _refuse_nan(self, x: Matrix) -> None:
        if not self.accepts_nan:
            self.encoding.refuse_nan(x)

    @functools.cached_property
    def _on_device(self) -> Fit:
        with widest_floats():
            return jax.device_put(self.fit)

    def outputs(self, x: Matrix) -> Float[np.ndarray, "n outputs"]:
        """For features, each target's value or each class's probability.

        A classifier that gives no probabilities gets ones and zeros.
        """
        if self.batch and type(self.fit) is TwoPhaseFit:
            return self.head_outputs(self.representation(x))
        return self._outputs(x)

    def _outputs(self, x: Matrix) -> Float[np.ndarray, "n outputs"]:
        if not self.classes:
            return self.apply_encoded("predict", x).reshape(len(x), -1).astype(float)
        if fit_supports(self.fit, SupportsProbabilities):
            return self.apply_encoded("predict_proba", x).astype(float)
        return np.eye(self.classes)[self.apply_encoded("predict", x).astype(int)]

    def representation(self, x: Matrix) -> Float[np.ndarray, "n width"]:
        """`transform` of features. At a `batch` of the padded labels' size, nothing compiles."""
        if type(self.fit) is not TwoPhaseFit:
            return self.apply_encoded("transform", x)
        return self._in_batches(self.fit.transform, x)

    def head_outputs(self, z: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n outputs"]:
        """Of a `TwoPhaseFit`: `outputs` from the representation, in one program for all models."""
        fit = cast(TwoPhaseFit, self.fit)
        alone = TwoPhaseFit(Raw(), fit.head, fit.downstream.replace(params=None), fit.downstream)
        own = dataclasses.replace(self, fit=alone, accepts_nan=True)
        return own._outputs(z)

    def check(self, warn: bool = True) -> None:
        """Raise if the fit is not finite, and with `warn`, warn if it did not converge."""
        status = getattr(self.fit, "status", Status.CONVERGED)
        failed = int(status) == Status.NON_FINITE
        if not (failed or warn):
            return
        stand_in = Solution(None, *[np.asarray(status)] * 4)  # type: ignore[arg-type]
        try:
            getattr(self.fit, "check", stand_in.check)()
        except FitError as error:
            if failed:
                raise ValueError(str(error)) from error
            warnings.warn(str(error), ConvergenceWarning, stacklevel=4)

    @property
    def relevance(self) -> Float[np.ndarray, " used"] | None:
        """The ARD weight of each of the encoder's features, if the fit has them."""
        with widest_floats():
            weights = np.asarray(getattr(self.fit, "relevance", ()), float)
        width, ordinary = self.encoding.width, self.encoding.ordinary
        if len(weights) == len(ordinary) < width:
            # An embedding has no ARD weights, so its coordinates all count alike.
            weights, own = np.full(width, 1 / (width - len(ordinary))), weights
            weights[ordinary] = own
        return weights[: len(self.encoding.encoder.owners)] if len(weights) == width else None

    def importances(self, x: Matrix) -> Float[np.ndarray, " columns"]:
        """The permutation importance of each of the user's columns, on features in random order.

        They sum to 1, or are all zero if the fit has no `relevance`.
        """
        encoder = self.encoding.encoder
        if (relevance := self.relevance) is None:
            return np.zeros(len(encoder.names))
        # Each target counts alike, whatever its units.
        spread = 1.0 if self.classes else np.std(self.outputs(x), axis=0)
        scale = np.where(spread > 0, spread, 1)
        # Several batches a call, so that few rows are padding.
        together = max(5 * (self.batch or 0) // len(x), 1)
        return encoder.by_column(
            permutation_importances(
                lambda rows: self.outputs(rows) / scale, x, encoder.owners, relevance, together
            )
        )

    def outliers(self) -> Bool[np.ndarray, " n"] | None:
        """For each label that was given, whether the fit takes it for an outlier, if it tells."""
        if self.labeled is None or (found := getattr(self.fit, "outliers", None)) is None:
            return None
        return np.asarray(found)[self.labeled.places]

    def leave_one_out_scores(self) -> tuple[float, float] | None:
        """The weighted accuracy or R^2 of the fit, and of the best constant, outliers aside."""
        if self.labeled is None or (left_out := getattr(self.fit, "left_out", None)) is None:
            return None
        kept = np.ones(len(self.labeled.y), bool)
        if (outliers := self.outliers()) is not None:
            kept[self.labeled.places[outliers]] = False
        if len(rows := np.flatnonzero(kept)) < 2:
            return None
        y, weight = self.labeled.y[rows], self.labeled.weight[rows]
        predicted = np.asarray(left_out)[rows]
        if self.classes is None:
            return float(r2_score(y, predicted, sample_weight=weight)), 0.0
        accuracy = np.average(predicted.argmax(axis=1) == y, weights=weight)
        return float(accuracy), float(np.bincount(y, weight).max() / weight.sum())


def _cost_of_row(x: Matrix) -> int:
    """About how many numbers a prediction holds for each row."""
    return 4096 + 10 * x.shape[1]
