"""From held-out losses to scores, intervals and labels saved."""

from typing import Any

import numpy as np

REPLICATES = 500
# A difference below half a point of accuracy, or of R^2, is not worth a verdict.
NEGLIGIBLE = 0.005


def bootstrap(
    rng: np.random.Generator, losses: list[np.ndarray], labels: list[np.ndarray], classify: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Scores (replicates, budgets, learners), and those (replicates,) of the best constant guess.

    Replicate 0 is the data itself. The others resample both the test rows and the draws of labels,
    alike for every learner and budget, so that differences keep their pairing. Each of `losses` is
    one fold's (budgets, draws, learners, test rows).
    """
    errors, weights = [], []
    for fold in losses:
        draws, rows = fold.shape[1], fold.shape[3]
        counts = rng.multinomial(rows, np.full(rows, 1 / rows), REPLICATES + 1).astype(np.float32)
        picks = rng.integers(draws, size=(REPLICATES + 1, draws))
        counts[0], picks[0] = 1, np.arange(draws)
        totals = np.take_along_axis(np.tensordot(counts, fold, (1, 3)), picks[:, None, :, None], 2)
        # One wild fit can ruin a mean of squared errors, so regression takes the median draw.
        errors.append(np.mean(totals, 2) if classify else np.median(totals, 2))
        weights.append(counts)
    y, counts = np.concatenate(labels), np.hstack(weights).astype(float)
    error = np.sum(errors, 0, float) / len(y)
    if classify:
        return 1 - error, np.max(counts @ (y[:, None] == np.unique(y)), axis=1) / len(y)
    variance = np.maximum(counts @ y**2 / len(y) - (counts @ y / len(y)) ** 2, 1e-6 * y.var())
    return 1 - error / variance[:, None, None], np.zeros(len(counts))


def interval(replicates: np.ndarray) -> tuple[Any, Any, Any]:
    """The estimate, and the ends of its 95% interval."""
    low, high = np.quantile(replicates[1:], [0.025, 0.975], axis=0, method="nearest")
    return replicates[0], np.minimum(low, replicates[0]), np.maximum(high, replicates[0])


def verdict(gain: float, low: float, high: float) -> str:
    if low > 0 and gain >= NEGLIGIBLE:
        return "helps"
    return "hurts" if high < 0 and gain <= -NEGLIGIBLE else "no clear difference"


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
