"""Gaussian mixtures."""

from jaxpretrain.models.mixture.covariances import MixtureParams
from jaxpretrain.models.mixture.model import Mixture

__all__ = ["Mixture", "MixtureParams"]
