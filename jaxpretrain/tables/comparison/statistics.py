"""From held-out values to scores, intervals and labels saved."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

REPLICATES = 500


class Scored(NamedTuple):
    """One fold's values of one metric on each test row."""

    values: Float[np.ndarray, "budgets draws learners rows"]
    guess: Float[np.ndarray, " rows"]
    units: Int[np.ndarray, " rows"]  # rows with one number are resampled together


def bootstrap(
    seed: int, folds: list[Scored]
) -> tuple[Float[np.ndarray, "replicates budgets learners"], Float[np.ndarray, " replicates"]]:
    """The learners' scores, and those of the best constant guess.

    Replicate 0 is the data itself. The others resample both the test rows and the draws of labels,
    alike for every learner, so that differences keep their pairing. A fold on which the metric is
    undefined, such as the AUC of one class, is left out.
    """
    rng, totals, guesses, sizes = np.random.default_rng(seed), 0.0, 0.0, 0.0
    for values, guess, units in folds:
        if np.isnan(guess).any():
            continue
        _, place = np.unique(units, return_inverse=True)
        rows = _resampled(rng, place.max() + 1, ())[:, place].astype(np.float32)
        budgets, draws = values.shape[:2]
        shares = _resampled(rng, draws, (budgets,)) / draws
        totals += np.einsum("rbdl,rbd->rbl", np.tensordot(rows, values, (1, 3)), shares)
        guesses, sizes = guesses + rows @ guess, sizes + rows.sum(axis=1)
    if np.isscalar(sizes):
        undefined = np.full((REPLICATES + 1, *values.shape[:3:2]), np.nan)
        return undefined, undefined[:, 0, 0]
    return totals / np.reshape(sizes, (-1, 1, 1)), np.divide(guesses, sizes)


def _resampled(rng: np.random.Generator, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Weights (replicates, *shape, count). Drawing one fewer makes a mean's variance unbiased."""
    drawn = max(count - 1, 1)
    weights = rng.multinomial(drawn, np.full(count, 1 / count), (REPLICATES + 1, *shape))
    return np.concatenate([np.ones_like(weights[:1]), weights[1:] * count / drawn])


def interval(replicates: np.ndarray) -> tuple[Any, Any, Any]:
    """The estimate, and the ends of its 95% interval."""
    low, high = np.quantile(replicates[1:], [0.025, 0.975], axis=0, method="nearest")
    return replicates[0], np.minimum(low, replicates[0]), np.maximum(high, replicates[0])


def labels_to_match(budgets: np.ndarray, curve: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Where `curve` first reaches each score, on a log scale; 0 or inf if outside the budgets."""
    after = np.searchsorted(np.maximum.accumulate(curve), scores)
    right = np.clip(after, 0, len(budgets) - 1)
    left = np.maximum(right - 1, 0)
    rise = curve[right] - curve[left]
    share = np.clip(
        np.divide(scores - curve[left], rise, np.zeros(len(scores)), where=rise > 0), 0, 1
    )
    inside = budgets[left] * (budgets[right] / budgets[left]) ** share
    return np.select([after == len(budgets), scores < curve[0]], [np.inf, 0], inside)
