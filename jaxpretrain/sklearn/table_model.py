"""A fitted estimator together with the way to read a table's columns for it."""

import contextlib
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from jaxtyping import Bool

from jaxpretrain.heads.base import SupportsIntervals
from jaxpretrain.learners.base import fit_supports
from jaxpretrain.sklearn import PretrainedClassifier, PretrainedRegressor
from jaxpretrain.tables.columns.kinds import Kind
from jaxpretrain.tables.columns.notes import TableWarning
from jaxpretrain.tables.label_files.labeled_rows import LabeledRows
from jaxpretrain.tables.reading.dataset import Dataset
from jaxpretrain.tables.reading.frames import frame_for
from jaxpretrain.tables.reading.table import ERROR, Table
from jaxpretrain.tables.reading.target_text import label_words

Estimator = PretrainedClassifier | PretrainedRegressor

_LEADING = 5


@dataclasses.dataclass(frozen=True)
class TableModel:
    """A fitted estimator, with the way from a table's columns to its input and back to labels.

    Attributes:
        columns: those that a table must have.
        labeled: the rows that had a label, if the command `fit` made the model.

    >>> import pandas as pd
    >>> from jaxpretrain.sklearn import PretrainedRegressor
    >>> estimator = PretrainedRegressor(jp.Raw(), jp.Linear(1e-9))
    >>> model = jp.io.TableModel.around(estimator.fit(pd.DataFrame({"size": [1, 2]}), [2, 4]))
    >>> _ = open("new.csv", "w").write("side,Size\\nup,3\\n")
    >>> model.predict(jp.io.read_table("new.csv"))["prediction"].round(2)
    array([6.])
    """

    estimator: Estimator
    columns: Sequence[Kind]
    target: str
    classes: list[str] | None
    labeled: LabeledRows | None = None

    @classmethod
    def fit(
        cls, dataset: Dataset, seed: int = 0, class_weight: Literal["balanced"] | None = None
    ) -> Self:
        """Return the default learner, fitted to what `to_dataset` gave."""
        kind = PretrainedRegressor if dataset.classes is None else PretrainedClassifier
        estimator = kind(column_kinds=dataset.fitted_kinds, embed=dataset.embed, random_state=seed)
        if class_weight:
            if dataset.classes is None:
                raise ValueError(
                    f"Class weights are for classes, and {dataset.target!r} holds values. If they "
                    "are classes, pass --task classification."
                )
            estimator.set_params(class_weight=class_weight)
        with _said_in_notes():
            estimator.fit(dataset.frame[dataset.encoder.names], dataset.y, proxy=dataset.proxy)
        # A later fit, on other rows, needs an encoder of its own.
        estimator.set_params(column_kinds=dataset.kinds or None)
        return cls(estimator, _needed(estimator), dataset.target, dataset.classes)

    @classmethod
    def around(cls, estimator: Estimator) -> Self:
        """Return the model for an estimator that was fitted in Python, on a data frame."""
        if not isinstance(estimator, PretrainedClassifier | PretrainedRegressor):
            raise ValueError(f"This model is a {type(estimator).__name__}. Use it from Python.")
        if not hasattr(estimator, "feature_names_in_"):
            raise ValueError(
                "This model has no column names. Fit it on a DataFrame, or use Python."
            )
        classes = [str(name) for name in getattr(estimator, "classes_", ())]
        return cls(estimator, _needed(estimator), "y", classes or None)

    def summary(self) -> list[str]:
        """Return sentences on outlying labels and leading columns."""
        fitted = self.estimator
        lines = fitted.notes_[len(fitted.encoder_.notes) :]
        if hasattr(fitted, "feature_importances_"):
            shares, names = fitted.feature_importances_, fitted.encoder_.names
            leading = [at for at in np.argsort(-shares)[:_LEADING] if shares[at]]
            listed = ", ".join(f"{names[at]!r} {shares[at]:.0%}" for at in leading)
            lines.append(f"Leading columns: {listed}.")
        return lines

    def has_label(self, table: Table) -> Bool[np.ndarray, " rows"]:
        """Return which rows have a label: in the table's target, or one that the model learned."""
        found = (
            np.zeros(len(table.cells), bool) if self.labeled is None else self.labeled.among(table)
        )
        if (target := table.find(self.target)) is not None:
            marks = [] if self.labeled is None else self.labeled.marks
            # A spreadsheet's error is no label, and no reason to withhold predictions.
            cells = table.cells[[target]].astype("string").replace(f"^(?:{ERROR})$", "", regex=True)
            found |= label_words(table.with_cells(cells), target, marks)[1].notna().to_numpy()
        return found

    def predict(self, table: Table, level: float = 0.9) -> dict[str, np.ndarray]:
        """Return the column "prediction", and each class's probability or "low" and "high".

        Args:
            level: the chance that a row's value lies between its "low" and its "high".
        """
        fitted = self.estimator
        X = frame_for(table, self.columns).reindex(columns=fitted.feature_names_in_)
        with _said_in_notes():
            if self.classes is None:
                answers = {"prediction": np.asarray(fitted.predict(X))}
                if fit_supports(fitted.fit_, SupportsIntervals) and fitted._knows_spread:
                    ends = fitted.predict_interval(X, level)
                    answers |= {"low": ends[..., 0], "high": ends[..., 1]}
                return {
                    f"{name} {index + 1}" if index else name: column
                    for name, values in answers.items()
                    for index, column in enumerate(values.reshape(len(X), -1).T)
                }
            if not hasattr(fitted, "predict_proba"):
                return {"prediction": np.asarray(fitted.predict(X))}
            chances = fitted.predict_proba(X)
        columns = {
            f"probability {name}": p for name, p in zip(self.classes, chances.T, strict=True)
        }
        return {"prediction": np.array(self.classes, object)[chances.argmax(axis=1)], **columns}


def _needed(estimator: Estimator) -> list[Kind]:
    return [column for column in estimator.encoder_.columns if column.parts]


def _said_in_notes() -> contextlib.AbstractContextManager:
    return warnings.catch_warnings(action="ignore", category=TableWarning)
