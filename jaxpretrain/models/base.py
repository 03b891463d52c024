"""The base classes of phase 1, and two representations that need no fitting."""

from typing import Any, ClassVar, NoReturn

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from jaxpretrain.core.checks import as_matrix, as_rows
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.em import SupportsEM
from jaxpretrain.core.floats import precise
from jaxpretrain.core.protocols import EMOptions, StreamOptions
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Solver, Target, unwritten
from jaxpretrain.core.types import Blocks, Features, Key, PerRow, Row, Rows, Value
from jaxpretrain.solvers import EM, Exact, Optax
from jaxpretrain.solvers.multistart import best_after_short_em
from jaxpretrain.solvers.traced import Traced


class Model(Target):
    """A distribution over rows, with a representation. Write `init`, `log_prob` and `encode`.

    Its other methods are optional. Parameters live outside the model, so the truth and an estimate
    share one description.

    >>> class Shifted(jp.Model):
    ...     def init(self, key, data):
    ...         return jnp.zeros(data.rows.shape[1])
    ...
    ...     def log_prob(self, centre, row):
    ...         return jax.scipy.stats.norm.logpdf(row, centre).sum()
    ...
    ...     def encode(self, centre, x):
    ...         return x - centre
    >>> round(jp.solve(key, Shifted(), jnp.array([[1.0], [3.0]])).params.item(), 3)
    2.0
    """

    ignores_padding: ClassVar[Any] = True

    @precise
    def init(self, key: Key, data: Batch) -> PyTree:
        """Return starting parameters: by default the best of `candidate_starts`."""
        sample_key, start_key = jax.random.split(key)
        rows = StreamOptions(self).start_rows
        sample = data if rows is None else data.subsample(sample_key, rows)
        if (starts := EMOptions(self).candidate_starts(start_key, sample)) is None:
            return super().init(key, data)
        return best_after_short_em(Traced(self, sample), starts)

    def log_prob(self, params: PyTree, row: PyTree) -> Value:
        """Return log p(row)."""
        unwritten(self, "log_prob(params, row)", "to have a likelihood")

    def encode(self, params: PyTree, x: Row) -> Float[Array, " k"]:
        """Return the representation of one row, usually E[z | x]."""
        unwritten(self, "encode(params, x)", "to feed a head")

    @precise
    def log_probs(self, params: PyTree, rows: PyTree) -> PerRow:
        """Return `log_prob` of each row."""
        try:
            values = jax.vmap(self.log_prob, (None, 0))(params, rows)
        except TypeError as error:
            if "log_prob() missing" not in str(error) or "'key'" not in str(error):
                raise
            raise TypeError(
                f"{type(self).__name__}.log_prob takes a key. For a likelihood that is estimated, "
                "inherit from jp.StochasticModel, and call the method estimate_log_prob."
            ) from error
        if values.ndim != 1:
            raise ValueError(f"log_prob must return a scalar, not shape {values.shape[1:]}.")
        return values

    @precise
    def transform(self, params: PyTree, x: Rows) -> Features:
        """Return `encode` of each row."""
        return jax.vmap(self.encode, (None, 0))(params, as_rows("x", x))

    def loss(self, params: PyTree, data: Batch) -> Value:
        """Return -sum_i w_i log p(row_i) / sum_i w_i."""
        return -data.average(self.log_probs(params, data.rows))

    def default_solver(self) -> Solver:
        """Return `EM` for a model that supports it, and otherwise L-BFGS."""
        return EM() if isinstance(self, SupportsEM) else Optax()

    # For sweeps and for distances between laws.

    def sample(self, key: Key, params: PyTree, count: int) -> tuple[PyTree, Shaped[Array, "n ..."]]:
        """Return `count` rows and their latent variables z."""
        unwritten(self, "sample(key, params, count)", "for sweeps and distances")

    def gaussian(self, params: PyTree) -> tuple[Float[Array, " d"], Float[Array, "d d"]] | None:
        """The mean and covariance of a row if it is Gaussian, for distances in closed form."""
        return None

    # For kappa, and for the errors of parameters that a symmetry leaves open.

    def align(self, params: PyTree, reference: PyTree) -> PyTree:
        """The same law of x, with z rotated or relabeled to come nearest to `reference`'s."""
        return params

    def log_joint(self, params: PyTree, row: PyTree, z: Array) -> Value:
        """log p(row, z). For a whole number z it follows from `encode`, read as P(z | x)."""
        if not jnp.issubdtype(z.dtype, jnp.integer):
            unwritten(self, "log_joint(params, row, z)", "for kappa, since z is not discrete")
        return self.log_prob(params, row) + jnp.log(self.encode(params, row)[z])

    # For `select`.

    def parameter_count(self, params: PyTree) -> int:
        """The number of free parameters, for BIC."""
        return sum(leaf.size for leaf in jax.tree.leaves(params))

    def spurious(self, solution: Solution, rows: float) -> bool:
        """Whether a fit owes its likelihood to a spike on a few rows, so `select` must skip it."""
        return False

    # What heads, risks and fine-tuning may know of the features.

    def blocks(self, params: PyTree) -> Blocks | None:
        """The name and the width of each part of the representation, if it has parts."""
        return None

    @property
    def affine(self) -> bool:
        """Whether `encode` is affine in x, which gives risks a closed form."""
        return False

    def training_transform(
        self, params: PyTree, x: Array, key: Key | None = None
    ) -> tuple[PyTree, PyTree]:
        """`transform` during training, and `params` with their running statistics."""
        return self.transform(params, x), params


