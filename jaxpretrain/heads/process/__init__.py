"""The Gaussian-process head."""

from jaxpretrain.heads.process.head import GaussianProcess

__all__ = ["GaussianProcess"]
