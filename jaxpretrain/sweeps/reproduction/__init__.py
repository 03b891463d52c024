"""Each claim of the paper, tested by simulation."""

from jaxpretrain.sweeps.reproduction.claims import Claim
from jaxpretrain.sweeps.reproduction.experiments import EXPERIMENTS, reproduce

__all__ = ["EXPERIMENTS", "Claim", "reproduce"]
