"""After the verdict: which rows to label next, and what the whole table holds."""

from jaxpretrain.tables.labelling.active_learning import suggest
from jaxpretrain.tables.labelling.mean import MeanEstimate, estimate_mean
from jaxpretrain.tables.labelling.parameter import estimate_parameter

__all__ = ["MeanEstimate", "estimate_mean", "estimate_parameter", "suggest"]
