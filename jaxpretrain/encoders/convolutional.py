"""Encoders for sequences, images and videos, with channels last."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.checks import check_count
from jaxpretrain.core.struct import Array
from jaxpretrain.encoders.dense import checked_widths


class ConvNorm(nn.Module):
    """A convolution and batch normalisation, which learns only when "batch_stats" is mutable."""

    width: int
    size: int = 3
    stride: int = 1
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        padding = self.size // 2
        if min(x.shape[1:-1]) < self.size:
            # On a CPU, XLA is twenty times slower on a map that is smaller than the kernel. The
            # barrier keeps it from folding this padding back into the convolution.
            widths = [(0, 0), *[(padding, padding)] * (x.ndim - 2), (0, 0)]
            x, padding = lax.optimization_barrier(jnp.pad(x, widths)), 0
        x = nn.Conv(
            self.width,
            (self.size,) * (x.ndim - 2),
            self.stride,
            padding=padding,
            use_bias=False,
            kernel_init=nn.initializers.he_uniform(),
            name="conv",
        )(x)
        return nn.BatchNorm(
            use_running_average=not self.is_mutable_collection("batch_stats"),
            momentum=0.9,
            scale_init=nn.initializers.constant(self.gain),
            name="norm",
        )(x)


class Staged(nn.Module):
    """An encoder whose output is the mean over space of the last of its `maps`."""

    def maps(self, x: Array) -> tuple[Array, ...]:
        """Each stage's features (rows, ..., channels), from fine to coarse."""
        raise NotImplementedError

    def __call__(self, x: Array) -> Array:
        last = self.maps(x)[-1]
        return jnp.mean(last, axis=tuple(range(1, last.ndim - 1)))


class ConvNet(Staged):
    """Stages that each halve the size, to (rows, widths[-1]).

    It takes images (rows, height, width, channels) or sequences (rows, length, channels).

    Attributes:
        layers: convolutions in each stage.

    >>> jax.eval_shape(ConvNet([4, 8]).init_with_output, key, jnp.ones((5, 16, 16, 3)))[0].shape
    (5, 8)
    """

    widths: Sequence[int] = (16, 32, 64)
    layers: int = 1

    def __post_init__(self) -> None:
        self.widths = checked_widths(self.widths)
        check_count("layers", self.layers)
        super().__post_init__()

    @nn.compact
    def maps(self, x: Array) -> tuple[Array, ...]:
        if x.ndim not in (3, 4):
            raise ValueError(
                f"ConvNet takes sequences or images with a last axis of channels, not {x.shape}."
            )
        maps = []
        for width in self.widths:
            for layer in range(self.layers):
                x = nn.relu(ConvNorm(width, stride=1 if layer else 2)(x))
            maps.append(x)
        return tuple(maps)


class FramePool(nn.Module):
    """The mean of an image encoder over the frames of videos (rows, frames, ...).

    >>> encoder, videos = FramePool(ConvNet([4])), jnp.ones((5, 2, 8, 8, 3))
    >>> jax.eval_shape(encoder.init_with_output, key, videos)[0].shape
    (5, 4)
    """

    encoder: nn.Module

    def __call__(self, x: Array) -> Array:
        h = self.encoder(x.reshape(-1, *x.shape[2:]))
        return jnp.mean(h.reshape(*x.shape[:2], -1), axis=1)
