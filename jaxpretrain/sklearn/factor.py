"""FactorAnalysis."""

import math
import warnings
from numbers import Integral
from typing import Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jaxpretrain.core.checks import check_choice, check_count, check_positive
from jaxpretrain.core.data import Moments
from jaxpretrain.core.floats import by_precision
from jaxpretrain.core.solution import BoundaryWarning
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Key, Seed, TableLike, Weights
from jaxpretrain.models import Factor, FactorParams
from jaxpretrain.models.factor.criteria import Criterion
from jaxpretrain.models.factor.model import NOISES, FisherScoring
from jaxpretrain.models.factor.reported import RotationSettings, rotated
from jaxpretrain.models.factor.rotation import check_rotation
from jaxpretrain.runtime.compiling import small_job
from jaxpretrain.sklearn.correlations import (
    CORRELATIONS,
    Evidence,
    complete_moments,
    gather,
    stand_ins,
    with_full_information,
)
from jaxpretrain.sklearn.density import DensityEstimator, Sizes
from jaxpretrain.sklearn.factor_summary import FactorSummary, eigenvalues, evidence_of, summarise
from jaxpretrain.sklearn.inputs import column_name, keeps_float64, key_from, read_stream
from jaxpretrain.solvers.em import LikelihoodEM
from jaxpretrain.solvers.streaming import StreamFit
from jaxpretrain.solvers.streams.moments import merge_moments
from jaxpretrain.solvers.streams.statistics import column_statistics
from jaxpretrain.solvers.streams.stream import Stream

# scikit-learn's tol bounds one EM step's gain, which leaves it well short of the optimum. Scoring
# bounds all the remaining gain, and by this much less.
_SCORING_MARGIN = 1e-4
# With missing cells EM does run, and a chi-square needs its optimum to two decimals.
_EM_MARGIN = 1e-2


class FactorAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityEstimator):
    """x ~ N(mean_, components_' components_ + diag(noise_variance_)), by maximum likelihood.

    Takes scikit-learn's arguments. `copy`, `svd_method` and `iterated_power` have no effect: X is
    never changed, and decompositions are exact. NaN cells are integrated out.

    Args:
        n_components: the rank; None for as many as columns; a list of ranks, or "auto" for 1 to 10,
            to choose by `criterion`; or "parallel", for Horn's parallel analysis.
        rotation: None, "varimax", "quartimax", "promax", "oblimin", "geomin", or a function of the
            standardised loadings to minimise. `oblique` is as for `jp.rotate`.
        kaiser: whether to rotate with Kaiser's normalisation, as R's `varimax` and SPSS do.
        correlation: None to fit the rows, or the matrix to fit: "pairwise" or "polychoric".
        noise: "diagonal", "isotropic" (probabilistic PCA) or "unit".
        criterion: "bic" or "heldout".
        solver: any `Solver`, such as `jp.Optax()`. It takes the place of `tol` and `max_iter`.

    Attributes:
        factor_correlation_: (r, r); the identity unless the rotation is oblique.
        boundary_: (d,), whether each column's noise has vanished (a Heywood case).
        n_components_, selection_: the rank in use, and the curve that it was chosen from.

    >>> rows = np.random.default_rng(0).normal(size=(200, 5))
    >>> fit = FactorAnalysis("parallel").fit(rows[:, :1] + rows[:, 1:])
    >>> fit.summary().loadings.shape
    (4, 1)
    """

    _evidence: Evidence | None

    def __init__(
        self,
        n_components: Sizes | None = None,
        *,
        tol: float = 1e-2,
        copy: bool = True,
        max_iter: int = 1000,
        noise_variance_init: ArrayLike | None = None,
        svd_method: str = "randomized",
        iterated_power: int = 3,
        rotation: str | Criterion | None = None,
        random_state: Seed = 0,
        noise: str = "diagonal",
        criterion: str = "bic",
        solver: Solver | None = None,
        oblique: bool | None = None,
        correlation: str | None = None,
        kaiser: bool = False,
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
        self.oblique = oblique
        self.correlation = correlation
        self.kaiser = kaiser

    def _model(self, size: int, missing: bool) -> Factor:
        return Factor(size, self.noise, mean=True, missing=missing)

    def _params(self) -> FactorParams:
        mean, loadings = np.asarray(self.mean_, float), np.transpose(self.components_) @ self._root
        log_noise = np.log(self.noise_variance_[: 1 if self.noise == "isotropic" else None])
        return FactorParams(loadings, mean, None if self.noise == "unit" else log_noise)  # type: ignore[arg-type]

    @property
    def _root(self) -> Float[np.ndarray, "r r"]:
        """Of the factors' correlations, which attributes set by hand may leave out."""
        return np.linalg.cholesky(getattr(self, "factor_correlation_", np.eye(self._size)))

    @property
    def _rotation(self) -> RotationSettings:
        return RotationSettings(self.rotation, self.oblique, self.kaiser)

    def _row_cost(self, missing: bool) -> int:
        return len(self.mean_) * (max(self._size, 1) if missing else 1)

    @property
    def _size(self) -> int:
        return len(self.components_)

    _n_features_out = _size

    @keeps_float64
    def fit(self, X: TableLike, y: None = None, sample_weight: Weights | None = None) -> Self:
        """Return the fit to rows (m, d), a memory map of them, or `solve_stream`'s batches."""
        check_choice("noise", self.noise, NOISES)
        if self.rotation is not None:
            check_rotation("rotation", self.rotation, self.oblique)
        if self.correlation is not None:
            check_choice("correlation", self.correlation, CORRELATIONS)
        check_positive("tol", self.tol, or_zero=True)
        check_count("max_iter", self.max_iter)
        stream = read_stream(self, X, sample_weight, reset=True, least_rows=2)
        key, moments = key_from(self.random_state), complete_moments(stream)
        width = self.n_features_in_
        if moments is not None and moments.count == width > 2 and _is_symmetric(stream):
            warnings.warn(
                "X is square and symmetric, like a correlation matrix, and is fitted as rows. "
                "For a matrix, call fit_covariance(matrix, rows).",
                stacklevel=3,
            )
        # Complete rows are summed up by their moments, which the fit keeps anyway.
        plain = moments is not None and self.solver is None and self.correlation is None
        self._evidence = None if plain else gather(stream, moments, self.correlation)
        if self.n_components is None:
            self.n_components_ = width
        elif isinstance(self.n_components, str) and self.n_components == "parallel":
            asked = self._evidence if self.correlation else gather(stream, moments, "pairwise")
            table = eigenvalues(key, asked)
            self.n_components_ = int((table["eigenvalue"] > table["chance"] + 1e-9).cumprod().sum())
            self.selection_ = {name: own.to_numpy() for name, own in table.reset_index().items()}
        else:
            # Beyond Ledermann's bound there are more parameters than covariances.
            most = int(width + 0.5 - math.sqrt(2 * width + 0.25))
            self.n_components_ = self._choose_size(key, stream, moments is None, most, 0)
        if self.n_components_ > width:
            raise ValueError(
                f"n_components={self.n_components_} is more than n_features={width}. Lower it."
            )
        if self.correlation is not None:
            return self._fit_moments(key, self._evidence.moments)  # type: ignore[union-attr]
        if moments is not None and self.solver is None:
            return self._fit_moments(key, moments)
        stream = stream.in_type(float)
        model = self._model(self.n_components_, moments is None)
        count = float(column_statistics(stream, model.start_rows).spread.count)
        solver = self.solver or LikelihoodEM(_EM_MARGIN * self.tol / count, self.max_iter)
        solution, state, history = self._solve_with_state(key, model, stream, solver)
        if moments is None and self._evidence is not None:
            total = -count * float(solution.loss)
            self._evidence = with_full_information(self._evidence, stream, solution.params, total)
        return self._store(state, [value * count for value in history], int(solution.steps))

    def fit_covariance(self, matrix: TableLike, rows: float) -> Self:
        """Return the fit to a covariance or correlation matrix (d, d) from so many rows.

        A data frame names the columns, and one triangle may be NaN. `mean_` is then zero.
        """
        check_positive("rows", rows)
        if self.correlation is not None or self.criterion != "bic":
            raise ValueError("A matrix has no rows for correlation= or criterion= to read.")
        table = pd.DataFrame(matrix)
        values, weight = stand_ins(Moments(np.zeros(table.shape[1]), _root_of(table), rows))  # type: ignore[arg-type]
        return self.fit(pd.DataFrame(values, columns=table.columns), sample_weight=weight)

    @keeps_float64
    def partial_fit(
        self, X: TableLike, y: None = None, sample_weight: Weights | None = None
    ) -> Self:
        """Return the fit with more rows: without NaN, `fit` on all so far; with NaN, online EM."""
        if not hasattr(self, "_state"):
            return self.fit(X, y, sample_weight)
        if self.correlation is not None:
            raise ValueError(
                f"{self.correlation} correlations need all the rows at once: call fit."
            )
        stream = read_stream(self, X, sample_weight, reset=False, least_rows=1)
        state = self._state
        resized = isinstance(self.n_components, Integral) and self.n_components != state.model.rank
        if resized or self.noise != state.model.noise:
            raise ValueError(
                f"partial_fit carries on from {state.model.rank} factors with {state.model.noise} "
                "noise. To change n_components or noise, call fit."
            )
        self._evidence = None
        if state.statistics is None and (moments := complete_moments(stream)) is not None:
            return self._fit_moments(
                key_from(self.random_state), merge_moments(state.spread, moments)
            )
        stream = stream.in_type(float)
        state = state.replace(model=state.model.replace(missing=True))
        if state.statistics is None:
            state = state.replace(statistics=state.expect(Stream(*stand_ins(state.spread))))
        state = state.absorb(stream)
        history = [*self.loglike_, state.log_likelihood * float(state.spread.count)]
        return self._store(state, history, self.n_iter_ + 1)

    def _fit_moments(self, key: Key, moments: Moments) -> Self:
        start = self.noise_variance_init
        if start is not None:
            start = np.asarray(start, float)
            check_positive("noise_variance_init", start)
            if start.shape != (self.n_features_in_,):
                raise ValueError(f"noise_variance_init must hold {self.n_features_in_} values.")
        model, count = self._model(self.n_components_, False), float(moments.count)
        tol = max(
            by_precision(jax.dtypes.canonicalize_dtype(float), single=2e-3, double=1e-7),
            math.sqrt(2 * _SCORING_MARGIN * self.tol / count),
        )
        scoring = FisherScoring(start, tol, self.max_iter)  # type: ignore[arg-type]
        with small_job(self._is_small(count, False, self.n_components_, self.n_features_in_)):
            solution = self._solve(
                key, model, moments, (self.correlation and self.solver) or scoring
            )
        state = StreamFit(model, solution.params, moments)
        history, steps = [-count * float(solution.loss)], max(1, int(solution.steps))
        return self._store(state, history, steps, solution.boundary)

    def _store(
        self,
        state: StreamFit,
        history: list[float],
        steps: int,
        boundary: Bool[Array, " d"] | None = None,
    ) -> Self:
        self._state = state = jax.device_get(state)
        loadings, self.factor_correlation_ = state.params.loadings, np.eye(self.n_components_)
        if self.rotation is not None and self.n_components_:
            found = rotated(state.params, self._rotation)
            loadings, self.factor_correlation_ = found[0], np.array(found[1])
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

    @keeps_float64
    def summary(self) -> FactorSummary:
        """Return the tables that a paper reports, from loadings and errors to fit indices."""
        check_is_fitted(self, "_state")
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        return summarise(self._state, self._evidence, names, self._rotation)

    def eigenvalues(self) -> pd.DataFrame:
        """Return each "eigenvalue" of the correlations, and the 95th percentile of "chance"."""
        check_is_fitted(self, "_state")
        return eigenvalues(key_from(self.random_state), evidence_of(self._state, self._evidence))

    def transform(self, X: TableLike) -> Float[np.ndarray, "n r"]:
        """Return E[z | x]."""
        return self._apply("transform", X) @ self._root.T

    def get_covariance(self) -> Float[np.ndarray, "d d"]:
        """Return the model's covariance of x."""
        check_is_fitted(self)
        loadings = np.transpose(self.components_) @ self._root
        return loadings @ loadings.T + np.diag(self.noise_variance_)

    def get_precision(self) -> Float[np.ndarray, "d d"]:
        """Return the inverse of `get_covariance()`."""
        covariance = self.get_covariance()
        unit = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
        return np.linalg.pinv(covariance / unit, hermitian=True) / unit


def _is_symmetric(stream: Stream) -> bool:
    rows = next(stream.pieces())[0]
    return rows.shape[0] == rows.shape[1] and np.allclose(rows, rows.T)


def _root_of(table: pd.DataFrame) -> Float[np.ndarray, "d d"]:
    """Of a matrix as it was published: rounded, and perhaps one triangle of it."""
    matrix = table.to_numpy(float, na_value=np.nan)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"matrix must be square, not of shape {matrix.shape}.")
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    unit = np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))
    if len(faults := np.argwhere(~(np.abs(matrix - matrix.T) <= 1e-6 * unit))):
        first, second = table.columns[faults[0]]
        raise ValueError(
            f"matrix is not symmetric, or lacks a value, between {first!r} and {second!r}. Give "
            "all of it, or one triangle and the diagonal, with NaN in the other triangle."
        )
    try:
        return np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError as error:
        raise ValueError(
            "matrix is not positive definite, so no rows could have given it. Look for a mistyped "
            "entry, or drop a redundant column."
        ) from error
