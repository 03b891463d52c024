"""scikit-learn's estimators as learners: the baselines that a user would really pick."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Num
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading

from jaxpretrain.core.solution import Status
from jaxpretrain.tables.columns.cells import Matrix
from jaxpretrain.tables.comparison.metrics import LEAST_PROBABILITY

Unlabeled = Float[np.ndarray, "m d"]
Labels = Num[np.ndarray, " n"]

_STRENGTHS, _FOLDS = (0.03, 0.3, 3.0, 30.0), 3
_GRAPH_ROWS, _GRAPH_COLUMNS = 3000, 30


class Prepared(NamedTuple):
    """The scaling that all the training rows give, and a sample of them."""

    scaler: Pipeline
    unlabeled: Unlabeled


class PeerFit(NamedTuple):
    scaler: Pipeline
    estimator: BaseEstimator
    classes: int | None
    status: int = Status.CONVERGED

    def predict(self, x: Matrix) -> Labels:
        return np.ravel(self.estimator.predict(self.scaler.transform(x)))

    def predict_proba(self, x: Matrix) -> Float[np.ndarray, "n classes"]:
        """With a column for every class, also for one that the labels lacked."""
        rows, seen = self.scaler.transform(x), np.asarray(self.estimator.classes_, int)
        probabilities = np.zeros((len(x), self.classes or 0))
        if hasattr(self.estimator, "predict_proba"):
            # LabelSpreading gives NaN where no label has reached.
            probabilities[:, seen] = np.nan_to_num(
                self.estimator.predict_proba(rows), nan=1 / len(seen)
            )
        elif hasattr(self.estimator, "decision_function"):
            scores = self.estimator.decision_function(rows)
            probabilities[:, seen] = softmax(
                np.c_[0 * scores, scores] if scores.ndim == 1 else scores, 1
            )
        else:
            probabilities[np.arange(len(x)), self.predict(x).astype(int)] = 1
        return probabilities


@dataclasses.dataclass(frozen=True)
class Peer:
    """Columns are filled with medians and standardised with all the training rows, as ours are.

    Attributes:
        train: from the scaled unlabeled rows, the scaled labeled rows and their labels, to a fitted
            estimator.
        width: the most principal components to keep, or None to keep the columns.
        scaler: makes a transformer, in place of filling and standardising every column.
    """

    train: Callable[[Unlabeled, Matrix, Labels], BaseEstimator]
    classes: int | None
    width: int | None = None
    semi_supervised: bool = False
    scaler: Callable[[], BaseEstimator] | None = None

    @property
    def first_phase(self) -> tuple[object, ...]:
        return Peer, self.width, self.scaler

    def pretrain(self, key: object, x_unlabeled: Unlabeled) -> Prepared:
        steps = standardising_steps()
        if self.width and min(x_unlabeled.shape) > self.width:
            steps.append(PCA(self.width, random_state=0))
        usual = make_pipeline(*steps).set_output(transform="default")
        scaler = (self.scaler() if self.scaler else usual).fit(x_unlabeled)
        return Prepared(scaler, scaler.transform(x_unlabeled[:_GRAPH_ROWS]))

    def fit_head(self, key: object, pretraining: Prepared, x: Matrix, y: Labels) -> PeerFit:
        scaler, unlabeled = pretraining
        return PeerFit(scaler, self.train(unlabeled, scaler.transform(x), y), self.classes)

    def fit(self, key: object, x_unlabeled: Unlabeled, x: Matrix, y: Labels) -> PeerFit:
        return self.fit_head(key, self.pretrain(key, x_unlabeled), x, y)


def standardising_steps() -> list[BaseEstimator]:
    return [SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()]


def from_estimator(estimator: BaseEstimator, classes: int | None, width: int | None = None) -> Peer:
    """A semi-supervised estimator is also given unlabeled rows, marked as it expects."""
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    semi = type(last).__module__.startswith(("sklearn.semi_supervised", "jaxpretrain"))

    def train(unlabeled: Unlabeled, x: Matrix, y: Labels) -> BaseEstimator:
        if semi:
            x, y = np.r_[x, unlabeled], np.r_[y, np.full(len(unlabeled), -1 if classes else np.nan)]
        return clone(estimator).fit(x, y)

    return Peer(train, classes, width, semi)


def outside_baselines(classes: int | None, rows: int, seed: int) -> dict[str, Peer]:
    """For training on at least `rows` rows, labeled or not."""

    def boosting(unlabeled: Unlabeled, x: Matrix, y: Labels) -> BaseEstimator:
        # The default leaves of 20 rows could not split so few labels. Each class takes a tree.
        rounds = int(np.clip(300 / (classes or 1), 15, 100))
        kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
        settings = {"max_depth": 3, "min_samples_leaf": max(2, len(y) // 25), "max_bins": 64}
        return kind(
            learning_rate=min(0.3, 8 / rounds),
            max_iter=rounds,
            max_features=0.5,
            random_state=seed,
            **settings,
        ).fit(x, y)

    trees = (ExtraTreesClassifier if classes else ExtraTreesRegressor)(random_state=seed)
    ridge = from_estimator(RidgeCV(np.geomspace(1e-3, 1e4, 30)), None)
    peers = {
        "linear": Peer(_tuned_logistic, classes) if classes else ridge,
        "ExtraTrees": from_estimator(trees, classes),
        "gradient boosting": Peer(boosting, classes),
    }
    if classes:
        spreading = LabelSpreading("knn", n_neighbors=min(10, rows), alpha=0.9, max_iter=100)
        peers["LabelSpreading"] = from_estimator(spreading, classes, _GRAPH_COLUMNS)
    return peers


def _tuned_logistic(unlabeled: Unlabeled, x: Matrix, y: Labels) -> LogisticRegression:
    """The penalty of least held-out log loss. A class's only label is never held out."""
    fold = np.empty(len(y), int)
    fold[np.argsort(y, kind="stable")] = np.arange(len(y)) % _FOLDS
    fold[np.bincount(y)[y] == 1] = -1
    losses = np.zeros(len(_STRENGTHS))
    for index in np.unique(fold[fold >= 0]):
        held, model = fold == index, LogisticRegression(max_iter=200, warm_start=True)
        for place, strength in enumerate(_STRENGTHS):
            model.set_params(C=strength).fit(x[~held], y[~held])
            probabilities = model.predict_proba(x[held])[model.classes_ == y[held, None]]
            losses[place] -= np.sum(np.log(np.maximum(probabilities, LEAST_PROBABILITY)))
    return LogisticRegression(
        C=_STRENGTHS[losses.argmin()] if losses.any() else 1, max_iter=200
    ).fit(x, y)
