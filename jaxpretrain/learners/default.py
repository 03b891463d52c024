"""The learner that the estimators and the commands use unless they are given another."""

from typing import cast

import numpy as np
from jaxtyping import Array, Int

from jaxpretrain.core.solution import Solution
from jaxpretrain.core.types import Key, Labels, Rows, Weights
from jaxpretrain.heads import GaussianProcess
from jaxpretrain.heads.gp.marginal_likelihood import BLOCK
from jaxpretrain.learners.two_phase import TwoPhase, TwoPhaseFit
from jaxpretrain.models import ColumnViews


class _LongerWithManyLabels(TwoPhase):
    """Past one block of labels a sampler's step sees only some of them, so it needs more steps."""

    def fit_head(
        self, key: Key, pretraining: Solution, x: Rows, y: Labels, *, weight: Weights | None = None
    ) -> TwoPhaseFit:
        head = self.head.replace(chains=2, steps=100) if np.shape(y)[:1] > (BLOCK,) else self.head
        return TwoPhase.fit_head(self.replace(head=head), key, pretraining, x, y, weight=weight)


def default_learner(
    classes: int | None,
    *,
    missing: bool = False,
    groups: Int[np.ndarray, " d"] | None = None,
    vectors: tuple[tuple[int, int], ...] = (),
) -> TwoPhase:
    """For `classes` classes, or for regression if that is None.

    Args:
        missing: whether the rows hold NaN. The same learner serves either way.
        groups: for each ordinary feature, the number of the user's column that it came from.
        vectors: the (start, stop) of each run of features that holds an embedding.
    """
    numbers = None if groups is None else cast(Array, np.asarray(groups, np.int32))
    # One short chain predicts nearly as well as two of 100 steps: see docs/default-learner.md.
    head = GaussianProcess(classes, numbers, chains=1, steps=60)
    return _LongerWithManyLabels(ColumnViews(numbers, vectors=vectors), head)
