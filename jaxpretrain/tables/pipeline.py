"""A table's way through a learner, in two steps: what needs no label, and what does."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping
from typing import Self, cast

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Num
from scipy import sparse
from sklearn.utils import check_random_state

from jaxpretrain.core.devices import on_cpu, widest_floats
from jaxpretrain.core.settings import same_settings, settings_of, with_settings
from jaxpretrain.core.struct import PyTree, Struct
from jaxpretrain.core.types import Key, Seed, TableLike
from jaxpretrain.learners.base import (
    Fit,
    Learner,
    SupportsPretraining,
    accepts_nan,
    check_learner,
    has_two_steps,
    most_rows,
    takes,
)
from jaxpretrain.learners.default import default_learner
from jaxpretrain.learners.padding import (
    check_label_count,
    fit_head_padded,
    fit_padded,
    pretrain_padded,
)
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models.column_views import ColumnViews
from jaxpretrain.models.proxy import WithProxy
from jaxpretrain.runtime.compiling import jit_by_effort, small_job, with_compilation_ahead
from jaxpretrain.tables.columns.cells import Matrix, Name, as_table, take
from jaxpretrain.tables.columns.vectors import Embed
from jaxpretrain.tables.duplicates import WeightedRows
from jaxpretrain.tables.encoding import ENCODER_ROWS, EncodedTable, Encoding
from jaxpretrain.tables.fit import TableFit
from jaxpretrain.tables.proxy import Proxy

# Called as `default_learner` is: factory(classes, missing=..., groups=..., vectors=...).
LearnerFactory = Callable[..., Learner]
# Up to here, an optimised program does not win back the time that its compilation takes.
_SMALL_LABELS, _SMALL_CELLS = 256, 2**19


def phase_keys(random_state: Seed) -> tuple[Key, Key]:
    """The keys of the two phases. With one seed, the estimators and the commands agree."""
    with small_job():
        return _split_seed(np.uint32(check_random_state(random_state).randint(2**31)))


@jit_by_effort()
def _split_seed(seed: np.uint32) -> tuple[Key, Key]:
    first, second = jax.random.split(jax.random.key(seed))
    return first, second


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """How to fit a learner to a table: sample rows, encode columns, merge duplicates, and pad.

    Attributes:
        learner: a `Learner`, or a function that builds one for the encoded columns.
        column_kinds: "number", "category", "text" or "vector", where detection would be wrong.
        embed: a pretrained encoder for the free text, or a dict with one for each named column.
        classes: how many there are, or None for regression. It sets the shape of the head.
        plain: whether the learner must see numbers and rows as they are, with no outlier masked,
            no missing indicator added and no duplicate merged. By default it is True when `learner`
            is a `Learner`, and False when it is a function that builds one.

    >>> table, (first, second) = [[1, "up"], [2, "down"], [3, "up"], [5, "up"]], phase_keys(0)
    >>> pretrained = Pipeline(jp.TwoPhase(jp.Raw(), jp.Linear(1e-9))).pretrain(first, table)
    >>> fit = pretrained.fit_head(second, np.arange(3), np.array([2.0, 9.0, 6.0]))
    >>> fit.predict(table[3:]).round(2)
    array([10.])
    """

    learner: Learner | LearnerFactory = default_learner
    column_kinds: Mapping[Name, str] | None = None
    embed: Embed = None
    _: dataclasses.KW_ONLY
    classes: int | None = None
    plain: bool | None = None

    def pretrain(
        self, key: Key, X: TableLike, weight: Float[np.ndarray, " rows"] | None = None
    ) -> "Pretrained":
        """Do all that needs no label. A row of weight zero touches nothing."""
        pretrained = self.prepare(key, X, weight)
        pretrained.solution()
        return pretrained

    def prepare(
        self, key: Key, X: TableLike, weight: Float[np.ndarray, " rows"] | None = None
    ) -> "Pretrained":
        """As `pretrain`, but phase 1 runs only when a head first needs it."""
        table = as_table(X)
        weight = np.ones(table.shape[0]) if weight is None else weight
        rows, most = np.flatnonzero(weight), most_rows(self.build(None)) or len(weight)
        if sparse.issparse(table):
            most = min(most, ENCODER_ROWS)
        if len(rows) > most:
            # Sampled here as well as in the model, so that a huge table is never copied whole.
            rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
            rows = np.sort(rng.choice(rows, most, replace=False))
        encoding = Encoding.fit(table, rows, self.column_kinds, self.is_plain, self.embed)
        encoded = EncodedTable(table, encoding, rows, encoding(take(table, rows)), weight[rows])
        return Pretrained(self, self.build(encoding), encoded, key)

    @functools.cached_property
    def is_plain(self) -> bool:
        return isinstance(self.learner, Learner) if self.plain is None else self.plain

    def build(self, encoding: Encoding | None) -> Learner:
        """The learner for these columns, or with None for columns that are not yet known."""
        if isinstance(self.learner, Learner) or not callable(self.learner):
            check_learner(self.learner)
            return _with_classes(self.learner, self.classes)
        if encoding is None:
            return self.learner(self.classes, missing=False, groups=None, vectors=())
        encoder = encoding.encoder
        return self.learner(
            self.classes, missing=encoder.missing, groups=encoding.groups, vectors=encoder.vectors
        )


class _SharedPretrainings:
    """The results of phase 1 on one set of rows. Learners with equal settings share theirs."""

    def __init__(self) -> None:
        self._entries: list[tuple[object, threading.Lock, list[PyTree]]] = []
        self._lock = threading.Lock()

    def get(self, settings: object, compute: Callable[[], PyTree]) -> PyTree:
        with self._lock:
            if not (
                found := [entry for entry in self._entries if same_settings(entry[0], settings)]
            ):
                self._entries += (found := [(settings, threading.Lock(), [])])
        _, lock, result = found[0]
        with lock:
            if not result:
                result.append(compute())
            return result[0]


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """An encoded table and its phase 1, which many heads can share, on several threads at once.

    Attributes:
        labeled_only: whether each fit runs phase 1 on its own labeled rows, as a baseline. The
            encoding is still that of all the rows.
        least_labels: fewer labels are padded as so many are, so that their fits share a program.
        once: whether only one head will be fitted, so that compiling costs more than computing.
        proxy: side information, which `with_proxy` sets.
    """

    pipeline: Pipeline
    learner: Learner
    encoded: EncodedTable
    key: Key
    labeled_only: bool = False
    least_labels: int = 0
    once: bool = False
    proxy: Proxy | None = None
    _shared: _SharedPretrainings = dataclasses.field(default_factory=_SharedPretrainings)

    def replace(self, **changes: object) -> Self:
        """The same rows and columns, for example with another `learner`."""
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def with_proxy(
        self, cells: pd.Series | None, names: np.ndarray | None, observed: bool = False
    ) -> Self:
        """With one more view of each row: its proxy, as the other columns predict it.

        Args:
            cells: the proxy of each of the table's rows, or None for no change.
            names: the target's classes.
            observed: the view is the proxy itself, so only `features` can give a fit its input.
        """
        if cells is None:
            return self
        learner = self.learner
        if not (isinstance(learner, TwoPhase) and isinstance(learner.model, ColumnViews)):
            raise ValueError("A proxy needs the default learner. For another, make it a column.")
        proxy = Proxy.read(cells, names, observed)
        model = WithProxy(learner.model, self.encoded.encoding.width, proxy.block, observed)
        # Equal settings no longer mean an equal phase 1.
        own = _SharedPretrainings()
        return self.replace(learner=learner.replace(model=model), proxy=proxy, _shared=own)

    def features(self, rows: Int[np.ndarray, " n"]) -> Matrix:
        """The learner's input for any of the table's rows."""
        x = self.encoded.features(rows)
        if self.proxy is None:
            return x
        # The model takes a row's own proxy out of its prediction, if that proxy went into it.
        shown = np.isin(rows, self.encoded.rows) | self.proxy.observed
        return np.column_stack([x, shown[:, None] * self.proxy.columns(rows)])

    def solution(self) -> PyTree:
        """The result of phase 1, or None for a learner that has only `fit`."""
        if not has_two_steps(learner := self.learner):
            return None
        return self._shared.get(
            learner.first_phase, lambda: self._pretrain(learner, self._unlabeled())
        )

    def fit_head(
        self,
        key: Key,
        rows: Int[np.ndarray, " n"],
        y: Num[np.ndarray, "n ..."],
        weight: Float[np.ndarray, " n"] | None = None,
    ) -> TableFit:
        """Do all that looks at a label, and return the fit.

        Args:
            rows: the positions of the labeled rows in the table.
            y: their values (n,) or (n, targets), or their class numbers.
        """
        encoding, weight = self.encoded.encoding, np.ones(len(y)) if weight is None else weight
        labeled = self._learner_rows(self.features(rows), weight, y)
        with widest_floats():
            check_label_count(self.learner, y, encoding.width)
            fit = self._fit(key, labeled)
        result = TableFit(encoding, fit, self.pipeline.classes, self._accepts_nan, labeled)
        result.check(warn=False)
        return result

    def _fit(self, key: Key, labeled: WeightedRows) -> Fit:
        learner, (x, y, weight, _) = self.learner, labeled
        if not has_two_steps(learner):
            others = labeled if self.labeled_only else self._unlabeled()
            return fit_padded(key, learner, others.x, x, y, others.weight, weight)

        def head_on(solution: PyTree) -> Fit:
            return fit_head_padded(key, learner, solution, x, y, weight, self.least_labels)

        if not (self.once and self._compiles_lightly):
            return head_on(
                self._pretrain(learner, labeled) if self.labeled_only else self.solution()
            )
        rows = labeled if self.labeled_only else self._unlabeled()

        def predict(fit: Fit) -> None:
            own = TableFit(self.encoded.encoding, fit, self.pipeline.classes, self._accepts_nan)
            own.rehearse(self.encoded.x, self.encoded.table.shape[0])

        with small_job(self.is_small(len(y))):
            return with_compilation_ahead(lambda: head_on(self._pretrain(learner, rows)), predict)

    @property
    def _compiles_lightly(self) -> bool:
        learner = self.learner
        is_light = isinstance(learner, TwoPhase) and learner.model.compiles_lightly
        return is_light and learner.compiles_lightly and on_cpu()  # type: ignore[attr-defined]

    def is_small(self, labels: int) -> bool:
        """Whether a few fits to so many labels are a `small_job`."""
        few = labels <= _SMALL_LABELS and self.encoded.x.size <= _SMALL_CELLS
        return few and self._compiles_lightly

    def given(self, solution: PyTree) -> Self:
        """With the result of a phase 1 that has already run on these rows."""
        self._shared.get(cast(SupportsPretraining, self.learner).first_phase, lambda: solution)
        return self

    def _pretrain(self, learner: SupportsPretraining, rows: WeightedRows) -> PyTree:
        with widest_floats():
            return pretrain_padded(self.key, learner, rows.x, rows.weight)

    def _unlabeled(self) -> WeightedRows:
        x = self.encoded.x if self.proxy is None else self.features(self.encoded.rows)
        return self._learner_rows(x, self.encoded.weight)

    def _learner_rows(
        self, x: np.ndarray, weight: np.ndarray, y: np.ndarray | None = None
    ) -> WeightedRows:
        if not self._accepts_nan:
            self.encoded.encoding.refuse_nan(x)
        rows = WeightedRows.of(x, weight, y)
        merge = not self.pipeline.is_plain and takes(self.learner, "weight")
        return rows.merge_duplicates() if merge else rows

    @property
    def _accepts_nan(self) -> bool:
        # A learner that is no `Struct`, and says nothing, is left to deal with NaN itself.
        unstated = not isinstance(self.learner, Struct)
        return not self.pipeline.is_plain or accepts_nan(self.learner, unstated)


def _with_classes(learner: Learner, classes: int | None) -> Learner:
    """The learner with each head's `classes` set."""
    if not isinstance(learner, Struct):
        return learner
    settings = settings_of(learner)
    paths = [path for path in settings if path.endswith("head__classes")]
    classifies = bool(paths and (classes or settings[paths[0]]))
    if isinstance(learner, TwoPhase) and bool(classes) != classifies:
        kind, head = ("classes", "Logistic()") if classes else ("values", "TunedRidge()")
        raise ValueError(f"y holds {kind}, which {learner.head!r} does not predict. Try {head}.")
    return with_settings(learner, dict.fromkeys(paths, classes)) if paths else learner
