"""Choosing a rank or a number of components."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.checks import check_choice, check_count
from jaxpretrain.core.data import Batch, as_data
from jaxpretrain.core.protocols import LossOptions
from jaxpretrain.core.solution import FitError, Solution, Status
from jaxpretrain.core.struct import Array
from jaxpretrain.core.types import Unlabeled, Weights
from jaxpretrain.models import Model
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.solvers import solve

CRITERIA = ("bic", "heldout")


class Selection(NamedTuple):
    """The chosen model, its fit on all the rows, and the whole curve.

    Attributes:
        scores: each candidate's BIC or held-out loss; less is better.
        eligible: False where a fit was not finite or owed its likelihood to a spike on a few rows.
    """

    model: Model
    solution: Solution
    scores: np.ndarray
    eligible: np.ndarray


def select(
    key: Array,
    models: Sequence[Model],
    data: Unlabeled,
    criterion: str = "bic",
    *,
    weight: Weights | None = None,
    folds: int = 5,
    progress: bool = True,
) -> Selection:
    """Fit each of `models`, and return the best as a `Selection`. Not for use under jit.

    Args:
        criterion: "bic", -2 log-likelihood + parameters x log(rows); or "heldout", the mean
            negative log-likelihood of rows that were left out of the fit, over `folds` folds.

    >>> x, _ = jp.Factor(1).sample(key, jp.FactorParams(jnp.full((5, 1), 2.0)), 200)
    >>> jp.select(key, [jp.Factor(1), jp.Factor(2)], x, progress=False).model.rank
    1
    """
    check_choice("criterion", criterion, CRITERIA)
    check_count("The number of models", len(models))
    check_count("folds", folds, least=2)
    if lacking := [type(model).__name__ for model in models if not LossOptions(model).has_loss]:
        raise TypeError(
            f"select compares likelihoods, and {lacking[0]} is a featurizer, which has none. "
            "Compare featurizers by their predictions, with jp.compare."
        )
    data = as_data(data, weight)
    if isinstance(data, Batch) and all(model.accepts_nan for model in models):
        # A row with no cell is no observation.
        data = Batch(
            data.rows, data.weight * ~np.isnan(data.rows).reshape(data.size, -1).all(axis=1)
        )
    count, solutions, scores, eligible = float(data.count), [], [], []
    with progress_bar("Candidates", len(models), progress) as advance:
        for model in models:
            solution = solve(key, model, data)
            if criterion == "bic":
                score = 2 * count * solution.loss
                score += model.parameter_count(solution.params) * math.log(count)
            else:
                score = _held_out_loss(key, model, data, _folds(data, folds))
            sound = solution.status != Status.NON_FINITE and jnp.isfinite(score)
            solutions.append(solution)
            scores.append(float(score))
            eligible.append(bool(sound) and not model.spurious(solution, count))
            advance(1)
    if not np.isfinite(scores).any():
        raise FitError("No candidate has a finite score. Look for NaN or infinity in the data.")
    best = np.lexsort((np.nan_to_num(scores, nan=np.inf), np.logical_not(eligible)))[0]
    return Selection(models[best], solutions[best], np.array(scores), np.array(eligible))


def _folds(data: Batch, folds: int) -> np.ndarray:
    """Which rows each fold holds out: (folds, rows). Rows without weight are in none."""
    used = np.flatnonzero(np.asarray(Batch(data.rows, data.weight).weight) > 0)
    if len(used) < folds:
        raise ValueError(f"folds={folds} is more than the {len(used)} rows.")
    fold = np.full(data.size, -1)
    fold[used] = np.random.default_rng(0).permutation(len(used)) % folds
    return fold == np.arange(folds)[:, None]


@bounded_jit()
def _held_out_loss(key: Array, model: Model, data: Batch, held: Array) -> Array:
    data = model.prepare(data)

    def one_fold(held: Array) -> Array:
        params = solve(key, model, Batch(data.rows, data.weight * ~held)).params
        return -jnp.sum(jnp.where(held, data.weight * model.log_probs(params, data.rows), 0))

    return jnp.sum(jax.lax.map(one_fold, held)) / data.count
