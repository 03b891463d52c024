"""The latent class model's observed information, by Louis's (1982) identity. In NumPy.

The parameters are a row for each class: its log weight, then its means, log variances, log rates
and logits, as in `MixedParams`.
"""

import math

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import block_diag
from scipy.special import softmax

from jaxpretrain.models.mixed.columns import Layout, MixedParams

Square = Float[np.ndarray, "p p"]
PerClass = Float[np.ndarray, "K f"]

_BLOCK_NUMBERS, _MOST_CELLS = 2**22, 4096
# A level that fewer rows than this are expected to give lies on the boundary, and is held fixed.
_LEAST_EXPECTED = 1e-3


def natural_values(layout: Layout, params: MixedParams) -> PerClass:
    """Each class's weight, means, deviations, rates and probabilities."""
    odds = np.exp(params.logits - np.max(params.logits, initial=0))
    chances = odds / (odds @ (layout.item_of[:, None] == layout.item_of))
    scales = np.exp(np.hstack([params.log_variances / 2, params.log_rates]))
    return np.hstack([softmax(params.log_weights)[:, None], params.means, scales, chances])


def observed_information(
    layout: Layout, params: MixedParams, rows: np.ndarray, weight: np.ndarray, posterior: np.ndarray
) -> Square:
    """The information were the classes known, less the variance of the score given each row."""
    values, g, c = natural_values(layout, params), len(layout.gaussian), len(layout.counts)
    weights, means, deviations, rates, chances = np.split(values, np.cumsum([1, g, g, c]), axis=1)
    same_item = layout.item_of[:, None] == layout.item_of
    columns = np.r_[layout.gaussian, layout.gaussian, layout.counts, layout.items[layout.item_of]]
    total, step = np.zeros((values.size, values.size)), max(1, _BLOCK_NUMBERS // values.size)
    for start in range(0, len(rows), step):
        x, own, chosen = (
            part[start : start + step] for part in (rows[:, columns], weight, posterior)
        )
        blocks, mean_scores = [], []
        for k, members in enumerate(own * chosen.T):
            z = (x[:, :g] - means[k]) / deviations[k]
            levels = (x[:, 2 * g + c :] == layout.level) - chances[k]
            score = np.hstack(
                [z / deviations[k], (z**2 - 1) / 2, x[:, 2 * g : 2 * g + c] - rates[k], levels]
            )
            # Any constant may be added to the score of the weights, since only its variance counts.
            score = np.c_[np.ones(len(x)), np.where(np.isnan(x), 0, score)]
            seen = members @ ~np.isnan(x)
            known = block_diag(
                0,
                np.diag(np.r_[deviations[k] ** -2, np.full(g, 0.5), rates[k]] * seen[: 2 * g + c]),
                (np.diag(chances[k]) - same_item * np.outer(chances[k], chances[k]))
                * seen[2 * g + c :],
            )
            blocks.append(known - (score.T * members) @ score)
            mean_scores.append(chosen[:, k, None] * score)
        stacked = np.hstack(mean_scores)
        total += block_diag(*blocks) + (stacked.T * own) @ stacked
    first = slice(None, None, values.shape[1])
    total[first, first] += weight.sum() * (np.diag(weights[:, 0]) - weights @ weights.T)
    return total


def free_parameters(layout: Layout, params: MixedParams, rows: float) -> Bool[np.ndarray, "K f"]:
    """All but those on the boundary, the largest weight, and each item's likeliest level."""
    values, g = natural_values(layout, params), len(layout.gaussian)
    free = rows * values[:, :1] * values > _LEAST_EXPECTED
    free[:, 1 : 1 + 2 * g] = True
    free[values[:, 0].argmax(), 0] = False
    first = values.shape[1] - len(layout.item_of) + np.cumsum(layout.sizes) - layout.sizes
    for start, size in zip(first, layout.sizes, strict=True):
        free[np.arange(len(free)), start + values[:, start : start + size].argmax(axis=1)] = False
    return free


def inverted(information: Square, free: Bool[np.ndarray, " p"]) -> Square:
    """The covariance of the free parameters, zero at the others; NaN if they are not identified."""
    covariance, block = np.zeros_like(information), np.ix_(free, free)
    scale = np.abs(np.diag(information)[free]).clip(1e-300) ** -0.5
    values, vectors = np.linalg.eigh(scale[:, None] * information[block] * scale)
    if values.min(initial=1) < 1e-6:
        return covariance + np.nan
    covariance[block] = scale[:, None] * (vectors / values) @ vectors.T * scale
    return covariance


def standard_errors(layout: Layout, params: MixedParams, covariance: Square) -> PerClass:
    """Of `natural_values`, by the delta method."""
    values, g, c = natural_values(layout, params), len(layout.gaussian), len(layout.counts)
    same_item, blocks = layout.item_of[:, None] == layout.item_of, []
    for row in values:
        _, _, deviations, rates, chances = np.split(row, np.cumsum([1, g, g, c]))
        by_logit = np.diag(chances) - same_item * np.outer(chances, chances)
        blocks.append(block_diag(np.diag(np.r_[0, np.ones(g), deviations / 2, rates]), by_logit))
    jacobian, first = block_diag(*blocks), slice(None, None, values.shape[1])
    jacobian[first, first] = np.diag(values[:, 0]) - np.outer(values[:, 0], values[:, 0])
    return np.sqrt(np.abs(np.sum(jacobian @ covariance * jacobian, axis=1))).reshape(values.shape)


def identified_count(sizes: list[int], classes: int) -> int | None:
    """How many parameters a table of categorical items determines (Goodman, 1974).

    It is the Jacobian's rank at a random point, or None if the table has too many cells to find it.
    """
    if math.prod(sizes) > _MOST_CELLS:
        return None
    rng, cells = np.random.default_rng(0), np.indices(sizes).reshape(len(sizes), -1).T
    chosen = np.hstack([np.eye(size)[cell] for size, cell in zip(sizes, cells.T, strict=True)])
    joint = np.exp(chosen @ rng.normal(size=(chosen.shape[1], classes)) / len(sizes) ** 0.25)
    jacobian = (joint[:, :, None] * chosen[:, None]).reshape(len(cells), -1)
    return int(np.linalg.matrix_rank(jacobian / joint.sum(axis=1, keepdims=True))) - 1
