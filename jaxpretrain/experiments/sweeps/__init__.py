"""Simulation over sizes, settings, learners and seeds."""

from jaxpretrain.experiments.sweeps.grid import sweep
from jaxpretrain.experiments.sweeps.result import SweepResult
from jaxpretrain.experiments.sweeps.trials import Trial, trial

__all__ = ["SweepResult", "Trial", "sweep", "trial"]
