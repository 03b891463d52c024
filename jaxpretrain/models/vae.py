"""The variational autoencoder (Kingma and Welling, 2014): a nonlinear factor model."""

import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.checks import as_matrix, as_row, check_count, check_encoder, check_positive
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.struct import PyTree, Scalar, static
from jaxpretrain.core.types import Key, PerRow, Row, Value
from jaxpretrain.models.floors import column_scales
from jaxpretrain.models.stochastic import StochasticModel, Terms, key_of
from jaxpretrain.native.normals import normal
from jaxpretrain.numerics.floats import users_precision

if TYPE_CHECKING:
    from jaxpretrain.encoders.modes import Encoder

Latents = Float[Array, "n latent"]

_HALF_LOG_2PI = math.log(2 * math.pi) / 2
# In each column's own deviations. Without it a constant column's likelihood has no bound.
_LEAST_DEVIATION = 1e-3


class VAEParams(NamedTuple):
    """The networks see standardised rows, and `log_noise` is a log variance in those units."""

    encoder: PyTree
    decoder: PyTree
    log_noise: Row
    centre: Row
    scale: Row


class VAE(StochasticModel):
    """x = f(z) + noise with z ~ N(0, I), fitted by the evidence lower bound (ELBO).

    ELBO = E_q[log p(x | z)] - beta KL(q(z | x) || p(z)), where q is normal and diagonal. The
    representation is the mean of q. `loss` is the negative ELBO, and `log_prob` is the tighter
    importance-weighted bound (Burda et al., 2016). Each column has its own noise variance.

    Attributes:
        latent: the number of factors.
        hidden: the hidden widths of the default networks. With () both are linear.
        encoder: a flax module from (rows, d) to (rows, 2 latent): q's means and log variances.
        decoder: a flax module from (rows, latent) to (rows, d).
        beta: the weight of the KL term.
        samples: how many draws the importance-weighted bound takes.

    >>> x = jax.random.normal(key, (64, 1)) * jnp.ones(3)
    >>> params = jp.solve(key, jp.VAE(1), x, jp.Training(20)).params
    >>> jp.VAE(1).transform(params, x).shape
    (64, 1)
    """

    latent: int = static()
    hidden: tuple[int, ...] = static(default=(64,))
    encoder: "Encoder | None" = static(default=None)
    decoder: "Encoder | None" = static(default=None)
    beta: Scalar = 1.0
    samples: int = static(default=64)

    def check_settings(self) -> None:
        object.__setattr__(self, "hidden", tuple(self.hidden))
        for width in self.hidden:
            check_count("Each of hidden", width)
        check_count("latent", self.latent)
        check_count("samples", self.samples)
        check_positive("beta", self.beta, or_zero=True)
        for network in filter(None, (self.encoder, self.decoder)):
            check_encoder(network)

    def _networks(self, columns: int) -> tuple["Encoder", "Encoder"]:
        from jaxpretrain.encoders import MLP  # flax is slow to import

        encoder = self.encoder or MLP((*self.hidden, 2 * self.latent))
        return encoder, self.decoder or MLP((*self.hidden[::-1], columns))

    def prepare(self, data: Data) -> Batch:
        rows = as_matrix("The unlabeled data", data.rows)
        return Batch(rows, data.weight.astype(rows.dtype))

    def init(self, key: Key, data: Batch) -> VAEParams:
        x, (first, second) = data.rows[:1], jax.random.split(key)
        encoder, decoder = self._networks(x.shape[1])
        z = jnp.zeros((1, self.latent), x.dtype)
        encoding, decoding = encoder.init(first, x), decoder.init(second, z)
        moments, means = jax.eval_shape(
            lambda: (encoder.apply(encoding, x), decoder.apply(decoding, z))
        )
        if (moments.shape, means.shape) != ((1, 2 * self.latent), x.shape):
            raise ValueError(
                f"The encoder must give 2 latent = {2 * self.latent} numbers a row and the decoder "
                f"{x.shape[1]}, not {moments.shape[1:]} and {means.shape[1:]}."
            )
        scale = jnp.sqrt(column_scales(data.variance()))
        return VAEParams(encoding, decoding, jnp.zeros_like(scale), data.mean(), scale)

    def trainable(self, params: VAEParams) -> VAEParams:
        return jax.tree.map(lambda _: True, params)._replace(centre=False, scale=False)

    def parameter_count(self, params: VAEParams) -> int:
        return super().parameter_count(params) - 2 * len(params.scale)

    def _posterior(self, params: VAEParams, x: Float[Array, "n d"]) -> tuple[Latents, Latents]:
        """The mean and the log variance of q(z | x)."""
        encoder = self._networks(len(params.scale))[0]
        with users_precision():
            moments = encoder.apply(params.encoder, (x - params.centre) / params.scale)
        return moments[:, : self.latent], moments[:, self.latent :]

    def _decoded(self, params: VAEParams, z: Latents) -> tuple[Float[Array, "n d"], Row]:
        """The mean and the deviation of x given z."""
        with users_precision():
            mean = self._networks(len(params.scale))[1].apply(params.decoder, z)
        deviation = jnp.exp(params.log_noise / 2) + _LEAST_DEVIATION
        return params.centre + params.scale * mean, params.scale * deviation

    def _log_likelihood(self, params: VAEParams, x: Float[Array, "#n d"], z: Latents) -> PerRow:
        mean, deviation = self._decoded(params, z)
        squares = (x - mean) ** 2 @ (1 / deviation**2)
        return -squares / 2 - jnp.sum(jnp.log(deviation) + _HALF_LOG_2PI)

    def estimate_log_probs(
        self, params: VAEParams, rows: Float[Array, "n d"], key: Key
    ) -> tuple[PerRow, Terms]:
        mean, log_variance = self._posterior(params, rows)
        deviation = jnp.exp(log_variance / 2)
        z = mean + deviation * normal(key, mean.shape, mean.dtype)
        reconstruction = self._log_likelihood(params, rows, z)
        kl = jnp.sum(mean**2 + deviation**2 - 1 - log_variance, axis=1) / 2
        return reconstruction - self.beta * kl, {"reconstruction": reconstruction, "kl": kl}

    def estimate_log_prob(self, params: VAEParams, x: Row, key: Key) -> tuple[Value, Terms]:
        """Return the ELBO from one reparameterised draw, with its two terms."""
        return jax.tree.map(jnp.squeeze, self.estimate_log_probs(params, x[None], key))

    def log_prob(self, params: VAEParams, row: Row) -> Value:
        """Return log mean_s p(row, z_s) / q(z_s | row), over `samples` draws from q."""
        x = as_row(row, len(params.scale))[None]
        mean, log_variance = self._posterior(params, x)
        noise = normal(key_of(x), (self.samples, self.latent), mean.dtype)
        z = mean + jnp.exp(log_variance / 2) * noise
        log_ratio = jnp.sum(noise**2 + log_variance - z**2, axis=1) / 2
        log_weights = self._log_likelihood(params, x, z) + log_ratio
        return jax.nn.logsumexp(log_weights) - math.log(self.samples)

    def encode(self, params: VAEParams, x: Row) -> Float[Array, " latent"]:
        """Return the mean of q(z | x)."""
        return self._posterior(params, as_row(x, len(params.scale))[None])[0][0]

    def sample(
        self, key: Key, params: VAEParams, count: int
    ) -> tuple[Float[Array, "n d"], Latents]:
        """Return rows and their factors."""
        draws = normal(key, (count, self.latent + len(params.scale)), params.scale.dtype)
        mean, deviation = self._decoded(params, z := draws[:, : self.latent])
        return mean + deviation * draws[:, self.latent :], z
