"""Encoders for `Contrastive`: the only package that imports flax.

Any `flax.linen` module is an encoder as it stands. Wrap a `flax.nnx` module in `FromNNX`.
"""

from jaxpretrain.encoders.dense import MLP, Linear
from jaxpretrain.encoders.nnx import FromNNX

__all__ = ["MLP", "FromNNX", "Linear"]
