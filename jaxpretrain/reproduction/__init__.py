"""Each claim of the paper, tested by simulation."""

from jaxpretrain.reproduction.claims import Claim
from jaxpretrain.reproduction.experiments import EXPERIMENTS, reproduce

__all__ = ["EXPERIMENTS", "Claim", "reproduce"]
