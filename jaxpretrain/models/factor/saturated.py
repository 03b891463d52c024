"""Full-information maximum likelihood (FIML) for normal rows with missing cells. In NumPy.

The saturated model, with any mean and covariance, is what a test of fit compares with.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Rows = Float[np.ndarray, "n d"]
Weight = Float[np.ndarray, " n"]

_MOST_STEPS, _TOLERANCE, _BLOCK_NUMBERS = 2000, 1e-10, 2**22


class Saturated(NamedTuple):
    """The fitted covariance, and the total log-likelihoods of it and of independent columns."""

    covariance: Float[np.ndarray, "d d"]
    log_likelihood: float
    independence: float


def fit_saturated(rows: Rows, weight: Weight) -> Saturated | None:
    """By EM (Little and Rubin, 2002, section 11.2). None if the likelihood has no maximum."""
    seen, count = ~np.isnan(rows), weight.sum()
    answers = weight @ seen
    rows = rows - weight @ np.nan_to_num(rows) / answers
    unit = np.sqrt(weight @ np.nan_to_num(rows) ** 2 / answers)
    if not unit.all():
        return None
    blocks, mean = list(_by_missing_count(rows / unit, weight)), np.zeros(len(unit))
    covariance, history = np.eye(len(unit)), list[float]()
    constant = -answers @ (np.log(unit) + math.log(2 * math.pi) / 2)
    for _ in range(_MOST_STEPS):
        values, vectors = np.linalg.eigh(covariance)
        if values[0] < 1e-9:
            break
        precision = (vectors / values) @ vectors.T
        parts = [_expect(precision, x - mean, *rest) for x, *rest in blocks]
        deviance, total, scatter = map(sum, zip(*parts, strict=True))
        history.append(constant - (deviance + count * np.log(values).sum()) / 2)
        if len(history) > 1 and history[-1] - history[-2] < _TOLERANCE * count:
            return Saturated(
                covariance * np.outer(unit, unit), float(history[-1]), float(history[0])
            )
        mean, covariance = mean + total / count, scatter / count - np.outer(total, total) / count**2
    return None


def _by_missing_count(rows: Rows, weight: Weight) -> Iterator[tuple[Rows, Weight, np.ndarray]]:
    """Rows that miss equally many cells, with their weights and those cells' columns."""
    counts = np.isnan(rows).sum(axis=1)
    for count in np.unique(counts):
        places, step = np.flatnonzero(counts == count), _BLOCK_NUMBERS // (1 + count**2)
        for part in np.split(places, range(step, len(places), step)):
            missing = np.nonzero(np.isnan(rows[part]))[1].reshape(len(part), count)
            yield rows[part], weight[part], missing


def _expect(precision: np.ndarray, offsets: Rows, weight: Weight, missing: np.ndarray) -> tuple:
    """Sums of -2 log-likelihood less log det, of the filled offsets, and of their products.

    Only each row's missing block of the precision is inverted, which is small.
    """
    filled, block = np.nan_to_num(offsets), (missing[:, :, None], missing[:, None])
    conditional = np.linalg.inv(precision[block])
    gradient = np.take_along_axis(filled @ precision, missing, 1)
    np.put_along_axis(filled, missing, -np.einsum("nij,nj->ni", conditional, gradient), 1)
    deviance = np.sum(filled @ precision * filled, axis=1) - np.linalg.slogdet(conditional)[1]
    scatter = (filled.T * weight) @ filled
    np.add.at(scatter, block, weight[:, None, None] * conditional)
    return weight @ deviance, weight @ filled, scatter
