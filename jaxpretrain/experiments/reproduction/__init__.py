"""Each claim of the paper, tested by simulation."""

from jaxpretrain.experiments.reproduction.claims import Claim
from jaxpretrain.experiments.reproduction.experiments import EXPERIMENTS, reproduce

__all__ = ["EXPERIMENTS", "Claim", "reproduce"]
