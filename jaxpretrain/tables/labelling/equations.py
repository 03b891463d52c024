"""A convex loss's estimating equations: the mean over the table of each row's gradient is zero."""

import dataclasses
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxpretrain.core.data import Batch
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.tables.labelling.cross_fitting import CrossFit
from jaxpretrain.tables.labelling.design import Design, Draw
from jaxpretrain.tables.labelling.prediction_powered import Sample

Vector = Float[np.ndarray, " p"]
# Parameters, or directions in which they may move, one to a row.
Vectors = Float[np.ndarray, "k p"]
Sizes = Float[np.ndarray, " k"]
Covariates = Float[np.ndarray, "_ d"]
RowScores = Float[np.ndarray, "n k"]
Scores = Float[np.ndarray, "sets _ k"]


@dataclasses.dataclass(frozen=True)
class Equations:
    """The scores, row by row and over the table: the loss's derivatives along given directions.

    Attributes:
        possible: if given, each row with no answer has the least score that these labels can give.
    """

    target: Target
    template: PyTree
    x: Covariates
    fitted: CrossFit
    beyond_table: bool
    possible: np.ndarray | None = None

    @property
    def design(self) -> Design:
        return self.fitted.design

    @property
    def part_sampled(self) -> float:
        """The share of the rows that the random labels stand for. The suggested are known."""
        return 1 - len(self.design.suggested) / len(self.x)

    @property
    def narrowing(self) -> float:
        """In a population, the suggested rows stand for others that are no better known."""
        return 1.0 if self.beyond_table else self.part_sampled

    @cached_property
    def x_random(self) -> Covariates:
        return self.x[self.design.random]

    @cached_property
    def y_random(self) -> np.ndarray:
        return self.design.data.y[self.design.random]

    @cached_property
    def _x_unlabeled(self) -> Covariates:
        return self.x[self.design.unlabeled]

    @cached_property
    def _draws(self) -> list[Draw]:
        """Without the unlabeled rows, and with them."""
        alone = self.design._replace(unlabeled=self.design.unlabeled[:0])
        whole = np.ones(len(self.x), bool)
        return [Draw(design, whole, self.beyond_table) for design in (alone, self.design)]

    def scores(
        self, at: Vector | Vectors, along: Vectors, x: Covariates, labels: np.ndarray
    ) -> Scores:
        """Each row's directional derivatives, under each of several sets of labels (sets, n)."""
        return self._scores_of(at, along, (x, np.full((len(labels), len(x)), labels)))[0]

    def _scores_of(
        self, at: Vector | Vectors, along: Vectors, *parts: tuple[Covariates, np.ndarray]
    ) -> list[Scores]:
        """In one call, whose overhead is most of a search's time on a small table."""
        found = _scores(self.target, self.template, np.full(along.shape, at), along, parts)
        return list(map(np.asarray, found))

    def _as_labels(self, predicted: Float[np.ndarray, "sets n outputs"]) -> np.ndarray:
        return predicted if self.design.data.classes else predicted[..., 0]

    def _at_worst(
        self, at: Vector | Vectors, along: Vectors, rows: np.ndarray, scores: RowScores
    ) -> RowScores:
        """These rows' scores, with the least that is `possible` where there is no answer."""
        if self.possible is None or (labeled := self.design.data.labeled[rows]).all():
            return scores
        least = self.scores(at, along, self.x[rows], self.possible[:, None]).min(axis=0)
        return np.where(labeled[:, None], scores, least)

    def _of_labels(self, at: Vector | Vectors, along: Vectors, rows: np.ndarray) -> RowScores:
        if not len(rows):
            return np.zeros((0, len(along)))
        scores = self.scores(at, along, self.x[rows], self.design.data.y[None, rows])[0]
        return self._at_worst(at, along, rows, scores)

    def sample(self, at: Vector | Vectors, along: Vectors, predictions: bool) -> Sample:
        """The random rows' scores, in place of their labels."""
        if not predictions:
            scores = self._of_labels(at, along, self.design.random)
            return Sample(self._draws[0], scores, 0 * scores, scores[:0])
        (scores,), (held_out,), unlabeled = self._scores_of(
            at,
            along,
            (self.x_random, self.y_random[None]),
            (self.x_random, self._as_labels(self.fitted.held_out[None])),
            (self._x_unlabeled, self._as_labels(self.fitted.unlabeled)),
        )
        fitted = self.fitted._replace(held_out=held_out, unlabeled=unlabeled)
        return fitted.sample(self._at_worst(at, along, self.design.random, scores), self._draws[1])

    def mean(
        self, at: Vector | Vectors, along: Vectors, lambda_: float, sample: Sample | None = None
    ) -> Sizes:
        """The estimate of each score's mean over the table."""
        sample = self.sample(at, along, lambda_ > 0) if sample is None else sample
        known = self._of_labels(at, along, self.design.suggested)
        return self.part_sampled * sample.estimate(lambda_) + known.sum(axis=0) / len(self.x)

    def counted_twice(self, at: Vectors, along: Vectors, lambda_: float, sample: Sample) -> Sizes:
        """By how much `mean` is too high, if the suggested rows were labeled after the draw."""
        fitted, design = self.fitted, self.design
        answered = design.data.labeled[design.suggested]
        if not (answered.any() and len(design.unlabeled)):
            return np.zeros(len(along))
        rows = design.suggested[answered]
        excess = self._of_labels(at, along, rows) - sample.estimate(lambda_)
        if lambda_ and fitted.suggested is not None:
            own, others = self._scores_of(
                at,
                along,
                (self.x[rows], self._as_labels(fitted.suggested[:, answered])),
                (self._x_unlabeled, self._as_labels(fitted.unlabeled)),
            )
            excess -= lambda_ * (own.mean(axis=0) - others.mean(axis=(0, 1)))
        return excess.sum(axis=0) / len(self.x)

    def loss(self, at: Vector) -> float:
        """On the random labels."""
        rows = self.x_random, self.y_random
        return float(_loss(self.target, self.template, at, rows, self.design.weight))

    def hessian(self, at: Vector, basis: Vectors, lambda_: float = 0.0) -> Float[np.ndarray, "k k"]:
        """In the coordinates of `basis`."""

        def on(x: Covariates, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
            return np.asarray(_hessian(self.target, self.template, at, basis, (x, y), weight))

        labeled = on(self.x_random, self.y_random, self.design.weight)
        if not lambda_:
            return labeled
        # Over more rows the curvature is known better. That of a GLM ignores the labels.
        predicted = self.fitted.unlabeled.mean(axis=0)
        guess = predicted.argmax(axis=1) if self.design.data.classes else predicted[:, 0]
        return (1 - lambda_) * labeled + lambda_ * on(self._x_unlabeled, guess, np.ones(len(guess)))


@bounded_jit()
def _loss(target: Target, template: PyTree, theta: Array, rows: PyTree, weight: Array) -> Array:
    return target.loss(ravel_pytree(template)[1](theta), target.prepare(Batch(rows, weight)))


@bounded_jit()
def _scores(
    target: Target, template: PyTree, at: Array, along: Array, parts: PyTree
) -> list[Array]:
    """For each part, of rows and labels (sets, n), or classes' probabilities (sets, n, classes)."""

    def of_row(x: Array, y: Array) -> Array:
        def loss(theta: Array) -> Array:
            return _loss(target, template, theta, (x[None], y[None]), jnp.ones(1))

        return jax.vmap(lambda theta, step: jax.jvp(loss, (theta,), (step,))[1])(at, along)

    def of_part(x: Array, labels: Array) -> Array:
        if labels.ndim == 2:
            return jax.vmap(lambda y: jax.vmap(of_row)(x, y))(labels)
        by_class = of_part(x, jnp.tile(jnp.arange(labels.shape[2])[:, None], len(x)))
        return jnp.einsum("snc,cnk->snk", labels, by_class, precision="highest")

    return [of_part(*part) for part in parts]


@bounded_jit()
def _hessian(
    target: Target, template: PyTree, at: Array, basis: Array, rows: PyTree, weight: Array
) -> Array:
    def loss(steps: Array) -> Array:
        return _loss(
            target, template, at + jnp.matmul(steps, basis, precision="highest"), rows, weight
        )

    return jax.hessian(loss)(jnp.zeros(len(basis), at.dtype))
