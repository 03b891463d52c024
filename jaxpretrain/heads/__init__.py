"""Heads: phase 2."""

from jaxpretrain.heads.base import Head
from jaxpretrain.heads.blend import Blend
from jaxpretrain.heads.clusters import ClusterLabels
from jaxpretrain.heads.gp import GaussianProcess, KernelPrior
from jaxpretrain.heads.kernel import KernelClassifier
from jaxpretrain.heads.linear import Linear, LinearParams, TunedRidge
from jaxpretrain.heads.logistic import Logistic
from jaxpretrain.heads.pixels import PixelLogistic
from jaxpretrain.heads.truncated import Truncated

__all__ = [
    "Blend",
    "ClusterLabels",
    "GaussianProcess",
    "Head",
    "KernelClassifier",
    "KernelPrior",
    "Linear",
    "LinearParams",
    "Logistic",
    "PixelLogistic",
    "Truncated",
    "TunedRidge",
]
