"""Does pretraining help on this table, and how many labels does it save?"""

from jaxpretrain.experiments.comparison.result import Comparison
from jaxpretrain.experiments.comparison.run import compare

__all__ = ["Comparison", "compare"]
