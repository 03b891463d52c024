"""Heads: phase 2."""

from jaxpretrain.heads.base import Head
from jaxpretrain.heads.clusters import ClusterLabels
from jaxpretrain.heads.kernel import KernelClassifier
from jaxpretrain.heads.linear import Linear, LinearParams, TunedRidge
from jaxpretrain.heads.truncated import Truncated

__all__ = [
    "ClusterLabels",
    "Head",
    "KernelClassifier",
    "Linear",
    "LinearParams",
    "Truncated",
    "TunedRidge",
]
