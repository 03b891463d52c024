"""Networks for the neural models: the only package that imports flax.

Any `flax.linen` module is an encoder as it stands. Wrap a `flax.nnx` module in `FromNNX`.
"""

from jaxpretrain.encoders.bert import BERT
from jaxpretrain.encoders.convolutional import ConvNet, FramePool
from jaxpretrain.encoders.dense import MLP, Linear
from jaxpretrain.encoders.modes import initialise, run
from jaxpretrain.encoders.nnx import FromNNX
from jaxpretrain.encoders.resnet import ResNet
from jaxpretrain.encoders.sentences import load_bert
from jaxpretrain.encoders.transformer import Transformer
from jaxpretrain.encoders.weights import load_resnet

__all__ = [
    "BERT",
    "MLP",
    "ConvNet",
    "FramePool",
    "FromNNX",
    "Linear",
    "ResNet",
    "Transformer",
    "initialise",
    "load_bert",
    "load_resnet",
    "run",
]
