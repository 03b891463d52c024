"""What a model may add to its three methods. Each group serves one purpose, and has defaults."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import unwritten
from jaxpretrain.core.types import Blocks, Key, Value


class Sampling:
    """For sweeps and for distances between laws."""

    def sample(self, key: Key, params: PyTree, count: int) -> tuple[PyTree, Shaped[Array, "n ..."]]:
        """Return `count` rows and their latent variables z."""
        unwritten(self, "sample(key, params, count)", "for sweeps and distances")

    def gaussian(self, params: PyTree) -> tuple[Float[Array, " d"], Float[Array, "d d"]] | None:
        """The mean and covariance of a row if it is Gaussian, for distances in closed form."""
        return None


class Identification:
    """For kappa, and for the errors of parameters that a symmetry leaves open."""

    def align(self, params: PyTree, reference: PyTree) -> PyTree:
        """The same law of x, with z rotated or relabeled to come nearest to `reference`'s."""
        return params

    def log_joint(self: Any, params: PyTree, row: PyTree, z: Array) -> Value:
        """log p(row, z). For a whole number z it follows from `encode`, read as P(z | x)."""
        if not jnp.issubdtype(z.dtype, jnp.integer):
            unwritten(self, "log_joint(params, row, z)", "for kappa, since z is not discrete")
        return self.log_prob(params, row) + jnp.log(self.encode(params, row)[z])


class Choice:
    """For `select`."""

    def parameter_count(self, params: PyTree) -> int:
        """The number of free parameters, for BIC."""
        return sum(leaf.size for leaf in jax.tree.leaves(params))

    def spurious(self, solution: Solution, rows: float) -> bool:
        """Whether a fit owes its likelihood to a spike on a few rows, so `select` must skip it."""
        return False


class Representation:
    """What heads, risks and fine-tuning may know of the features."""

    def blocks(self, params: PyTree) -> Blocks | None:
        """The name and the width of each part of the representation, if it has parts."""
        return None

    @property
    def affine(self) -> bool:
        """Whether `encode` is affine in x, which gives risks a closed form."""
        return False

    def training_transform(
        self: Any, params: PyTree, x: Array, key: Key | None = None
    ) -> tuple[PyTree, PyTree]:
        """`transform` during training, and `params` with their running statistics."""
        return self.transform(params, x), params
