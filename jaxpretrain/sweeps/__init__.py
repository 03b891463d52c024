"""Studies over sizes, settings, learners and seeds."""

from jaxpretrain.sweeps.grid import sweep
from jaxpretrain.sweeps.result import SweepResult
from jaxpretrain.sweeps.scaling import ScalingLaw
from jaxpretrain.sweeps.trials import Trial, trial

__all__ = ["ScalingLaw", "SweepResult", "Trial", "sweep", "trial"]
