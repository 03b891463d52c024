"""Prediction-powered inference for the minimiser of a convex loss (Angelopoulos et al., 2023).

The minimiser is the root of a mean of gradients, so the interval for a mean serves.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxpretrain.core.data import as_data
from jaxpretrain.core.devices import widest_floats
from jaxpretrain.core.solution import Status
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import RowSelection, TableLike, Targets
from jaxpretrain.learners.base import Learner
from jaxpretrain.learners.default import default_learner
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.solvers import Optax, solve
from jaxpretrain.solvers.optimizers import first_params
from jaxpretrain.tables.columns.cells import AnyTable, Matrix, Name, take
from jaxpretrain.tables.columns.target_array import infer_task, unmasked
from jaxpretrain.tables.columns.vectors import Embed
from jaxpretrain.tables.encoding import Encoding
from jaxpretrain.tables.labelling.cross_fitting import CrossFit, check_request, cross_fit
from jaxpretrain.tables.labelling.design import Design
from jaxpretrain.tables.labelling.equations import Equations, Vector, Vectors
from jaxpretrain.tables.labelling.identification import (
    Block,
    Free,
    Kept,
    canonical,
    identified,
    separable_blocks,
    takes_part,
    without_flat,
)
from jaxpretrain.tables.labelling.prediction_powered import tune_lambda
from jaxpretrain.tables.labelling.roots import Search, Square, is_smooth
from jaxpretrain.tables.labelling.score_intervals import ScoreTest
from jaxpretrain.tables.partly_labeled import PartlyLabeled
from jaxpretrain.tables.pipeline import Pipeline

MOST_PARAMETERS = 200
# On a loss with kinks L-BFGS never converges, and the search for the root finishes its work.
_PILOT = Optax(max_steps=200)
_NO_BOUNDS = np.tile([[0], [-np.inf], [np.inf]], (2, 1, 1))
_SKIPPED = (
    "{:,} of the rows drawn were skipped. They could hold anything, so the intervals are wider. "
    "Label those rows."
)
_GIVE_BOUNDS = " Or, for the intervals to have ends, give the values that they can take: bounds=."
_UNBOUNDED = (
    "The labels set no bound on {:,} parameter(s), as where a category has few labels or none, a "
    "column separates the classes, or few labels lie beyond a quantile. Label more rows."
)


class ParameterEstimate(NamedTuple):
    """What `estimate_parameter` returns. Each figure is a pytree like the target's parameters.

    Attributes:
        estimate, low, high: with the model's help.
        labels_only: the same three, from the labels alone.
        warnings: why an interval is unbounded, or is not to be trusted.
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
    strata: str | Targets = None,
    skipped: RowSelection = None,
    bounds: tuple[float, float] | None = None,
    proxy: str | Targets = None,
) -> ParameterEstimate:
    """Return theta = argmin `target.loss` over all rows, as if all were labeled, with intervals.

    theta solves mean_labeled[grad l(y) - lambda grad l(f)] + lambda mean_all[grad l(f)] = 0, where
    f are cross-fitted predictions. Each interval holds the values that a score test does not
    reject, so an end is infinite where the labels set no bound.

    Args:
        target: convex, with a loss that is a weighted mean over `data.rows` = (x, y). It may have
            kinks, as a quantile's has. y holds values, or class numbers in the classes' order.
        columns: those that make x, by default all. A category gives one indicator for each value.
            The predictions use every column, and help most when some are not in x.
        task: by default "classification" for a target with `classes`. Otherwise numbers are values,
            unless there are just two, or they count from 0.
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
    if task is None and (hasattr(target, "predict") or getattr(target, "classes", None)):
        task = "classification" if getattr(target, "classes", None) else "regression"
    data = PartlyLabeled.read(X, y, task or _task_of(y), proxy=proxy)
    design = Design.read(data, groups, weight, suggested, strata, skipped, bounds)
    kinds = design.data.kinds_among(column_kinds, data)
    x = _covariates(data.table if columns else design.data.table, columns)
    pipeline = Pipeline(learner or default_learner, kinds, embed, classes=data.classes)
    return solve_equations(
        target, x, cross_fit(pipeline, design, seed, progress), level, beyond_table
    )


def _task_of(y: Targets) -> str:
    """Ratings such as 1 to 5 are values: as classes, the loss would see them as 0 to 4."""
    labels = pd.Series(np.asarray(unmasked(y), object).ravel()).dropna().infer_objects()
    if labels.dtype.kind not in "iuf":
        return "classification"
    distinct = np.unique(labels[labels != -1])
    numbered = len(distinct) <= 2 or np.array_equal(distinct, np.arange(len(distinct)))
    return infer_task(y) if numbered else "regression"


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
    """The estimate from cross-fitted predictions, starting from the labels' own fit."""
    fitted = _with_guesses(fitted)
    design, y = fitted.design, fitted.design.data.y
    with widest_floats():
        rows = x[design.random], y[design.random]
        pilot = solve(
            jax.random.key(0), target, rows, target.default_solver() or _PILOT, weight=design.weight
        )
        if pilot.status == Status.NON_FINITE:
            raise ValueError(
                "The target's loss is not finite. If X has missing cells, fill them in, or name "
                "complete columns in columns=."
            )
        if len(start := _flattened(pilot.params)) > MOST_PARAMETERS:
            raise ValueError(
                f"The target has {len(start):,} parameters; the most is {MOST_PARAMETERS}."
            )
        first = first_params(
            target, jax.random.key(0), target.prepare(as_data(rows, design.weight)), None
        )
        equations = Equations(target, pilot.params, x, fitted, beyond_table)
        found = _estimates(equations, _flattened(first), start, level, np.ones(len(start), bool))
        helped, alone = jax.device_get(_as_parameters(pilot.params, found))
    unbounded = np.isinf(found[0]).any(axis=0).sum() * (not fitted.randomness_rejected)
    warnings, skipped = fitted.warnings, len(design.skipped)
    if skipped and unbounded and not design.data.classes and design.bounds is None:
        warnings.append(_SKIPPED.format(skipped) + _GIVE_BOUNDS)
    else:
        warnings += [_SKIPPED.format(skipped)] * bool(skipped)
        warnings += [_UNBOUNDED.format(unbounded)] * bool(unbounded)
    return ParameterEstimate(*helped, tuple(alone), warnings)  # type: ignore[arg-type, call-arg]


