"""GaussianMixture."""

import functools
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Self

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from jaxpretrain.core.checks import check_choice, check_count, check_positive
from jaxpretrain.core.solution import BoundaryWarning, Solution
from jaxpretrain.core.struct import static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import DType, Key, Seed, TableLike, Weights
from jaxpretrain.models import Mixture, MixtureParams
from jaxpretrain.models.mixture.statistics import runs_natively
from jaxpretrain.runtime.compiling import small_job
from jaxpretrain.sklearn.density import Clustering, Sizes
from jaxpretrain.sklearn.inputs import keeps_float64, key_from, read_stream
from jaxpretrain.sklearn.mixture_attributes import (
    assemble,
    checked,
    checked_weights,
    complete_start,
    dense_spreads,
    precision_roots,
    roots_of,
    spread_shape,
)
from jaxpretrain.solvers import Restarts
from jaxpretrain.solvers.driver import DrivenSolver, Driver
from jaxpretrain.solvers.em import LikelihoodEM
from jaxpretrain.solvers.streaming import StreamFit
from jaxpretrain.solvers.streams.statistics import column_statistics

_COVARIANCES = {
    "full": "full",
    "tied": "tied",
    "diag": "diagonal",
    "spherical": "spherical",
    "identity": "identity",
}
_STARTS = {
    "merge": "merge",
    "kmeans": "kmeans",
    "k-means++": "kmeans++",
    "random": "random",
    "random_from_data": "random",
}


class _FromGiven(DrivenSolver):
    """`solver`, from the start that `complete(find)` makes of what the user gave."""

    solver: Solver
    complete: Callable[..., MixtureParams] = static()

    def run(self, target: Target, data: Driver, key: Key, start: MixtureParams | None) -> Solution:
        start = self.complete(lambda: data.init(key)) if start is None else start
        return data.run(self.solver, key, start)


