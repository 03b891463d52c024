"""Predictions for a table in which no random label is predicted by a fit that saw it.

This is the cross-prediction of Zrnic and Candes (2024).
"""

from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from sklearn.metrics import r2_score

from jaxpretrain.columns.cells import sample
from jaxpretrain.core.checks import check_count
from jaxpretrain.core.types import Key, RowSelection, Targets
from jaxpretrain.experiments.labelling.prediction_powered import Sample
from jaxpretrain.experiments.labelling.randomness import told_apart
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import in_threads, one_blas_thread
from jaxpretrain.tables import Pipeline, Pretrained, phase_keys
from jaxpretrain.tables.design import read_groups, read_weights
from jaxpretrain.tables.labels import PartlyLabeled, TooFewRandomLabels

FOLDS, LEAST_LABELS = 5, 10
_PREDICTED_ROWS = 50_000
_NOT_RANDOM = (
    "The labeled rows can be told from the unlabeled ones, so they were not drawn at random, and "
    "neither interval can be trusted. Label a random sample, and estimate from that alone."
)


class Design(NamedTuple):
    """How the labeled rows were drawn. `random` and `unlabeled` hold positions in the table."""

    data: PartlyLabeled
    random: Int[np.ndarray, " n"]
    unlabeled: Int[np.ndarray, " m"]  # all of them, or a sample if there are many
    clusters: Int[np.ndarray, " rows"]
    weight: Float[np.ndarray, " n"]
    is_simple: bool  # drawn singly, with equal chances

    @classmethod
    def read(
        cls,
        data: PartlyLabeled,
        groups: str | Targets,
        weight: str | Targets,
        suggested: RowSelection,
    ) -> Self:
        random = np.flatnonzero(data.drawn_at_random(suggested))
        if len(random) < LEAST_LABELS and not data.labeled.all():
            raise TooFewRandomLabels("An estimate", LEAST_LABELS, len(random))
        table, clusters = read_groups(data.table, groups)
        table, weights = read_weights(table, weight, random)
        if clusters is None:
            clusters = np.arange(len(data.y))
        elif (count := len(np.unique(clusters[random]))) < FOLDS:
            raise ValueError(
                f"The random labels fall in {count} group(s), and an estimate needs {FOLDS}. Label "
                "rows of more groups."
            )
        others = np.flatnonzero(~data.labeled)
        others = others[sample(len(others), _PREDICTED_ROWS)]
        simple = groups is None and weight is None
        return cls(data._replace(table=table), random, others, clusters, weights, simple)

    @property
    def suggested(self) -> Int[np.ndarray, " s"]:
        return np.setdiff1d(np.flatnonzero(self.data.labeled), self.random)


class CrossFit(NamedTuple):
    """Each random label's held-out prediction, and each fold's predictions of unlabeled rows."""

    design: Design
    fold: Int[np.ndarray, " n"]
    held_out: Float[np.ndarray, "n outputs"]
    unlabeled: Float[np.ndarray, "folds m outputs"]
    warnings: list[str]

    def sample(
        self, y: Float[np.ndarray, "n outputs"], within: Bool[np.ndarray, " rows"], rows: float
    ) -> Sample:
        """The sample for a subgroup of `rows` rows, with y in place of the labels."""
        design = self.design
        ours, others = within[design.random], within[design.unlabeled]
        unlabeled = self.unlabeled[:, others]
        centres = unlabeled.mean(axis=1) if others.any() else None
        predicted = 0 * y if centres is None else self.held_out - centres[self.fold]
        used = design.clusters[np.r_[design.random, design.unlabeled]]
        names, clusters = np.unique(used, return_inverse=True)
        return Sample(
            y[ours],
            predicted[ours],
            design.weight[ours],
            clusters[: len(y)][ours],
            unlabeled.mean(axis=0) - (0 if centres is None else centres.mean(axis=0)),
            clusters[len(y) :][others],
            len(names),
            rows,
        )


def check_request(level: float, seed: int) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    check_count("seed", seed, least=0)


def cross_fit(pipeline: Pipeline, design: Design, seed: int, progress: bool) -> CrossFit:
    """Pretrain once, and fit a head without each fold of the random labels in turn."""
    data, (first, second) = design.data, phase_keys(seed % 2**32)
    if not len(design.unlabeled) or not np.ptp(data.y[data.labeled]):
        n, width = len(design.random), 1 if data.names is None else len(data.names)
        nothing = np.zeros((FOLDS, len(design.unlabeled), width))
        return CrossFit(design, np.zeros(n, int), np.zeros((n, width)), nothing, [])
    return cross_fit_heads(pipeline.prepare(first, data.table), second, design, seed, progress)


def grouped_scores(
    pipeline: Pipeline, data: PartlyLabeled, groups: str | Targets, seed: int
) -> tuple[float, float]:
    """The accuracy or R^2 on labeled groups that are held out in turn, and a constant guess's."""
    design = Design.read(data, groups, None, None)
    first, second = phase_keys(seed % 2**32)
    pretrained = pipeline.prepare(first, design.data.table)
    design = design._replace(unlabeled=design.unlabeled[:0])
    held_out, y = (
        cross_fit_heads(pretrained, second, design, seed, False).held_out,
        data.y[design.random],
    )
    if data.classes is None:
        return float(r2_score(y, held_out)), 0.0
    return float(np.mean(held_out.argmax(axis=1) == y)), float(np.bincount(y).max() / len(y))


def cross_fit_heads(
    pretrained: Pretrained, key: Key, design: Design, seed: int, progress: bool
) -> CrossFit:
    """`cross_fit`, given phase 1."""
    y, n = design.data.y, len(design.random)
    # Not stratified: a fold's rows must be a random sample, whatever their labels.
    names, cluster = np.unique(design.clusters[design.random], return_inverse=True)
    fold = (np.random.default_rng(seed).permutation(len(names)) % FOLDS)[cluster]
    x = pretrained.encoded.features(np.r_[design.random, design.unlabeled])
    labeled = np.flatnonzero(design.data.labeled)

    def without(index: int) -> np.ndarray:
        held = design.clusters[design.random[fold == index]]
        rows = labeled[~np.isin(design.clusters[labeled], held)]
        predicted = pretrained.fit_head(jax.random.fold_in(key, index), rows, y[rows]).outputs(x)
        # No label would correct an extreme prediction for an unlabeled row.
        return predicted if design.data.classes else predicted.clip(y[rows].min(), y[rows].max())

    predictions = []
    with one_blas_thread(), progress_bar("Folds", FOLDS, progress) as advance:
        for predicted in in_threads(without, range(FOLDS)):
            predictions.append(predicted)
            advance(1)
    each = np.array(predictions)
    warnings = [_NOT_RANDOM] if design.is_simple and told_apart(x[:n], x[n:]) else []
    return CrossFit(design, fold, each[fold, np.arange(n)], each[:, n:], warnings)
