"""The variational autoencoder (Kingma and Welling, 2014): a nonlinear factor model."""

import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.checks import as_matrix, as_row, check_count, check_encoder, check_positive
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.struct import PyTree, Scalar, static
from jaxpretrain.core.target import TrainingLoss
from jaxpretrain.core.types import Features, Key, PerRow, Row, Rows, Value
from jaxpretrain.models.base import as_float_rows
from jaxpretrain.models.floors import column_scales
from jaxpretrain.models.stochastic import StochasticModel, Terms
from jaxpretrain.native.normals import normal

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

    @property
    def ignores_padding(self) -> bool | tuple[str, ...]:  # type: ignore[override]
        """A network of the user's may normalise its batch."""
        return not (self.encoder or self.decoder) or ("prepare", "init")

    def _networks(self, columns: int) -> tuple["Encoder", "Encoder"]:
        from jaxpretrain.encoders import MLP  # flax is slow to import

        encoder = self.encoder or MLP((*self.hidden, 2 * self.latent))
        return encoder, self.decoder or MLP((*self.hidden[::-1], columns))

    def prepare(self, data: Data) -> Batch:
        return as_float_rows(data)

    def init(self, key: Key, data: Batch) -> VAEParams:
        from jaxpretrain.encoders import initialise, run

        x, (first, second) = data.rows[:1], jax.random.split(key)
        encoder, decoder = self._networks(x.shape[1])
        z = jnp.zeros((1, self.latent), x.dtype)
        encoding, decoding = initialise(encoder, first, x), initialise(decoder, second, z)
        moments, means = jax.eval_shape(
            lambda: (run(encoder, encoding, x)[0], run(decoder, decoding, z)[0])
        )
        if (moments.shape, means.shape) != ((1, 2 * self.latent), x.shape):
            raise ValueError(
                f"The encoder must give 2 latent = {2 * self.latent} numbers a row and the decoder "
                f"{x.shape[1]}, not {moments.shape[1:]} and {means.shape[1:]}."
            )
        scale = jnp.sqrt(column_scales(data.variance()))
        return VAEParams(encoding, decoding, jnp.zeros_like(scale), data.mean(), scale)

    def trainable(self, params: VAEParams) -> VAEParams:
        from jaxpretrain.encoders import modes

        return VAEParams(*map(modes.trainable, params[:2]), True, False, False)  # type: ignore[arg-type, call-arg]

    def parameter_count(self, params: VAEParams) -> int:
        leaves = zip(*map(jax.tree.leaves, (params, self.trainable(params))), strict=True)
        return sum(leaf.size for leaf, moves in leaves if moves)

    def _posterior(
        self, params: VAEParams, x: Float[Array, "n d"], key: Key | None = None
    ) -> tuple[Latents, Latents, VAEParams]:
        """The mean and the log variance of q(z | x). With a key, the network trains."""
        from jaxpretrain.encoders import run

        encoder = self._networks(len(params.scale))[0]
        moments, variables = run(encoder, params.encoder, (x - params.centre) / params.scale, key)
        return (
            moments[:, : self.latent],
            moments[:, self.latent :],
            params._replace(encoder=variables),
        )

    def _decoded(
        self, params: VAEParams, z: Latents, key: Key | None = None
    ) -> tuple[Float[Array, "n d"], Row, VAEParams]:
        """The mean and the deviation of x given z. With a key, the network trains."""
        from jaxpretrain.encoders import run

        mean, variables = run(self._networks(len(params.scale))[1], params.decoder, z, key)
        deviation = jnp.exp(params.log_noise / 2) + _LEAST_DEVIATION
        mean, deviation = params.centre + params.scale * mean, params.scale * deviation
        return mean, deviation, params._replace(decoder=variables)

    def _elbo(
        self, params: VAEParams, rows: Float[Array, "n d"], key: Key, training: bool
    ) -> tuple[PerRow, Terms, VAEParams]:
        first, second = (jax.random.fold_in(key, part) if training else None for part in (1, 2))
        mean, log_variance, params = self._posterior(params, rows, first)
        deviation = jnp.exp(log_variance / 2)
        z = mean + deviation * normal(key, mean.shape, mean.dtype)
        *decoded, params = self._decoded(params, z, second)
        reconstruction = _log_normal(rows, *decoded)
        kl = jnp.sum(mean**2 + deviation**2 - 1 - log_variance, axis=1) / 2
        return reconstruction - self.beta * kl, {"reconstruction": reconstruction, "kl": kl}, params

    def training_loss(self, params: VAEParams, batch: Batch, key: Key) -> TrainingLoss:
        values, terms, params = self._elbo(params, batch.rows, key, training=True)
        return -batch.average(values), params, jax.tree.map(batch.average, terms)

    def training_transform(
        self, params: VAEParams, x: Rows, key: Key | None = None
    ) -> tuple[Features, VAEParams]:
        mean, _, params = self._posterior(params, as_matrix("x", x), key)
        return mean, params

    def estimate_log_probs(
        self, params: VAEParams, rows: Float[Array, "n d"], key: Key
    ) -> tuple[PerRow, Terms]:
        return self._elbo(params, rows, key, training=False)[:2]

    def estimate_log_prob(self, params: VAEParams, x: Row, key: Key) -> tuple[Value, Terms]:
        """Return the ELBO from one reparameterised draw, with its two terms."""
        return jax.tree.map(jnp.squeeze, self.estimate_log_probs(params, x[None], key))

    def _log_prob(self, params: VAEParams, row: Row, key: Key) -> Value:
        """log mean_s p(row, z_s) / q(z_s | row), over `samples` draws from q."""
        x = as_row(row, len(params.scale))[None]
        mean, log_variance, _ = self._posterior(params, x)
        noise = normal(key, (self.samples, self.latent), mean.dtype)
        z = mean + jnp.exp(log_variance / 2) * noise
        log_ratio = jnp.sum(noise**2 + log_variance - z**2, axis=1) / 2
        log_weights = _log_normal(x, *self._decoded(params, z)[:2]) + log_ratio
        return jax.nn.logsumexp(log_weights) - math.log(self.samples)

    def encode(self, params: VAEParams, x: Row) -> Float[Array, " latent"]:
        """Return the mean of q(z | x)."""
        return self._posterior(params, as_row(x, len(params.scale))[None])[0][0]

    def sample(
        self, key: Key, params: VAEParams, count: int
    ) -> tuple[Float[Array, "n d"], Latents]:
        """Return rows and their factors."""
        draws = normal(key, (count, self.latent + len(params.scale)), params.scale.dtype)
        mean, deviation, _ = self._decoded(params, z := draws[:, : self.latent])
        return mean + deviation * draws[:, self.latent :], z


def _log_normal(x: Float[Array, "#n d"], mean: Float[Array, "n d"], deviation: Row) -> PerRow:
    squares = (x - mean) ** 2 @ (1 / deviation**2)
    return -squares / 2 - jnp.sum(jnp.log(deviation) + _HALF_LOG_2PI)
