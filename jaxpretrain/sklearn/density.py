"""What FactorAnalysis and GaussianMixture share."""

import math
import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.data import Moments
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.sources.stream import check_weights, padded_size
from jaxpretrain.core.sources.survey import survey
from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.target import Solver
from jaxpretrain.core.threads import one_blas_thread
from jaxpretrain.learners.padding import apply_rows, call
from jaxpretrain.learners.selection import select
from jaxpretrain.models import Model
from jaxpretrain.sklearn.inputs import keeps_float64, read_fitted
from jaxpretrain.sklearn.nested import NestedSettings
from jaxpretrain.solvers import solve
from jaxpretrain.solvers.streams import Stream, StreamFit

_AUTO_SIZES = 10
_SELECTION_NUMBERS = 2**27


class DensityEstimator(NestedSettings):
    """A subclass supplies `_model(size, missing)`, `_params()` and `_row_cost(missing)`."""

    n_components: Any
    n_components_: int
    criterion: str
    max_iter: int
    solver: Solver | None = None  # for pickles that are older than this argument

    def _model(self, size: int, missing: bool) -> Any:
        raise NotImplementedError

    def _params(self) -> PyTree:
        """The core's parameters, from the public attributes, which users may have edited."""
        raise NotImplementedError

    def _row_cost(self, missing: bool) -> int:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _choose_size(self, key: Array, stream: Stream, missing: bool, most: int) -> int:
        """`n_components`, or the best of the candidates that it lists."""
        self.__dict__.pop("selection_", None)
        if isinstance(self.n_components, Integral):
            check_count("n_components", self.n_components)
            return int(self.n_components)
        auto = isinstance(self.n_components, str) and self.n_components == "auto"
        sizes = range(1, max(1, min(most, _AUTO_SIZES)) + 1) if auto else self.n_components
        if isinstance(sizes, str) or not isinstance(sizes, Sequence | np.ndarray):
            raise ValueError(
                f"n_components must be a whole number, a list or 'auto', not {sizes!r}."
            )
        pieces = []
        for piece in stream.pieces():
            pieces.append((piece[0].copy(), piece[1]))
            if len(pieces) * piece[0].size > _SELECTION_NUMBERS:
                raise ValueError("The data is too large to choose n_components on. Pass a sample.")
        rows, weight = map(np.concatenate, zip(*pieces, strict=True))
        data = stream.to_device(rows, weight, padded_size(len(rows)))
        for size in sizes:
            check_count("Each of n_components", size)
        models = [self._model(int(size), missing) for size in sizes]
        chosen = select(
            key, models, data, self.criterion, progress=bool(getattr(self, "verbose", 0))
        )
        self.selection_ = {
            "n_components": np.array(sizes),
            self.criterion: chosen.scores,
            "eligible": chosen.eligible,
        }
        return int(sizes[models.index(chosen.model)])

    def _solve(
        self, key: Array, model: Model, data: Stream | Moments, solver: Solver, start: PyTree = None
    ) -> Solution:
        shown = bool(getattr(self, "verbose", 0))
        with one_blas_thread():
            solution = jax.device_get(solve(key, model, data, solver, start=start, progress=shown))
        if solution.status == Status.NON_FINITE:
            raise ValueError("The likelihood overflowed. Rescale the columns, or use float64.")
        self._warn_unless(bool(solution.converged) or not self.max_iter)
        return solution

    def _solve_stream(
        self, key: Array, model: Any, stream: Stream, solver: Solver, start: PyTree = None
    ) -> tuple[Solution, StreamFit, list[float]]:
        """The solution, the state for `partial_fit`, and the mean log-likelihood at each step."""
        solution = self._solve(key, model, stream, solver, start)
        spread = survey(stream, model.start_rows).spread
        state = StreamFit(model, solution.params, spread, solution.state)
        if solution.state is not None or not solution.steps:
            losses = [] if solution.history is None else solution.history
            return solution, state, [-float(loss) for loss in losses]
        return solution, state.replace(statistics=state.expect(stream)), [-float(solution.loss)]

    def _warn_unless(self, converged: bool) -> None:
        if not converged:
            message = f"{type(self).__name__} did not converge. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=6)

    @keeps_float64
    def _apply(self, method: str, X: Any) -> np.ndarray:
        rows = read_fitted(self, X)
        missing = rows.dtype.kind == "f" and bool(np.isnan(rows.min()))
        model, params = self._model(self.n_components_, missing), self._params()
        dtype = np.result_type(rows, self._dtype, np.float32)
        cost = self._row_cost(missing or method == "impute")
        return apply_rows(lambda part: call(method, model, params, part), rows, dtype, cost)

    @property
    def _dtype(self) -> Any:
        return np.float64

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-density (n,), with its NaN cells integrated out."""
        return self._apply("log_probs", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density."""
        scores = self.score_samples(X).astype(float)
        return float(np.average(scores, weights=check_weights(sample_weight, len(scores))))

    def impute(self, X: Any) -> np.ndarray:
        """X with each NaN replaced by its mean given the row's other cells."""
        return self._apply("impute", X)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """-2 log-likelihood + parameters x log(rows)."""
        return self._information(X, sample_weight, math.log)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """-2 log-likelihood + 2 parameters."""
        return self._information(X, sample_weight, lambda _: 2)

    def _information(self, X: Any, weight: Any, price: Any) -> float:
        scores = self.score_samples(X).astype(float)
        weight = check_weights(weight, len(scores))
        return float(-2 * weight @ scores + self._n_parameters() * price(weight.sum()))

    def _n_parameters(self) -> int:
        check_is_fitted(self)
        return self._model(self.n_components_, False).parameter_count(self._params())
