"""A fitted estimator together with the way to read a table's columns for it."""

import copy
import dataclasses

import numpy as np

from jaxpretrain.io.features import Column, Dataset, to_features
from jaxpretrain.io.tables import Table
from jaxpretrain.sklearn import PretrainedClassifier, PretrainedRegressor

Estimator = PretrainedClassifier | PretrainedRegressor


@dataclasses.dataclass(frozen=True)
class TableModel:
    """A fitted estimator, with the way from a table's columns to its input and back to labels."""

    estimator: Estimator
    columns: list[Column]
    target: str
    classes: list[str] | None

    @classmethod
    def fit(cls, dataset: Dataset, seed: int = 0) -> "TableModel":
        kind = PretrainedRegressor if dataset.classes is None else PretrainedClassifier
        estimator = kind(random_state=seed).fit(dataset.X, dataset.y)
        return cls(estimator, dataset.columns, dataset.target, dataset.classes)

    @classmethod
    def around(cls, estimator: Estimator) -> "TableModel":
        """For an estimator that was fitted in Python, on a data frame of numbers."""
        if not hasattr(estimator, "feature_names_in_"):
            raise ValueError(
                "This model has no column names. Fit it on a DataFrame, or use Python."
            )
        columns = [Column(name) for name in estimator.feature_names_in_]
        classes = [str(name) for name in getattr(estimator, "classes_", ())]
        estimator = copy.copy(estimator)
        del estimator.feature_names_in_
        return cls(estimator, columns, "y", classes or None)

    def predict(self, table: Table) -> dict[str, np.ndarray]:
        """The column "prediction", and for classes each one's probability."""
        X = to_features(table, self.columns)
        if self.classes is None:
            values = self.estimator.predict(X).reshape(len(X), -1).T
            return {f"prediction {i + 1}" if i else "prediction": v for i, v in enumerate(values)}
        if not hasattr(self.estimator, "predict_proba"):
            return {"prediction": self.estimator.predict(X)}
        chances = self.estimator.predict_proba(X)
        columns = {
            f"probability {name}": p for name, p in zip(self.classes, chances.T, strict=True)
        }
        return {"prediction": np.array(self.classes, object)[chances.argmax(axis=1)], **columns}
