"""Predictions for a table in which no random label is predicted by a fit that saw it.

This is the cross-prediction of Zrnic and Candes (2024).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpretrain.core.checks import check_count
from jaxpretrain.tables.fit import TableFit
from jaxpretrain.tables.held_out import Fold, Refits, make_folds
from jaxpretrain.tables.labelling.design import FOLDS, Design, Draw, Part
from jaxpretrain.tables.labelling.prediction_powered import Sample
from jaxpretrain.tables.labelling.randomness import two_sample_p_value
from jaxpretrain.tables.pipeline import Pipeline

_NOT_RANDOM = (
    "The labeled rows can be told from the unlabeled ones, so they were not drawn at random, and "
    "they bound nothing but themselves. Label a random sample, and estimate from that alone."
)
_DOUBTFUL = (
    "The labeled rows differ from the unlabeled ones by more than all but 1 random sample in 250 "
    "would. The intervals hold only if they were drawn at random."
)
# The significance levels at which each of those is given.
_REJECTION_LEVEL, _WARNING_LEVEL = 1e-6, 0.004


class CrossFit(NamedTuple):
    """Each random label's held-out prediction, and each fold's predictions of the other rows."""

    design: Design
    fold: Int[np.ndarray, " n"]
    held_out: Float[np.ndarray, "n outputs"]
    unlabeled: Float[np.ndarray, "folds m outputs"]
    p_value: float = 1.0  # of the test that the labeled rows are a random sample
    suggested: Float[np.ndarray, "folds s outputs"] | None = None

    @property
    def randomness_rejected(self) -> bool:
        return self.p_value < _REJECTION_LEVEL

    @property
    def warnings(self) -> list[str]:
        doubted = self.p_value < _WARNING_LEVEL
        return [_NOT_RANDOM if self.randomness_rejected else _DOUBTFUL] if doubted else []

    def lead_of_suggested(self, within: Part) -> np.ndarray | float:
        """The predictions of a part's labeled suggested rows, less those of its unlabeled ones."""
        design = self.design
        if self.suggested is None or not (others := within[design.unlabeled]).any():
            return 0.0
        known = self.suggested[:, (within & design.data.labeled)[design.suggested]]
        return known.mean(axis=0) - self.unlabeled[:, others].mean(axis=(0, 1))

    def sample(self, y: Float[np.ndarray, "n outputs"], draw: Draw) -> Sample:
        """The sample for a subgroup, with y in place of the labels."""
        unlabeled, y = self.unlabeled.compress(draw.unlabeled, axis=1), y[draw.random]
        folds, count, _ = unlabeled.shape
        if not count:
            return Sample(draw, y, 0 * y, y[:0])
        centres = np.einsum("fmk->fk", unlabeled) / count
        predicted = (self.held_out - centres[self.fold])[draw.random]
        return Sample(draw, y, predicted, (unlabeled.sum(axis=0) - centres.sum(axis=0)) / folds)


def check_request(level: float, seed: int) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    check_count("seed", seed, least=0)


def cross_fit(pipeline: Pipeline, design: Design, seed: int, progress: bool) -> CrossFit:
    """Pretrain once, and fit a head without each fold of the random labels in turn."""
    data = design.data
    if not len(design.unlabeled) or not np.ptp(data.y[data.labeled]):
        n, width = len(design.random), 1 if data.names is None else len(data.names)
        nothing = np.zeros((FOLDS, len(design.unlabeled), width))
        return CrossFit(design, np.zeros(n, int), np.zeros((n, width)), nothing)
    # Every row of the table has its proxy, so the heads may see that itself.
    refits = Refits.of(pipeline, data, seed, observed_proxy=True)
    return cross_fit_heads(refits._replace(progress=progress), design, seed)


def cross_fit_heads(refits: Refits, design: Design, seed: int) -> CrossFit:
    """`cross_fit`, given phase 1."""
    y, n = design.data.y, len(design.random)
    folds = make_folds(design.data.labeled, design.random, design.clusters, seed, FOLDS)
    fold = np.argmax([np.isin(design.random, own.test) for own in folds], axis=0)
    x = refits.pretrained.features(np.r_[design.random, design.unlabeled, design.suggested])
    others = slice(n, n + len(design.unlabeled))

    def of_all_rows(fit: TableFit, own: Fold) -> np.ndarray:
        predicted, seen = fit.outputs(x), y[own.train]
        # No label would correct an extreme prediction for an unlabeled row.
        return predicted if design.data.classes else predicted.clip(seen.min(), seen.max())

    each = np.array(refits.each(folds, of_all_rows))
    p_value = _stratified_p_value(design, x[:n], x[others]) if design.is_simple else 1.0
    held_out = each[fold, np.arange(n)]
    return CrossFit(design, fold, held_out, each[:, others], p_value, each[:, others.stop :])


def _stratified_p_value(design: Design, drawn: np.ndarray, others: np.ndarray) -> float:
    ours, theirs = design.strata[design.random], design.strata[design.unlabeled]
    shared = np.intersect1d(ours, theirs)
    p_values = [two_sample_p_value(drawn[ours == each], others[theirs == each]) for each in shared]
    return min(p_values) * len(p_values) if p_values else 1.0