class GaussianMixture(Clustering):
    """x ~ sum_k weights_[k] N(means_[k], covariances_[k]), by EM.

    Takes scikit-learn's arguments. NaN cells are integrated out.

    Args:
        n_components: K; or a list of them, or "auto" for 1 to 10, to choose by `criterion`.
        covariance_type: scikit-learn's four, or "identity".
        reg_covar: a number is added to every variance, as in scikit-learn. The default, None, only
            sets a floor that follows each column's scale.
        init_params: scikit-learn's four, or "merge": 4K k-means centres joined down to K.
        criterion: "bic" or "heldout".
        solver: any `Solver`, such as `jp.Optax()`. It takes the place of `tol` and `max_iter`.

    Attributes:
        collapsed_: (K,), whether each component has a variance on its floor.
        n_components_, selection_: K in use, and the curve that it was chosen from.

    >>> rows = np.array([[0.0], [0.2], [9.8], [10.0]])
    >>> np.sort(GaussianMixture(2, random_state=0).fit(rows).means_.ravel()).round(3).tolist()
    [0.1, 9.9]
    """

    def __init__(
        self,
        n_components: Sizes = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | None = None,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "merge",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        criterion: str = "bic",
        solver: Solver | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.criterion = criterion
        self.solver = solver

    def _model(self, size: int, missing: bool) -> Mixture:
        covariance, start = _COVARIANCES[self.covariance_type], _STARTS[self.init_params]
        return Mixture(size, covariance, "learned", missing, start, ridge=self.reg_covar)

    def _params(self) -> MixtureParams:
        if not hasattr(self, "precisions_cholesky_"):
            return self._from_covariances()
        return assemble(self.covariance_type, self._means, self.weights_, self.precisions_cholesky_)

    def _from_covariances(self) -> MixtureParams:
        """The parameters that `weights_`, `means_` and `covariances_` state, whoever set them."""
        kind, means = self.covariance_type, self._means
        weights = checked_weights("weights_", self.weights_, len(means))
        covariances = checked("covariances_", self.covariances_, spread_shape(kind, *means.shape))
        return assemble(kind, means, weights, precision_roots(kind, covariances))

    @property
    def _means(self) -> Float[np.ndarray, "K d"]:
        means = np.asarray(self.means_)
        if means.ndim != 2:
            raise ValueError(f"means_ must have shape (components, columns), not {means.shape}.")
        return means if means.dtype == np.float32 else means.astype(float)

    @property
    def _size(self) -> int:
        return len(self.means_)

    @property
    def _dtype(self) -> DType:
        return self._means.dtype

    def _row_cost(self, missing: bool) -> int:
        family = self._model(self._size, missing).family
        return family.row_cost(*self._means.shape, expanded=False, missing=missing)

    def _check_settings(self) -> None:
        check_choice("covariance_type", self.covariance_type, _COVARIANCES)
        check_choice("init_params", self.init_params, _STARTS)
        check_positive("tol", self.tol, or_zero=True)
        check_positive("reg_covar", self.reg_covar, or_zero=True)
        check_count("max_iter", self.max_iter, least=0)
        check_count("n_init", self.n_init)

    @keeps_float64
    def fit(self, X: TableLike, y: None = None, sample_weight: Weights | None = None) -> Self:
        """Return the fit to rows (m, d), a memory map of them, or `solve_stream`'s batches."""
        self._check_settings()
        warm = self.warm_start and hasattr(self, "converged_")
        if warm:
            self._refuse_another_model("warm_start")
        stream = read_stream(self, X, sample_weight, reset=not warm, least_rows=2)
        rng, size = check_random_state(self.random_state), self.n_components
        start_rows = Mixture(size if isinstance(size, int) and size > 0 else 1).start_rows
        _, _, missing, rows = column_statistics(stream, start_rows)
        if not warm:
            self.n_components_ = self._choose_size(key_from(rng), stream, missing, rows // 2)
        self._check_size(rows)
        model = self._model(self.n_components_, missing)
        if self.solver is None and runs_natively(model.family, self.n_features_in_, missing):
            stream.prefer_large_batches()
        solver = self.solver or LikelihoodEM(
            self.tol, self.max_iter, -self.lower_bound_ if warm else np.inf
        )
        given = self.means_init, self.weights_init, self.precisions_init
        if any(part is not None for part in given):
            form = self.covariance_type, (self.n_components_, self.n_features_in_), stream.dtype
            solver = _FromGiven(solver, functools.partial(complete_start, *form, *given))
        if self.n_init > 1:
            solver = Restarts(solver, self.n_init)
        start = jax.tree.map(lambda a: a.astype(stream.dtype), self._params()) if warm else None
        with small_job(self._is_small(rows, missing, self.n_components_, self.n_features_in_)):
            solution, state, history = self._solve_with_state(
                key_from(rng), model, stream, solver, start
            )
        self.converged_ = bool(solution.converged)
        return self._store(state, history, int(solution.steps), solution.boundary)

    @keeps_float64
    def partial_fit(
        self, X: TableLike, y: None = None, sample_weight: Weights | None = None
    ) -> Self:
        """Return the fit after a step of online EM. The first rows must show every cluster."""
        if not hasattr(self, "_state") or self._state.statistics is None:
            return self.fit(X, y, sample_weight)
        self._refuse_another_model("partial_fit")
        stream = read_stream(self, X, sample_weight, reset=False, least_rows=1)
        state = self._state.absorb(stream.in_type(self._dtype))
        history = [*self.lower_bounds_, state.log_likelihood]
        return self._store(state, history, self.n_iter_ + 1, state.boundary())

    def _refuse_another_model(self, subject: str) -> None:
        fitted = self._state.model
        resized = isinstance(self.n_components, Integral) and self.n_components != fitted.components
        if resized or _COVARIANCES.get(self.covariance_type) != fitted.covariance:
            raise ValueError(
                f"{subject} carries on from {fitted.components} components with "
                f"{fitted.covariance} covariances. To change n_components or covariance_type, "
                "call fit with warm_start=False."
            )

    def _store(
        self, state: StreamFit, history: list[float], steps: int, boundary: ArrayLike | None
    ) -> Self:
        self._state = state = jax.device_get(state)
        params, roots = state.params, roots_of(self.covariance_type, state.params)
        self.means_ = np.array(params.means)
        weights = np.exp(np.asarray(params.log_weights, float))
        self.weights_ = weights / weights.sum()
        self.precisions_cholesky_ = roots
        if params.whiteners is None:
            self.precisions_, self.covariances_ = roots**2, roots**-2
        else:
            self.precisions_, self.covariances_ = dense_spreads(roots)
        self.lower_bounds_, self.n_iter_ = history, steps
        self.lower_bound_ = history[-1] if history else -np.inf
        self.collapsed_ = np.zeros(len(weights), bool) if boundary is None else np.array(boundary)
        if self.collapsed_.any():
            warnings.warn(
                f"Components {np.flatnonzero(self.collapsed_).tolist()} collapsed onto a point "
                "or a flat, and their variances rest on the floor. Lower n_components, choose a "
                "simpler covariance_type, drop constant columns, or set reg_covar.",
                BoundaryWarning,
                stacklevel=4,
            )
        return self

    @keeps_float64
    def sample(self, n_samples: int = 1) -> tuple[Float[np.ndarray, "n d"], Int[np.ndarray, " n"]]:
        """Return rows drawn from `weights_`, `means_` and `covariances_`, and their components.

        The rows are sorted by component. The three attributes may be set by hand, with no fit.
        """
        check_is_fitted(self)
        check_count("n_samples", n_samples)
        model, params = self._model(self._size, False), jax.device_put(self._from_covariances())
        rows, components = map(
            np.asarray, model.sample(key_from(self.random_state), params, n_samples)
        )
        order = np.argsort(components, kind="stable")
        return rows[order], components[order]
