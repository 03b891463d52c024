"""Learners built from other learners, for baselines that deserve the name."""

import functools

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import check_choice, check_count
from jaxpretrain.core.struct import Array, Struct, static
from jaxpretrain.core.types import Labels, Rows, Unlabeled, Weights
from jaxpretrain.learners.base import Fit, Learner
from jaxpretrain.learners.two_phase import TwoPhase, TwoPhaseFit
from jaxpretrain.losses import zero_one


class LabeledOnly(Struct):
    """Both phases of `learner` on the labeled rows: it knows the model, but has no other rows.

    >>> learner = jp.problems.LabeledOnly(jp.TwoPhase(jp.Raw(), jp.Linear()))
    >>> bool(learner.fit(key, None, jnp.eye(2), jnp.ones(2)).converged)
    True
    """

    learner: TwoPhase

    def fit(
        self, key: Array, x_unlabeled: Unlabeled, x: Rows, y: Labels, weight: Weights | None = None
    ) -> TwoPhaseFit:
        return self.learner.fit(key, x, x, y, unlabeled_weight=weight, weight=weight)


class Chosen(Struct):
    """Every candidate's fit, and the index of the one in use."""

    fits: tuple[Fit, ...]
    index: Array

    @property
    def status(self) -> Array:
        return jnp.stack([fit.status for fit in self.fits])[self.index]

    @property
    def affine(self) -> bool:
        return all(getattr(fit, "affine", False) for fit in self.fits)

    def predict(self, x: Rows) -> Array:
        return jnp.stack([fit.predict(x) for fit in self.fits])[self.index]


class BestOf(Struct):
    """The learner with the least cross-validated loss on the labeled rows; the first on a tie.

    Attributes:
        learners: each one's `fit` takes `weight`.
        loss: "squared" or "zero-one".

    >>> x, ridges = jnp.arange(10.0)[:, None], (100.0, 0.0)
    >>> learner = jp.problems.BestOf(tuple(jp.TwoPhase(jp.Raw(), jp.Linear(r)) for r in ridges))
    >>> int(learner.fit(key, x, x, x[:, 0]).index)
    1
    """

    learners: tuple[Learner, ...]
    loss: str = static(default="squared")
    folds: int = static(default=5)

    def check_settings(self) -> None:
        check_choice("loss", self.loss, ("squared", "zero-one"))
        check_count("folds", self.folds, least=2)

    def fit(self, key: Array, x_unlabeled: Unlabeled, x: Rows, y: Labels) -> Chosen:
        y = jnp.asarray(y)
        # The last lane holds nothing out, and so is the final fit.
        held = jnp.arange(len(y)) % self.folds == jnp.arange(self.folds + 1)[:, None]

        def validate(learner: Learner) -> tuple[Array, Fit]:
            fit = functools.partial(learner.fit, key, x_unlabeled, x, y)
            fits = jax.vmap(lambda held: fit(weight=~held))(held)  # type: ignore[call-arg]
            predictions = jax.vmap(lambda fit: fit.predict(x))(fits)
            losses = (predictions - y) ** 2 if self.loss == "squared" else zero_one(predictions, y)
            return jnp.sum(held * losses), jax.tree.map(lambda leaf: leaf[-1], fits)

        losses, fits = zip(*map(validate, self.learners), strict=True)
        return Chosen(fits, jnp.argmin(jnp.nan_to_num(jnp.stack(losses), nan=jnp.inf)))
