"""LatentClass."""

import warnings
from typing import Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxpretrain.columns.cells import as_table
from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import BoundaryWarning
from jaxpretrain.core.target import Solver
from jaxpretrain.learners.likelihood_ratio import LikelihoodRatio, likelihood_ratio_test
from jaxpretrain.models import MixedMixture, MixedParams
from jaxpretrain.sklearn.column_laws import Named, describe, encode
from jaxpretrain.sklearn.density import Clustering, RowWeights, Seed, Sizes, Table
from jaxpretrain.sklearn.inputs import keeps_float64, key_from
from jaxpretrain.solvers.em import EM, LikelihoodEM
from jaxpretrain.sources.stream import Stream, check_weights


class LatentClass(Clustering):
    """p(x) = sum_k weights_[k] prod_j p_kj(x_j), over columns of mixed kinds, by EM in float64.

    Missing cells are integrated out. The classes are numbered from the largest.

    Args:
        n_components: K; or a list of them, or "auto" for 1 to 10, to choose by `criterion`.
        kinds: "gaussian", "binary", "categorical" or "count": one for all columns, a list, or a
            dict by name or position. The others follow from their types and values.
        n_init: how many starts compete. Poor ones are dropped early.
        tol: the gain in the mean log-likelihood at which EM stops.
        criterion: "bic" or "heldout".
        solver: any `Solver`, such as `jp.Optax()`. It takes the place of `tol` and `max_iter`.

    Attributes:
        kinds_, levels_: each column's kind, and its levels as text, or None.
        weights_: (K,).
        params_: the `MixedParams`. `profiles()` is the same as a table.
        collapsed_: (K,), whether each class has a variance on its floor.
        n_components_, selection_: K in use, and the curve that it was chosen from.

    >>> table = pd.DataFrame({"pet": ["cat"] * 4 + ["dog"] * 2, "walks": [0, 0, 0, 0, 1, 1]})
    >>> LatentClass(2, n_init=1, random_state=0).fit_predict(table).tolist()
    [0, 0, 0, 0, 1, 1]
    """

    def __init__(
        self,
        n_components: Sizes = 2,
        *,
        kinds: Named = None,
        n_init: int = 64,
        tol: float = 1e-10,
        max_iter: int = 5000,
        random_state: Seed = None,
        criterion: str = "bic",
        solver: Solver | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.kinds = kinds
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.criterion = criterion
        self.solver = solver
        self.verbose = verbose

    def _model(self, size: int, missing: bool) -> MixedMixture:
        pairs = zip(self.kinds_, self.levels_, strict=True)
        columns = tuple(kind if levels is None else len(levels) for kind, levels in pairs)
        return MixedMixture(size, columns, missing, self.n_init)

    def _params(self) -> MixedParams:
        return self.params_.replace(log_weights=np.log(self.weights_))

    def _row_cost(self, missing: bool) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.params_))

    def _frame(self, X: Table, reset: bool) -> pd.DataFrame:
        if sparse.issparse(X):
            raise TypeError("Sparse input is not supported. Pass X.toarray().")
        table = as_table(X, least_rows=2 if reset else 1)
        validate_data(self, table, reset=reset, skip_check_array=True)
        return pd.DataFrame(table)

    def _read(self, X: Table) -> Float[np.ndarray, "n d"]:
        check_is_fitted(self)
        return encode(self._frame(X, reset=False), self.kinds_, self.levels_)

    @keeps_float64
    def fit(
        self,
        X: Table,
        y: None = None,
        sample_weight: RowWeights = None,
        start: ArrayLike | None = None,
    ) -> Self:
        """Return the fit to a table (m, d).

        Args:
            start: each row's class (m,), or its probability of each (m, K), for EM to run from in
                place of a search. The classes then keep their numbers.
        """
        check_positive("tol", self.tol, or_zero=True)
        check_count("max_iter", self.max_iter, least=0)
        check_count("n_init", self.n_init)
        table = self._frame(X, reset=True)
        weight = check_weights(sample_weight, len(table))
        if not weight.any():
            raise ValueError("Every weight is zero. At least one must be positive.")
        table, used = table[weight > 0], weight > 0
        self.kinds_, self.levels_ = describe(table, self.kinds)
        data = Batch(encode(table, self.kinds_, self.levels_), weight[used].astype(float))  # type: ignore[arg-type]
        stream, missing = Stream(data.rows, data.weight), bool(np.isnan(data.rows).any())
        key = key_from(self.random_state)
        self.n_components_ = self._choose_size(key, stream, missing, len(table) // 2)
        self._check_size(len(table))
        model, params = self._model(self.n_components_, missing), None
        if start is not None:
            params = _from_memberships(model, data, self._memberships(start, len(used))[used])
        solver = self.solver or LikelihoodEM(self.tol, self.max_iter)
        solution = self._solve(key, model, stream, solver, params)

        weights = np.exp(solution.params.log_weights - solution.params.log_weights.max())
        order = np.argsort(-weights, kind="stable") if start is None else np.arange(len(weights))
        self.params_ = jax.tree.map(lambda leaf: leaf[order], solution.params)
        self.weights_, self.collapsed_ = weights[order] / weights.sum(), solution.boundary[order]  # type: ignore[index]
        self.converged_, self.n_iter_ = bool(solution.converged), int(solution.steps)
        self.lower_bound_ = -float(solution.loss)
        if self.collapsed_.any():
            warnings.warn(
                f"Classes {np.flatnonzero(self.collapsed_).tolist()} hold one value of a Gaussian "
                "column, which inflates the likelihood. profiles() shows where. Lower "
                "n_components, or give that column another kind.",
                BoundaryWarning,
                stacklevel=3,
            )
        return self

    def _memberships(self, start: ArrayLike, rows: int) -> Float[np.ndarray, "m K"]:
        size, given = self.n_components_, np.asarray(start, float)
        if given.ndim == 1:
            # A probability that starts at zero would stay there.
            given = 0.99 * (given[:, None] == np.arange(size)) + 0.01 / size
        if given.shape != (rows, size) or given.min() < 0 or not np.allclose(given.sum(1), 1):
            raise ValueError(
                f"start must hold a class from 0 to {size - 1} for each of the {rows} rows, or "
                f"{size} probabilities that sum to 1."
            )
        return given

    @property
    def _names(self) -> list[str | int]:
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    def profiles(self) -> pd.DataFrame:
        """Return a table with a column for each class, indexed by X's column and a quantity.

        The quantities are a Gaussian column's "mean" and "sd", a count's "rate", and each level of
        the others, whose probability is given.
        """
        check_is_fitted(self)
        params, rows = self.params_, dict[tuple[object, str], np.ndarray]()
        means, deviations = iter(params.means.T), iter(np.exp(params.log_variances.T / 2))
        rates, odds = iter(np.exp(params.log_rates.T)), iter(np.exp(params.logits.T))
        for name, kind, levels in zip(self._names, self.kinds_, self.levels_, strict=True):
            if levels is not None:
                own = np.array([next(odds) for _ in levels])
                rows |= {
                    (name, level): p for level, p in zip(levels, own / own.sum(0), strict=True)
                }
            elif kind == "count":
                rows[name, "rate"] = next(rates)
            else:
                rows[name, "mean"], rows[name, "sd"] = next(means), next(deviations)
        index = pd.MultiIndex.from_tuples(rows, names=["column", "quantity"])
        return pd.DataFrame(list(rows.values()), index).rename_axis(columns="class")

    def _decode(self, rows: Float[np.ndarray, "n d"]) -> pd.DataFrame:
        table = pd.DataFrame(rows, columns=self._names)
        for name, levels in zip(self._names, self.levels_, strict=True):
            if levels is not None:
                table[name] = pd.Categorical.from_codes(table[name].astype(int), levels)
        return table

    def impute(self, X: Table) -> pd.DataFrame:
        """Return X with each missing cell at its mean, or its likeliest level, given the others."""
        table = self._decode(super().impute(X))
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    @keeps_float64
    def sample(self, n_samples: int = 1) -> tuple[pd.DataFrame, Int[np.ndarray, " n"]]:
        """Return a table drawn from the fit, and each row's class."""
        check_is_fitted(self)
        check_count("n_samples", n_samples)
        draw = jax.jit(self._model(self._size, False).sample, static_argnums=2)
        rows, classes = jax.device_get(draw(key_from(self.random_state), self._params(), n_samples))
        return self._decode(rows), classes

    @keeps_float64
    def bootstrap_test(
        self, X: Table, draws: int = 199, *, progress: bool = True
    ) -> LikelihoodRatio:
        """Return the bootstrap likelihood-ratio test of K - 1 classes against this fit's K.

        A small `p_value` says that K - 1 are too few. Each draw is searched from `n_init` starts.
        The rows are taken to be independent and unweighted.
        """
        rows = self._read(X)
        check_count("n_components, to be tested against one class fewer,", self._size, least=2)
        missing = bool(np.isnan(rows).any())
        null, alternative = (self._model(self._size + change, missing) for change in (-1, 0))
        # A step of length s gains about s^2 in the mean log-likelihood.
        solver = self.solver or EM(self.tol**0.5, self.max_iter)
        key = key_from(self.random_state)
        return likelihood_ratio_test(key, null, alternative, rows, draws, solver, progress=progress)


_from_memberships = jax.jit(MixedMixture.from_memberships)
