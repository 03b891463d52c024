"""LatentClass."""

import functools
import math
import warnings
from typing import Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.data import Batch, as_data
from jaxpretrain.core.solution import BoundaryWarning
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Seed, TableLike, Weights
from jaxpretrain.learners.likelihood_ratio import LikelihoodRatio, likelihood_ratio_test
from jaxpretrain.learners.padding import apply_rows, compiled_method
from jaxpretrain.models import MixedMixture, MixedParams
from jaxpretrain.models.mixed import information
from jaxpretrain.models.mixed.outcome import ClassOutcome, two_step_covariance, with_outcome
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.sklearn import class_summary
from jaxpretrain.sklearn.class_summary import ClassEvidence, ClassSummary
from jaxpretrain.sklearn.column_laws import Named, describe, encode
from jaxpretrain.sklearn.density import Clustering, Sizes
from jaxpretrain.sklearn.inputs import answered, keeps_float64, key_from
from jaxpretrain.solvers.em import EM, LikelihoodEM
from jaxpretrain.solvers.streams.pieces import check_weights, pad, padded_size
from jaxpretrain.solvers.streams.stream import Stream
from jaxpretrain.tables.columns.cells import as_table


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

    def _frame(self, X: TableLike, reset: bool) -> pd.DataFrame:
        if sparse.issparse(X):
            raise TypeError("Sparse input is not supported. Pass X.toarray().")
        table = as_table(X, least_rows=2 if reset else 1)
        validate_data(self, table, reset=reset, skip_check_array=True)
        return pd.DataFrame(table)

    def _read(self, X: TableLike) -> Float[np.ndarray, "n d"]:
        check_is_fitted(self)
        return encode(self._frame(X, reset=False), self.kinds_, self.levels_)

    @keeps_float64
    def fit(
        self,
        X: TableLike,
        y: None = None,
        sample_weight: Weights | None = None,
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
        rows = encode(table, self.kinds_, self.levels_)
        used[used] = respondents = ~np.isnan(rows).all(axis=1)
        data = Batch(rows[respondents], weight[used].astype(float))  # type: ignore[arg-type]
        stream, missing = Stream(data.rows, data.weight), bool(np.isnan(data.rows).any())
        key = key_from(self.random_state)
        self.n_components_ = self._choose_size(key, stream, missing, data.size // 2)
        self._check_size(data.size)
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
        posterior = self._apply_to_rows("transform", np.asarray(data.rows))
        self._evidence = ClassEvidence.of(model, self._params(), data.rows, data.weight, posterior)  # type: ignore[arg-type]
        self._warn_if_unidentified(model)
        if self.collapsed_.any():
            warnings.warn(
                f"Classes {np.flatnonzero(self.collapsed_).tolist()} hold one value of a Gaussian "
                "column, which inflates the likelihood. profiles() shows where. Lower "
                "n_components, or give that column another kind.",
                BoundaryWarning,
                stacklevel=3,
            )
        return self

    def _warn_if_unidentified(self, model: MixedMixture) -> None:
        sizes, count = model.layout.sizes.tolist(), self._n_parameters()
        if len(sizes) < len(model.columns):
            return
        if count > (cells := math.prod(sizes) - 1):
            cause = f"its {count} parameters exceed the table's {cells} free cells"
        elif count > (known := information.identified_count(sizes, self._size) or count):
            cause = f"these items determine only {known} of its {count} parameters"
        else:
            return
        warnings.warn(
            f"A model of {self._size} classes is not identified: {cause}. Many different profiles "
            "fit equally well. Lower n_components, or add items.",
            stacklevel=4,
        )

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
        values = information.natural_values(self._model(self._size, False).layout, self._params())
        return class_summary.by_column(values, self._names, self.kinds_, self.levels_)

    def _kept_evidence(self) -> ClassEvidence:
        check_is_fitted(self)
        if self._evidence is None:
            raise ValueError("This stored fit did not keep its standard errors. Fit it again.")
        return self._evidence

    def summary(self) -> ClassSummary:
        """Return the class sizes and the profiles, with standard errors, and the fit indices."""
        evidence, columns = self._kept_evidence(), (self._names, self.kinds_, self.levels_)
        model = self._model(self._size, False)
        return class_summary.summarise(model, self._params(), evidence, self.lower_bound_, *columns)

    @keeps_float64
    def outcome(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: Weights | None = None,
        *,
        kind: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return the law of an outcome y (n,) in each class, by Bakk and Kuha's two-step estimator.

        The classes stay as they were fitted, and the errors carry their uncertainty too. Rows whose
        y is missing are left out. The table is indexed by a quantity, as in `profiles`, and by the
        class. Its columns are "estimate", "standard_error", "low" and "high".

        Args:
            kind: y's, as in `kinds`. By default it is found, but never taken to be "count".
        """
        evidence, rows, cells = self._kept_evidence(), self._read(X), pd.DataFrame(y)
        if cells.shape != (len(rows), 1):
            raise ValueError(f"y must hold one value for each of the {len(rows)} rows of X.")
        if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series) and not y.index.equals(X.index):
            raise ValueError("X and y have different indexes. Align them: y.loc[X.index].")
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        if evidence.lack:
            raise ValueError(evidence.lack)
        kinds, levels = describe(cells, kind)
        kinds = ["gaussian"] if kind is None and kinds == ["count"] else kinds
        values, weight = encode(cells, kinds, levels), check_weights(sample_weight, len(rows))
        used = ~np.isnan(values[:, 0]) & (weight > 0)
        rows, values, weight = rows[used], values[used], weight[used].astype(float)

        law = MixedMixture(self._size, (kinds[0] if levels[0] is None else len(levels[0]),))
        padded = pad(
            (self._apply_to_rows("transform", rows), values), weight, padded_size(len(rows))
        )
        second = self._solve(
            key_from(0), ClassOutcome(law), as_data(*padded), EM(max_steps=self.max_iter)
        )  # type: ignore[arg-type]
        steps, first = (self._params(), second.params), self._model(self._size, True)
        whole, params = first.replace(columns=first.columns + law.columns), with_outcome(*steps)
        both = np.hstack([rows, values])
        posterior = apply_rows(
            functools.partial(compiled_method(whole, "transform"), params),
            both,
            float,
            self._row_cost(True),
        )
        observed = information.observed_information(whole.layout, params, both, weight, posterior)
        covariance = two_step_covariance(whole, steps, observed, evidence.covariance, weight.sum())  # type: ignore[arg-type]
        columns = range(len(whole.columns)), self.kinds_ + kinds, self.levels_ + levels
        estimates = information.natural_values(whole.layout, params)
        errors = information.standard_errors(whole.layout, params, covariance)
        tables = (
            class_summary.by_column(own, *columns).xs(rows.shape[1]) for own in (estimates, errors)
        )
        return class_summary.outcome_table(*tables, kinds[0], level)  # type: ignore[call-arg]

    def _decode(self, rows: Float[np.ndarray, "n d"]) -> pd.DataFrame:
        table = pd.DataFrame(rows, columns=self._names)
        for name, levels in zip(self._names, self.levels_, strict=True):
            if levels is not None:
                table[name] = pd.Categorical.from_codes(table[name].astype(int), levels)
        return table

    def impute(self, X: TableLike) -> pd.DataFrame:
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
        self, X: TableLike, draws: int = 199, *, progress: bool = True
    ) -> LikelihoodRatio:
        """Return the bootstrap likelihood-ratio test of K - 1 classes against this fit's K.

        A small `p_value` says that K - 1 are too few. Each draw is searched from `n_init` starts.
        The rows are taken to be independent and unweighted.
        """
        rows = answered(self._read(X), None)[0]
        check_count("n_components, to be tested against one class fewer,", self._size, least=2)
        missing = bool(np.isnan(rows).any())
        null, alternative = (self._model(self._size + change, missing) for change in (-1, 0))
        # A step of length s gains about s^2 in the mean log-likelihood.
        solver = self.solver or EM(self.tol**0.5, self.max_iter)
        key = key_from(self.random_state)
        return likelihood_ratio_test(key, null, alternative, rows, draws, solver, progress=progress)


_from_memberships = bounded_jit()(MixedMixture.from_memberships)
