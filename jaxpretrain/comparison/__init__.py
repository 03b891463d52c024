"""Does pretraining help on this table, and how many labels does it save?"""

from jaxpretrain.comparison.result import Comparison
from jaxpretrain.comparison.run import compare

__all__ = ["Comparison", "compare"]
