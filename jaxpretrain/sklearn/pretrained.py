"""PretrainedRegressor and PretrainedClassifier."""

import warnings
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from jaxpretrain.columns.labels import encode_classes, read_classes, read_values
from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import FitError, Status
from jaxpretrain.core.sources.stream import check_weights, pad, padded_size
from jaxpretrain.core.struct import Array
from jaxpretrain.heads import Blend, Head, Logistic, TunedRidge
from jaxpretrain.learners.padding import apply_rows, solve_padded
from jaxpretrain.learners.two_phase import TwoPhase, TwoPhaseFit
from jaxpretrain.models import Ensemble, Model
from jaxpretrain.sklearn.inputs import column_name, keeps_float64, key_from, read_fitted, read_rows

_LEAST_ROWS, _LEAST_COLUMNS = 256, 16


class _Pretrained(BaseEstimator):
    def __init__(
        self, model: Model | None = None, head: Head | None = None, *, random_state: Any = None
    ) -> None:
        self.model = model
        self.head = head
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.model is None or getattr(self.model, "accepts_nan", False)
        return tags

    @property
    def _blends(self) -> bool:
        return self.model is None or isinstance(self.model, Ensemble)

    def _fit(self, X: np.ndarray, labeled: np.ndarray, y: np.ndarray, head: Head) -> Self:
        missing = bool(np.isnan(X.min()))
        learner = TwoPhase(Ensemble(missing=missing) if self.model is None else self.model, head)
        if not learner.model.accepts_nan:
            self._refuse_nan(X)
        model_key, head_key = jax.random.split(key_from(self.random_state))
        unlabeled: Any = X
        most = getattr(learner.model, "most_rows", np.inf)
        if len(X) > most:
            # Sampled here as well as in the model, so that a huge table is never copied whole.
            unlabeled = X[np.sort(check_random_state(self.random_state).permutation(len(X))[:most])]
        # Padding would hide too few rows from the model's own check.
        unlabeled = self._columns(unlabeled)
        jax.eval_shape(learner.model.prepare, Batch(unlabeled, unlabeled[:, 0]))
        size = int(min(padded_size(len(unlabeled), _LEAST_ROWS), most))
        pretraining = solve_padded(model_key, learner.model, unlabeled, size)
        ones, size = np.ones(len(y)), padded_size(len(y))
        (x, weight), (padded_y, _) = pad(self._columns(X[labeled]), ones, size), pad(y, ones, size)
        fit = learner.fit_head(head_key, pretraining, x, padded_y, weight=weight)
        try:
            fit.check()
        except FitError as error:
            if fit.status == Status.NON_FINITE:
                raise ValueError(str(error)) from error
            warnings.warn(str(error), ConvergenceWarning, stacklevel=4)
        self.fit_, self.n_labeled_ = jax.device_get(fit), len(y)
        return self

    def _refuse_nan(self, X: np.ndarray) -> None:
        if np.isnan(X.min()):
            column = column_name(self, np.isnan(X).any(axis=0).argmax())
            raise ValueError(f"X holds NaN in {column}. Give the model missing=True, or impute.")

    def _columns(self, X: np.ndarray) -> Any:
        X = np.asarray(X, float)
        if not self._blends:
            return X
        # The ensemble ignores constant columns, so narrow tables can share one compilation.
        return np.pad(X, ((0, 0), (0, max(0, _LEAST_COLUMNS - X.shape[1]))))

    @keeps_float64
    def _apply(self, method: str, X: Any) -> np.ndarray:
        rows, fit = read_fitted(self, X), jax.device_put(self.fit_)
        if self.model is None and not fit.model.accepts_nan:
            # No cell was missing in training, so there is no imputer.
            rows = np.where(
                np.isnan(rows), self.fit_.pretraining.params.mean[: rows.shape[1]], rows
            )
        elif not fit.model.accepts_nan:
            self._refuse_nan(rows)
        cost = 4096 + 10 * rows.shape[1]
        return apply_rows(lambda part: _call(method, fit, self._columns(part)), rows, float, cost)

    def represent(self, X: Any) -> np.ndarray:
        """The pretrained representation that the head sees: (n, width)."""
        return self._apply("transform", X)

    def _score(self, metric: Any, X: Any, y: np.ndarray, labeled: np.ndarray, weight: Any) -> float:
        weight = check_weights(weight, len(labeled))[labeled]
        return float(metric(y, self.predict(X)[labeled], sample_weight=weight))

    def predict(self, X: Any) -> np.ndarray:
        """(n,), or (n, targets)."""
        return self._apply("predict", X)


class PretrainedRegressor(MultiOutputMixin, RegressorMixin, _Pretrained):
    """Pretrain on every row of X, then regress on the rows whose y is not NaN.

    Args:
        model: any `Model`. The default, `Ensemble`, needs no scaling and accepts NaN in X.
        head: any regression `Head`; by default `Blend` on `Ensemble`, else a tuned ridge.

    Attributes:
        fit_: the `TwoPhaseFit`.
        n_labeled_: how many rows had a label.
    """

    @keeps_float64
    def fit(self, X: Any, y: Any) -> Self:
        X = read_rows(self, X, reset=True, least_rows=2)
        y, labeled = read_values(y, len(X))
        if getattr(self.head, "classes", None):
            raise ValueError(f"head={self.head!r} predicts classes. Use PretrainedClassifier.")
        head = self.head or (Blend() if self._blends else TunedRidge(intercept=True))
        return self._fit(X, labeled, y[labeled], head)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2 on the labeled rows."""
        y, labeled = read_values(y, len(read_fitted(self, X)))
        return self._score(r2_score, X, y[labeled], labeled, sample_weight)


class PretrainedClassifier(ClassifierMixin, _Pretrained):
    """Pretrain on every row of X, then classify from the rows whose y is not -1, None or NaN.

    Args:
        model: any `Model`. The default, `Ensemble`, needs no scaling and accepts NaN in X.
        head: any `Head` with a `classes` field, which is set from y; by default `Blend` on
            `Ensemble`, else `Logistic`.

    Attributes:
        classes_: the labels, sorted.
        fit_: the `TwoPhaseFit`.
        n_labeled_: how many rows had a label.
    """

    @keeps_float64
    def fit(self, X: Any, y: Any) -> Self:
        X = read_rows(self, X, reset=True, least_rows=2)
        labels, labeled = read_classes(y, len(X))
        classes, codes = encode_classes(labels)
        head = self.head or (Blend() if self._blends else Logistic())
        if not hasattr(head, "classes"):
            raise ValueError(f"head={head!r} does not predict classes. Try Logistic().")
        self._fit(X, labeled, codes, head.replace(classes=len(classes)))
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Labels (n,)."""
        codes = super().predict(X)
        return self.classes_[codes]

    @available_if(lambda self: self.head is None or hasattr(self.head, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, classes), in the order of `classes_`."""
        return self._apply("predict_proba", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the labeled rows."""
        rows = len(read_fitted(self, X))
        return self._score(accuracy_score, X, *read_classes(y, rows, self.classes_), sample_weight)


@jax.jit(static_argnums=0)
def _call(method: str, fit: TwoPhaseFit, rows: Array) -> Array:
    return getattr(fit, method)(rows)
