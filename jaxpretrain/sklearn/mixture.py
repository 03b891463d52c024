"""GaussianMixture."""

import functools
import warnings
from numbers import Integral
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from jaxpretrain.core.checks import check_choice, check_count, check_positive
from jaxpretrain.core.solution import BoundaryWarning, Solution
from jaxpretrain.core.sources.survey import survey
from jaxpretrain.core.struct import static
from jaxpretrain.core.target import DrivenSolver, Solver, Target
from jaxpretrain.models import Mixture, MixtureParams
from jaxpretrain.sklearn.density import DensityEstimator
from jaxpretrain.sklearn.inputs import keeps_float64, key_from, read_stream
from jaxpretrain.solvers import Restarts
from jaxpretrain.solvers.em import LikelihoodEM
from jaxpretrain.solvers.streams import StreamFit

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
    """`solver`, from the start that `complete(find, key)` makes of what the user gave."""

    solver: Solver
    complete: Any = static()

    def run(self, target: Target, data: Any, key: jax.Array, start: Any) -> Solution:
        start = self.complete(data.init, key) if start is None else start
        return data.run(self.solver, key, start)


class GaussianMixture(DensityMixin, DensityEstimator):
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
    """

    def __init__(
        self,
        n_components: Any = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | None = None,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "merge",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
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
        return self._assemble(self.means_, self.weights_, self.precisions_cholesky_)

    def _assemble(self, means: Any, weights: Any, roots: Any) -> MixtureParams:
        """The core's parameters, from roots of the precisions in scikit-learn's shapes."""
        log_weights = np.log(np.maximum(weights, np.finfo(means.dtype).tiny)).astype(means.dtype)
        params, roots = MixtureParams(means, log_weights), np.asarray(roots, means.dtype)
        if self.covariance_type in ("full", "tied"):
            return params.replace(whiteners=roots.reshape(-1, *roots.shape[-2:]))
        if self.covariance_type == "identity":
            return params
        return params.replace(log_variances=-2 * np.log(roots).reshape(len(means), -1))

    def _roots(self, params: MixtureParams) -> np.ndarray:
        """The reverse of `_assemble`: `precisions_cholesky_`, in float64."""
        if params.whiteners is not None:
            from scipy.linalg import rq

            upper = np.array([rq(np.asarray(w, float), mode="r") for w in params.whiteners])
            upper *= np.sign(np.diagonal(upper, axis1=1, axis2=2))[:, None]
            return upper[0] if self.covariance_type == "tied" else upper
        if params.log_variances is None:
            return np.ones(len(params.means))
        roots = np.exp(-np.asarray(params.log_variances, float) / 2)
        return roots if self.covariance_type == "diag" else roots[:, 0]

    @property
    def _dtype(self) -> Any:
        return self.means_.dtype

    def _row_cost(self, missing: bool) -> int:
        family = self._model(self.n_components_, missing).family
        return family.row_cost(*self.means_.shape, expanded=False, missing=missing)

    def _check_settings(self) -> None:
        check_choice("covariance_type", self.covariance_type, _COVARIANCES)
        check_choice("init_params", self.init_params, _STARTS)
        check_positive("tol", self.tol, or_zero=True)
        check_positive("reg_covar", self.reg_covar, or_zero=True)
        check_count("max_iter", self.max_iter, least=0)
        check_count("n_init", self.n_init)

    @keeps_float64
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to rows (m, d), a memory map of them, or batches as for `solve_stream`."""
        self._check_settings()
        warm = self.warm_start and hasattr(self, "converged_")
        if warm:
            self._refuse_another_model("warm_start")
        stream = read_stream(self, X, sample_weight, reset=not warm, least_rows=2)
        rng, size = check_random_state(self.random_state), self.n_components
        start_rows = Mixture(size if isinstance(size, int) and size > 0 else 1).start_rows
        _, _, missing, rows = survey(stream, start_rows)
        if not warm:
            self.n_components_ = self._choose_size(key_from(rng), stream, missing, rows // 2)
        if self.n_components_ > rows:
            raise ValueError(
                f"n_components={self.n_components_} is more than n_samples={rows}. Lower it."
            )
        model = self._model(self.n_components_, missing)
        solver = self.solver or LikelihoodEM(
            self.tol, self.max_iter, -self.lower_bound_ if warm else np.inf
        )
        given = self.means_init, self.weights_init, self.precisions_init
        if any(part is not None for part in given):
            solver = _FromGiven(solver, functools.partial(self._start, dtype=stream.dtype))
        if self.n_init > 1:
            solver = Restarts(solver, self.n_init)
        start = jax.tree.map(lambda a: a.astype(stream.dtype), self._params()) if warm else None
        solution, state, history = self._solve_stream(key_from(rng), model, stream, solver, start)
        self.converged_ = bool(solution.converged)
        return self._store(state, history, int(solution.steps))

    @keeps_float64
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One step of online EM. The first call is `fit`, so its rows must show every cluster."""
        if not hasattr(self, "_state") or self._state.statistics is None:
            return self.fit(X, y, sample_weight)
        self._refuse_another_model("partial_fit")
        stream = read_stream(self, X, sample_weight, reset=False, least_rows=1)
        state = self._state.absorb(stream.in_type(self._dtype))
        return self._store(state, [*self.lower_bounds_, state.log_likelihood], self.n_iter_ + 1)

    def _refuse_another_model(self, subject: str) -> None:
        fitted = self._state.model
        resized = isinstance(self.n_components, Integral) and self.n_components != fitted.components
        if resized or _COVARIANCES.get(self.covariance_type) != fitted.covariance:
            raise ValueError(
                f"{subject} carries on from {fitted.components} components with "
                f"{fitted.covariance} covariances. To change n_components or covariance_type, "
                "call fit with warm_start=False."
            )

    def _start(self, find: Any, key: jax.Array, dtype: Any) -> MixtureParams:
        """The given parts of a start, and for the others those of `find(key)`."""
        size, width, kind = self.n_components_, self.n_features_in_, self.covariance_type
        shapes = {"full": (size, width, width), "tied": (width, width), "diag": (size, width)}
        means = self._given("means_init", (size, width))
        weights = self._given("weights_init", (size,))
        roots = self._given("precisions_init", shapes.get(kind, (size,)))
        if weights is not None and (weights.min() < 0 or abs(weights.sum() - 1) > 1e-5):
            raise ValueError("weights_init must not be negative, and must sum to 1.")
        if roots is not None:
            dense = kind in ("full", "tied")
            symmetric = not dense or np.allclose(roots, roots.mT, 1e-4, 1e-6 * np.abs(roots).max())
            if not symmetric or (np.linalg.eigvalsh(roots) if dense else roots).min() <= 0:
                raise ValueError("precisions_init must be symmetric and positive definite.")
            roots = np.linalg.cholesky(roots) if dense else np.sqrt(roots)
        if means is None or weights is None or roots is None:
            found = find(key)
            if means is None:
                means = np.asarray(found.means)
                weights = np.exp(found.log_weights) if weights is None else weights
                roots = self._roots(found) if roots is None else roots
            else:
                # The start's components come in their own order: match them to the given means.
                nearest = np.linalg.norm(means[:, None] - np.asarray(found.means), axis=2).argmin(1)
                weights = np.full(size, 1 / size) if weights is None else weights
                if roots is None:
                    roots = self._roots(found)[slice(None) if kind == "tied" else nearest]
        return self._assemble(means.astype(dtype), weights, roots)

    def _given(self, name: str, shape: tuple[int, ...]) -> Any:
        if getattr(self, name) is None:
            return None
        value = np.asarray(getattr(self, name), float)
        if value.shape != shape or not np.isfinite(value).all():
            raise ValueError(f"{name} must be finite and have shape {shape}, not {value.shape}.")
        return value

    def _store(self, state: StreamFit, history: list[float], steps: int) -> Self:
        self._state = state = jax.device_get(state)
        params, roots = state.params, self._roots(state.params)
        self.means_ = np.array(params.means)
        weights = np.exp(np.asarray(params.log_weights, float))
        self.weights_ = weights / weights.sum()
        self.precisions_cholesky_ = roots
        if params.whiteners is None:
            self.precisions_, self.covariances_ = roots**2, roots**-2
        else:
            inverses = np.linalg.inv(roots)
            self.precisions_, self.covariances_ = roots @ roots.mT, inverses.mT @ inverses
        self.lower_bounds_, self.n_iter_ = history, steps
        self.lower_bound_ = history[-1] if history else -np.inf
        boundary = state.boundary()
        self.collapsed_ = np.zeros(len(weights), bool) if boundary is None else np.array(boundary)
        if self.collapsed_.any():
            warnings.warn(
                f"Components {np.flatnonzero(self.collapsed_).tolist()} collapsed onto a point "
                "or a "
                "flat, and their variances rest on the floor. Lower n_components, choose a simpler "
                "covariance_type, drop constant columns, or set reg_covar.",
                BoundaryWarning,
                stacklevel=4,
            )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """P(k | x): (n, K)."""
        return self._apply("transform", X)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable component: (n,)."""
        return self.predict_proba(X).argmax(axis=1)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, y, sample_weight).predict(X)

    @keeps_float64
    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Rows (n_samples, d) and their components, sorted by component."""
        check_is_fitted(self)
        check_count("n_samples", n_samples)
        model, params = self._model(self.n_components_, False), jax.device_put(self._params())
        rows, components = map(
            np.asarray, model.sample(key_from(self.random_state), params, n_samples)
        )
        order = np.argsort(components, kind="stable")
        return rows[order], components[order]

    # DensityMixin, which comes first, has an empty `score`.
    score = DensityEstimator.score
