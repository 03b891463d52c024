"""What the estimators of a density share."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.data import Data
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import DType, Key, TableLike, Weights
from jaxpretrain.learners.padding import apply_rows, compiled_method
from jaxpretrain.learners.selection import select
from jaxpretrain.runtime.compiling import small_job
from jaxpretrain.runtime.threads import one_blas_thread
from jaxpretrain.sklearn.class_summary import relative_entropy
from jaxpretrain.sklearn.inputs import answered, keeps_float64, read_fitted
from jaxpretrain.sklearn.nested import NestedSettings
from jaxpretrain.solvers import solve
from jaxpretrain.solvers.streaming import StreamFit
from jaxpretrain.solvers.streams.pieces import check_weights, padded_size
from jaxpretrain.solvers.streams.statistics import column_statistics
from jaxpretrain.solvers.streams.stream import Stream

Sizes: TypeAlias = int | Sequence[int] | str

_AUTO_SIZES = 10
_SELECTION_NUMBERS = 2**27
_SMALL_NUMBERS, _SMALL_WIDTH, _SMALL_SIZE = 2**17, 64, 32


class DensityEstimator(NestedSettings):
    """A subclass supplies `_model(size, missing)`, `_params()` and `_row_cost(missing)`."""

    n_components: Any
    n_components_: int
    criterion: str
    max_iter: int
    verbose = 0  # FactorAnalysis has no such argument
    solver: Solver | None

    def _model(self, size: int, missing: bool) -> Any:
        raise NotImplementedError

    def _params(self) -> PyTree:
        """The core's parameters, from the public attributes, which users may have edited."""
        raise NotImplementedError

    def _row_cost(self, missing: bool) -> int:
        raise NotImplementedError

    def _read(self, X: TableLike) -> Shaped[np.ndarray, "n d"]:
        return read_fitted(self, X)

    @property
    def _size(self) -> int:
        """`n_components_`, or what attributes that were set by hand imply."""
        return self.n_components_

    def _is_small(self, rows: float, missing: bool, size: int, width: int) -> bool:
        """Whether a job takes far less time to run than to compile."""
        narrow = width <= _SMALL_WIDTH and size <= _SMALL_SIZE
        return narrow and rows * width <= _SMALL_NUMBERS and not missing and self.solver is None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _choose_size(
        self, key: Key, stream: Stream, missing: bool, most: int, least: int = 1
    ) -> int:
        """`n_components`, or the best of the candidates that it lists."""
        self.__dict__.pop("selection_", None)
        if isinstance(self.n_components, Integral):
            check_count("n_components", self.n_components, least)
            return int(self.n_components)
        auto = isinstance(self.n_components, str) and self.n_components == "auto"
        sizes = range(1, max(1, min(most, _AUTO_SIZES)) + 1) if auto else self.n_components
        if isinstance(sizes, str) or not isinstance(sizes, Sequence | np.ndarray):
            raise ValueError(
                f"n_components must be a whole number, a list or 'auto' "
                f"(or for factors 'parallel'), not {sizes!r}."
            )
        pieces = []
        for piece in stream.pieces():
            pieces.append((piece[0].copy(), piece[1]))
            if len(pieces) * piece[0].size > _SELECTION_NUMBERS:
                raise ValueError("The data is too large to choose n_components on. Pass a sample.")
        rows, weight = map(np.concatenate, zip(*pieces, strict=True))
        data = stream.to_device(rows, weight, padded_size(len(rows)))
        for size in sizes:
            check_count("Each of n_components", size, least)
        models = [self._model(int(size), missing) for size in sizes]
        chosen = select(key, models, data, self.criterion, progress=bool(self.verbose))
        self.selection_ = {
            "n_components": np.array(sizes),
            self.criterion: chosen.scores,
            "eligible": chosen.eligible,
        }
        return int(sizes[models.index(chosen.model)])

    def _solve(
        self, key: Key, model: Target, data: Stream | Data, solver: Solver, start: PyTree = None
    ) -> Solution:
        shown = bool(self.verbose)
        with one_blas_thread():
            solution = jax.device_get(solve(key, model, data, solver, start=start, progress=shown))
        if solution.status == Status.NON_FINITE:
            raise ValueError("The likelihood overflowed. Rescale the columns, or use float64.")
        if self.max_iter and not solution.converged:
            message = f"{type(self).__name__} did not converge. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return solution

    def _solve_with_state(
        self, key: Key, model: Any, stream: Stream, solver: Solver, start: PyTree = None
    ) -> tuple[Solution, StreamFit, list[float]]:
        """The solution, the state for `partial_fit`, and the mean log-likelihood at each step."""
        solution = self._solve(key, model, stream, solver, start)
        spread = column_statistics(stream, model.start_rows).spread
        state = StreamFit(model, solution.params, spread, solution.state)
        if solution.state is not None or not solution.steps:
            losses = [] if solution.history is None else solution.history[: solution.steps]
            return solution, state, [-float(loss) for loss in losses]
        return solution, state.replace(statistics=state.expect(stream)), [-float(solution.loss)]

    def _apply(self, method: str, X: TableLike) -> np.ndarray:
        return self._apply_to_rows(method, self._read(X))

    def _of_respondents(
        self, method: str, X: TableLike, weight: Weights | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The results and the weights of the rows that hold an answer."""
        rows, weight = answered(self._read(X), weight)
        return self._apply_to_rows(method, rows).astype(float), check_weights(weight, len(rows))

    @keeps_float64
    def _apply_to_rows(self, method: str, rows: np.ndarray) -> np.ndarray:
        missing = rows.dtype.kind == "f" and bool(np.isnan(rows.min()))
        model, params = self._model(self._size, missing), self._params()
        dtype = np.result_type(rows, self._dtype, np.float32)
        cost = self._row_cost(missing or method == "impute")
        with small_job(self._is_small(len(rows), missing, self._size, rows.shape[1])):
            return apply_rows(
                functools.partial(compiled_method(model, method), params), rows, dtype, cost
            )

    @property
    def _dtype(self) -> DType:
        return np.float64

    def score_samples(self, X: TableLike) -> Float[np.ndarray, " n"]:
        """Return each row's log-density, with its NaN cells integrated out."""
        return self._apply("log_probs", X)

    def score(self, X: TableLike, y: None = None, sample_weight: Weights | None = None) -> float:
        """Return the mean log-density. Here and in the criteria, a blank row does not count."""
        scores, weight = self._of_respondents("log_probs", X, sample_weight)
        return float(np.average(scores, weights=weight))

    def impute(self, X: TableLike) -> Float[np.ndarray, "n d"]:
        """Return X with each NaN replaced by its mean given the row's other cells."""
        return self._apply("impute", X)

    def bic(self, X: TableLike, sample_weight: Weights | None = None) -> float:
        """Return -2 log-likelihood + parameters x log(rows)."""
        return self._information_criterion(X, sample_weight, math.log)

    def aic(self, X: TableLike, sample_weight: Weights | None = None) -> float:
        """Return -2 log-likelihood + 2 parameters."""
        return self._information_criterion(X, sample_weight, lambda _: 2)

    def _information_criterion(
        self, X: TableLike, weight: Weights | None, penalty: Callable[[float], float]
    ) -> float:
        scores, weight = self._of_respondents("log_probs", X, weight)
        return float(-2 * weight @ scores + self._n_parameters() * penalty(weight.sum()))

    def _n_parameters(self) -> int:
        check_is_fitted(self)
        return self._model(self._size, False).parameter_count(self._params())


class Clustering(DensityMixin, DensityEstimator):
    """A mixture. A subclass's `fit` takes `sample_weight`."""

    def _check_size(self, rows: int) -> None:
        if self.n_components_ > rows:
            raise ValueError(
                f"n_components={self.n_components_} is more than n_samples={rows}. Lower it."
            )

    def predict_proba(self, X: TableLike) -> Float[np.ndarray, "n K"]:
        """Return P(k | x)."""
        return self._apply("transform", X)[:, : self._size]

    def predict(self, X: TableLike) -> Int[np.ndarray, " n"]:
        """Return each row's most probable component."""
        return self.predict_proba(X).argmax(axis=1)

    def fit_predict(
        self, X: TableLike, y: None = None, sample_weight: Weights | None = None
    ) -> Int[np.ndarray, " n"]:
        """Fit, and return `predict(X)`."""
        return self.fit(X, y, sample_weight).predict(X)

    def entropy(self, X: TableLike, sample_weight: Weights | None = None) -> float:
        """Return the relative entropy 1 - mean H(k | x) / log K, which is 1 if every row is sure.

        This is Mplus's "entropy", and StepMix's `relative_entropy`.
        """
        posterior, weight = self._of_respondents("transform", X, sample_weight)
        return relative_entropy(posterior[:, : self._size], weight)

    # DensityMixin, which comes first, has an empty `score`.
    score = DensityEstimator.score
