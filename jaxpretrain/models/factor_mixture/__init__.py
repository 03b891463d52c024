"""A mixture of factor analysers."""

from jaxpretrain.models.factor_mixture.model import FactorMixture
from jaxpretrain.models.factor_mixture.statistics import FactorMixtureParams

__all__ = ["FactorMixture", "FactorMixtureParams"]
