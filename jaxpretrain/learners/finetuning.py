"""Phase 2 with the model's parameters free: fine-tuning, or training from scratch."""

from collections.abc import Callable

import jax

from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import all_floats
from jaxpretrain.core.protocols import FitOptions, SupportsConditioning
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Struct, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import (
    Features,
    Key,
    Labels,
    OtherWeights,
    Rows,
    Unlabeled,
    Value,
    Weights,
)
from jaxpretrain.heads import Head
from jaxpretrain.learners.two_phase import TwoPhase, TwoPhaseFit, as_labeled
from jaxpretrain.models import Featurizer, Frozen, Model
from jaxpretrain.solvers import Training, solve

_ON_LABELS = Training(steps=300, batch_size=64)


class EndToEnd(Target):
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
        return _ON_LABELS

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
        head = self.head.trainable(params[1])
        leaves = zip(*map(jax.tree.leaves, (head, params[1])), strict=True)
        if not all_floats([leaf for moves, leaf in leaves if moves]):
            raise ValueError(
                f"{type(self.head).__name__} has discrete parameters, so it cannot be trained "
                "together with the model. Use a head such as Logistic."
            )
        return model, head

    def projection(self, data: Batch) -> Callable[[PyTree], PyTree]:
        x = Batch(data.rows[0], data.weight)

        def project(params: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            model = params[0] if self.frozen else self.model.projection(x)(params[0])
            features = self._features(self.model.transform(model, x.rows), data)
            return model, self.head.projection(features)(params[1])

        return project

    def loss(self, params: tuple[PyTree, PyTree], data: Batch) -> Value:
        z = self.model.transform(params[0], data.rows[0])
        z = jax.lax.stop_gradient(z) if self.frozen else z
        return self.head.loss(params[1], self._features(z, data))

    def training_loss(self, params: PyTree, batch: Batch, key: Key) -> tuple[Value, PyTree]:
        if self.frozen:
            return self.loss(params, batch), params
        z, refreshed = self.model.training_transform(params[0], batch.rows[0], key)
        return self.head.loss(params[1], self._features(z, batch)), (refreshed, params[1])

    def as_fit(self, solution: Solution) -> TwoPhaseFit:
        first, second = (solution.replace(params=part) for part in solution.params)
        return TwoPhaseFit(self.model, self.head, first, second)


class ConditionedEndToEnd(EndToEnd):
    """`EndToEnd` with the head's `conditioned`, which needs all the rows at once."""

    def unconditioned(self, params: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        return params[0], FitOptions(self.head).unconditioned(params[1])

    def conditioned(self, params: tuple[PyTree, PyTree], data: Batch, draws: bool) -> PyTree:
        if not isinstance(self.head, SupportsConditioning):
            return params
        features = self._features(self.model.transform(params[0], data.rows[0]), data)
        return params[0], self.head.conditioned(params[1], features, draws)


def unfrozen(model: Model) -> Model:
    """The model that `fine_tune` moves."""
    return unfrozen(model.model) if isinstance(model, Frozen) else model


def fine_tune(
    key: Key,
    fit: TwoPhaseFit,
    x: Rows,
    y: Labels,
    solver: Solver | None = None,
    *,
    weight: Weights | None = None,
) -> TwoPhaseFit:
    """Return the fit (phi, psi) = argmin sum_j loss(g_{phi,psi}(x_j), y_j), starting from `fit`.

    Both phases keep their constraints, and a `Frozen` model is set free. The result's `pretraining`
    holds the moved parameters, beside the loss and the status of phase 1 as it ended.

    Args:
        x, y: the labeled rows (n, ...) and their labels.
        solver: by default `Training(steps=300, batch_size=64)`.

    >>> x = jax.random.normal(key, (40, 3)) * jnp.array([3.0, 1.0, 1.0])
    >>> fit = jp.TwoPhase(jp.Factor(1), jp.Linear()).fit(key, x, x, x[:, 2])
    >>> tuned = jp.fine_tune(key, fit, x, x[:, 2], jp.Training(100, learning_rate=0.1))
    >>> bool(tuned.downstream.loss < fit.downstream.loss / 2)
    True
    """
    model, params = fit.model, fit.pretraining.params
    while isinstance(model, Frozen):
        params, model = model.params, model.model
    target, start = ConditionedEndToEnd(model, fit.head), (params, fit.downstream.params)
    solution = solve(key, target, as_labeled(x, y), solver, weight=weight, start=start)
    # The moved parameters are no optimum of phase 1, so its own flag no longer holds.
    first = fit.pretraining.replace(
        params=solution.params[0], differentiable=solution.differentiable
    )
    return TwoPhaseFit(model, fit.head, first, solution.replace(params=solution.params[1]))


class FineTuned(Struct):
    """A learner: both phases of `learner`, and then `fine_tune` with `solver` on the same labels.

    >>> x = jax.random.normal(key, (40, 3)) * jnp.array([3.0, 1.0, 1.0])
    >>> learner = jp.FineTuned(jp.TwoPhase(jp.Factor(1), jp.Linear()), jp.Training(100, 40, 0.1))
    >>> bool(learner.fit(key, x, x, x[:, 2]).downstream.loss < 0.3)
    True
    """

    learner: TwoPhase
    solver: Solver | None = None

    def check_settings(self) -> None:
        if not isinstance(self.learner, TwoPhase):
            raise TypeError(f"learner must be a TwoPhase, not {self.learner!r}.")

    @property
    def model(self) -> Model:
        return self.learner.model

    @property
    def first_phase(self) -> object:
        return self.learner.first_phase

    @property
    def default_solvers(self) -> dict[str, Solver]:
        return {"solver": _ON_LABELS}

    def fit(
        self,
        key: Key,
        x_unlabeled: Unlabeled,
        x: Rows,
        y: Labels,
        *,
        unlabeled_weight: OtherWeights | None = None,
        weight: Weights | None = None,
    ) -> TwoPhaseFit:
        """Return the fit. The arguments are those of `TwoPhase.fit`."""
        first, second = jax.random.split(key)
        pretraining = self.pretrain(first, x_unlabeled, weight=unlabeled_weight)
        return self.fit_head(second, pretraining, x, y, weight=weight)

    def pretrain(
        self, key: Key, x_unlabeled: Unlabeled, *, weight: Weights | None = None
    ) -> Solution:
        """Run phase 1 alone."""
        return self.learner.pretrain(key, x_unlabeled, weight=weight)

    def fit_head(
        self, key: Key, pretraining: Solution, x: Rows, y: Labels, *, weight: Weights | None = None
    ) -> TwoPhaseFit:
        """Fit the head, and then both parts together."""
        fit = self.learner.fit_head(key, pretraining, x, y, weight=weight)
        return self.tune(key, fit, x, y, weight=weight)

    def tune(
        self, key: Key, fit: TwoPhaseFit, x: Rows, y: Labels, *, weight: Weights | None = None
    ) -> TwoPhaseFit:
        """Run the last step of `fit_head` alone, with its key, on the fit that `learner` made."""
        return fine_tune(jax.random.fold_in(key, 1), fit, x, y, self.solver, weight=weight)


class FromScratch(Struct):
    """(phi, psi) = argmin sum_j loss(g_{phi,psi}(x_j), y_j), from `model.init`, on labels alone.

    It is the baseline for `FineTuned`: the same network and head, with no pretraining.

    Attributes:
        solver: by default that of fine-tuning. Its parameters are a pair: the model's, the head's.

    >>> x, model = jax.random.normal(key, (40, 3)), jp.InfoNCE(jp.encoders.MLP([8, 4]))
    >>> learner = jp.FromScratch(model, jp.Logistic(), jp.Training(100, learning_rate=0.03))
    >>> bool(jnp.mean(learner.fit(key, None, x, x[:, 0] > 0).predict(x) == (x[:, 0] > 0)) > 0.9)
    True
    """

    model: Model
    head: Head
    solver: Solver | None = None

    def check_settings(self) -> None:
        TwoPhase(self.model, self.head)
        if isinstance(model := unfrozen(self.model), Featurizer):
            raise TypeError(
                f"{type(model).__name__} has no weights to train from scratch. For a head alone, "
                "use TwoPhase(Raw(), head)."
            )

    @property
    def default_solvers(self) -> dict[str, Solver]:
        return {"solver": _ON_LABELS}

    def fit(
        self,
        key: Key,
        x_unlabeled: Unlabeled | None,
        x: Rows,
        y: Labels,
        *,
        unlabeled_weight: OtherWeights | None = None,
        weight: Weights | None = None,
    ) -> TwoPhaseFit:
        """Return the fit, whose `pretraining` holds the model's parameters and took no steps.

        The arguments are those of `TwoPhase.fit`, and the unlabeled rows are not read.
        """
        target = ConditionedEndToEnd(unfrozen(self.model), self.head)
        fit = target.as_fit(solve(key, target, as_labeled(x, y), self.solver, weight=weight))
        return fit.replace(pretraining=Solution.judge(fit.pretraining.params))
