"""A diffusion model (Kingma et al., 2021, "Variational diffusion models")."""

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.checks import check_encoder, check_positive, concrete
from jaxpretrain.core.struct import PyTree, Scalar, static
from jaxpretrain.core.types import Key, PerRow
from jaxpretrain.models.reconstruction import Reconstruction, Standardised, like_rows, row_sums
from jaxpretrain.native.normals import normal

if TYPE_CHECKING:
    from jaxpretrain.encoders.modes import Encoder

Noise = Float[Array, " n"]


class Diffusion(Reconstruction):
    """Denoise rows at every level of noise, which bounds their likelihood (Kingma et al., 2021).

    With u the standardised row, e ~ N(0, I), and D the denoiser,

        log p(u) >= -integral E |u - D(u + s e, s)|^2 / s^2 dlog s - the terms of its two ends,
        D(w, s) = (v w + s^2 sqrt(v) F(w / sqrt(1 + s^2), log(s) / 2)) / (v + s^2).

    D is exact for normal rows of variance v and mean sqrt(v) F. So v, which is fitted, explains
    plain noise, and the network F only the rest. `log_prob` estimates the bound. Rows have any
    shape (m, ...). The representation is a hidden layer of F at `noise_level`, with no noise drawn.

    Attributes:
        network: F, a flax module that gives as many numbers as a row has. If it has a second
            argument, that gets the levels (rows,). Otherwise they are one more column or channel.
            It may return a pair (output, representation).
        noise_level: s for the representation. Like the next two, it is in units of the data's
            deviation.
        least_noise, most_noise: the ends of the integral.
        layer: the representation is the input of this one among F's dense and convolutional
            layers, in the order in which they run.

    >>> model, x = jp.Diffusion(jp.encoders.MLP([8, 3, 5])), jax.random.normal(key, (64, 5))
    >>> model.transform(jp.solve(key, model, x, jp.Training(20)).params, x).shape
    (64, 3)
    """

    network: "Encoder" = static()
    noise_level: Scalar = 1.0
    least_noise: Scalar = 0.05
    most_noise: Scalar = 20.0
    layer: int = static(default=-1)

    def check_settings(self) -> None:
        check_encoder(self.network)
        for name in ("noise_level", "least_noise", "most_noise"):
            check_positive(name, getattr(self, name))
        ends = self.least_noise, self.most_noise
        if all(map(concrete, ends)) and not ends[0] < ends[1]:
            raise ValueError("least_noise must be less than most_noise.")

    @property
    def networks(self) -> dict[str, "Encoder"]:
        return {"network": self.network}

    def init_networks(self, key: Key, u: Standardised) -> dict[str, PyTree]:
        from jaxpretrain.encoders import initialise  # flax is slow to import

        x, condition = self._inputs(u, jnp.ones(len(u), u.dtype))
        variables = initialise(self.network, key, x, condition=condition)
        return {"network": variables, "log_variance": jnp.zeros((), u.dtype)}

    def represent(self, params: PyTree, u: Standardised, key: Key | None) -> tuple[Array, PyTree]:
        from jaxpretrain.encoders import modes

        with modes.layer_inputs() as inputs:
            output, params = self._run(params, u, jnp.full(len(u), self.noise_level, u.dtype), key)
        if isinstance(output, tuple):
            return output[1], params
        if not -len(inputs) <= self.layer < len(inputs):
            raise ValueError(
                f"layer={self.layer}, but the network ran {len(inputs)} dense or convolutional "
                "layers of flax.linen. Choose among them, or return (output, representation)."
            )
        return inputs[self.layer], params

    def objective(
        self, params: PyTree, u: Standardised, key: Key, training: bool
    ) -> tuple[PerRow, PyTree]:
        level_key, noise_key, network_key = jax.random.split(key, 3)
        span = jnp.log(self.most_noise / self.least_noise)
        levels = self.least_noise * jnp.exp(
            span * jax.random.uniform(level_key, (len(u),), u.dtype)
        )
        s, e = levels.reshape(-1, *[1] * (u.ndim - 1)), normal(noise_key, u.shape, u.dtype)
        output, params = self._run(params, u + s * e, levels, network_key if training else None)
        output = like_rows("network", output[0] if isinstance(output, tuple) else output, u)
        v = jnp.exp(params["log_variance"])
        # (u - D) / s, without the cancellation at small s.
        error = (s * (u - jnp.sqrt(v) * output) - v * e) / (v + s**2)
        return -span * row_sums(error**2) - self._end_terms(u), params

    def _end_terms(self, u: Standardised) -> PerRow:
        """-E log N(u; u + s e, s^2) at the least s, plus KL(u + s e | N(0, 1 + s^2)) at the top."""
        reconstruction = jnp.log(2 * math.pi * math.e * self.least_noise**2)
        prior = jnp.log1p(self.most_noise**-2) + (u**2 - 1) / (1 + self.most_noise**2)
        return row_sums(reconstruction + prior) / 2

    def _run(
        self, params: PyTree, w: Standardised, levels: Noise, key: Key | None
    ) -> tuple[PyTree, PyTree]:
        from jaxpretrain.encoders import run

        x, condition = self._inputs(w, levels)
        output, variables = run(self.network, params["network"], x, key, condition=condition)
        return output, params | {"network": variables}

    def _inputs(self, w: Standardised, levels: Noise) -> tuple[Array, Noise | None]:
        from jaxpretrain.encoders import dense, modes

        s, condition = levels.reshape(-1, *[1] * (w.ndim - 1)), jnp.log(levels) / 2
        x = w / jnp.sqrt(1 + s**2)
        if modes.condition_name(self.network):
            return x, condition
        return dense.with_column(x, condition), None
