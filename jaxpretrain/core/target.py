"""The two interfaces that `solve` joins: what is fitted, and what fits it."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree, Struct


class Target(Struct):
    """Anything with parameters and a loss. `data` is a `Batch`, or `Moments` where they suffice."""

    def init(self, key: Array, data: Any) -> PyTree:
        """Starting parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define init(key, data).")

    def loss(self, params: PyTree, data: Any) -> Array:
        """The scalar to minimise: a weighted mean over rows, plus any penalty."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(params, data).")

    def loss_value(self, params: PyTree, data: Any) -> Array:
        """`loss`, where no derivative is wanted."""
        return self.loss(params, data)

    def training_loss(self, params: PyTree, batch: Any, key: Array) -> tuple[Array, PyTree]:
        """For `Training`: a loss that may be random, and `params` with their running statistics."""
        return self.loss(params, batch), params

    def default_solver(self) -> "Solver":
        raise NotImplementedError(f"{type(self).__name__} has no default solver: pass one.")

    def prepare(self, data: Any) -> Any:
        """Check shapes and convert types before a fit."""
        return data

    def projection(self, data: Any) -> Callable[[PyTree], PyTree]:
        """The Euclidean projection onto the allowed parameters."""
        return lambda params: params

    def boundary(self, params: PyTree, data: Any) -> Array | None:
        """Which variances lie on their floor."""
        return None

    @property
    def accepts_nan(self) -> bool:
        """Whether NaN in the data marks a missing cell, rather than a fault."""
        return False

    @property
    def differentiable(self) -> bool:
        """Whether the fit is a stationary point of `loss`, which its derivative relies on."""
        return True

    def smooth_at(self, params: PyTree, data: Any) -> Array:
        """False at a fit whose derivative the loss does not determine; it is then NaN."""
        return jnp.array(True)

    def exact(self, key: Array, data: Any) -> Solution:
        """The fit by an algorithm particular to this target, for `Exact`."""
        raise NotImplementedError(f"{type(self).__name__} has no exact solver. Use Optax.")

    def em_step(self, params: PyTree, data: Any) -> tuple[PyTree, Array]:
        """One step that cannot raise the loss, and its length in natural units, for `EM`."""
        raise NotImplementedError(f"{type(self).__name__} has no EM step. Use Optax.")


class Solver(Struct):
    """An algorithm that minimises a target's loss. It need not be differentiable."""

    def run(self, target: Target, data: Any, key: Array, start: PyTree | None) -> Solution:
        """Fit from `start`, or from `target.init` when that is None."""
        raise NotImplementedError

    @property
    def seeks_optimum(self) -> bool:
        """Whether a converged run is a stationary point, which its derivative relies on."""
        return True
