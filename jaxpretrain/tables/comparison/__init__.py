"""Does pretraining help on this table, and how many labels does it save?"""

from jaxpretrain.tables.comparison.result import Comparison
from jaxpretrain.tables.comparison.run import compare

__all__ = ["Comparison", "compare"]
