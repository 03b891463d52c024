"""A mixture over Gaussian, binary, categorical and count columns."""

from jaxpretrain.models.mixed.columns import MixedParams
from jaxpretrain.models.mixed.model import MixedMixture

__all__ = ["MixedMixture", "MixedParams"]
