"""The Gaussian-process head."""

from jaxpretrain.heads.gp.head import GaussianProcess
from jaxpretrain.heads.gp.prior import KernelPrior

__all__ = ["GaussianProcess", "KernelPrior"]
