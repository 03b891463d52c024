"""Phase 2 with the model's parameters free: fine-tuning, or training from scratch."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.heads import Head
from jaxpretrain.learners.two_phase import TwoPhaseFit, as_labeled
from jaxpretrain.models import Model
from jaxpretrain.solvers import Training, solve


class Joint(Target):
    """The head's loss on rows (x, y), as a function of (the model's parameters, the head's).

    Attributes:
        pretrained: the model's parameters to start from; None draws them afresh.
        frozen: whether they stay as they are.
    """

    model: Model
    head: Head
    pretrained: PyTree = None
    frozen: bool = static(default=False)

    def default_solver(self) -> Solver:
        return Training(steps=300, batch_size=64)

    def prepare(self, data: Any) -> Batch:
        return Batch((data.rows[0], self.head.prepare_labels(data.rows[1])), data.weight)

    def _features(self, z: Any, data: Batch) -> Batch:
        return self.head.prepare(Batch((z, data.rows[1]), data.weight))

    def init(self, key: Array, data: Batch) -> tuple[PyTree, PyTree]:
        model_key, head_key = jax.random.split(key)
        x, params = data.rows[0], self.pretrained
        if params is None:
            params = self.model.init(model_key, Batch(x, data.weight))
        z = self.model.transform(params, x)
        return params, self.head.init(head_key, self._features(z, data))

    def loss(self, params: tuple[PyTree, PyTree], data: Batch) -> Array:
        z = self.model.transform(params[0], data.rows[0])
        z = jax.lax.stop_gradient(z) if self.frozen else z
        return self.head.loss(params[1], self._features(z, data))

    def training_loss(self, params: PyTree, batch: Batch, key: Array) -> tuple[Array, PyTree]:
        if self.frozen:
            return self.loss(params, batch), params
        z, refreshed = self.model.training_transform(params[0], batch.rows[0])
        return self.head.loss(params[1], self._features(z, batch)), (refreshed, params[1])

    def as_fit(self, solution: Solution) -> TwoPhaseFit:
        first, second = (solution.replace(params=part) for part in solution.params)
        return TwoPhaseFit(self.model, self.head, first, second)


def fine_tune(
    key: Array, fit: TwoPhaseFit, x: Any, y: Any, solver: Solver | None = None
) -> TwoPhaseFit:
    """Carry on from `fit`: (phi, psi) = argmin sum_j loss(g_{phi,psi}(x_j), y_j), both free.

    Args:
        x, y: the labeled rows (n, ...) and their labels.
        solver: by default `Training(steps=300, batch_size=64)`.
    """
    joint = Joint(fit.model, fit.head)
    start = fit.pretraining.params, fit.downstream.params
    solution = solve(key, joint, as_labeled(x, y), solver, start=start)
    return joint.as_fit(
        solution.replace(status=jnp.maximum(solution.status, fit.pretraining.status))
    )
