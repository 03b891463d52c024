"""After the verdict: which rows to label next, and what the whole table holds."""

from jaxpretrain.experiments.labelling.active_learning import suggest
from jaxpretrain.experiments.labelling.mean import MeanEstimate, estimate_mean
from jaxpretrain.experiments.labelling.parameter import estimate_parameter

__all__ = ["MeanEstimate", "estimate_mean", "estimate_parameter", "suggest"]
