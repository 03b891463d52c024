"""The learner that a pretrained estimator's arguments stand for."""

from typing import Any

import numpy as np
from jaxtyping import Int

from jaxpretrain.core.settings import settings_of, with_settings
from jaxpretrain.core.struct import Struct, static
from jaxpretrain.core.types import Blocks
from jaxpretrain.heads import Blend, GaussianProcess, Head, Logistic, TunedRidge
from jaxpretrain.learners.base import Learner, check_learner
from jaxpretrain.learners.default import default_learner
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Ensemble

_BLENDED = {"factors", "clusters", "kernel", "raw"}
_VIEWS = {"columns", "ranks", "residuals"}


class _SuitedHead(Head):
    """Stands in for a head until the model has named its blocks."""

    classes: int | None = static(default=None)

    def with_blocks(self, blocks: Blocks | None) -> Head:  # type: ignore[override]
        if dict(blocks or ()).keys() == _BLENDED:
            return Blend(self.classes).with_blocks(blocks)
        if dict(blocks or ()).keys() >= _VIEWS:
            return GaussianProcess(self.classes).with_blocks(blocks)
        return (
            Logistic().replace(classes=self.classes) if self.classes else TunedRidge(intercept=True)
        )


def choose_learner(
    settings: dict[str, Any],
    classes: int | None,
    *,
    missing: bool = False,
    groups: Int[np.ndarray, " d"] | None = None,
    vectors: tuple[tuple[int, int], ...] = (),
) -> Learner:
    """From an estimator's `settings`, for `classes` classes, or for regression if that is None."""
    model, head, learner = settings["model"], settings["head"], settings["learner"]
    if learner is not None:
        if model is not None or head is not None:
            raise ValueError("Give learner=, or model= and head=, but not both.")
        check_learner(learner)
    elif model is None and head is None:
        learner = default_learner(classes, missing=missing, groups=groups, vectors=vectors)
    else:
        if classes and head is not None and not hasattr(head, "classes"):
            raise ValueError(f"head={head!r} does not predict classes. Try Logistic().")
        model = Ensemble(missing=missing) if model is None else model
        learner = TwoPhase(model, _SuitedHead() if head is None else head)
    changes = {n: settings[n] for n in ("solver", "head_solver") if settings[n] is not None}
    if not isinstance(learner, Struct):
        if changes:
            raise ValueError(f"{type(learner).__name__} has no setting {min(changes)!r}.")
        return learner
    for path, value in settings_of(learner).items():
        if path.rpartition("__")[2] != "classes" or value == classes:
            continue
        if classes is None:
            raise ValueError(f"{head or learner!r} predicts classes. Use PretrainedClassifier.")
        changes[path] = classes
    return with_settings(learner, changes) if changes else learner  # type: ignore[return-value]
