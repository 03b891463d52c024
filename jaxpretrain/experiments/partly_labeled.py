"""A user's table with some labels, and many fits to it that share one pretraining."""

import copy
import dataclasses
import functools
import threading
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Num

from jaxpretrain.columns.cells import AnyTable, as_table, sample, take
from jaxpretrain.columns.encoder import ColumnEncoder
from jaxpretrain.columns.labels import TASKS, encode_classes, infer_task, read_classes, read_values
from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import Struct
from jaxpretrain.core.types import Key, TableLike, Targets
from jaxpretrain.learners.base import Fit, Learner, SupportsPretraining, takes
from jaxpretrain.learners.default import default_learner
from jaxpretrain.learners.padding import apply_rows, ask, fit_padded, trait
from jaxpretrain.sources.pieces import pad, padded_size

Table = Float[np.ndarray, "n d"]

# The default learner looks at no more, and a baseline's scaling needs no more.
MOST_UNLABELED = 16_384
_LEAST_ROWS, _LEAST_COLUMNS = 256, 16


class PartlyLabeled(NamedTuple):
    table: AnyTable
    y: Num[np.ndarray, " rows"]  # class numbers or values; zero where there is no label
    labeled: Bool[np.ndarray, " rows"]
    names: np.ndarray | None  # of the classes

    @classmethod
    def read(cls, X: TableLike, y: Targets, task: str | None, few_labels: bool = False) -> Self:
        """With `few_labels`, no label at all, or one class alone, is no error."""
        table = as_table(X)
        if few_labels and (labeled := _uninformative(y, table.shape[0], task)) is not None:
            return cls(table, np.zeros(len(labeled)), labeled, None)
        task = task or infer_task(y)
        check_choice("task", task, TASKS)
        if task == "classification":
            given, labeled = read_classes(y, table.shape[0])
            names, codes = encode_classes(given)
            values = np.zeros(len(labeled), int)
            values[labeled] = codes
            return cls(table, values, labeled, names)
        given, labeled = read_values(y, table.shape[0])
        if given[0].size > 1:
            raise ValueError("y holds several targets. Pass one at a time.")
        return cls(table, np.nan_to_num(given.ravel()), labeled, None)

    @property
    def classes(self) -> int | None:
        return None if self.names is None else len(self.names)

    @property
    def task(self) -> str:
        return "regression" if self.names is None else "classification"


@dataclasses.dataclass(frozen=True)
class Features:
    """A table's rows by number, as an encoder that saw only `rows` gives them."""

    table: AnyTable
    rows: np.ndarray
    encoder: ColumnEncoder
    width: int

    @classmethod
    def fit(cls, table: AnyTable, rows: np.ndarray, kinds: Any = None, plain: bool = False) -> Self:
        """Unless `plain`, columns of zeros are added, so that tables share a compilation."""
        rows = rows[sample(len(rows), MOST_UNLABELED)]
        encoder = ColumnEncoder.fit(take(table, rows), kinds, plain=plain, positions=rows)
        if not (width := len(encoder.groups)):
            raise ValueError(" ".join(["No column is left to learn from.", *encoder.notes]))
        return cls(
            table, rows, encoder, width if plain else max(width + -width % 8, _LEAST_COLUMNS)
        )

    def __call__(self, rows: np.ndarray) -> Table:
        if not len(rows):
            return np.empty((0, self.width))
        x = self.encoder.transform(take(self.table, rows))
        return np.pad(x, ((0, 0), (0, self.width - x.shape[1])))

    @functools.cached_property
    def unlabeled(self) -> Table:
        return self(self.rows)

    def default_learner(self, classes: int | None) -> Any:
        known = self.encoder.groups
        groups = np.append(known, np.arange(len(known), self.width))
        return default_learner(classes, groups=groups)


