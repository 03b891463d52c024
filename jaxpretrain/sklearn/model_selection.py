"""A scorer and a splitter for scikit-learn's searches, where only some rows have a label."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import BaseCrossValidator, GroupKFold, KFold, StratifiedKFold
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import MetadataRequest

from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.types import TableLike, Targets, Weights
from jaxpretrain.tables.columns.target_array import TASKS, infer_task, read_classes, read_values

Scorer = Callable[..., float]


def labeled_scorer(name: str | Scorer) -> Scorer:
    """Return scikit-learn's scorer of this name, applied to the labeled rows alone.

    Its own scorers count an unlabeled row as an error, or fail on it.

    Args:
        name: any of `sklearn.metrics.get_scorer_names()`, or a `scorer(estimator, X, y)`.

    >>> from jaxpretrain.sklearn import PretrainedClassifier, labeled_scorer
    >>> X, y = [[0.0], [0.2], [3.0], [3.1]], [0, -1, -1, 1]
    >>> labeled_scorer("accuracy")(PretrainedClassifier(jp.Raw()).fit(X, y), X, y)
    1.0
    """
    return _LabeledScorer(get_scorer(name))


@dataclasses.dataclass
class _LabeledScorer:
    scorer: Scorer
    weights_request: bool | str | None = True

    def _accept_sample_weight(self) -> bool:
        """What a search asks of each scorer, without metadata routing."""
        own = getattr(self.scorer, "_accept_sample_weight", None)
        return own() if own else "sample_weight" in inspect.signature(self.scorer).parameters

    def get_metadata_routing(self) -> MetadataRequest:
        """With routing too, a search's weights reach the score, unless told otherwise."""
        request = MetadataRequest(owner="labeled_scorer")
        wanted = self._accept_sample_weight() and self.weights_request
        request.score.add_request(param="sample_weight", alias=wanted)
        return request

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        self.weights_request = sample_weight
        return self

    def __call__(
        self,
        estimator: BaseEstimator,
        X: TableLike,
        y: Targets,
        sample_weight: Weights | None = None,
    ) -> float:
        if is_classifier(estimator):
            labels, labeled = read_classes(y, _rows(y), getattr(estimator, "classes_", None))
        else:
            values, labeled = read_values(y, _rows(y))
            labels = values[labeled]
        rows = np.flatnonzero(labeled)
        weights = (
            {} if sample_weight is None else {"sample_weight": np.asarray(sample_weight)[rows]}
        )
        return self.scorer(estimator, _safe_indexing(X, rows), labels, **weights)


class LabeledKFold(BaseCrossValidator):
    """K folds of the labeled rows. Each in turn is tested, and all other rows are trained on.

    Folds are stratified if y holds classes with at least `n_splits` labels each. With `groups`, no
    row of a tested group is trained on, labeled or not.

    Args:
        n_splits, shuffle, random_state: as for `sklearn.model_selection.KFold`.
        task: "classification" or "regression"; by default inferred from y. Among classes, -1 marks
            an unlabeled row, as None and NaN do.

    >>> from jaxpretrain.sklearn import LabeledKFold
    >>> y = [0.5, np.nan, 1.5, np.nan]
    >>> [(train.tolist(), test.tolist()) for train, test in LabeledKFold(2).split(np.eye(4), y)]
    [([1, 2, 3], [0]), ([0, 1, 3], [2])]
    """

    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        n_splits: int = 5,
        *,
        shuffle: bool = False,
        random_state: int | np.random.RandomState | None = None,
        task: str | None = None,
    ) -> None:
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state
        self.task = task

    def get_n_splits(
        self, X: TableLike | None = None, y: Targets = None, groups: Targets = None
    ) -> int:
        """Return the number of folds."""
        return self.n_splits

    def split(
        self, X: TableLike, y: Targets = None, groups: Targets = None
    ) -> Iterator[tuple[Int[np.ndarray, " train"], Int[np.ndarray, " test"]]]:
        """Yield the positions of the training rows and of the test rows, for each fold."""
        labeled, strata = self._read(y)
        rows = np.flatnonzero(labeled)
        if len(rows) < self.n_splits:
            raise ValueError(f"{len(rows)} labeled rows cannot fill {self.n_splits} folds.")
        settings = {"shuffle": self.shuffle, "random_state": self.random_state}
        if groups is not None:
            units = pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
            folds = GroupKFold(self.n_splits, **settings).split(rows, groups=units[rows])
        else:
            units = np.arange(len(labeled))
            kind = StratifiedKFold if np.bincount(strata).min() >= self.n_splits else KFold
            folds = kind(self.n_splits, **settings).split(rows, strata)
        for _, test in folds:
            yield np.flatnonzero(~np.isin(units, units[rows[test]])), rows[test]

    def _read(self, y: Targets) -> tuple[Bool[np.ndarray, " rows"], Int[np.ndarray, " labels"]]:
        if y is None:
            raise ValueError("LabeledKFold needs y, to know which rows are labeled.")
        several = np.prod(np.asarray(y).shape[1:]) > 1
        task = self.task or ("regression" if several else infer_task(y))
        check_choice("task", task, TASKS)
        if task == "classification":
            labels, labeled = read_classes(y, _rows(y))
            return labeled, pd.factorize(labels)[0]
        labeled = read_values(y, _rows(y))[1]
        return labeled, np.zeros(labeled.sum(), int)


def _rows(y: Targets) -> int:
    return len(np.asarray(y, object))
