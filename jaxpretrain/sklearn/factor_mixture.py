"""MixtureOfFactors."""

import warnings
from typing import Self

import jax
import numpy as np
from jaxtyping import Float
from sklearn.base import TransformerMixin

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.solution import BoundaryWarning
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import DType, Seed, TableLike, Weights
from jaxpretrain.models import FactorMixture, FactorMixtureParams
from jaxpretrain.sklearn.density import Clustering, Sizes
from jaxpretrain.sklearn.inputs import keeps_float64, key_from, read_stream
from jaxpretrain.solvers.em import LikelihoodEM
from jaxpretrain.solvers.streams.statistics import column_statistics


class MixtureOfFactors(TransformerMixin, Clustering):
    """x ~ sum_k weights_[k] N(means_[k], C_k' C_k + diag(noise_variance_[k])), C = components_.

    For clusters in many columns, where full covariances are too dear. NaN cells are integrated out.

    Args:
        n_components: K; or a list of them, or "auto" for 1 to 10, to choose by `criterion`.
        rank: r, the number of factors in each component.
        noise, tied: as for `jp.FactorMixture`.
        n_init: how many starts compete.
        tol: the gain in the mean log-likelihood at which EM stops.
        solver: any `Solver`, such as `jp.Optax()`. It takes the place of `tol` and `max_iter`.

    Attributes:
        weights_, means_, components_, noise_variance_: (K,), (K, d), (K, r, d) and (K, d).
        collapsed_: (K,), whether each component has a noise variance on its floor.

    >>> rows = np.random.default_rng(0).normal(size=(60, 4)) + 20 * (np.arange(60) < 15)[:, None]
    >>> fit = MixtureOfFactors(2, n_init=1, random_state=0).fit(rows)
    >>> np.sort(fit.weights_).round(3).tolist()
    [0.25, 0.75]
    """

    def __init__(
        self,
        n_components: Sizes = 1,
        rank: int = 1,
        *,
        noise: str = "diagonal",
        tied: bool = True,
        n_init: int = 8,
        tol: float = 1e-4,
        max_iter: int = 1000,
        random_state: Seed = None,
        criterion: str = "bic",
        solver: Solver | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.rank = rank
        self.noise = noise
        self.tied = tied
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.criterion = criterion
        self.solver = solver
        self.verbose = verbose

    def _model(self, size: int, missing: bool) -> FactorMixture:
        return FactorMixture(size, self.rank, self.noise, self.tied, missing, self.n_init)

    def _params(self) -> FactorMixtureParams:
        noise = self.noise_variance_[: 1 if self.tied else None]
        noise = noise[:, : 1 if self.noise == "isotropic" else None]
        log_weights = np.log(self.weights_).astype(self._dtype)
        return FactorMixtureParams(log_weights, self.means_, self.components_.mT, np.log(noise))  # type: ignore[arg-type]

    @property
    def _dtype(self) -> DType:
        return self.means_.dtype

    def _row_cost(self, missing: bool) -> int:
        return (self.components_ if missing else self.means_).size

    @keeps_float64
    def fit(self, X: TableLike, y: None = None, sample_weight: Weights | None = None) -> Self:
        """Return the fit to rows (m, d), a memory map of them, or `solve_stream`'s batches."""
        check_positive("tol", self.tol, or_zero=True)
        check_count("max_iter", self.max_iter, least=0)
        check_count("n_init", self.n_init)
        stream = read_stream(self, X, sample_weight, reset=True, least_rows=2)
        _, _, missing, rows = column_statistics(stream, self._model(1, False).start_rows)
        key = key_from(self.random_state)
        self.n_components_ = self._choose_size(key, stream, missing, rows // 2)
        self._check_size(rows)
        solver = self.solver or LikelihoodEM(self.tol, self.max_iter)
        solution = self._solve(key, self._model(self.n_components_, missing), stream, solver)
        params = jax.tree.map(np.array, solution.params)
        weights = np.exp(params.log_weights.astype(float))
        self.weights_, self.means_ = weights / weights.sum(), params.means
        self.components_ = params.loadings.mT
        self.noise_variance_ = np.exp(params.log_noise) * np.ones_like(params.means)
        self.converged_, self.n_iter_ = bool(solution.converged), int(solution.steps)
        self.lower_bound_, self.collapsed_ = -float(solution.loss), np.array(solution.boundary)
        if self.collapsed_.any():
            warnings.warn(
                f"Components {np.flatnonzero(self.collapsed_).tolist()} have a noise variance on "
                "its floor. Drop constant columns, lower n_components or rank, or pass "
                "noise='isotropic'.",
                BoundaryWarning,
                stacklevel=3,
            )
        return self

    def transform(self, X: TableLike) -> Float[np.ndarray, "n width"]:
        """Return P(k | x), and then each P(k | x) E[z | x, k]."""
        return self._apply("transform", X)
