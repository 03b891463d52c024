"""Held-out predictions: heads that are fitted anew, each without one fold of the labels.

Scores, labels to recheck and estimates all come from these. Phase 1 sees no label, so it is shared.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from sklearn.utils.class_weight import compute_sample_weight

from jaxpretrain.core.types import Key
from jaxpretrain.runtime.compiling import small_job
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import in_threads, one_blas_thread
from jaxpretrain.tables.fit import TableFit
from jaxpretrain.tables.partly_labeled import PartlyLabeled
from jaxpretrain.tables.pipeline import Pipeline, Pretrained, phase_keys

Positions = Int[np.ndarray, " _"]
Outputs = Float[np.ndarray, "_ outputs"]

# A fit that lacks a tenth of 50 labels is already worse than the saved one. With more labels that
# matters less, and a fit costs more.
_FEWEST_FOLDS, _MOST_FOLDS, _FOLDS_TIMES_LABELS = 5, 25, 2500


class Fold(NamedTuple):
    """Positions in the table."""

    test: Positions
    train: Positions


def make_folds(
    labeled: Bool[np.ndarray, " rows"],
    tested: Positions,
    groups: Int[np.ndarray, " rows"] | None,
    seed: int,
    count: int | None = None,
) -> list[Fold]:
    """Each row of `tested` is in one fold, which trains on the labels of all other groups.

    Folds are not stratified: a label must be independent of the fit that predicts it.
    """
    groups = np.arange(len(labeled)) if groups is None else groups
    known, (names, group) = np.flatnonzero(labeled), np.unique(groups[tested], return_inverse=True)
    count = count or np.clip(_FOLDS_TIMES_LABELS // len(known), _FEWEST_FOLDS, _MOST_FOLDS)
    fold = (np.random.default_rng(seed).permutation(len(names)) % count)[group]
    tests = (tested[fold == index] for index in range(count))
    return [Fold(test, known[~np.isin(groups[known], groups[test])]) for test in tests if len(test)]


class Refits(NamedTuple):
    """A table with its labels and its phase 1, ready for heads on any of those labels.

    Attributes:
        key: for phase 2.
        balanced: whether each class gets the same total weight.
    """

    data: PartlyLabeled
    pretrained: Pretrained
    key: Key
    balanced: bool = False
    progress: bool = False

    @classmethod
    def of(
        cls, pipeline: Pipeline, data: PartlyLabeled, seed: int, observed_proxy: bool = False
    ) -> Self:
        """With the keys of an estimator whose `random_state` is `seed`."""
        first, second = phase_keys(seed % 2**32)
        pretrained = pipeline.prepare(first, data.table)
        return cls(data, pretrained.with_proxy(data.proxy, data.names, observed_proxy), second)

    def fit(self, rows: Positions) -> TableFit:
        """A head on these labels. It is padded as one on all of them is, so one program serves."""
        y, least = self.data.y[rows], int(self.data.labeled.sum()) * self._is_small
        weight = compute_sample_weight("balanced", y) if self.balanced else None
        return self.pretrained.replace(least_labels=least).fit_head(self.key, rows, y, weight)

    def each(
        self, folds: Sequence[Fold], answer: Callable[[TableFit, Fold], Outputs]
    ) -> list[Outputs]:
        """For each fold, `answer` of the head that is fitted to its training rows."""
        answers = []
        with one_blas_thread(), progress_bar("Folds", len(folds), self.progress) as advance:
            for found in in_threads(lambda fold: answer(self.fit(fold.train), fold), folds):
                answers.append(found)
                advance(1)
        return answers

    def predictions(
        self,
        folds: Sequence[Fold],
        predict: Callable[[TableFit, np.ndarray], Outputs] = TableFit.outputs,
    ) -> tuple[Positions, Outputs]:
        """The folds' test rows, and each one's value or its classes' probabilities."""
        # Small fits take a moment each, which needs no progress bar.
        own = self._replace(progress=self.progress and not self._is_small)
        with self.quickly_compiled():
            found = own.each(folds, lambda fit, f: predict(fit, self.pretrained.features(f.test)))
        return np.concatenate([fold.test for fold in folds]), np.concatenate(found)

    def quickly_compiled(self) -> contextlib.AbstractContextManager:
        """A block for a few fits and predictions, which share their programs with an estimator."""
        return small_job(self._is_small)

    @property
    def _is_small(self) -> bool:
        return self.pretrained.is_small(int(self.data.labeled.sum()))
