"""The one pipeline from a user's table to a fit that predicts from tables.

The estimators, the commands and the benchmarks all use it, so what is scored is what is saved.
"""

from jaxpretrain.tables.fit import TableFit
from jaxpretrain.tables.pipeline import Pipeline, Pretrained, phase_keys

__all__ = ["Pipeline", "Pretrained", "TableFit", "phase_keys"]
