"""Active learning: the rows whose labels would most reduce the posterior variance (Cohn, 1996)."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from jaxtyping import Array, Float, Int

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.devices import widest_floats
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.types import RowSelection, TableLike, Targets, Value
from jaxpretrain.heads import GaussianProcess
from jaxpretrain.learners.two_phase import TwoPhase, TwoPhaseFit
from jaxpretrain.runtime.compiling import jit_by_effort
from jaxpretrain.runtime.threads import one_blas_thread
from jaxpretrain.solvers.streams.pieces import padded_size
from jaxpretrain.tables.columns.vectors import Embed
from jaxpretrain.tables.held_out import Refits
from jaxpretrain.tables.partly_labeled import PartlyLabeled
from jaxpretrain.tables.pipeline import Pipeline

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
    random: bool = False,
    embed: Embed = None,
    exclude: RowSelection = None,
    proxy: str | Targets = None,
) -> Int[np.ndarray, " count"]:
    """Return the positions of `count` unlabeled rows to label next, the most useful first.

    With C the default learner's posterior covariance over the unlabeled rows and s^2 its noise,
    each pick j maximises sum_i C_ij^2 / (C_jj + s^2): the variance that its label would remove.
    C is then conditioned on j, which keeps the batch varied. These rows are no random sample, so
    name them in `suggested=` for `estimate_mean` and `compare`.

    Args:
        X, task, column_kinds, embed, proxy: as for `compare`.
        y: as for `compare`; None, or every row unlabeled, before the first label.
        random: draw a simple random sample of the unlabeled rows instead, and fit nothing.
        exclude: the positions of rows not to pick, such as those that were picked before.

    >>> x = np.random.default_rng(0).normal(size=(200, 2)) + 20 * (np.arange(200) % 2)[:, None]
    >>> sorted((jp.suggest(x, None, 2) % 2).tolist())
    [0, 1]
    """
    check_count("seed", seed, least=0)
    data = PartlyLabeled.read(X, y, task, few_labels=True, proxy=proxy)
    others = open_to_label(data, count, exclude, random)
    if random:
        return _generator(data, seed).choice(others, count, replace=False)
    pipeline = Pipeline(column_kinds=column_kinds, embed=embed, classes=data.classes)
    return choose(Refits.of(pipeline, data, seed), others, count, seed)


def open_to_label(
    data: PartlyLabeled, count: int, exclude: RowSelection, random: bool = False
) -> Int[np.ndarray, " others"]:
    """The unlabeled rows to choose among, if there are enough."""
    check_count("count", count)
    others = np.flatnonzero(~data.labeled & ~data.selected(exclude, "exclude"))
    if count > min(len(others), np.inf if random else MOST_COUNT):
        raise ValueError(
            f"count={count:,} is too many: {len(others):,} rows are unlabeled and free to pick, "
            f"and a batch holds at most {MOST_COUNT:,}."
        )
    return others


def _generator(data: PartlyLabeled, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, data.labeled.sum()])


@one_blas_thread()
def choose(
    refits: Refits, others: Int[np.ndarray, " others"], count: int, seed: int
) -> Int[np.ndarray, " count"]:
    """`suggest`, given phase 1."""
    data, pretrained, known = refits.data, refits.pretrained, np.flatnonzero(refits.data.labeled)
    candidates = _generator(data, seed).permutation(others)[: max(CANDIDATES, 2 * count)]
    with refits.quickly_compiled():
        model_params = pretrained.solution().params
        # Labels that all agree tell nothing. The prior is then conditioned on their rows alone.
        fit = refits.fit(known) if len(np.unique(data.y[known])) > 1 else None
    x = pretrained.features(np.r_[candidates, known[: CANDIDATES if fit is None else 0]])
    head_params = None if fit is None else cast(TwoPhaseFit, fit.fit).downstream.params
    padded = np.resize(x, (padded_size(len(x)), x.shape[1]))
    learner = cast(TwoPhase, pretrained.learner)
    with widest_floats():
        covariance, noise = map(np.asarray, _posterior(learner, model_params, head_params, padded))
    interest = np.ones(len(candidates))
    if fit is not None and fit.classes:
        # The variance of the scores matters only where it could change the class.
        interest = 1 - fit.outputs(x).max(axis=1)
    return candidates[least_variance(covariance[: len(x), : len(x)], float(noise), interest, count)]


@jit_by_effort()
@precise
def _posterior(
    learner: TwoPhase, model_params: PyTree, head_params: PyTree, rows: np.ndarray
) -> tuple[Float[Array, "rows rows"], Value]:
    z = learner.model.transform(model_params, rows)
    head = cast(GaussianProcess, learner.head.with_blocks(learner.model.blocks(model_params)))
    return head.covariance(head_params, z, z), head.noise_variance(head_params)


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
