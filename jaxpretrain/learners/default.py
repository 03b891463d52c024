"""The learner that the estimators and the commands use unless they are given another."""

import numpy as np
from jaxtyping import Int

from jaxpretrain.heads import Blend
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Ensemble


def default_learner(
    classes: int | None, *, missing: bool = False, groups: Int[np.ndarray, " d"] | None = None
) -> TwoPhase:
    """For `classes` classes, or for regression if that is None.

    Args:
        missing: whether the rows hold NaN.
        groups: for each feature, the number of the user's column that it came from.
    """
    return TwoPhase(Ensemble(missing=missing), Blend(classes))
