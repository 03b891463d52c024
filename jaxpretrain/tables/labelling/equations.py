"""A convex loss's estimating equations: the mean over the table of each row's gradient is zero."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.data import Batch
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.tables.columns.cells import Matrix
from jaxpretrain.tables.labelling.cross_fitting import CrossFit
from jaxpretrain.tables.labelling.prediction_powered import Sample

Vector = Float[np.ndarray, " p"]
# Parameters, or directions in which they may move, one to a row.
Vectors = Float[np.ndarray, "k p"]
Sizes = Float[np.ndarray, " k"]

_MOST_EXPANSIONS, _BISECTIONS = 30, 12


@dataclasses.dataclass(frozen=True)
class Equations:
    """The loss's slopes along given directions, row by row and over the table.

    Attributes:
        possible: if given, each row with no answer has the least slope that these labels can give.
    """

    target: Target
    template: PyTree
    x: Matrix
    fitted: CrossFit
    beyond_table: bool
    possible: np.ndarray | None = None

    @property
    def part_sampled(self) -> float:
        """The share of the rows that the random labels stand for. The suggested are known."""
        return 1 - len(self.fitted.design.suggested) / len(self.x)

    @property
    def narrowing(self) -> float:
        """In a population, the suggested rows stand for others that are no better known."""
        return 1.0 if self.beyond_table else self.part_sampled

    def slopes(
        self, at: Vector | Vectors, along: Vectors, rows: np.ndarray, labels: np.ndarray
    ) -> Float[np.ndarray, "sets n k"]:
        """Each row's directional derivatives, under each of several sets of labels (sets, n)."""
        if not len(rows):
            return np.zeros((len(labels), 0, len(along)))
        at, labels = (
            np.broadcast_to(at, along.shape),
            np.broadcast_to(labels, (len(labels), len(rows))),
        )
        return np.asarray(_slopes(self.target, self.template, at, along, self.x[rows], labels))

    def of_labels(self, at: Vector | Vectors, along: Vectors, rows: np.ndarray) -> Matrix:
        data = self.fitted.design.data
        slopes = self.slopes(at, along, rows, data.y[None, rows])[0]
        if self.possible is None or data.labeled[rows].all():
            return slopes
        least = self.slopes(at, along, rows, self.possible[:, None]).min(axis=0)
        return np.where(data.labeled[rows, None], slopes, least)

    def _of_predictions(
        self, at: Vector | Vectors, along: Vectors, rows: np.ndarray, predicted: np.ndarray
    ) -> Float[np.ndarray, "sets n k"]:
        """The slopes at predicted values, or their mean under predicted probabilities."""
        if not (classes := self.fitted.design.data.classes):
            return self.slopes(at, along, rows, predicted[..., 0])
        by_class = self.slopes(at, along, rows, np.arange(classes)[:, None])
        return np.einsum("snc,cnk->snk", predicted, by_class)

    def sample(self, at: Vector | Vectors, along: Vectors, predictions: bool) -> Sample:
        """The random rows' slopes, in place of their labels."""
        design, fitted = self.fitted.design, self.fitted
        labels = self.of_labels(at, along, design.random)
        if predictions:
            held_out = self._of_predictions(at, along, design.random, fitted.held_out[None])[0]
            unlabeled = self._of_predictions(at, along, design.unlabeled, fitted.unlabeled)
            fitted = fitted._replace(held_out=held_out, unlabeled=unlabeled)
        else:
            none = design._replace(unlabeled=design.unlabeled[:0])
            fitted = fitted._replace(design=none, unlabeled=np.zeros((1, 0, len(along))))
        rows = np.inf if self.beyond_table else len(self.x) - len(design.suggested)
        return fitted.sample(labels, np.ones(len(self.x), bool), rows)

    def mean(
        self, at: Vector | Vectors, along: Vectors, lambda_: float, sample: Sample | None = None
    ) -> Sizes:
        """The estimate of each slope's mean over the table."""
        sample = self.sample(at, along, lambda_ > 0) if sample is None else sample
        known = self.of_labels(at, along, self.fitted.design.suggested)
        return self.part_sampled * sample.estimate(lambda_) + known.sum(axis=0) / len(self.x)

    def counted_twice(self, at: Vectors, along: Vectors, lambda_: float, sample: Sample) -> Sizes:
        """By how much `mean` is too high, if the suggested rows were labeled after the draw."""
        fitted, design = self.fitted, self.fitted.design
        answered = design.data.labeled[design.suggested]
        if not (answered.any() and len(design.unlabeled)):
            return np.zeros(len(along))
        rows = design.suggested[answered]
        excess = self.of_labels(at, along, rows) - sample.estimate(lambda_)
        if lambda_ and fitted.suggested is not None:
            own = self._of_predictions(at, along, rows, fitted.suggested[:, answered])
            others = self._of_predictions(at, along, design.unlabeled, fitted.unlabeled)
            excess -= lambda_ * (own.mean(axis=0) - others.mean(axis=(0, 1)))
        return excess.sum(axis=0) / len(self.x)

    def loss(self, at: Vector) -> float:
        """On the random labels."""
        design = self.fitted.design
        rows = self.x[design.random], design.data.y[design.random]
        return float(_loss(self.target, self.template, at, rows, design.weight))

    def hessian(self, at: Vector, basis: Vectors, lambda_: float = 0.0) -> Float[np.ndarray, "k k"]:
        """In the coordinates of `basis`."""
        design = self.fitted.design

        def on(rows: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
            data = (self.x[rows], y), weight
            return np.asarray(_hessian(self.target, self.template, at, basis, *data))

        labeled = on(design.random, design.data.y[design.random], design.weight)
        if not lambda_:
            return labeled
        # Over more rows the curvature is known better. That of a GLM ignores the labels.
        predicted = self.fitted.unlabeled.mean(axis=0)
        guess = predicted.argmax(axis=1) if design.data.classes else predicted[:, 0]
        return (1 - lambda_) * labeled + lambda_ * on(design.unlabeled, guess, np.ones(len(guess)))


def first_crossing(crossed: Callable[[Sizes], Bool[np.ndarray, " k"]], guess: Sizes) -> Sizes:
    """For k searches at once, a size just past the least at which `crossed` holds, or infinity."""
    low, high = np.zeros(len(guess)), np.array(guess, float)
    with np.errstate(all="ignore"):
        for step in range(_MOST_EXPANSIONS):
            if (found := crossed(high)).all():
                break
            low = np.where(found, low, high)
            high = np.where(found, high, high * (2 if step < 4 else 16))
        for _ in range(_BISECTIONS * found.any()):
            past = crossed(middle := (low + high) / 2)
            low, high = np.where(past, low, middle), np.where(past, middle, high)
    return np.where(found, high, np.inf)


@bounded_jit()
def _loss(target: Target, template: PyTree, theta: Array, rows: PyTree, weight: Array) -> Array:
    return target.loss(ravel_pytree(template)[1](theta), target.prepare(Batch(rows, weight)))


@bounded_jit()
def _slopes(
    target: Target, template: PyTree, at: Array, along: Array, x: Array, labels: Array
) -> Array:
    def of_row(x: Array, y: Array) -> Array:
        def loss(theta: Array) -> Array:
            return _loss(target, template, theta, (x[None], y[None]), jnp.ones(1))

        return jax.vmap(lambda theta, step: jax.jvp(loss, (theta,), (step,))[1])(at, along)

    return jax.vmap(lambda y: jax.vmap(of_row)(x, y))(labels)


@bounded_jit()
def _hessian(
    target: Target, template: PyTree, at: Array, basis: Array, rows: PyTree, weight: Array
) -> Array:
    def loss(steps: Array) -> Array:
        return _loss(
            target, template, at + jnp.matmul(steps, basis, precision="highest"), rows, weight
        )

    return jax.hessian(loss)(jnp.zeros(len(basis), at.dtype))
