"""The linear Gaussian factor model."""

from jaxpretrain.models.factor.density import FactorParams
from jaxpretrain.models.factor.model import Factor

__all__ = ["Factor", "FactorParams"]
