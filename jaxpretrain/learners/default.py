"""The learner that the estimators and the commands use unless they are given another."""

from typing import cast

import numpy as np
from jaxtyping import Array, Int

from jaxpretrain.heads import GaussianProcess
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import ColumnViews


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
    return TwoPhase(ColumnViews(numbers, vectors=vectors), head)
