"""What the two pretrained estimators share: columns in, the learner, answers out."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Num
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxpretrain.columns.cells import AnyTable, Matrix, Name, as_table, sample, take
from jaxpretrain.columns.encoder import ColumnEncoder
from jaxpretrain.columns.importances import shuffled_shares
from jaxpretrain.columns.marks import Known
from jaxpretrain.columns.notes import TableWarning, place
from jaxpretrain.core.solution import FitError, Solution, Status
from jaxpretrain.core.struct import Struct
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Seed, TableLike
from jaxpretrain.heads import Head
from jaxpretrain.learners.base import Fit, Learner
from jaxpretrain.learners.padding import apply_rows, ask, check_label_count, fit_padded, trait
from jaxpretrain.models import Model
from jaxpretrain.sklearn.choice import choose_learner
from jaxpretrain.sklearn.inputs import keeps_float64, key_from
from jaxpretrain.sklearn.nested import NestedSettings
from jaxpretrain.sklearn.released import version_1_reading
from jaxpretrain.sklearn.training import Shown
from jaxpretrain.sources.stream import padded_size

_ENCODER_ROWS, _CELLS_AT_ONCE, _PROBE_ROWS = 2**15, 2**21, 256
_ANSWERS = ("feature_importances_", "left_out_score_", "constant_score_", "outliers_", "_probe")


class SemiSupervised(NestedSettings):
    """An estimator around any `Learner`."""

    # For pickles that are older than these arguments.
    solver = head_solver = learner = column_kinds = None

    def __init__(
        self,
        model: Model | None = None,
        head: Head | None = None,
        *,
        solver: Solver | None = None,
        head_solver: Solver | None = None,
        learner: Learner | None = None,
        column_kinds: Mapping[Name, str] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.model = model
        self.head = head
        self.solver = solver
        self.head_solver = head_solver
        self.learner = learner
        self.column_kinds = column_kinds
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._own is None or trait(self._own, "accepts_nan", False)
        return tags

    @property
    def _own(self) -> Model | Learner | None:
        """What the user gave that sees the columns, and so must see numbers as they are."""
        return self.model if self.learner is None else self.learner

    def _table(self, X: TableLike, *, reset: bool) -> AnyTable:
        if not reset:
            check_is_fitted(self, "fit_")
        table = as_table(X, least_rows=1 + reset)
        validate_data(self, table, reset=reset, skip_check_array=True)
        return table

    def _fit(
        self,
        table: AnyTable,
        labeled: Bool[np.ndarray, " m"],
        y: Num[np.ndarray, "n ..."],
        classes: int | None,
        row_weight: Float[np.ndarray, " m"],
        label_weight: Float[np.ndarray, " n"],
    ) -> Self:
        settings, key, own = self.get_params(deep=False), key_from(self.random_state), self._own
        most = trait(choose_learner(settings, classes), "most_rows", None) or np.inf
        if sparse.issparse(table):
            most = min(most, _ENCODER_ROWS)
        rows, labels = np.flatnonzero(row_weight), np.flatnonzero(labeled)
        if len(rows) > most:
            # Sampled here as well as in the model, so that a huge table is never copied whole.
            rows = np.sort(check_random_state(self.random_state).permutation(rows)[:most])
        few = sample(len(labels), _ENCODER_ROWS)
        seen = np.union1d(rows[sample(len(rows), _ENCODER_ROWS)], labels[few])
        encoder = ColumnEncoder.fit(
            take(table, seen),
            self.column_kinds,
            plain=own is not None,
            known=Known(np.searchsorted(seen, labels[few]), y[few]),
            positions=seen,
        )
        # Constant columns do our own learners no harm, and let tables share a compilation.
        used = len(encoder.groups)
        width = max(16, used + -used % 8) if own is None else used
        if not width:
            raise ValueError(" ".join(["No column is left to learn from.", *encoder.notes]))
        groups = np.append(encoder.groups, np.arange(used, width))
        learner = choose_learner(settings, classes, encoder.missing, groups)
        check_label_count(learner, y, width)

        def features(at: np.ndarray) -> Matrix:
            return self._features(encoder, width, take(table, at))

        unlabeled, shown = (
            Shown.of(features(rows), row_weight[rows]),
            Shown.of(features(labels), label_weight, y),
        )
        if own is None:
            unlabeled, shown = unlabeled.without_copies(), shown.without_copies()
        fit = fit_padded(
            key, learner, unlabeled.x, shown.x, shown.y, unlabeled.weight, shown.weight
        )
        _check(fit)
        self.fit_ = jax.device_get(fit) if isinstance(fit, Struct) else fit
        self.encoder_, self.n_labeled_, self._width = encoder, len(y), width
        self._name_answers(fit, shown, labels, classes)
        # After a user's model, a head's relevance is of its features and not of the columns.
        if self.model is None and len(getattr(fit, "relevance", ())) == width:
            order = np.random.default_rng(0).permutation(len(unlabeled.x))
            self._probe = unlabeled.x[order[:_PROBE_ROWS]]
        wild = self._describe_outliers(getattr(table, "index", None), labels, y)
        self.notes_ = encoder.notes + wild
        for message in encoder.warnings + wild:
            warnings.warn(message, TableWarning, stacklevel=4)
        return self

    def _name_answers(
        self, fit: Fit, shown: Shown, labels: np.ndarray, classes: int | None
    ) -> None:
        for name in _ANSWERS:
            self.__dict__.pop(name, None)
        trusted = np.ones(len(shown.y), bool)
        if (outliers := getattr(fit, "outliers", None)) is not None:
            trusted = ~np.asarray(outliers)[: len(trusted)]
            self.outliers_ = labels[~trusted[shown.places]]
        if trusted.sum() > 1 and (left_out := getattr(fit, "left_out", None)) is not None:
            scores = shown.scores(np.asarray(left_out), np.flatnonzero(trusted), classes)
            self.left_out_score_, self.constant_score_ = scores

    def _describe_outliers(self, index: Any, labels: np.ndarray, y: np.ndarray) -> list[str]:
        if not len(found := getattr(self, "outliers_", labels[:0])):
            return []
        label = y[np.searchsorted(labels, found[0])]
        value = f" {label:g}" if isinstance(label, np.floating) else ""
        return [
            f"The label{value} {place(index, found)} is far from what the other rows suggest. A "
            "wild label counts for little."
        ]

    def _features(
        self, encoder: ColumnEncoder, width: int, table: AnyTable, doubts: Any = None
    ) -> Matrix:
        features = encoder.transform(table, doubts)
        if not self.__sklearn_tags__().input_tags.allow_nan and np.isnan(features.min()):
            source = encoder.sources[np.isnan(features).any(axis=0).argmax()]
            raise ValueError(
                f"X holds NaN in column {encoder.names[source]!r}. Give the model missing=True, "
                "or impute."
            )
        extra = width - features.shape[1]
        return np.pad(features, ((0, 0), (0, extra))) if extra else features

    @keeps_float64
    def _apply(self, X: TableLike, method: str, *arguments: float) -> np.ndarray:
        table = self._table(X, reset=False)
        current = hasattr(self, "encoder_")
        encoder, width = (self.encoder_, self._width) if current else version_1_reading(self)
        fit = _on_device(self.fit_)
        step = padded_size(_CELLS_AT_ONCE // max(width, len(encoder.columns)))
        answers, doubts = [], dict[Name, str]()
        for start in range(0, table.shape[0], step):
            rows = self._features(encoder, width, take(table, slice(start, start + step)), doubts)
            answers.append(
                apply_rows(
                    lambda part: ask(fit, method, part, *arguments), rows, float, 4096 + 10 * width
                )
            )
        for message in list(doubts.values())[:5]:
            warnings.warn(message, TableWarning, stacklevel=4)
        return np.concatenate(answers)

    @functools.cached_property
    @keeps_float64
    def feature_importances_(self) -> Float[np.ndarray, " columns"]:
        """Each given column's share of the change in predictions when it is shuffled."""
        rows, fit, owners = self._probe, self.fit_, self.encoder_.owners
        method = "predict_proba" if hasattr(self, "predict_proba") else "predict"
        answer = functools.partial(ask, _on_device(fit), method)
        # Each target counts alike, whatever its units.
        spread = np.std(apply_rows(answer, rows, float, 1), axis=0) if method == "predict" else 1
        scale = np.where(spread > 0, spread, 1)
        shares = shuffled_shares(
            lambda part: apply_rows(answer, part, float, 1) / scale,
            rows,
            owners,
            np.asarray(trait(fit, "relevance", None), float)[: len(owners)],
        )
        return self.encoder_.by_column(shares)

    def represent(self, X: TableLike) -> Float[np.ndarray, "n width"]:
        """Return the pretrained representation that the head sees."""
        return self._apply(X, "transform")


def _on_device(fit: Fit) -> Any:
    return jax.device_put(fit) if isinstance(fit, Struct) else fit


def _check(fit: Fit) -> None:
    status: Any = getattr(fit, "status", Status.CONVERGED)
    try:
        (fit if hasattr(fit, "check") else Solution(None, status, status, status, status)).check()
    except FitError as error:
        if status == Status.NON_FINITE:
            raise ValueError(str(error)) from error
        warnings.warn(str(error), ConvergenceWarning, stacklevel=5)
