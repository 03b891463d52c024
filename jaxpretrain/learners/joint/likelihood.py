"""The joint likelihood of any model and head, for a gradient solver."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp

from jaxpretrain.core.data import Batch, Data, Moments
from jaxpretrain.core.protocols import LossOptions
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Scalar
from jaxpretrain.core.target import Solver, Target, TrainingLoss
from jaxpretrain.core.types import Count, Key, Value
from jaxpretrain.heads import Head
from jaxpretrain.heads.base import class_count
from jaxpretrain.learners.finetuning import ConditionedEndToEnd, EndToEnd
from jaxpretrain.learners.two_phase import TwoPhase, TwoPhaseFit
from jaxpretrain.models import Model
from jaxpretrain.solvers import Optax
from jaxpretrain.solvers.optimizers import training_loss


class JointTarget(Target):
    """-(sum_labeled log p(x, y) + w sum_unlabeled log p(x)) / (n + w m). Its data are unlabeled.

    Attributes:
        labeled: the rows (x, y).
        share: that of the unlabeled rows, w m / (n + w m).
    """

    model: Model
    head: Head
    labeled: Batch
    share: Scalar

    @property
    def accepts_nan(self) -> bool:
        return self.model.accepts_nan

    @property
    def differentiable(self) -> bool:
        return self.model.differentiable

    @property
    def labeled_x(self) -> Batch:
        return Batch(self.labeled.rows[0], self.labeled.weight)

    def like_unlabeled(self, data: Data) -> bool:
        """Whether the model's likelihood applies to labeled rows. That of pairs does not."""
        form = jax.tree.structure(self.labeled.rows[0])
        return isinstance(data, Moments) or jax.tree.structure(data.rows) == form  # type: ignore[operator]

    def pooled(self, data: Data) -> Data:
        """The unlabeled rows and the labeled x as one weighted set, of total weight 1."""
        x = self.labeled_x
        if isinstance(data, Moments):
            labeled = x.moments().replace(count=1 - self.share)
            return data.replace(count=self.share).merge(labeled)
        if not self.like_unlabeled(data):
            return data
        weights = data.weight * self.share / data.count, x.weight * (1 - self.share) / x.count
        rows = jax.tree.map(lambda *parts: jnp.concatenate(parts), data.rows, x.rows)
        return Batch(rows, jnp.concatenate(weights))

    def started(self, key: Key, data: Data, solver: Solver | None) -> tuple[Self, PyTree]:
        """The target, ready for `solve`, and its start."""
        return self, None

    def as_fit(self, solution: Solution) -> TwoPhaseFit:
        first, second = (solution.replace(params=part) for part in solution.params[:2])
        return TwoPhaseFit(self.model, self.head, first, second)


class JointByGradients(JointTarget):
    """The head's loss stands for -log p(y | x).

    Attributes:
        precision: turns a squared error into a log-likelihood: 1 / (2 variance), with the variance
            of the two-phase fit's residuals. Were it free, a network could drive it to zero.
    """

    precision: Scalar = 1.0

    def started(
        self, key: Key, data: Data, solver: Solver | None, pretraining: Solution | None = None
    ) -> tuple[Self, PyTree]:
        """From the two-phase fit, or from a head on `pretraining`."""
        learner, (x, y) = TwoPhase(self.model, self.head, solver), self.labeled.rows
        first, second = jax.random.split(key)
        pretraining = pretraining or learner.pretrain(first, self.pooled(data))
        fit = learner.fit_head(second, pretraining, x, y, weight=self.labeled.weight)
        start = pretraining.params, fit.downstream.params
        if fit.head.affine and not class_count(fit.head):
            errors = self.labeled.average((fit.predict(x) - y) ** 2).mean()
            variance = errors + 1e-2 * Batch(y, self.labeled.weight).variance().mean()
            self = self.replace(precision=1 / (2 * jnp.where(variance > 0, variance, 1)))
        return self.replace(head=fit.head), start

    @property
    def _supervised(self) -> ConditionedEndToEnd:
        return ConditionedEndToEnd(self.model, self.head)

    @property
    def stochastic(self) -> bool:
        return LossOptions(self.model).stochastic

    def at_step(self, step: Count) -> Self:
        return self.replace(model=LossOptions(self.model).at_step(step))

    def default_solver(self) -> Solver:
        return Optax() if self.model.default_solver().seeks_optimum else self.model.default_solver()

    def trainable(self, params: PyTree) -> PyTree:
        return self._supervised.trainable(params)

    def projection(self, data: Data) -> Callable[[PyTree], PyTree]:
        model, head = self.model.projection(data), EndToEnd(self.model, self.head, frozen=True)
        return lambda params: head.projection(self.labeled)((model(params[0]), params[1]))

    def unconditioned(self, params: PyTree) -> PyTree:
        return self._supervised.unconditioned(params)

    def conditioned(self, params: PyTree, data: Data, draws: bool) -> PyTree:
        return self._supervised.conditioned(params, self.labeled, draws)

    def _total(self, unlabeled: Value, labeled: Value, labels: Value) -> Value:
        return self.share * unlabeled + (1 - self.share) * (labeled + self.precision * labels)

    def loss(self, params: PyTree, data: Batch) -> Value:
        x = (
            self.model.loss(params[0], self.labeled_x)
            if self.like_unlabeled(data)
            else jnp.zeros(())
        )
        labels = self._supervised.loss(params, self.labeled)
        return self._total(self.model.loss(params[0], data), x, labels)

    def training_loss(self, params: PyTree, batch: Batch, key: Key) -> TrainingLoss:
        first, second = jax.random.split(key)
        unlabeled, refreshed, terms = training_loss(self.model, params[0], batch, first, None)
        x = jnp.zeros(())
        if self.like_unlabeled(batch):
            x = training_loss(self.model, params[0], self.labeled_x, second, None)[0]
        labels = self._supervised.training_loss(params, self.labeled, jax.random.fold_in(key, 2))[0]
        return self._total(unlabeled, x, labels), (refreshed, params[1]), terms
