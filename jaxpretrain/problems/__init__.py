"""Ground truths to simulate, each with its excess risk."""

from jaxpretrain.learners.baselines import BestOf, LabeledOnly
from jaxpretrain.problems.base import Problem, Truth
from jaxpretrain.problems.contrastive import ContrastiveProblem
from jaxpretrain.problems.distillation import DistillationProblem
from jaxpretrain.problems.factor import FactorProblem
from jaxpretrain.problems.factor_mixture import FactorMixtureProblem
from jaxpretrain.problems.latent import LatentRegression
from jaxpretrain.problems.mixture import MixtureProblem
from jaxpretrain.problems.nonlinear import NonlinearProblem

__all__ = [
    "BestOf",
    "ContrastiveProblem",
    "DistillationProblem",
    "FactorMixtureProblem",
    "FactorProblem",
    "LabeledOnly",
    "LatentRegression",
    "MixtureProblem",
    "NonlinearProblem",
    "Problem",
    "Truth",
]
