"""Prediction-powered inference for a mean: PPI++ (Angelopoulos, Duchi and Zrnic, 2023).

With g a labeled row's prediction less the mean prediction over the table, the estimate is the
weighted mean of y - lambda g. It is unbiased whatever the model, and lambda is tuned for the least
variance. The variance is the cluster-robust sandwich, with the CR2 correction for few clusters
(Bell and McCaffrey, 2002) and the finite-population correction.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxpretrain.tables.labelling.design import Draw

Each = Float[np.ndarray, " outputs"]
# Downwards and upwards.
Both = Float[np.ndarray, "2 outputs"]
# The same, where one pair may serve all outputs.
Jumps = Float[np.ndarray, "2 #outputs"]

# A stratum with fewer labels is too small to have a mean of its own taken out of the variance.
_LEAST_IN_STRATUM = 10


class Sample(NamedTuple):
    """Labeled rows that were drawn at random, and the unlabeled rows that they stand for.

    Attributes:
        y: the labeled rows' values, or class indicators.
        predicted: their held-out predictions, less the mean prediction on the unlabeled rows.
        unlabeled: the same for those unlabeled rows that were predicted.
    """

    draw: Draw
    y: Float[np.ndarray, "n outputs"]
    predicted: Float[np.ndarray, "n outputs"]
    unlabeled: Float[np.ndarray, "m outputs"]

    def estimate(self, lambda_: float) -> Each:
        centred = self.predicted - self.predicted.sum(axis=0) / self.draw.population
        return self.draw.shares @ (self.y - lambda_ * centred)

    def influence(self, lambda_: float, labels: float = 1) -> Float[np.ndarray, "clusters outputs"]:
        """Each cluster's part in the error of `estimate`. Their squares sum to its variance."""
        draw, residuals = self.draw, labels * self.y - lambda_ * self.predicted
        shares, rows, (clusters, unlabeled_clusters, count) = (
            draw.shares,
            draw.population,
            draw.clusters,
        )
        residuals, leverage = residuals - shares @ residuals, draw.leverage[clusters]
        for stratum in np.flatnonzero(np.bincount(draw.strata) >= _LEAST_IN_STRATUM):
            own = draw.strata == stratum
            residuals[own] -= shares[own] @ residuals[own] / shares[own].sum()
            leverage[own] /= shares[own].sum()
        not_drawn = np.maximum(1 - 1 / (shares * rows), 0)
        scale = shares * np.sqrt(not_drawn / (1 - leverage + 1e-12))
        total = np.zeros((count, self.y.shape[1]))
        np.add.at(total, clusters, scale[:, None] * residuals)
        n, m = len(self.y), len(self.unlabeled)
        if lambda_ and m and m < rows - n:
            # The mean prediction is itself from a sample.
            spread = (1 - n / rows) * np.sqrt(1 - m / (rows - n)) / m
            np.add.at(total, unlabeled_clusters, lambda_ * spread * self.unlabeled)
        return total


def tune_lambda(samples: list[Sample], scale: np.ndarray | None = None) -> float:
    """The lambda from 0 to 1 with the least summed variance, of the outputs times `scale`.

    All classes share it, and so their estimated shares sum to 1.
    """
    labels = np.concatenate([sample.influence(0) for sample in samples])
    predictions = np.concatenate([sample.influence(-1, labels=0) for sample in samples])
    if scale is not None:
        labels, predictions = labels @ scale, predictions @ scale
    if not (spread := np.sum(predictions**2)):
        return 0.0
    lambda_ = float(np.clip(np.sum(labels * predictions) / spread, 0, 1))
    # Tuning costs a degree of freedom, which the predictions must earn back.
    freedom = sum(sample.draw.degrees_of_freedom for sample in samples)
    remaining = np.sum((labels - lambda_ * predictions) ** 2)
    return lambda_ if remaining * freedom < np.sum(labels**2) * (freedom - 1) else 0.0


def is_mostly_tied(y: Float[np.ndarray, " n"]) -> bool:
    """Whether one value makes up half of the labels, so that their spread says little."""
    return bool(2 * np.unique(y, return_counts=True)[1].max() >= len(y))


def margins(sample: Sample, lambda_: float, level: float, jumps: Jumps | None) -> Both:
    """How far the interval reaches below and above the estimate: the larger of two distances.

    The first is a score interval's. A mean d away would have the variance v + k d, where k is the
    residuals' third moment over their second, so d solves d^2 = t^2 v + z^2 k d. That is Student's
    interval if the residuals are symmetric, and Wilson's for a share. Where the variance would
    fall only half of k counts, which gives nearly Clopper and Pearson's end.

    The second allows for rows of a kind that the sample has missed, which no variance can show.

    Args:
        jumps: how much lower and higher such a row's value may be. By default it lies as far from
            the mean as the farthest label does.
    """
    draw = sample.draw
    exact, clusters = len(sample.y) == draw.population, draw.degrees_of_freedom + 1
    if exact or clusters < 1 + 1e-9:
        return np.full((2, sample.y.shape[1]), 0.0 if exact else np.inf)
    influence = sample.influence(lambda_)
    freedom = max(clusters - 1 - (lambda_ > 0), min(clusters - 1, 1))
    squares = np.einsum("ck,ck->k", influence, influence)
    cubes = np.einsum("ck,ck,ck->k", influence, influence, influence)
    skew = np.outer([-1, 1], cubes / np.where(squares, squares, 1))
    shift = special.ndtri((1 + level) / 2) ** 2 * np.where(skew > 0, skew, skew / 2) / 2
    student = special.stdtrit(freedom, (1 + level) / 2)
    seen = shift + np.sqrt(student**2 * squares * (clusters - 1) / freedom + shift**2)
    shares = draw.shares
    if jumps is None:
        gaps = sample.y - shares @ sample.y
        jumps = np.array([-gaps.min(axis=0), gaps.max(axis=0)])
        # No label has tested the predictions that lie beyond those of the labeled rows.
        ends = sample.predicted.min(axis=0), sample.predicted.max(axis=0)
        beyond = np.abs(sample.unlabeled - sample.unlabeled.clip(*ends)).sum(axis=0)
        seen += lambda_ * beyond / max(len(sample.unlabeled), 1)
        return np.maximum(seen, draw.unseen_share(level, shares @ shares) * jumps)
    # Rare cases may all lie among the heavy rows. And until one error has been seen, nothing shows
    # that errors do not come in whole clusters.
    singly, together = (
        draw.unseen_share(level, np.sum(parts**3) / np.sum(parts**2))
        for parts in (shares, draw.leverage)
    )
    none_seen = 2 * np.ptp(sample.y - lambda_ * sample.predicted, axis=0) < jumps.max(axis=0)
    return np.maximum(seen, np.where(none_seen, together, singly) * jumps)
