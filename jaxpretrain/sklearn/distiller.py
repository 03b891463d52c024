"""CrossModalDistiller."""

import functools
import warnings
from typing import Any, Self

import jax
import numpy as np
import optax
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.preprocessing import StandardScaler, normalize

from jaxpretrain.core.checks import check_choice, check_count, check_positive
from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.types import Seed, TableLike, Targets
from jaxpretrain.learners.padding import apply_rows, compiled_method, solve_padded
from jaxpretrain.models import Ensemble, InfoNCE, Model, Student, TeacherPairs
from jaxpretrain.models.embedding import OBJECTIVES
from jaxpretrain.models.ensemble import CLUSTERS, FACTORS
from jaxpretrain.models.views import Jitter
from jaxpretrain.sklearn.inputs import key_from, read_fitted, read_rows
from jaxpretrain.solvers import Training, solve
from jaxpretrain.solvers.streams.pieces import padded_size

TEACHERS = ("ensemble", "infonce", "precomputed")
_LARGEST_DEVIATION = 8


class CrossModalDistiller(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Teach a network on the columns of X what a paired table, the source, knows of the rows.

    Only X is needed afterwards. Both tables are standardised here, and NaN marks a missing cell.

    Args:
        loss: "cmd" or "cmc". Rows with one source are positives, never each other's negatives.
        teacher: how the source becomes embeddings. "ensemble" takes the factors and the clusters
            of `Ensemble`; "infonce" trains a network on noisy views; "precomputed" takes the source
            as it is, with no NaN. Or any `Model`.
        n_components: the width of the result.
        hidden: the widths of the network's hidden layers.
        noise: the deviation of the noise added to standardised rows in training.
        max_iter: how many steps each network is trained for.

    Attributes:
        student_, params_: the `Student`, and its parameters for standardised rows.
        loss_: its loss on the training pairs.

    >>> x = np.random.default_rng(0).normal(size=(20, 3))
    >>> distiller = CrossModalDistiller(teacher="precomputed", hidden=(4,), max_iter=2)
    >>> distiller.fit(x, x[:, :2]).transform(x).shape
    (20, 32)
    """

    def __init__(
        self,
        loss: str = "cmd",
        *,
        teacher: str | Model = "ensemble",
        n_components: int = 32,
        hidden: tuple[int, ...] = (256, 256),
        temperature: float = 0.5,
        noise: float = 0.6,
        max_iter: int = 1000,
        batch_size: int = 128,
        learning_rate: float = 3e-3,
        random_state: Seed = None,
    ) -> None:
        self.loss = loss
        self.teacher = teacher
        self.n_components = n_components
        self.hidden = hidden
        self.temperature = temperature
        self.noise = noise
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: TableLike, y: Targets = None, *, source: Any = None) -> Self:
        """Fit to X (m, d) and the source (m, k), whose row i is about the same thing as X's.

        The source comes second, where scikit-learn has `y`, or by name.
        """
        from jaxpretrain import encoders  # flax is slow to import

        check_choice("loss", self.loss, OBJECTIVES)
        check_count("n_components", self.n_components)
        check_count("max_iter", self.max_iter)
        check_positive("noise", self.noise, or_zero=True)
        rows = read_rows(self, X, reset=True, least_rows=2)
        given, source = source, _read_source(X, y if source is None else source, len(rows))
        if given is None and source.shape[1] == 1:
            warnings.warn(
                "The source is a single column. If those are labels, passed on by a Pipeline, give "
                "it the source too: fit(X, y, crossmodaldistiller__source=source).",
                stacklevel=2,
            )
        encoder = encoders.MLP((*self.hidden, self.n_components), _rectify)
        student = Student(
            encoder, loss=self.loss, views=Jitter(self.noise), temperature=self.temperature
        )
        solver = Training(self.max_iter, self.batch_size, self.learning_rate, optax.adam)
        teacher_key, student_key = jax.random.split(key_from(self.random_state))

        distinct, group = _distinct_rows(source)
        taught = self._teach(teacher_key, distinct, encoder, solver)
        if self.loss == "cmc":
            taught = _to_width(taught, self.n_components)
        self.scaler_ = _fit_scaler(rows)
        pairs = TeacherPairs(_standardise(self.scaler_, rows), taught[group], group)
        fit = solve(student_key, student, pairs, solver).check("Training the student")
        self.student_, self.params_, self.loss_ = (
            student,
            jax.device_get(fit.params),
            float(fit.loss),
        )
        self.n_iter_, self._n_features_out = int(fit.steps), self.n_components
        return self

    def _teach(self, key: Array, source: np.ndarray, encoder: Any, solver: Training) -> np.ndarray:
        """The frozen teacher's embedding of each source row, at length 1."""
        model = self.teacher
        if not isinstance(model, Model):
            check_choice("teacher", model, TEACHERS)
        if isinstance(model, str) and model == "precomputed":
            if np.isnan(source).any():
                raise ValueError("Precomputed embeddings must not hold NaN. Drop those pairs.")
            return normalize(source).astype(np.float32)
        rows, own_solver = _standardise(_fit_scaler(source), source), None
        if not isinstance(model, Model):
            networks = InfoNCE(encoder, views=Jitter(self.noise), temperature=self.temperature)
            model, own_solver = (Ensemble(), None) if model == "ensemble" else (networks, solver)
        size = len(rows) if own_solver else padded_size(len(rows), 256)
        params = solve_padded(key, model, rows, size, own_solver).check("The teacher").params
        taught = _transform(model, params, rows)
        if isinstance(model, Ensemble):
            taught = taught[:, : FACTORS + CLUSTERS]
        return normalize(taught - taught.mean(axis=0))

    def transform(self, X: TableLike) -> np.ndarray:
        """The student's embeddings (n, n_components), with a mean square of 1 in each row."""
        rows = read_fitted(self, X)
        embedded = _transform(self.student_, self.params_, _standardise(self.scaler_, rows))
        return normalize(embedded) * np.float32(embedded.shape[1] ** 0.5)


def _rectify(x: Array) -> Array:
    """`jax.nn.relu` itself cannot be pickled."""
    return jax.nn.relu(x)


def _read_source(X: TableLike, source: Any, rows: int) -> np.ndarray:
    if source is None:
        raise ValueError(
            "CrossModalDistiller requires y to be passed, but the target y is None: call "
            "fit(X, source), with a row of the source modality for each row of X."
        )
    labels = [getattr(table, "index", None) for table in (X, source)]
    source = source if hasattr(source, "ndim") else np.asarray(source)
    source = np.asarray(source)[:, None] if source.ndim == 1 else source
    try:
        source = read_rows(BaseEstimator(), source, reset=True)
    except ValueError as error:
        raise ValueError(str(error).replace("X holds", "source holds")) from error
    if len(source) != rows:
        raise ValueError(f"X has {rows} rows and source has {len(source)}. They must be paired.")
    if all(hasattr(index, "equals") for index in labels):
        first, second = labels
        if not first.equals(second) and set(first) == set(second):  # type: ignore[union-attr, arg-type]
            raise ValueError(
                "X and source have the same index in another order, and rows are paired by "
                "position. Pass source.loc[X.index], or plain arrays."
            )
    return source


def _distinct_rows(source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and the number of each row among them."""
    marked = np.where(np.isnan(source), np.inf, source)
    _, first, group = np.unique(marked, axis=0, return_index=True, return_inverse=True)
    if len(first) < 2:
        raise ValueError("Every row of source is the same, so it has nothing to teach.")
    return source[first], group.ravel().astype(np.int32)


def _fit_scaler(rows: np.ndarray) -> StandardScaler:
    # A column that is all NaN is treated as constant.
    return (
        StandardScaler()
        .set_output(transform="default")
        .fit(np.where(np.isnan(rows).all(axis=0), 0.0, rows.astype(float)))
    )


def _standardise(scaler: StandardScaler, rows: np.ndarray) -> np.ndarray:
    # Constant columns are zeroed and outliers clipped: training taught the network nothing of them.
    scaled = np.nan_to_num(scaler.transform(rows.astype(float))) * (scaler.var_ > 0)
    return np.clip(scaled, -_LARGEST_DEVIATION, _LARGEST_DEVIATION).astype(np.float32)


def _transform(model: Model, params: PyTree, rows: np.ndarray) -> np.ndarray:
    cost = 4096 + rows.shape[1]
    transform = functools.partial(compiled_method(model, "transform"), params)
    return apply_rows(transform, rows, np.float32, cost)


def _to_width(embeddings: np.ndarray, width: int) -> np.ndarray:
    """The `width` columns that best keep the rows' inner products."""
    axes = np.linalg.eigh(embeddings.T @ embeddings)[1][:, -width:]
    return np.pad(embeddings @ axes, ((0, 0), (0, width - axes.shape[1])))
