"""What the two pretrained estimators share: scikit-learn's interface around the table pipeline."""

import functools
import warnings
from collections.abc import Mapping
from typing import Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Num
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxpretrain.core.struct import Struct
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Seed, TableLike, Targets
from jaxpretrain.heads import Head
from jaxpretrain.learners.base import Learner, accepts_nan
from jaxpretrain.models import Model
from jaxpretrain.sklearn.choice import choose_learner
from jaxpretrain.sklearn.nested import NestedSettings
from jaxpretrain.tables.columns.cells import AnyTable, Name, as_table
from jaxpretrain.tables.columns.notes import RowNames, TableWarning, place
from jaxpretrain.tables.columns.vectors import Embed
from jaxpretrain.tables.design_columns import without
from jaxpretrain.tables.encoding import Encoding
from jaxpretrain.tables.fit import TableFit
from jaxpretrain.tables.pipeline import Pipeline, phase_keys
from jaxpretrain.tables.proxy import split_proxy

_IMPORTANCE_ROWS, _MOST_WARNINGS = 256, 5
# A fit sets these only if its learner offers them, so a refit must clear them.
_OPTIONAL = ("feature_importances_", "left_out_score_", "constant_score_", "outliers_", "_probe")


class SemiSupervised(NestedSettings):
    """An estimator around any `Learner`."""

    _proxy_column: str | None = None

    def __init__(
        self,
        model: Model | None = None,
        head: Head | None = None,
        *,
        solver: Solver | None = None,
        head_solver: Solver | None = None,
        learner: Learner | None = None,
        column_kinds: Mapping[Name, str] | None = None,
        embed: Embed = None,
        proxy: str | None = None,
        random_state: Seed = None,
    ) -> None:
        self.model = model
        self.head = head
        self.solver = solver
        self.head_solver = head_solver
        self.learner = learner
        self.column_kinds = column_kinds
        self.embed = embed
        self.proxy = proxy
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._own is None or accepts_nan(self._own)
        return tags

    @property
    def _own(self) -> Model | Learner | None:
        """What the user gave that sees the columns, and so must see numbers as they are."""
        return self.model if self.learner is None else self.learner

    def _training_table(
        self, X: TableLike, proxy: str | Targets
    ) -> tuple[AnyTable, pd.Series | None]:
        """X without the proxy's column, and the proxy."""
        proxy = self.proxy if proxy is None else proxy
        table, guesses = split_proxy(as_table(X, least_rows=2), proxy)
        validate_data(self, table, skip_check_array=True)
        self._proxy_column = proxy if isinstance(proxy, str) else None
        return table, guesses

    def _table(self, X: TableLike) -> AnyTable:
        check_is_fitted(self, "fit_")
        table = as_table(X)
        if self._proxy_column in getattr(table, "columns", ()):
            table = without(table, self._proxy_column)
        validate_data(self, table, reset=False, skip_check_array=True)
        return table

    def as_pipeline(self, classes: int | None) -> Pipeline:
        """Return the pipeline that the arguments stand for. `compare` scores this very one."""
        factory = functools.partial(choose_learner, self.get_params(deep=False))
        plain = self._own is not None
        return Pipeline(factory, self.column_kinds, self.embed, classes=classes, plain=plain)

    def label_weights(
        self, y: Num[np.ndarray, "n ..."], weight: Float[np.ndarray, " n"], names: np.ndarray | None
    ) -> Float[np.ndarray, " n"]:
        """Return the labels' weights in phase 2, from their rows' and the classes' names."""
        return weight

    def _fit(
        self,
        table: AnyTable,
        labeled: Bool[np.ndarray, " m"],
        y: Num[np.ndarray, "n ..."],
        names: np.ndarray | None,
        weight: Float[np.ndarray, " m"],
        proxy: pd.Series | None,
    ) -> Self:
        rows, (first, second) = np.flatnonzero(labeled), phase_keys(self.random_state)
        label_weight = self.label_weights(y, weight[rows], names)
        pipeline = self.as_pipeline(None if names is None else len(names))
        pretrained = pipeline.prepare(first, table, weight).with_proxy(proxy, names)
        pretrained = pretrained.replace(once=True)
        if not self.__sklearn_tags__().input_tags.allow_nan:
            pretrained.encoded.encoding.refuse_nan(pretrained.encoded.x)
        fitted = pretrained.fit_head(second, rows, y, label_weight)
        fitted.check()

        for name in _OPTIONAL:
            self.__dict__.pop(name, None)
        self.fit_ = jax.device_get(fitted.fit) if isinstance(fitted.fit, Struct) else fitted.fit
        self.encoder_, self._width = fitted.encoding.encoder, fitted.encoding.width
        self.n_labeled_ = len(y)
        if (outliers := fitted.outliers()) is not None:
            self.outliers_ = rows[outliers]
        if scores := fitted.leave_one_out_scores():
            self.left_out_score_, self.constant_score_ = scores
        # After a user's model, a head's relevance is of its features and not of the columns.
        if self.model is None and fitted.relevance is not None:
            x = pretrained.encoded.x
            self._probe = x[np.random.default_rng(0).permutation(len(x))[:_IMPORTANCE_ROWS]]
        on_labels = self._notes_on_labels(getattr(table, "index", None), rows, y)
        self.notes_ = self.encoder_.notes + on_labels
        for message in self.encoder_.warnings + on_labels:
            warnings.warn(message, TableWarning, stacklevel=3)
        return self

    def _notes_on_labels(
        self, index: RowNames, rows: Int[np.ndarray, " n"], y: Num[np.ndarray, "n ..."]
    ) -> list[str]:
        if not np.ptp(y, axis=0).any():
            cause = "There is only one label" if len(y) == 1 else f"All {len(y):,} labels are equal"
            return [f"{cause}, so the fit knows nothing of how the target varies. Label more rows."]
        if not len(found := getattr(self, "outliers_", rows[:0])):
            return []
        label = y[np.searchsorted(rows, found[0])]
        value = f" {label:g}" if isinstance(label, np.floating) else ""
        return [
            f"The label{value} {place(index, found)} is far from what the other rows suggest. "
            + ("Such an outlier gets little weight." if value else "Check it.")
        ]

    def _table_fit(self) -> TableFit:
        """The pipeline's fit, from the fitted attributes."""
        encoding = Encoding(self.encoder_, self._width)
        classes = len(getattr(self, "classes_", ())) or None
        return TableFit(encoding, self.fit_, classes, self.__sklearn_tags__().input_tags.allow_nan)

    def _apply(self, X: TableLike, method: str, *arguments: float) -> np.ndarray:
        table, notes = self._table(X), dict[Name, str]()
        answers = self._table_fit().apply(method, table, *arguments, notes=notes)
        for message in list(notes.values())[:_MOST_WARNINGS]:
            warnings.warn(message, TableWarning, stacklevel=3)
        return answers

    @functools.cached_property
    def feature_importances_(self) -> Float[np.ndarray, " columns"]:
        """Each given column's share of the change in predictions when it is shuffled."""
        rows = self._probe
        return self._table_fit().importances(rows)

    def represent(self, X: TableLike) -> Float[np.ndarray, "n width"]:
        """Return the pretrained representation that the head sees."""
        return self._apply(X, "transform")
