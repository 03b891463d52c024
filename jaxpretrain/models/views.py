"""Random views of rows, for self-supervised training. Each maps a key and (m, ...) to (m, ...)."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxpretrain.core.checks import check_positive
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, Scalar, Struct
from jaxpretrain.core.types import Key


class Jitter(Struct):
    """x + noise N(0, I), for standardised rows.

    >>> jp.Jitter(0.1)(key, jnp.zeros((5, 3))).shape
    (5, 3)
    """

    noise: Scalar = 0.5

    def check_settings(self) -> None:
        check_positive("noise", self.noise, or_zero=True)

    def __call__(self, key: Key, x: Float[Array, "m ..."]) -> Float[Array, "m ..."]:
        return x + self.noise * jax.random.normal(key, x.shape, x.dtype)


class Crop(Struct):
    """Zoom, shift and relight images (m, ..., height, width, channels). Frames move together.

    Attributes:
        zoom: each side is stretched by up to exp(zoom), or shrunk by as much.
        shift: the largest move, as a share of the side.
        relight: the largest change in each channel's gain and offset.

    >>> jp.Crop()(key, jnp.zeros((2, 8, 8, 3))).shape
    (2, 8, 8, 3)
    """

    zoom: Scalar = 0.3
    shift: Scalar = 0.15
    relight: Scalar = 0.2

    def check_settings(self) -> None:
        for name in ("zoom", "shift", "relight"):
            check_positive(name, getattr(self, name), or_zero=True)

    def __call__(self, key: Key, x: Float[Array, "m ..."]) -> Float[Array, "m ..."]:
        if x.ndim < 4:
            raise ValueError(f"Crop takes images (m, height, width, channels), not {x.shape}.")

        def resampler(side: int, zoom: Array, shift: Array) -> Array:
            """Bilinear weights (side, side), with the border repeated."""
            offsets = jnp.arange(side, dtype=x.dtype) - (side - 1) / 2
            sources = offsets * jnp.exp(self.zoom * zoom) + self.shift * side * shift
            sources = jnp.clip(sources, offsets[0], offsets[-1])
            return jnp.maximum(1 - jnp.abs(sources[:, None] - offsets), 0)

        @precise
        def one(image: Array, draws: Array) -> Array:
            down = resampler(x.shape[-3], draws[0], draws[1])
            across = resampler(x.shape[-2], draws[2], draws[3])
            gain, offset = self.relight * draws[4:].reshape(2, -1)
            return jnp.einsum("ah,bw,...hwc->...abc", down, across, image) * (1 + gain) + offset

        draws = jax.random.uniform(key, (len(x), 4 + 2 * x.shape[-1]), x.dtype, -1, 1)
        return jax.vmap(one)(x, draws)