class Trainer:
    """Fits of one learner to many sets of labels. Safe to call from several threads.

    Args:
        shared: pretrainings on these same rows, which learners with one `first_phase` share.
        least_labels: labels are padded to at least so many, to compile fewer shapes.
    """

    def __init__(
        self,
        key: Key,
        learner: Learner,
        unlabeled: Table | None,
        shared: list[tuple[object, Any]] | None = None,
        least_labels: int = 64,
    ) -> None:
        self.key, self.learner, self.unlabeled = key, learner, unlabeled
        self._shared, self._least = [] if shared is None else shared, least_labels
        self._lock = threading.Lock()

    def pretraining(self) -> Any:
        learner: Any = self.learner
        if self.unlabeled is None or not isinstance(learner, SupportsPretraining):
            return None
        with self._lock:
            for settings, result in self._shared:
                if _same(settings, learner.first_phase):
                    return result
            self._shared.append((learner.first_phase, _pretrain(self.key, learner, self.unlabeled)))
            return self._shared[-1][1]

    def fit(self, key: Key, x: Table, y: Num[np.ndarray, " n"], weight: Any = None) -> Fit:
        """With no unlabeled rows, the labeled ones take their place."""
        # A copy, since a plain learner may keep its fit in itself while another thread fits too.
        learner: Any = copy.copy(self.learner)
        if isinstance(learner, Struct) and not trait(learner, "accepts_nan", False):
            rows = x if self.unlabeled is None else self.unlabeled
            if np.isnan(rows.min()):
                raise ValueError("The table has missing cells. Give your model missing=True.")
        if not isinstance(learner, SupportsPretraining):
            rows = x if self.unlabeled is None else self.unlabeled
            return fit_padded(key, learner, rows, x, y, weight=weight)
        alone = self.unlabeled is None
        pretraining = _pretrain(self.key, learner, x) if alone else self.pretraining()
        if not takes(learner, "weight"):
            return learner.fit_head(key, pretraining, x, y)
        weight = np.ones(len(y)) if weight is None else weight
        # Finer than a power of two here, since an exact head's cost is cubic.
        fine = self._least < len(y) <= _LEAST_ROWS
        size = len(y) + -len(y) % 8 if fine else padded_size(len(y), self._least)
        (x, y), weight = pad((x, y), weight, size)
        return learner.fit_head(key, pretraining, x, y, weight=weight)


def _pretrain(key: Key, learner: SupportsPretraining, rows: Table) -> Solution:
    if not takes(learner, "unlabeled_weight"):
        return learner.pretrain(key, rows)
    padded, weight = pad(rows, np.ones(len(rows)), padded_size(len(rows), _LEAST_ROWS))
    return learner.pretrain(key, padded, weight=weight)


def predictions(fit: Fit, x: Table, classes: int | None) -> Float[np.ndarray, "n ..."]:
    """Values (n,), or probabilities (n, classes): ones and zeros from a fit that gives none."""
    if getattr(fit, "status", Status.CONVERGED) == Status.NON_FINITE:
        raise ValueError("A fit met NaN or infinity. Look for extreme values in the table.")

    def answer(method: str) -> np.ndarray:
        if not isinstance(fit, Struct):
            return np.asarray(ask(fit, method, x))
        return apply_rows(lambda part: ask(fit, method, part), x, float, 4096 + 10 * x.shape[1])

    if not classes:
        return answer("predict").reshape(len(x)).astype(float)
    if hasattr(getattr(fit, "head", fit), "predict_proba"):
        return answer("predict_proba").astype(float)
    return np.eye(classes)[answer("predict").astype(int)]


def _same(first: object, second: object) -> bool:
    (ours, form), (theirs, other_form) = jax.tree.flatten(first), jax.tree.flatten(second)
    return form == other_form and all(map(np.array_equal, ours, theirs))  # type: ignore[operator]


def _uninformative(y: Targets, rows: int, task: str | None) -> Bool[np.ndarray, " rows"] | None:
    """Which rows are labeled, if their labels are all alike."""
    cells = pd.Series(np.full(rows, None) if y is None else np.asarray(y, object).ravel())
    labeled = cells.notna() & ~(cells.isin([-1]) & (task != "regression"))
    return labeled.to_numpy() if len(cells) == rows and cells[labeled].nunique() < 2 else None