def as_float_rows(data: Data) -> Batch:
    """The rows as floats of shape (m, d), with weights of their type: the usual `prepare`."""
    rows = as_matrix("The unlabeled data", data.rows)
    return Batch(rows, data.weight.astype(rows.dtype))


def as_mixture_rows(data: Data, components: int) -> Batch:
    """`as_float_rows`, with at least one row for each component."""
    batch = as_float_rows(data)
    if components > batch.size:
        raise ValueError(f"components={components} is more than the {batch.size} rows.")
    return batch


def chunked_loss(model: Model, params: PyTree, data: Batch, numbers_a_row: int) -> Array:
    """`Model.loss` in bounded memory, for a model that holds so many numbers for each row."""

    def total(given: tuple[Model, PyTree], part: Batch) -> Array:
        values = given[0].log_probs(given[1], part.rows)
        return -part.weight.astype(values.dtype) @ values

    return data.mean_of(total, (model, params), numbers_a_row)


class Featurizer(Model):
    """A phase 1 that learns a representation and has no likelihood. Write `exact` and `encode`.

    It goes wherever a `Model` does, except where a likelihood is needed: `Optax`, `EM` and `select`
    refuse it. Its fit has no derivative, and its solution's `loss` is zero.

    >>> class Centred(jp.Featurizer):
    ...     def exact(self, key, data):
    ...         return jp.Solution.judge(data.mean())
    ...
    ...     def encode(self, mean, x):
    ...         return x - mean
    >>> jp.solve(key, Centred(), jnp.array([[1.0], [3.0]])).params.tolist()
    [2.0]
    """

    has_loss = False
    ignores_padding = True
    differentiable = False

    def default_solver(self) -> Solver:
        return Exact()

    def exact(self, key: Key, data: Batch) -> Solution:
        """Return `Solution.judge(params)`, for parameters learned from the weighted rows."""
        unwritten(self, "exact(key, data)", "to be fitted")

    def init(self, key: Key, data: Batch) -> PyTree:
        self._refuse()

    def log_prob(self, params: PyTree, row: PyTree) -> Value:
        self._refuse()

    def loss(self, params: PyTree, data: Batch) -> Value:
        self._refuse()

    def em_step(self, params: PyTree, data: Batch) -> tuple[PyTree, Value]:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise NotImplementedError(
            f"{type(self).__name__} is a featurizer: it has no likelihood to evaluate or maximise. "
            "Fit it with its default solver, or use a model such as Factor or Mixture."
        )


class Raw(Featurizer):
    """No pretraining: the representation of x is its cells.

    >>> jp.Raw().transform(None, jnp.ones((4, 3))).shape
    (4, 3)
    """

    differentiable = True  # there is nothing to fit
    ignores_padding = True

    def encode(self, params: PyTree, x: PyTree) -> Array:
        return jnp.concatenate([part.ravel() for part in jax.tree.leaves(x)])

    def exact(self, key: Key, data: Batch) -> Solution:
        return Solution.judge(None)

    def loss(self, params: PyTree, data: Batch) -> Value:
        return jnp.zeros(())

    @property
    def affine(self) -> bool:
        return True


class Frozen(Raw):
    """The representation of `model` at known `params`: an oracle, or a model fitted earlier.

    >>> jp.Frozen(jp.Factor(2), jp.FactorParams(jnp.eye(3, 2))).transform(None, jnp.eye(3)).shape
    (3, 2)
    """

    model: Model
    params: PyTree

    def encode(self, params: PyTree, x: Array) -> Array:
        return self.model.encode(self.params, x)

    def transform(self, params: PyTree, x: Rows) -> Features:
        return self.model.transform(self.params, x)

    def blocks(self, params: PyTree) -> Blocks | None:
        return self.model.blocks(self.params)

    @property
    def affine(self) -> bool:
        return self.model.affine
