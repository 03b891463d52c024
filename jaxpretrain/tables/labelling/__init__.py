"""Which rows to label next, how good the model is, and what the whole table holds."""

from jaxpretrain.tables.labelling.active_learning import suggest
from jaxpretrain.tables.labelling.mean import MeanEstimate, estimate_mean
from jaxpretrain.tables.labelling.parameter import estimate_parameter
from jaxpretrain.tables.labelling.rechecking import Doubts, recheck
from jaxpretrain.tables.labelling.score import Score, cross_validate

__all__ = [
    "Doubts",
    "MeanEstimate",
    "Score",
    "cross_validate",
    "estimate_mean",
    "estimate_parameter",
    "recheck",
    "suggest",
]
