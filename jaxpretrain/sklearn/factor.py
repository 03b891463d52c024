"""FactorAnalysis."""

import math
import warnings
from numbers import Integral
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jaxpretrain.core.checks import check_choice, check_count, check_positive
from jaxpretrain.core.data import Moments
from jaxpretrain.core.solution import BoundaryWarning
from jaxpretrain.core.sources.moments import merge_moments, stream_moments
from jaxpretrain.core.sources.survey import survey
from jaxpretrain.core.struct import Array
from jaxpretrain.core.target import Solver
from jaxpretrain.models import Factor, FactorParams
from jaxpretrain.models.factor.model import NOISES, FisherScoring
from jaxpretrain.models.factor.rotation import ROTATIONS, rotate
from jaxpretrain.sklearn.density import DensityEstimator
from jaxpretrain.sklearn.inputs import column_name, keeps_float64, key_from, read_stream
from jaxpretrain.solvers.em import LikelihoodEM
from jaxpretrain.solvers.streams import Stream, StreamFit

# scikit-learn's tol bounds one EM step's gain, which leaves it well short of the optimum. Scoring
# bounds all the remaining gain, and by this much less.
_SCORING_MARGIN = 1e-4


class FactorAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityEstimator):
    """x ~ N(mean_, components_' components_ + diag(noise_variance_)), by maximum likelihood.

    Takes scikit-learn's arguments. `copy`, `svd_method` and `iterated_power` have no effect: X is
    never changed, and decompositions are exact. NaN cells are integrated out.

    Args:
        n_components: the rank; None for as many as columns; a list of ranks, or "auto" for 1 to 10,
            to choose by `criterion`.
        rotation: None, "varimax", "quartimax" or "promax".
        noise: "diagonal", "isotropic" (probabilistic PCA) or "unit".
        criterion: "bic" or "heldout".
        solver: any `Solver`, such as `jp.Optax()`. It takes the place of `tol` and `max_iter`.

    Attributes:
        factor_correlation_: (r, r); the identity unless the rotation is promax.
        boundary_: (d,), whether each column's noise has vanished (a Heywood case).
        n_components_, selection_: the rank in use, and the curve that it was chosen from.
    """

    def __init__(
        self,
        n_components: Any = None,
        *,
        tol: float = 1e-2,
        copy: bool = True,
        max_iter: int = 1000,
        noise_variance_init: Any = None,
        svd_method: str = "randomized",
        iterated_power: int = 3,
        rotation: str | None = None,
        random_state: Any = 0,
        noise: str = "diagonal",
        criterion: str = "bic",
        solver: Solver | None = None,
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.copy = copy
        self.max_iter = max_iter
        self.noise_variance_init = noise_variance_init
        self.svd_method = svd_method
        self.iterated_power = iterated_power
        self.rotation = rotation
        self.random_state = random_state
        self.noise = noise
        self.criterion = criterion
        self.solver = solver

    def _model(self, size: int, missing: bool) -> Factor:
        return Factor(size, self.noise, mean=True, missing=missing)

    def _params(self) -> FactorParams:
        mean: Any = self.mean_
        loadings = self.components_.T @ np.linalg.cholesky(self.factor_correlation_)
        log_noise = np.log(self.noise_variance_[: 1 if self.noise == "isotropic" else None])
        return FactorParams(loadings, mean, None if self.noise == "unit" else log_noise)

    def _row_cost(self, missing: bool) -> int:
        return self.components_.size if missing else self.n_features_in_

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    @keeps_float64
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to rows (m, d), a memory map of them, or batches as for `solve_stream`."""
        check_choice("noise", self.noise, NOISES)
        if self.rotation is not None:
            check_choice("rotation", self.rotation, ROTATIONS)
        check_positive("tol", self.tol, or_zero=True)
        check_count("max_iter", self.max_iter)
        stream = read_stream(self, X, sample_weight, reset=True, least_rows=2)
        key, moments = key_from(self.random_state), _complete_moments(stream)
        width = self.n_features_in_
        if self.n_components is None:
            self.n_components_ = width
        else:
            # Beyond Ledermann's bound there are more parameters than covariances.
            most = int(width + 0.5 - math.sqrt(2 * width + 0.25))
            self.n_components_ = self._choose_size(key, stream, moments is None, most)
        if self.n_components_ > width:
            raise ValueError(
                f"n_components={self.n_components_} is more than n_features={width}. Lower it."
            )
        if moments is not None and self.solver is None:
            return self._fit_moments(key, moments)
        stream = stream.in_type(float)
        model = self._model(self.n_components_, moments is None)
        count = float(survey(stream, model.start_rows).spread.count)
        solver = self.solver or LikelihoodEM(self.tol / count, self.max_iter)
        solution, state, history = self._solve_stream(key, model, stream, solver)
        return self._store(state, [value * count for value in history], int(solution.steps))

    @keeps_float64
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. Without NaN this equals `fit` on all rows so far; with NaN it is online EM."""
        if not hasattr(self, "_state"):
            return self.fit(X, y, sample_weight)
        stream = read_stream(self, X, sample_weight, reset=False, least_rows=1)
        state = self._state
        resized = isinstance(self.n_components, Integral) and self.n_components != state.model.rank
        if resized or self.noise != state.model.noise:
            raise ValueError(
                f"partial_fit carries on from {state.model.rank} factors with {state.model.noise} "
                "noise. To change n_components or noise, call fit."
            )
        if state.statistics is None and (moments := _complete_moments(stream)) is not None:
            return self._fit_moments(
                key_from(self.random_state), merge_moments(state.spread, moments)
            )
        stream, state = (
            stream.in_type(float),
            state.replace(model=state.model.replace(missing=True)),
        )
        if state.statistics is None:
            state = state.replace(statistics=state.expect(Stream(*_stand_ins(state.spread))))
        state = state.absorb(stream)
        history = [*self.loglike_, state.log_likelihood * float(state.spread.count)]
        return self._store(state, history, self.n_iter_ + 1)

    def _fit_moments(self, key: Array, moments: Moments) -> Self:
        start = self.noise_variance_init
        if start is not None:
            start = np.asarray(start, float)
            check_positive("noise_variance_init", start)
            if start.shape != (self.n_features_in_,):
                raise ValueError(f"noise_variance_init must hold {self.n_features_in_} values.")
        model, count = self._model(self.n_components_, False), float(moments.count)
        tol = max(1e-7, math.sqrt(2 * _SCORING_MARGIN * self.tol / count))
        solution = self._solve(key, model, moments, FisherScoring(start, tol, self.max_iter))
        state = StreamFit(model, solution.params, moments)
        history, steps = [-count * float(solution.loss)], max(1, int(solution.steps))
        return self._store(state, history, steps, solution.boundary)

    def _store(
        self, state: StreamFit, history: list[float], steps: int, boundary: Array | None = None
    ) -> Self:
        self._state = state = jax.device_get(state)
        loadings, self.factor_correlation_ = state.params.loadings, np.eye(self.n_components_)
        if self.rotation is not None:
            loadings, _, self.factor_correlation_ = map(np.array, rotate(loadings, self.rotation))
        self.components_, self.mean_ = np.array(loadings).T, np.array(state.params.mean)
        log_noise = 0.0 if state.params.log_noise is None else state.params.log_noise
        self.noise_variance_ = np.exp(log_noise) * np.ones(len(loadings))
        self.loglike_, self.n_iter_ = history, steps
        boundary = state.boundary() if boundary is None else boundary
        self.boundary_ = np.zeros(len(loadings), bool) | (
            False if boundary is None else np.asarray(boundary)
        )
        if self.boundary_.any():
            columns = [column_name(self, index) for index in np.flatnonzero(self.boundary_)]
            warnings.warn(
                f"The noise variance vanished (a Heywood case) in {', '.join(columns[:5])}"
                f"{' and others' if columns[5:] else ''}. The factors explain such a column "
                "entirely. Drop redundant columns, or try fewer factors or noise='isotropic'.",
                BoundaryWarning,
                stacklevel=4,
            )
        return self

    def transform(self, X: Any) -> np.ndarray:
        """E[z | x]: (n, r)."""
        return self._apply("transform", X) @ np.linalg.cholesky(self.factor_correlation_).T

    def get_covariance(self) -> np.ndarray:
        """The model's covariance of x: (d, d)."""
        check_is_fitted(self)
        common = self.components_.T @ self.factor_correlation_ @ self.components_
        return common + np.diag(self.noise_variance_)

    def get_precision(self) -> np.ndarray:
        """The inverse of `get_covariance()`."""
        covariance = self.get_covariance()
        unit = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
        return np.linalg.pinv(covariance / unit, hermitian=True) / unit


def _complete_moments(stream: Stream) -> Moments | None:
    """The rows' moments in float64, or None if they hold NaN."""
    moments = jax.tree.map(lambda leaf: np.asarray(leaf, float), stream_moments(stream))
    if not moments.count:
        raise ValueError("Every weight is zero. At least one must be positive.")
    if np.isfinite(moments.root).all():
        return moments
    for rows, _ in stream.pieces():
        stream.refuse_infinity(rows)
    return None


def _stand_ins(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Weighted rows with exactly these moments."""
    offsets = math.sqrt(len(moments.root)) * np.vstack([moments.root, -moments.root])
    return np.asarray(moments.mean) + offsets, np.full(len(offsets), moments.count / len(offsets))
