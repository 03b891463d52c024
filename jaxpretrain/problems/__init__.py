"""What a sweep studies: a ground truth to simulate, or a real data set."""

from jaxpretrain.learners.baselines import BestOf, LabeledOnly
from jaxpretrain.problems.base import Problem, Truth
from jaxpretrain.problems.contrastive import ContrastiveProblem
from jaxpretrain.problems.dataset import Dataset
from jaxpretrain.problems.distillation import DistillationProblem
from jaxpretrain.problems.factor import FactorProblem
from jaxpretrain.problems.factor_mixture import FactorMixtureProblem
from jaxpretrain.problems.latent import LatentRegression
from jaxpretrain.problems.mixture import MixtureProblem
from jaxpretrain.problems.nonlinear import NonlinearProblem
from jaxpretrain.problems.sequence import HiddenMarkovProblem

__all__ = [
    "BestOf",
    "ContrastiveProblem",
    "Dataset",
    "DistillationProblem",
    "FactorMixtureProblem",
    "FactorProblem",
    "HiddenMarkovProblem",
    "LabeledOnly",
    "LatentRegression",
    "MixtureProblem",
    "NonlinearProblem",
    "Problem",
    "Truth",
]
