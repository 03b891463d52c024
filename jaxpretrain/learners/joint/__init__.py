"""One fit to the labeled and the unlabeled rows together."""

from jaxpretrain.learners.joint.learner import Joint

__all__ = ["Joint"]
