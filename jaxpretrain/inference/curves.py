"""Bootstrap intervals for learning curves, and the labels that one learner saves over another.

In an array of replicates, the first is the data itself.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

REPLICATES = 500

Curves = Float[np.ndarray, "replicates budgets"]


def resampled(rng: np.random.Generator, count: int, shape: tuple[int, ...] = ()) -> np.ndarray:
    """Weights (replicates, *shape, count). Drawing one fewer makes a mean's variance unbiased."""
    drawn = max(count - 1, 1)
    weights = rng.multinomial(drawn, np.full(count, 1 / count), (REPLICATES + 1, *shape))
    return np.concatenate([np.ones_like(weights[:1]), weights[1:] * count / drawn])


def mean_replicates(
    values: Float[np.ndarray, "seeds cells"],
) -> Float[np.ndarray, "replicates cells"]:
    """Bootstrap means over seeds, widened as by Student's t, since seeds are often few."""
    from scipy import special

    seeds, means = len(values), values.mean(axis=0)
    weights = resampled(np.random.default_rng(0), seeds) / seeds
    return means + (weights @ values - means) * special.stdtrit(seeds - 1, 0.975) / special.ndtri(
        0.975
    )


def interval(replicates: np.ndarray) -> tuple[Any, Any, Any]:
    """The estimate, and the ends of its 95% interval."""
    low, high = np.quantile(replicates[1:], [0.025, 0.975], axis=0, method="nearest")
    return replicates[0], np.minimum(low, replicates[0]), np.maximum(high, replicates[0])


def labels_needed(budgets: np.ndarray, baseline: Curves, scores: Curves) -> tuple[Any, Any, Any]:
    """The `interval` of the labels that the baseline needs to reach each score. More is better."""
    pairs = zip(baseline, scores, strict=True)
    return interval(np.array([labels_to_match(budgets, *pair) for pair in pairs]))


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
