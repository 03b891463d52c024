"""Prediction-powered inference for the minimiser of a convex loss (Angelopoulos et al., 2023).

The minimiser is the root of a mean of gradients, so the interval for a mean serves, and the
Hessian carries it over to the parameters.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float
from scipy import stats

from jaxpretrain.columns.cells import AnyTable, Matrix, Name, take
from jaxpretrain.columns.vectors import Embed
from jaxpretrain.core.data import Batch
from jaxpretrain.core.solution import Status
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import RowSelection, TableLike, Targets
from jaxpretrain.experiments.labelling.cross_fitting import (
    CrossFit,
    Design,
    check_request,
    cross_fit,
)
from jaxpretrain.experiments.labelling.prediction_powered import Sample, tune_lambda
from jaxpretrain.learners.base import Learner
from jaxpretrain.learners.default import default_learner
from jaxpretrain.runtime.devices import widest_floats
from jaxpretrain.solvers import Optax, solve
from jaxpretrain.tables import Pipeline
from jaxpretrain.tables.encoding import Encoding
from jaxpretrain.tables.labels import PartlyLabeled

Vector = Float[np.ndarray, " p"]
Square = Float[np.ndarray, "p p"]

MOST_PARAMETERS = 200
_NEWTON_STEPS, _BISECTIONS = 5, 16
# A loss with kinks has its slope measured over this many standard errors of the mean gradient.
_SECANT_ERRORS = 2.5


class ParameterEstimate(NamedTuple):
    """What `estimate_parameter` returns. Each figure is a pytree like the target's parameters.

    Attributes:
        estimate, low, high: with the model's help.
        labels_only: the same three, from the labels alone.
        warnings: reasons to distrust the interval.
    """

    estimate: PyTree
    low: PyTree
    high: PyTree
    labels_only: tuple[PyTree, PyTree, PyTree]
    warnings: list[str]


def estimate_parameter(
    target: Target,
    X: TableLike,
    y: Targets,
    level: float = 0.95,
    seed: int = 0,
    *,
    columns: Sequence[Name] | None = None,
    task: str | None = None,
    beyond_table: bool = False,
    groups: str | Targets = None,
    weight: str | Targets = None,
    suggested: RowSelection = None,
    column_kinds: Mapping[Name, str] | None = None,
    learner: Learner | None = None,
    embed: Embed = None,
    progress: bool = True,
) -> ParameterEstimate:
    """Return theta = argmin `target.loss` over all rows, as if all were labeled, with intervals.

    theta solves mean_labeled[grad l(y) - lambda grad l(f)] + lambda mean_all[grad l(f)] = 0, where
    f are cross-fitted predictions. Its covariance is the sandwich H^-1 V H^-1.

    Args:
        target: convex, with a loss that is a weighted mean over `data.rows` = (x, y). It may have
            kinks, as a quantile's has. y holds values, or class numbers in the classes' order.
        columns: those that make x, by default all. A category gives one indicator for each value.
            The predictions use every column, and help most when some are not in x.
        task: by default "classification" for a target with `classes`, and else inferred.
        X, y, and the rest: as for `estimate_mean`.

    >>> x = np.random.default_rng(0).normal(size=(300, 2))
    >>> y, ridge = np.where(np.arange(300) < 60, x @ [2, 1], np.nan), jp.TunedRidge()
    >>> settings = {"columns": [0], "learner": jp.TwoPhase(jp.Raw(), ridge), "progress": False}
    >>> jp.estimate_parameter(jp.Linear(), x, y, **settings).estimate.coef.round()
    array([2.])
    """
    check_request(level, seed)
    if not isinstance(target, Target):
        raise TypeError(f"target must be a jp.Target, such as jp.Linear(), not {target!r}.")
    if task is None and hasattr(target, "predict"):
        task = "classification" if getattr(target, "classes", None) else "regression"
    data = PartlyLabeled.read(X, y, task)
    design = Design.read(data, groups, weight, suggested)
    kinds = design.data.kinds_among(column_kinds, data)
    x = _covariates(data.table if columns else design.data.table, columns)
    pipeline = Pipeline(learner or default_learner, kinds, embed, classes=data.classes)
    return solve_equations(
        target, x, cross_fit(pipeline, design, seed, progress), level, beyond_table
    )


def _covariates(table: AnyTable, columns: Sequence[Name] | None) -> Matrix:
    if columns is not None:
        names = list(getattr(table, "columns", range(table.shape[1])))
        if unknown := [name for name in columns if name not in names]:
            raise ValueError(f"columns names {unknown[0]!r}, which is no column of X.")
        places = [names.index(name) for name in columns]
        table = getattr(table, "iloc", table)[:, places]
    rows = np.arange(table.shape[0])
    return Encoding.fit(table, rows, None, plain=True)(take(table, rows))


def solve_equations(
    target: Target, x: Matrix, fitted: CrossFit, level: float, beyond_table: bool = False
) -> ParameterEstimate:
    """The estimate from cross-fitted predictions, by Newton's method from the labels' own fit."""
    design, y = fitted.design, fitted.design.data.y
    with widest_floats():
        rows = x[design.random], y[design.random]
        own = type(target).default_solver is not Target.default_solver
        pilot = solve(
            jax.random.key(0), target, rows, None if own else Optax(), weight=design.weight
        )
        if pilot.status == Status.NON_FINITE:
            raise ValueError(
                "The target's loss is not finite. If X has missing cells, fill them in, or name "
                "complete columns in columns=."
            )
        start, unravel = ravel_pytree(pilot.params)
        if len(start) > MOST_PARAMETERS:
            raise ValueError(
                f"The target has {len(start):,} parameters; the most is {MOST_PARAMETERS}."
            )
        equations = _Equations(target, pilot.params, x, fitted, beyond_table)
        helped, alone = (
            [
                jax.device_get(unravel(jnp.asarray(end)))
                for end in equations.solve(np.asarray(start), level, use)
            ]
            for use in (True, False)
        )
    return ParameterEstimate(*helped, tuple(alone), fitted.warnings)  # type: ignore[arg-type, call-arg]


class _Equations(NamedTuple):
    """The estimating equations: the mean over the table of each row's gradient is zero."""

    target: Target
    template: PyTree
    x: Matrix
    fitted: CrossFit
    beyond_table: bool

    def solve(
        self, theta: Vector, level: float, predictions: bool
    ) -> tuple[Vector, Vector, Vector]:
        sample = self.sample(theta)
        inverse = np.linalg.pinv(self.jacobian(theta, 0.0, sample), rcond=1e-9)
        lambda_ = tune_lambda([sample], inverse.T) if predictions else 0.0
        # With kinks, Newton's steps need not settle, so the best of them is kept.
        tried = list[tuple[float, int, Vector]]()
        for _ in range(_NEWTON_STEPS):
            step = inverse @ self.gradient(theta, lambda_)
            tried.append((np.sum(step**2), len(tried), theta))
            theta = theta - step
        theta = min(tried)[2]
        sample = self.sample(theta)
        inverse = np.linalg.pinv(self.jacobian(theta, lambda_, sample), rcond=1e-9)
        freedom = max(sample.degrees_of_freedom + 1 - np.linalg.matrix_rank(inverse), 1)
        variance = np.sum((sample.influence(lambda_) @ inverse.T) ** 2, axis=0)
        variance *= sample.degrees_of_freedom / freedom * self.part_sampled**2
        half = stats.t.ppf((1 + level) / 2, freedom) * np.sqrt(variance)
        return theta, theta - half, theta + half

    @property
    def part_sampled(self) -> float:
        """The share of the rows that the random labels stand for. The suggested are known."""
        return 1 - len(self.fitted.design.suggested) / len(self.x)

    def gradients(self, theta: Vector, rows: np.ndarray, y: np.ndarray) -> Float[np.ndarray, "n p"]:
        if not len(rows):
            return np.zeros((0, len(theta)))
        return np.asarray(_row_gradients(self.target, self.template, theta, self.x[rows], y))

    def expected(self, theta: Vector, rows: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """The gradients at predicted values, or their mean under predicted probabilities."""
        if not self.fitted.design.data.classes:
            return self.gradients(theta, rows, predicted[:, 0])
        return np.sum(
            [
                probability[:, None] * self.gradients(theta, rows, np.full(len(rows), label))
                for label, probability in enumerate(predicted.T)
            ],
            axis=0,
        )

    def sample(self, theta: Vector) -> Sample:
        design, fitted = self.fitted.design, self.fitted
        as_gradients = fitted._replace(
            held_out=self.expected(theta, design.random, fitted.held_out),
            unlabeled=np.array(
                [self.expected(theta, design.unlabeled, f) for f in fitted.unlabeled]
            ),
        )
        rows = np.inf if self.beyond_table else len(self.x) - len(design.suggested)
        labels = self.gradients(theta, design.random, design.data.y[design.random])
        return as_gradients.sample(labels, np.ones(len(self.x), bool), rows)

    def gradient(self, theta: Vector, lambda_: float) -> Vector:
        design = self.fitted.design
        known = self.gradients(theta, design.suggested, design.data.y[design.suggested])
        if lambda_:
            sampled = self.sample(theta).estimate(lambda_)
        else:
            labels = self.gradients(theta, design.random, design.data.y[design.random])
            sampled = np.average(labels, axis=0, weights=design.weight)
        return self.part_sampled * sampled + known.sum(axis=0) / len(self.x)

    def jacobian(self, theta: Vector, lambda_: float, sample: Sample) -> Square:
        """The Hessian of the loss, or secants of `gradient` where kinks hide its curvature."""
        design = self.fitted.design
        rows = self.x[design.random], design.data.y[design.random]
        hessian = np.asarray(_hessian(self.target, self.template, theta, rows, design.weight))
        spread = np.sqrt(sample.shares**2 @ (sample.y - sample.shares @ sample.y) ** 2)
        # A smooth loss foresees how its gradient changes over a step of one standard error.
        centre = self.gradient(theta, 0.0)
        ahead = theta + np.linalg.pinv(hessian, rcond=1e-9) @ spread
        change, foreseen = self.gradient(ahead, 0.0) - centre, hessian @ (ahead - theta)
        if foreseen.any() and np.linalg.norm(change - foreseen) < np.linalg.norm(foreseen):
            if lambda_:
                # Over more rows the curvature is known better. That of a GLM ignores the labels.
                predicted = self.fitted.unlabeled.mean(axis=0)
                guess = predicted.argmax(axis=1) if design.data.classes else predicted[:, 0]
                rows, weight = (self.x[design.unlabeled], guess), np.ones(len(guess))
                others = np.asarray(_hessian(self.target, self.template, theta, rows, weight))
                return (1 - lambda_) * hessian + lambda_ * others
            return hessian
        return _secants(lambda at: self.gradient(at, 0.0), theta, _SECANT_ERRORS * spread)


def _secants(gradient: Callable[[Vector], Vector], theta: Vector, changes: Vector) -> Square:
    """Central differences, each over the steps that change its own gradient by `changes`.

    For a quantile this is the density estimate of Siddiqui (1960).
    """
    centre, columns = gradient(theta), []
    for index, unit in enumerate(np.eye(len(theta))):
        ends = []
        for direction in (unit, -unit):

            def moved(size: float, direction: Vector = direction, at: int = index) -> float:
                return abs(gradient(theta + size * direction)[at] - centre[at])

            low, high = 1e-12 * (1 + abs(theta[index])), 1e12 * (1 + abs(theta[index]))
            wanted = min(changes[index], 0.9 * moved(high))
            for _ in range(_BISECTIONS):
                middle = np.sqrt(low * high)
                low, high = (middle, high) if moved(middle) < wanted else (low, middle)
            # The gradient jumps between the two, so their mean is the fair value there.
            jump = gradient(theta + low * direction) + gradient(theta + high * direction)
            ends.append((high, jump / 2))
        (up, above), (down, below) = ends
        columns.append((above - below) / (up + down))
    return (np.array(columns) + np.array(columns).T) / 2


def _loss(target: Target, template: PyTree, theta: Array, rows: PyTree, weight: Array) -> Array:
    return target.loss(ravel_pytree(template)[1](theta), target.prepare(Batch(rows, weight)))


@jax.jit
def _row_gradients(target: Target, template: PyTree, theta: Array, x: Array, y: Array) -> Array:
    def of_row(x: Array, y: Array) -> Array:
        return jax.grad(_loss, 2)(target, template, theta, (x[None], y[None]), jnp.ones(1))

    return jax.vmap(of_row)(x, y)


_hessian = jax.jit(jax.hessian(_loss, 2))