def _flattened(params: PyTree) -> Vector:
    return np.hstack([np.ravel(leaf) for leaf in jax.device_get(jax.tree.leaves(params))])


@bounded_jit()
def _as_parameters(template: PyTree, found: Array) -> list[list[PyTree]]:
    return [list(map(ravel_pytree(template)[1], ends)) for ends in found]


def _with_guesses(fitted: CrossFit) -> CrossFit:
    """The estimate takes a skipped row at its prediction, and a suggested one at the median."""
    design, data = fitted.design, fitted.design.data
    guess = np.full_like(data.y, np.quantile(data.y[data.labeled], 0.5, method="lower"))
    if fitted.held_out.any():
        predicted = fitted.held_out
        guess[design.random] = predicted.argmax(axis=1) if data.classes else predicted[:, 0]
    data = data._replace(y=np.where(data.labeled, data.y, guess))
    return fitted._replace(design=design._replace(data=data))


def _estimates(
    equations: Equations, first: Vector, pilot: Vector, level: float, block: Block
) -> np.ndarray:
    """The estimate and its ends, with predictions and without: (2, 3, p).

    Args:
        first, pilot: where the solver started, and where it ended.
        block: the parameters to estimate.
    """
    fitted, slack = equations.fitted, 0 * pilot
    # The solver works in the columns' own units, where it may run off from its start.
    start = min(pilot, first, key=equations.loss)
    basis, unidentified = identified(equations, start, block)
    if not len(basis):
        return pilot + _NO_BOUNDS
    smooth = is_smooth(equations, start, basis) or is_smooth(equations, first, basis)
    if not smooth:
        if 1 < block.sum() == len(block) and len(blocks := separable_blocks(equations, start)) > 1:
            each = [_estimates(equations, first, pilot, level, own) for own in blocks]
            return np.select(blocks, each)
        if len(basis) > 1 and not fitted.design.data.classes:
            equations, slack = _jittered(equations, start, basis)
        start, basis, unidentified = _identified_at_root(equations, start, basis, block)
    theta, _ = Search(equations, basis, smooth).root(start, 0.0)
    basis, flat = without_flat(equations, first, theta, basis)
    bounded = ~takes_part(np.r_[unidentified, flat], basis)
    bounded &= not (fitted.randomness_rejected or len(fitted.design.undrawn))
    if not len(basis):
        return theta + _NO_BOUNDS
    search, test = Search(equations, basis, smooth), ScoreTest(equations, basis, smooth, level)
    bounded &= not test.needs_bounds

    def with_ends(theta: Vector, curvature: Square, lambda_: float) -> np.ndarray:
        below, above = test.reach(theta, curvature, lambda_, bounded) + slack
        return np.array([theta, theta - below, theta + above])

    curvature = search.curvature(theta, 0.0)
    alone = with_ends(theta, curvature, 0.0)
    # The lambda of least expected loss, which no change of units alters.
    values, axes = np.linalg.eigh(curvature)
    whitening = axes[:, values > 0] / np.sqrt(values[values > 0])
    lambda_ = tune_lambda([equations.sample(theta, basis, True)], whitening)
    # With few labels the corrected equations may have no root. The labels' own then stands.
    theta, found = search.root(theta, lambda_) if lambda_ else (theta, False)
    helped = with_ends(theta, search.curvature(theta, lambda_), lambda_) if found else alone
    return np.array([helped, alone])


def _identified_at_root(
    equations: Equations, theta: Vector, basis: Vectors, block: Block
) -> tuple[Vector, Kept, Free]:
    """For a loss with kinks: the labels' root, and the informed and unidentified directions there.

    Kinks that coincide at the start, as with a shared slope, hide directions until they part.
    """
    searched = 0
    while len(basis) > searched:
        theta, searched = Search(equations, basis, False).root(theta, 0.0)[0], len(basis)
        basis, unidentified = identified(equations, theta, block)
    return theta, canonical(equations, theta, basis), unidentified


def _jittered(equations: Equations, theta: Vector, basis: Vectors) -> tuple[Equations, Vector]:
    """Tied labels spread over the gaps between them, and how far that can move each parameter.

    With many rows on one kink, the parameters have no linear path to follow each other on. The
    jitter is that of Machado and Santos Silva (2005).
    """
    design = equations.design
    values, places = np.unique(equations.y_random, return_inverse=True)
    if not 1 < len(values) < 0.8 * len(places):
        return equations, 0 * theta
    gap = np.median(np.diff(values)[np.minimum(places, len(values) - 2)])
    y = design.data.y + gap * np.random.default_rng(0).uniform(-0.5, 0.5, len(design.data.y))
    fitted = equations.fitted._replace(design=design._replace(data=design.data._replace(y=y)))
    extremes = np.array([[-1e100], [1e100]])
    x = np.subtract(*equations.scores(theta, basis, equations.x_random, extremes))
    slack = gap / 2 * np.abs(basis.T @ np.linalg.pinv(x)).sum(axis=1)
    return dataclasses.replace(equations, fitted=fitted), slack
