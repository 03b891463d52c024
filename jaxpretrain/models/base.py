"""What a latent-variable model is, and two that need no fitting."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import as_array
from jaxpretrain.core.data import Batch
from jaxpretrain.core.numerics import precise
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Blocks
from jaxpretrain.solvers import Exact, Optax


class Model(Target):
    """A distribution over rows, with a representation.

    Write `init`, `log_prob` and `encode`, and the model can be fitted. Add `sample` for sweeps
    and divergences, and `align` for kappa.
    Parameters live outside the model, so the truth and an estimate share one description.
    """

    def log_prob(self, params: PyTree, row: PyTree) -> Array:
        """log p(row), a scalar."""
        raise NotImplementedError(f"{type(self).__name__} must define log_prob(params, row).")

    def encode(self, params: PyTree, x: Array) -> Array:
        """The representation (width,) of one row, usually E[z | x]."""
        raise NotImplementedError(f"{type(self).__name__} must define encode(params, x).")

    def sample(self, key: Array, params: PyTree, count: int) -> tuple[PyTree, Array]:
        """Draw `count` rows and their latent variables z."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(key, params, count).")

    @precise
    def log_probs(self, params: PyTree, rows: PyTree) -> Array:
        """`log_prob` of each row: (rows,)."""
        values = jax.vmap(self.log_prob, (None, 0))(params, rows)
        if values.ndim != 1:
            raise ValueError(f"log_prob must return a scalar, not shape {values.shape[1:]}.")
        return values

    @precise
    def transform(self, params: PyTree, x: Any) -> Array:
        """`encode` of each row: (rows, width)."""
        return jax.vmap(self.encode, (None, 0))(params, as_array("x", x))

    def training_transform(self, params: PyTree, x: Array) -> tuple[Any, PyTree]:
        """`transform` during training, and `params` with their running statistics."""
        return self.transform(params, x), params

    def loss(self, params: PyTree, data: Any) -> Array:
        """-sum_i w_i log p(row_i) / sum_i w_i."""
        return -data.average(self.log_probs(params, data.rows))

    def default_solver(self) -> Solver:
        return Optax()

    def blocks(self, params: PyTree) -> Blocks | None:
        """The name and the width of each part of the representation, if it has parts."""
        return None

    def parameter_count(self, params: PyTree) -> int:
        """The number of free parameters, for BIC."""
        return sum(leaf.size for leaf in jax.tree.leaves(params))

    def align(self, params: PyTree, reference: PyTree) -> PyTree:
        """The same law of x, with z rotated or relabeled to come nearest to `reference`'s."""
        return params

    def log_joint(self, params: PyTree, row: PyTree, z: Array) -> Array:
        """log p(row, z). For a whole number z it follows from `encode`, read as P(z | x)."""
        if not jnp.issubdtype(z.dtype, jnp.integer):
            raise NotImplementedError(
                f"{type(self).__name__} must define log_joint(params, row, z)."
            )
        return self.log_prob(params, row) + jnp.log(self.encode(params, row)[z])

    def gaussian(self, params: PyTree) -> tuple[Array, Array] | None:
        """The mean and covariance of a row if it is Gaussian, for distances in closed form."""
        return None

    def spurious(self, solution: Solution, rows: float) -> bool:
        """Whether a fit owes its likelihood to a spike on a few rows, so `select` must skip it."""
        return False

    @property
    def affine(self) -> bool:
        """Whether `encode` is affine in x, which gives risks a closed form."""
        return False


def chunked_loss(model: Model, params: PyTree, data: Batch, numbers_a_row: int) -> Array:
    """`Model.loss` in bounded memory, for a model that holds so many numbers for each row."""

    def total(given: tuple[Model, PyTree], part: Batch) -> Array:
        values = given[0].log_probs(given[1], part.rows)
        return -part.weight.astype(values.dtype) @ values

    return data.mean_of(total, (model, params), numbers_a_row)


class Raw(Model):
    """No pretraining: the representation of x is x."""

    def encode(self, params: PyTree, x: Array) -> Array:
        return x.ravel()

    def loss(self, params: PyTree, data: Any) -> Array:
        return jnp.zeros(())

    def default_solver(self) -> Solver:
        return Exact()

    def exact(self, key: Array, data: Any) -> Solution:
        return Solution.judge(None, self.loss(None, data))

    @property
    def affine(self) -> bool:
        return True


class Frozen(Raw):
    """The representation of `model` at known `params`: an oracle, or a model fitted earlier."""

    model: Model
    params: PyTree

    def encode(self, params: PyTree, x: Array) -> Array:
        return self.model.encode(self.params, x)

    def transform(self, params: PyTree, x: Any) -> Array:
        return self.model.transform(self.params, x)

    def blocks(self, params: PyTree) -> Blocks | None:
        return self.model.blocks(self.params)

    @property
    def affine(self) -> bool:
        return self.model.affine
