"""Which rows to label next: those whose labels would most reduce the head's doubt."""

from collections.abc import Mapping
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.types import TableLike, Targets, Value
from jaxpretrain.experiments.partly_labeled import Features, PartlyLabeled, Trainer, predictions
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.runtime.compiling import jit_by_effort
from jaxpretrain.runtime.devices import widest_floats
from jaxpretrain.runtime.threads import one_blas_thread
from jaxpretrain.sources.pieces import padded_size

MOST_COUNT = 2000
CANDIDATES = 1024


def suggest(
    X: TableLike,
    y: Targets,
    count: int,
    seed: int = 0,
    *,
    task: str | None = None,
    column_kinds: Mapping[str | int, str] | None = None,
) -> Int[np.ndarray, " count"]:
    """Return the positions of `count` unlabeled rows to label next, the most useful first.

    With C the default learner's posterior covariance over the unlabeled rows and s^2 its noise,
    each pick j maximises sum_i C_ij^2 / (C_jj + s^2): the variance that its label would remove.
    C is then conditioned on j, which keeps the batch varied. These rows are no random sample, so
    leave their labels out of `estimate_mean` and `compare`.

    Args:
        X, task, column_kinds: as for `compare`.
        y: as for `compare`; None, or every row unlabeled, before the first label.

    >>> x = np.random.default_rng(0).normal(size=(200, 2)) + 20 * (np.arange(200) % 2)[:, None]
    >>> sorted((jp.suggest(x, None, 2) % 2).tolist())
    [0, 1]
    """
    check_count("count", count)
    check_count("seed", seed, least=0)
    data = PartlyLabeled.read(X, y, task, few_labels=True)
    known, others = np.flatnonzero(data.labeled), np.flatnonzero(~data.labeled)
    if count > min(len(others), MOST_COUNT):
        raise ValueError(
            f"count={count:,} is too many: {len(others):,} rows are unlabeled, and a batch holds "
            f"at most {MOST_COUNT:,}."
        )
    features = Features.fit(data.table, np.arange(len(data.y)), column_kinds)
    candidates = np.random.default_rng(seed).permutation(others)[: max(CANDIDATES, 2 * count)]
    with widest_floats(), one_blas_thread():
        learner = features.default_learner(data.classes)
        trainer = Trainer(jax.random.key(seed), learner, features.unlabeled)
        return candidates[
            choose(
                trainer, features(known), data.y[known], features(candidates), data.classes, count
            )
        ]


def choose(
    trainer: Trainer,
    x: np.ndarray,
    y: np.ndarray,
    candidates: np.ndarray,
    classes: int | None,
    count: int,
) -> Int[np.ndarray, " count"]:
    """Positions among `candidates`, given the labeled rows x and their labels y."""
    # While the labels tell nothing the prior serves, though their rows are taken.
    fit = trainer.fit(trainer.key, x, y) if len(np.unique(y)) > 1 else None
    spent = x[: CANDIDATES if fit is None else 0]
    rows = np.r_[candidates, spent]
    fitted = None if fit is None else fit.downstream.params  # type: ignore[attr-defined]
    padded = np.resize(rows, (padded_size(len(rows)), rows.shape[1]))
    learner = cast(TwoPhase, trainer.learner)
    doubt = _doubt(learner, trainer.pretraining().params, fitted, padded)
    covariance, noise = map(np.asarray, doubt)
    interest = np.ones(len(candidates))
    if classes and fit is not None:
        # Doubt about the scores matters only where it could change the class.
        interest = 1 - predictions(fit, candidates, classes).max(axis=1)
    return least_variance(covariance[: len(rows), : len(rows)], float(noise), interest, count)


@jit_by_effort()
def _doubt(
    learner: TwoPhase, pretrained: PyTree, fitted: PyTree, rows: np.ndarray
) -> tuple[Float[Array, "rows rows"], Value]:
    z = learner.model.transform(pretrained, rows)
    head: Any = learner.head.reading(learner.model.blocks(pretrained))
    return head.covariance(fitted, z, z), head.noise_variance(fitted)


def least_variance(
    covariance: Float[np.ndarray, "rows rows"],
    noise: float,
    interest: Float[np.ndarray, " candidates"],
    count: int,
) -> Int[np.ndarray, " count"]:
    """Greedy picks that reduce sum_i interest_i C_ii. Rows after the candidates count as picked."""
    covariance, size, picks = np.array(covariance, float), len(interest), list[int]()

    def observe(row: int) -> None:
        column = covariance[row] / np.sqrt(max(covariance[row, row], 0) + noise)
        covariance[:] -= np.outer(column, column)

    for row in range(size, len(covariance)):
        observe(row)
    for _ in range(count):
        own = covariance[:size, :size]
        gains = np.einsum("i,ij,ij->j", interest, own, own) / (
            np.maximum(own.diagonal(), 0) + noise
        )
        gains[picks] = -np.inf
        picks.append(int(gains.argmax()))
        observe(picks[-1])
    return np.array(picks)
