"""From held-out values to scores, and their bootstrap replicates."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpretrain.inference.curves import REPLICATES, resampled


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
        rows = resampled(rng, place.max() + 1)[:, place].astype(np.float32)
        budgets, draws = values.shape[:2]
        shares = resampled(rng, draws, (budgets,)) / draws
        totals += np.einsum("rbdl,rbd->rbl", np.tensordot(rows, values, (1, 3)), shares)
        guesses, sizes = guesses + rows @ guess, sizes + rows.sum(axis=1)
    if np.isscalar(sizes):
        undefined = np.full((REPLICATES + 1, *values.shape[:3:2]), np.nan)
        return undefined, undefined[:, 0, 0]
    return totals / np.reshape(sizes, (-1, 1, 1)), np.divide(guesses, sizes)
