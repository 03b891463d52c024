"""PretrainedRegressor and PretrainedClassifier."""

from collections.abc import Hashable, Mapping
from typing import Literal, Self

import numpy as np
from jaxtyping import Bool, Float, Num
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if

from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Seed, TableLike, Targets, Weights
from jaxpretrain.heads import GaussianProcess, Head
from jaxpretrain.heads.base import SupportsProbabilities
from jaxpretrain.learners.base import Learner, fit_supports
from jaxpretrain.models import Model
from jaxpretrain.sklearn.semisupervised import SemiSupervised
from jaxpretrain.solvers.streams.pieces import check_weights
from jaxpretrain.tables.columns.cells import Name
from jaxpretrain.tables.columns.target_array import encode_classes, read_classes, read_values
from jaxpretrain.tables.columns.vectors import Embed


class PretrainedRegressor(MultiOutputMixin, RegressorMixin, SemiSupervised):
    """Pretrain on every row of X, then regress on the rows whose y is not NaN.

    X is an array, a sparse matrix, or a pandas or polars data frame with columns of any kind.

    Args:
        model, head: any `Model` and regression `Head`, in place of the default learner. With one
            alone, the model is `Ensemble`, and the head `Blend` on that, else a tuned ridge.
        solver, head_solver: for the two phases, in place of their own.
        learner: anything with `fit(key, x_unlabeled, x, y)`, in place of a model and a head.
        column_kinds: "number", "category", "text" or "vector" for columns that are misread.
        embed: a pretrained encoder for the free text: a name on Hugging Face, a folder, or a
            function from a list of cells to vectors. A dict gives one for each named column.
        proxy: a column of cheap guesses at y, which phase 1 learns to predict from the others. New
            rows need not have it. `fit` also takes `proxy=`, as a name or a value for each row.

    Attributes:
        fit_: what the learner returned, such as a `TwoPhaseFit`.
        encoder_: from the columns to the learner's features.
        notes_: what was done to which column, and any outlying cell or label, in sentences.
        n_labeled_: how many rows had a label.
        feature_importances_: each given column's share of the prediction.
        left_out_score_, constant_score_: the leave-one-out score, and a constant guess's.
        outliers_: the positions of the rows whose labels are outliers. These last four need a
            fit that offers them, as the default learner's does.

    >>> from jaxpretrain.sklearn import PretrainedRegressor
    >>> X, y = [[1, "up"], [2, "down"], [3, "up"], [4, "down"], [5, "up"]], [2, 9, 6, 13, None]
    >>> PretrainedRegressor(jp.Raw(), jp.Linear(1e-9)).fit(X, y).predict(X[4:]).round(2)
    array([10.])
    """

    def fit(
        self,
        X: TableLike,
        y: Targets,
        sample_weight: Weights | None = None,
        proxy: str | Targets = None,
    ) -> Self:
        """Fit to X (m, d) and y (m,) or (m, targets), and return the estimator."""
        table, guesses = self._training_table(X, proxy)
        y, labeled = read_values(y, table.shape[0])
        weight, labeled = _weigh(sample_weight, labeled)
        return self._fit(table, labeled, y[labeled], None, weight, guesses)

    def predict(
        self, X: TableLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return values (n,) or (n, targets), and with `return_std` a new label's deviation too."""
        if return_std:
            self._refuse_spread_from_one_label()
        values = self._apply(X, "predict")
        return (values, self._apply(X, "predict_std")) if return_std else values

    def predict_interval(self, X: TableLike, level: float = 0.9) -> Float[np.ndarray, "n ... 2"]:
        """Return the ends of an interval that holds a new label with probability `level`."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
        self._refuse_spread_from_one_label()
        return self._apply(X, "predict_interval", float(level))

    @property
    def _knows_spread(self) -> bool:
        """A Gaussian process takes the target's scale from the labels, and one label has none."""
        head = getattr(getattr(self, "fit_", None), "head", None)
        return not isinstance(head, GaussianProcess) or self.n_labeled_ > 1

    def _refuse_spread_from_one_label(self) -> None:
        if not self._knows_spread:
            raise ValueError(
                "This model was fitted to one label, which says nothing of how the target varies, "
                "so it gives no interval or deviation. Label more rows, and fit again."
            )

    def score(self, X: TableLike, y: Targets, sample_weight: Weights | None = None) -> float:
        """Return R^2 on the labeled rows."""
        predicted = self._apply(X, "predict")
        y, labeled = read_values(y, len(predicted))
        weight = check_weights(sample_weight, len(labeled))[labeled]
        return float(r2_score(y[labeled], predicted[labeled], sample_weight=weight))


class PretrainedClassifier(ClassifierMixin, SemiSupervised):
    """Pretrain on every row of X, then classify from the rows whose y is not -1, None or NaN.

    It has the arguments and attributes of `PretrainedRegressor`. A head's `classes` are set from
    y, and the head on a user's model is `Logistic` by default.

    Args:
        class_weight: a weight for each class, or "balanced" for equal total weights.

    Attributes:
        classes_: the labels, sorted.

    >>> from jaxpretrain.sklearn import PretrainedClassifier
    >>> X, y = [[0.0], [0.2], [3.0], [3.1]], ["low", None, None, "high"]
    >>> PretrainedClassifier(jp.Raw()).fit(X, y).predict(X).tolist()
    ['low', 'low', 'high', 'high']
    """

    def __init__(
        self,
        model: Model | None = None,
        head: Head | None = None,
        *,
        solver: Solver | None = None,
        head_solver: Solver | None = None,
        learner: Learner | None = None,
        class_weight: Literal["balanced"] | Mapping[Hashable, float] | None = None,
        column_kinds: Mapping[Name, str] | None = None,
        embed: Embed = None,
        proxy: str | None = None,
        random_state: Seed = None,
    ) -> None:
        super().__init__(
            model,
            head,
            solver=solver,
            head_solver=head_solver,
            learner=learner,
            column_kinds=column_kinds,
            embed=embed,
            proxy=proxy,
            random_state=random_state,
        )
        self.class_weight = class_weight

    def fit(
        self,
        X: TableLike,
        y: Targets,
        sample_weight: Weights | None = None,
        proxy: str | Targets = None,
    ) -> Self:
        """Fit to X (m, d) and y (m,), and return the estimator."""
        table, guesses = self._training_table(X, proxy)
        labels, given = read_classes(y, table.shape[0])
        weight, labeled = _weigh(sample_weight, given)
        labels = labels[labeled[given]]
        classes, codes = encode_classes(labels)
        self._fit(table, labeled, codes, classes, weight, guesses)
        self.classes_ = classes
        return self

    def label_weights(
        self, y: Num[np.ndarray, "n ..."], weight: Float[np.ndarray, " n"], names: np.ndarray | None
    ) -> Float[np.ndarray, " n"]:
        """Return `weight` times the `class_weight` of each class number in y."""
        present, codes = np.unique(y, return_inverse=True)
        by_class = _class_weights(
            self.class_weight, np.asarray(names)[present], np.bincount(codes, weight)
        )
        return check_weights(weight * by_class[codes], len(codes))

    def predict(self, X: TableLike) -> np.ndarray:
        """Return labels (n,)."""
        codes = self._apply(X, "predict").astype(int)
        return self.classes_[codes]

    def _gives_probabilities(self) -> bool:
        if hasattr(self, "fit_"):
            return fit_supports(self.fit_, SupportsProbabilities)
        head = self.head or getattr(self.learner, "head", None)
        return head is None or isinstance(head, SupportsProbabilities)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: TableLike) -> Float[np.ndarray, "n classes"]:
        """Return probabilities, in the order of `classes_`."""
        return self._apply(X, "predict_proba")

    def score(self, X: TableLike, y: Targets, sample_weight: Weights | None = None) -> float:
        """Return the accuracy on the labeled rows."""
        predicted = self.predict(X)
        labels, labeled = read_classes(y, len(predicted), self.classes_)
        weight = check_weights(sample_weight, len(labeled))[labeled]
        return float(accuracy_score(labels, predicted[labeled], sample_weight=weight))


def _weigh(
    sample_weight: Weights | None, labeled: Bool[np.ndarray, " m"]
) -> tuple[Float[np.ndarray, " m"], Bool[np.ndarray, " m"]]:
    """Each row's weight, and the labeled rows that have any."""
    weight = check_weights(sample_weight, len(labeled)).astype(float, copy=False)
    if not weight[labeled].any():
        raise ValueError("sample_weight is zero for every labeled row.")
    return weight, labeled & (weight > 0)


def _class_weights(asked: object, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    # scikit-learn's own would look the class "1" up as the number 1.
    if asked == "balanced":
        return totals.mean() / totals
    names = classes.tolist()
    asked = {} if asked is None else asked
    # A fold may lack a class, so a strange key is a mistake only beside a class with no weight.
    if not isinstance(asked, Mapping) or (asked.keys() - names and names - asked.keys()):
        raise ValueError(
            f'class_weight must be "balanced" or a dict with keys among {names}, not {asked!r}.'
        )
    return np.array([asked.get(name, 1) for name in names], float)
