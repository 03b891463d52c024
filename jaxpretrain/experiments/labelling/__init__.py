"""After the verdict: which rows to label next, and what the whole table holds."""

from jaxpretrain.experiments.labelling.mean import MeanEstimate, estimate_mean
from jaxpretrain.experiments.labelling.suggestion import suggest

__all__ = ["MeanEstimate", "estimate_mean", "suggest"]
