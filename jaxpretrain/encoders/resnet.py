"""Residual networks, laid out as PyTorch's are so that published weights fit."""

import flax.linen as nn

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.struct import Array
from jaxpretrain.encoders.convolutional import ConvNorm, Staged

# Blocks in each stage.
DEPTHS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        plain = [(self.width, 3, self.stride), (self.width, 3, 1)]
        narrow = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        *inner, last = narrow if self.bottleneck else plain
        residual = x
        for index, layer in enumerate(inner):
            residual = nn.relu(ConvNorm(*layer, name=f"layer{index}")(residual))
        # A block starts as the identity, which lets a deep network train at once.
        residual = ConvNorm(*last, gain=0.0, name=f"layer{len(inner)}")(residual)
        if x.shape[-1] != residual.shape[-1] or self.stride > 1:
            x = ConvNorm(residual.shape[-1], 1, self.stride, name="shortcut")(x)
        return nn.relu(x + residual)


class ResNet(Staged):
    """From images (rows, height, width, channels) to (rows, 512 width), or 2048 width at depth 50.

    Attributes:
        depth: 18 or 50.
        width: multiplies every layer's channels; SimCLR uses 1, 2 and 4.

    >>> jax.eval_shape(ResNet(18).init_with_output, key, jnp.ones((5, 32, 32, 3)))[0].shape
    (5, 512)
    """

    depth: int = 18
    width: int = 1

    def __post_init__(self) -> None:
        if self.depth not in DEPTHS:
            raise ValueError(f"depth must be 18 or 50, not {self.depth!r}.")
        check_count("width", self.width)
        super().__post_init__()

    @nn.compact
    def maps(self, x: Array) -> tuple[Array, ...]:
        if x.ndim != 4:
            raise ValueError(f"ResNet takes images (rows, height, width, channels), not {x.shape}.")
        x = nn.relu(ConvNorm(64 * self.width, 7, 2, name="stem")(x))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        maps = []
        for stage, blocks in enumerate(DEPTHS[self.depth]):
            for block in range(blocks):
                stride = 2 if stage and not block else 1
                name = f"stage{stage}_block{block}"
                x = Block((64 << stage) * self.width, stride, self.depth == 50, name=name)(x)
            maps.append(x)
        return tuple(maps)
