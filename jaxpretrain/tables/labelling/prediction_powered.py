"""Prediction-powered inference for a mean: PPI++ (Angelopoulos, Duchi and Zrnic, 2023).

With g a labeled row's prediction less the mean prediction over the table, the estimate is the
weighted mean of y - lambda g. It is unbiased whatever the model, and lambda is tuned for the least
variance. The variance is the cluster-robust sandwich, with the CR2 correction for few clusters
(Bell and McCaffrey, 2002) and the finite-population correction.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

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
        weight: in proportion to 1 over each row's chance of being drawn.
        clusters: a number below `cluster_count` for each row, shared by rows drawn together.
        strata: a number for each row. Each stratum's total weight is known, and is no estimate.
        unlabeled, unlabeled_clusters: the same for those unlabeled rows that were predicted.
        rows: how many rows the sample was drawn from; infinity for a population.
        heavier: how many rows weigh more than any that was drawn.
    """

    y: Float[np.ndarray, "n outputs"]
    predicted: Float[np.ndarray, "n outputs"]
    weight: Float[np.ndarray, " n"]
    clusters: Int[np.ndarray, " n"]
    strata: Int[np.ndarray, " n"]
    unlabeled: Float[np.ndarray, "m outputs"]
    unlabeled_clusters: Int[np.ndarray, " m"]
    cluster_count: int
    rows: float
    heavier: int

    @property
    def shares(self) -> Float[np.ndarray, " n"]:
        return self.weight / self.weight.sum()

    @property
    def leverage(self) -> Float[np.ndarray, " clusters"]:
        return np.bincount(self.clusters, self.shares, self.cluster_count)

    @property
    def degrees_of_freedom(self) -> float:
        """Kish's effective number of clusters less one, or Satterthwaite's for the strata."""
        kish = 1 / np.sum(self.leverage**2) - 1
        if not self.strata.any():
            return kish
        parts, counts = np.bincount(self.strata, self.shares**2), np.bincount(self.strata)
        return min(kish, parts.sum() ** 2 / np.sum(parts**2 / np.maximum(counts - 1, 1)))

    def estimate(self, lambda_: float) -> Each:
        centred = self.predicted - self.predicted.sum(axis=0) / self.rows
        return self.shares @ (self.y - lambda_ * centred)

    def influence(self, lambda_: float, labels: float = 1) -> Float[np.ndarray, "clusters outputs"]:
        """Each cluster's part in the error of `estimate`. Their squares sum to its variance."""
        residuals, shares = labels * self.y - lambda_ * self.predicted, self.shares
        residuals, leverage = residuals - shares @ residuals, self.leverage[self.clusters]
        for stratum in np.flatnonzero(np.bincount(self.strata) >= _LEAST_IN_STRATUM):
            own = self.strata == stratum
            residuals[own] -= shares[own] @ residuals[own] / shares[own].sum()
            leverage[own] /= shares[own].sum()
        not_drawn = np.maximum(1 - 1 / (shares * self.rows), 0)
        scale = shares * np.sqrt(not_drawn / (1 - leverage + 1e-12))
        total = np.zeros((self.cluster_count, self.y.shape[1]))
        np.add.at(total, self.clusters, scale[:, None] * residuals)
        n, m = len(self.y), len(self.unlabeled)
        if lambda_ and m and m < self.rows - n:
            # The mean prediction is itself from a sample.
            spread = (1 - n / self.rows) * np.sqrt(1 - m / (self.rows - n)) / m
            np.add.at(total, self.unlabeled_clusters, lambda_ * spread * self.unlabeled)
        return total

    def unseen_share(self, level: float, each: float) -> float:
        """The largest share of the rows that a sample like this may well miss altogether.

        That is the mid-p bound after no event, or the rule of three: 3 / n at 95%, for equal
        weights. The rows that weigh more than any that was drawn are known to have been missed.

        Args:
            each: the share of the rows that one draw stands for.
        """
        events = -np.log(1 - level)
        drawn = min(1 / (each * self.rows), 1 - 1e-12)
        missed = -np.expm1(-events * each) * (drawn / -np.log1p(-drawn) if drawn else 1)
        rows = self.rows if np.isfinite(self.rows) else len(self.y) + len(self.unlabeled)
        return min(max(missed, self.heavier / rows), 1 - len(self.y) / self.rows)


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
    freedom = sum(sample.degrees_of_freedom for sample in samples)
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
    n, clusters = len(sample.y), sample.degrees_of_freedom + 1
    if n == sample.rows or clusters < 1 + 1e-9:
        return np.full((2, sample.y.shape[1]), 0.0 if n == sample.rows else np.inf)
    influence = sample.influence(lambda_)
    freedom = max(clusters - 1 - (lambda_ > 0), min(clusters - 1, 1))
    squares = np.sum(influence**2, axis=0)
    skew = np.outer([-1, 1], np.sum(influence**3, axis=0) / np.where(squares, squares, 1))
    shift = special.ndtri((1 + level) / 2) ** 2 * np.where(skew > 0, skew, skew / 2) / 2
    student = special.stdtrit(freedom, (1 + level) / 2)
    seen = shift + np.sqrt(student**2 * squares * (clusters - 1) / freedom + shift**2)
    shares = sample.shares
    if jumps is None:
        gaps = sample.y - shares @ sample.y
        jumps = np.array([-gaps.min(axis=0), gaps.max(axis=0)])
        # No label has tested the predictions that lie beyond those of the labeled rows.
        ends = sample.predicted.min(axis=0), sample.predicted.max(axis=0)
        beyond = np.abs(sample.unlabeled - sample.unlabeled.clip(*ends)).sum(axis=0)
        seen += lambda_ * beyond / max(len(sample.unlabeled), 1)
        return np.maximum(seen, sample.unseen_share(level, shares @ shares) * jumps)
    # Rare cases may all lie among the heavy rows. And until one error has been seen, nothing shows
    # that errors do not come in whole clusters.
    singly, together = (
        sample.unseen_share(level, np.sum(parts**3) / np.sum(parts**2))
        for parts in (shares, sample.leverage)
    )
    none_seen = 2 * np.ptp(sample.y - lambda_ * sample.predicted, axis=0) < jumps.max(axis=0)
    return np.maximum(seen, np.where(none_seen, together, singly) * jumps)
