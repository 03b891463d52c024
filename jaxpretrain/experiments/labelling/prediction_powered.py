"""Prediction-powered inference for a mean: PPI++ (Angelopoulos, Duchi and Zrnic, 2023).

With g a labeled row's prediction less the mean prediction over the table, the estimate is the
weighted mean of y - lambda g. It is unbiased whatever the model, and lambda is tuned for the least
variance. The variance is the cluster-robust sandwich, with the CR2 correction for few clusters
(Bell and McCaffrey, 2002) and the finite-population correction.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse, stats

Each = Float[np.ndarray, " outputs"]

# A model may be right on every labeled row by luck, so it is charged half an error more.
_UNSEEN_ERRORS = 0.5


class Sample(NamedTuple):
    """Labeled rows that were drawn at random, and the unlabeled rows that they stand for.

    Attributes:
        y: the labeled rows' values, or class indicators.
        predicted: their held-out predictions, less the mean prediction on the unlabeled rows.
        weight: in proportion to 1 over each row's chance of being drawn.
        clusters: a number below `cluster_count` for each row, shared by rows drawn together.
        unlabeled, unlabeled_clusters: the same for those unlabeled rows that were predicted.
        rows: how many rows the sample was drawn from; infinity for a population.
    """

    y: Float[np.ndarray, "n outputs"]
    predicted: Float[np.ndarray, "n outputs"]
    weight: Float[np.ndarray, " n"]
    clusters: Int[np.ndarray, " n"]
    unlabeled: Float[np.ndarray, "m outputs"]
    unlabeled_clusters: Int[np.ndarray, " m"]
    cluster_count: int
    rows: float

    @property
    def shares(self) -> Float[np.ndarray, " n"]:
        return self.weight / self.weight.sum()

    @property
    def leverage(self) -> Float[np.ndarray, " clusters"]:
        return np.bincount(self.clusters, self.shares, self.cluster_count)

    @property
    def degrees_of_freedom(self) -> float:
        """Kish's effective number of clusters, less one."""
        return 1 / np.sum(self.leverage**2) - 1

    def estimate(self, lambda_: float) -> Each:
        centred = self.predicted - self.predicted.sum(axis=0) / self.rows
        return self.shares @ (self.y - lambda_ * centred)

    def influence(self, lambda_: float, labels: float = 1) -> Float[np.ndarray, "clusters outputs"]:
        """Each cluster's part in the error of `estimate`. Their squares sum to its variance."""
        residuals = labels * self.y - lambda_ * self.predicted
        not_drawn = np.maximum(1 - 1 / (self.shares * self.rows), 0)
        scale = self.shares * np.sqrt(not_drawn / (1 - self.leverage[self.clusters] + 1e-12))
        total = self._totals(self.clusters, scale[:, None] * (residuals - self.shares @ residuals))
        n, m = len(self.y), len(self.unlabeled)
        if m and m < self.rows - n:
            # The mean prediction is itself from a sample.
            spread = (1 - n / self.rows) * np.sqrt(1 - m / (self.rows - n)) / m
            total += self._totals(self.unlabeled_clusters, lambda_ * spread * self.unlabeled)
        return total

    def _totals(self, clusters: np.ndarray, values: np.ndarray) -> np.ndarray:
        places = clusters, np.arange(len(clusters))
        shape = self.cluster_count, len(clusters)
        return sparse.csr_array((np.ones(len(clusters)), places), shape) @ values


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


class Interval(NamedTuple):
    estimate: Each
    low: Each
    high: Each
    worth: Each  # the labels that would be as sure without predictions
    influence: Float[np.ndarray, "clusters outputs"]

    def beside(self, known_total: Each, known_rows: int, rows: int, shrink: bool) -> Self:
        """The mean over these `rows` and others, whose labels are all known."""
        estimate = (rows * self.estimate + known_total) / (rows + known_rows)
        part = rows / (rows + known_rows) if shrink else 1
        low, high = (estimate + part * (end - self.estimate) for end in (self.low, self.high))
        return self._replace(estimate=estimate, low=low, high=high)

    def minus(self, other: Self) -> tuple[Each, Each, Each]:
        """The difference and its ends, by the MOVER of Zou and Donner (2008)."""
        sizes = np.linalg.norm(self.influence, axis=0) * np.linalg.norm(other.influence, axis=0)
        correlation = np.sum(self.influence * other.influence, axis=0) / np.where(sizes, sizes, 1)

        def margin(first: Each, second: Each) -> Each:
            return np.sqrt(np.maximum(first**2 + second**2 - 2 * correlation * first * second, 0))

        gap = self.estimate - other.estimate
        with np.errstate(invalid="ignore"):
            below = margin(self.estimate - self.low, other.high - other.estimate)
            above = margin(self.high - self.estimate, other.estimate - other.low)
        return gap, gap - below, gap + above


def interval(
    sample: Sample, lambda_: float, level: float, shares: bool, variance_elsewhere: float = np.inf
) -> Interval:
    """Student's interval for a mean, or Wilson's for shares, at the effective number of labels.

    Args:
        shares: whether y holds class indicators.
        variance_elsewhere: of one label. It stands in if these labels all agree.
    """
    n, estimate, influence = len(sample.y), sample.estimate(lambda_), sample.influence(lambda_)
    unseen, clusters = 1 - n / sample.rows, sample.degrees_of_freedom + 1
    if not unseen:
        exact = sample.y.mean(axis=0)
        return Interval(exact, exact, exact, np.full(len(estimate), n), influence)
    if clusters < 1 + 1e-9:
        ends = (0.0, 1.0) if shares else (-np.inf, np.inf)
        low, high = (np.full(len(estimate), end) for end in ends)
        return Interval(sample.estimate(0), low, high, np.ones(len(estimate)), 0 * influence)
    freedom = max(clusters - 1 - (lambda_ > 0), min(clusters - 1, 1))
    variance = np.sum(influence**2, axis=0) * (clusters - 1) / freedom
    # The variance of the plain mean, had as many rows been drawn singly and with equal chances.
    simple = sample.shares @ (sample.y - sample.shares @ sample.y) ** 2 * unseen / (n - 1)
    agree = np.ptp(sample.y, axis=0) == 0
    floor = _UNSEEN_ERRORS * unseen / n**2 if shares else np.finfo(float).eps * simple
    # The design effect. Labels that all agree cannot show one, so each cluster counts once.
    effect = np.where(agree, n / clusters, (variance + floor) / np.where(agree, 1, simple + floor))
    worth = 1 / (effect * unseen / n + 1 / sample.rows)
    student = stats.t.ppf((1 + level) / 2, freedom)
    if not shares:
        half = student * np.sqrt(np.where(agree, variance_elsewhere * unseen / clusters, variance))
        return Interval(estimate, estimate - half, estimate + half, worth, influence)
    plain = not lambda_ and np.isclose(clusters, n)
    quantile = stats.norm.ppf((1 + level) / 2) if plain else student
    estimate = np.clip(estimate, 0, 1)
    if len(estimate) > 1:
        estimate /= estimate.sum()
    pull = quantile**2 * effect * unseen / (n - n / sample.rows)
    middle = (estimate + pull / 2) / (1 + pull)
    half = np.sqrt(pull * estimate * (1 - estimate) + pull**2 / 4) / (1 + pull)
    low, high = np.maximum(middle - half, 0), np.minimum(middle + half, 1)
    return Interval(estimate, low, high, worth, influence)
