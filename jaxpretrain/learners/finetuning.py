"""Phase 2 with the model's parameters free: fine-tuning, or training from scratch."""

import inspect

import jax
import jax.numpy as jnp

from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Features, Key, Labels, Rows, Value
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

    def prepare(self, data: Data) -> Batch:
        return Batch((data.rows[0], self.head.prepare_labels(data.rows[1])), data.weight)

    def _features(self, z: Features, data: Batch) -> Batch:
        return self.head.prepare(Batch((z, data.rows[1]), data.weight))

    def init(self, key: Key, data: Batch) -> tuple[PyTree, PyTree]:
        model_key, head_key = jax.random.split(key)
        x, params = data.rows[0], self.pretrained
        if params is None:
            params = self.model.init(model_key, Batch(x, data.weight))
        z = self.model.transform(params, x)
        return params, self.head.init(head_key, self._features(z, data))

    def trainable(self, params: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        model = jax.tree.map(
            lambda moves: moves and not self.frozen, self.model.trainable(params[0])
        )
        return model, self.head.trainable(params[1])

    def loss(self, params: tuple[PyTree, PyTree], data: Batch) -> Value:
        z = self.model.transform(params[0], data.rows[0])
        z = jax.lax.stop_gradient(z) if self.frozen else z
        return self.head.loss(params[1], self._features(z, data))

    def training_loss(self, params: PyTree, batch: Batch, key: Key) -> tuple[Value, PyTree]:
        if self.frozen:
            return self.loss(params, batch), params
        transform = self.model.training_transform
        random = {"key": key} if "key" in inspect.signature(transform).parameters else {}
        z, refreshed = transform(params[0], batch.rows[0], **random)
        return self.head.loss(params[1], self._features(z, batch)), (refreshed, params[1])

    def as_fit(self, solution: Solution) -> TwoPhaseFit:
        first, second = (solution.replace(params=part) for part in solution.params)
        return TwoPhaseFit(self.model, self.head, first, second)


def fine_tune(
    key: Key, fit: TwoPhaseFit, x: Rows, y: Labels, solver: Solver | None = None
) -> TwoPhaseFit:
    """Return the fit (phi, psi) = argmin sum_j loss(g_{phi,psi}(x_j), y_j), starting from `fit`.

    Args:
        x, y: the labeled rows (n, ...) and their labels.
        solver: by default `Training(steps=300, batch_size=64)`.

    >>> x = jax.random.normal(key, (40, 3)) * jnp.array([3.0, 1.0, 1.0])
    >>> fit = jp.TwoPhase(jp.Factor(1), jp.Linear()).fit(key, x, x, x[:, 2])
    >>> tuned = jp.fine_tune(key, fit, x, x[:, 2], jp.Training(100, learning_rate=0.1))
    >>> bool(tuned.downstream.loss < fit.downstream.loss / 2)
    True
    """
    joint = Joint(fit.model, fit.head)
    start = fit.pretraining.params, fit.downstream.params
    solution = solve(key, joint, as_labeled(x, y), solver, start=start)
    return joint.as_fit(
        solution.replace(status=jnp.maximum(solution.status, fit.pretraining.status))
    )
