"""The learner that the estimators and the commands use unless they are given another."""

from typing import Any

import numpy as np
from jaxtyping import Int

from jaxpretrain.heads import GaussianProcess
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import ColumnViews


def default_learner(
    classes: int | None, *, missing: bool = False, groups: Int[np.ndarray, " d"] | None = None
) -> TwoPhase:
    """For `classes` classes, or for regression if that is None.

    Args:
        missing: whether the rows hold NaN. The same learner serves either way.
        groups: for each feature, the number of the user's column that it came from.
    """
    numbers: Any = None if groups is None else np.asarray(groups, np.int32)
    return TwoPhase(ColumnViews(numbers), GaussianProcess(classes, numbers))
