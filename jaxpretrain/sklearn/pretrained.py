"""PretrainedRegressor and PretrainedClassifier."""

import warnings
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from jaxpretrain.columns.labels import encode_classes, read_classes, read_values
from jaxpretrain.core.solution import FitError, Solution, Status
from jaxpretrain.core.sources.stream import check_weights
from jaxpretrain.core.struct import Struct
from jaxpretrain.core.target import Solver
from jaxpretrain.heads import Head
from jaxpretrain.learners.base import Learner
from jaxpretrain.learners.padding import apply_rows, ask, check_label_count, fit_padded, trait
from jaxpretrain.models import Model
from jaxpretrain.sklearn.choice import choose_learner
from jaxpretrain.sklearn.inputs import column_name, keeps_float64, key_from, read_fitted, read_rows
from jaxpretrain.sklearn.nested import NestedSettings

_LEAST_COLUMNS = 16


class _Pretrained(NestedSettings):
    # For pickles that are older than these arguments.
    solver = head_solver = learner = None

    def __init__(
        self,
        model: Model | None = None,
        head: Head | None = None,
        *,
        solver: Solver | None = None,
        head_solver: Solver | None = None,
        learner: Learner | None = None,
        random_state: Any = None,
    ) -> None:
        self.model = model
        self.head = head
        self.solver = solver
        self.head_solver = head_solver
        self.learner = learner
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        own = self.model or self.learner
        tags.input_tags.allow_nan = own is None or trait(own, "accepts_nan", False)
        return tags

    @property
    def _own(self) -> bool:
        return self.model is not None or self.learner is not None

    def _fit(self, X: np.ndarray, labeled: np.ndarray, y: np.ndarray, classes: int | None) -> Self:
        learner = choose_learner(self.get_params(deep=False), classes, bool(np.isnan(X.min())))
        if not trait(learner, "accepts_nan", False):
            self._refuse_nan(X)
        width = X.shape[1] if self._own else max(X.shape[1], _LEAST_COLUMNS)
        check_label_count(learner, y, width)
        key, unlabeled = key_from(self.random_state), X
        if len(X) > (most := trait(learner, "most_rows", np.inf)):
            # Sampled here as well as in the model, so that a huge table is never copied whole.
            unlabeled = X[np.sort(check_random_state(self.random_state).permutation(len(X))[:most])]
        fit = fit_padded(key, learner, _widen(unlabeled, width), _widen(X[labeled], width), y)
        status = getattr(fit, "status", Status.CONVERGED)
        try:
            fit.check() if hasattr(fit, "check") else Solution(*[None] * 4, status).check()
        except FitError as error:
            if status == Status.NON_FINITE:
                raise ValueError(str(error)) from error
            warnings.warn(str(error), ConvergenceWarning, stacklevel=4)
        self.fit_, self.n_labeled_, self.width_ = jax.device_get(fit), len(y), width
        return self

    def _refuse_nan(self, X: np.ndarray) -> None:
        if np.isnan(X.min()):
            column = column_name(self, np.isnan(X).any(axis=0).argmax())
            raise ValueError(f"X holds NaN in {column}. Give the model missing=True, or impute.")

    @keeps_float64
    def _apply(self, method: str, X: Any) -> np.ndarray:
        rows = read_fitted(self, X)
        fit = jax.device_put(self.fit_) if isinstance(self.fit_, Struct) else self.fit_
        accepts_nan = trait(self.learner or fit, "accepts_nan", False)
        if not self._own and not accepts_nan:
            # No cell was missing in training, so there is no imputer.
            mean = self.fit_.pretraining.params.mean[: rows.shape[1]]
            rows = np.where(np.isnan(rows), mean, rows)
        elif not accepts_nan:
            self._refuse_nan(rows)
        width = getattr(self, "width_", None) or dict(
            fit.model.blocks(fit.pretraining.params) or ()
        ).get("raw", rows.shape[1])
        cost = 4096 + 10 * rows.shape[1]
        return apply_rows(lambda part: ask(fit, method, _widen(part, width)), rows, float, cost)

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
        return self._fit(X, labeled, y[labeled], None)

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
        self._fit(X, labeled, codes, len(classes))
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Labels (n,)."""
        codes = super().predict(X)
        return self.classes_[codes.astype(int)]

    @available_if(lambda self: self.head is None or hasattr(self.head, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, classes), in the order of `classes_`."""
        return self._apply("predict_proba", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the labeled rows."""
        rows = len(read_fitted(self, X))
        return self._score(accuracy_score, X, *read_classes(y, rows, self.classes_), sample_weight)


def _widen(X: np.ndarray, width: int) -> np.ndarray:
    return np.pad(np.asarray(X, float), ((0, 0), (0, width - X.shape[1])))
