"""What the masked autoencoder and the diffusion model share: networks on standardised rows."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.checks import as_floats, as_rows
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Solver, TrainingLoss
from jaxpretrain.core.types import Features, Key, PerRow, Rows, Value
from jaxpretrain.models.stochastic import StochasticModel, Terms
from jaxpretrain.solvers import Training

if TYPE_CHECKING:
    from jaxpretrain.encoders.modes import Encoder

Standardised = Float[Array, "n *row"]


class Reconstruction(StochasticModel):
    """A model that restores rows of any shape from a corrupted copy.

    Its networks see u = (x - centre) / scale. Each cell has its own centre, and all share one
    scale, so that a pixel which hardly varies is not magnified. The parameters are a dict with
    "centre", "scale", and the flax variables of each of `networks`.
    """

    @property
    def networks(self) -> dict[str, "Encoder"]:
        raise NotImplementedError

    def init_networks(self, key: Key, u: Standardised) -> dict[str, PyTree]:
        """Return the parameters that are trained."""
        raise NotImplementedError

    def objective(
        self, params: PyTree, u: Standardised, key: Key, training: bool
    ) -> tuple[PerRow, PyTree]:
        """Return each row's estimate of log p(u), and `params` with their running statistics."""
        raise NotImplementedError

    def represent(self, params: PyTree, u: Standardised, key: Key | None) -> tuple[Array, PyTree]:
        """Return the features, and `params` with their running statistics. A key trains."""
        raise NotImplementedError

    @property
    def ignores_padding(self) -> bool | tuple[str, ...]:  # type: ignore[override]
        from jaxpretrain.encoders.dependence import treats_rows_apart  # flax is slow to import

        return all(map(treats_rows_apart, self.networks.values())) or ("prepare", "init")

    def default_solver(self) -> Solver:
        return Training(steps=3000, learning_rate=5e-3)

    def prepare(self, data: Data) -> Batch:
        rows = self._as_floats(data.rows)
        return Batch(rows, data.weight.astype(rows.dtype))

    def init(self, key: Key, data: Batch) -> PyTree:
        data = self.prepare(data)
        variance = jnp.mean(data.variance())
        units = {"centre": data.mean(), "scale": jnp.sqrt(jnp.where(variance > 0, variance, 1))}
        return units | self.init_networks(key, self._standardised(units, data.rows[:1]))

    def trainable(self, params: PyTree) -> PyTree:
        from jaxpretrain.encoders import modes

        moving = {name: name not in ("centre", "scale") for name in params}
        return moving | {name: modes.trainable(params[name]) for name in self.networks}

    def training_loss(self, params: PyTree, batch: Batch, key: Key) -> TrainingLoss:
        values, params = self._log_density(params, batch.rows, key, training=True)
        return -batch.average(values), params

    def estimate_log_probs(self, params: PyTree, rows: Array, key: Key) -> tuple[PerRow, Terms]:
        return self._log_density(params, rows, key, training=False)[0], {}

    def estimate_log_prob(self, params: PyTree, x: Array, key: Key) -> Value:
        """Return one row's objective, from one random corruption."""
        return self.estimate_log_probs(params, x[None], key)[0][0]

    @precise
    def training_transform(
        self, params: PyTree, x: Rows, key: Key | None = None
    ) -> tuple[Features, PyTree]:
        h, params = self.represent(params, self._standardised(params, x), key)
        return h.reshape(len(h), -1), params

    def transform(self, params: PyTree, x: Rows) -> Features:
        return self.training_transform(params, x)[0]

    def encode(self, params: PyTree, x: Array) -> Float[Array, " k"]:
        """Return the representation of one row."""
        return self.transform(params, jnp.asarray(x)[None])[0]

    @precise
    def _log_density(
        self, params: PyTree, x: Rows, key: Key, training: bool
    ) -> tuple[PerRow, PyTree]:
        values, params = self.objective(params, self._standardised(params, x), key, training)
        return values - params["centre"].size * jnp.log(params["scale"]), params

    def _standardised(self, params: PyTree, x: Rows) -> Standardised:
        rows, shape = self._as_floats(x), params["centre"].shape
        if rows.shape[1:] != shape:
            raise ValueError(f"Rows of x must have shape {shape}, not {rows.shape[1:]}.")
        return (rows - params["centre"]) / params["scale"]

    def _as_floats(self, x: Rows) -> Array:
        if not isinstance(rows := as_rows("x", x), jax.Array) or rows.ndim < 2:
            raise ValueError(f"{type(self).__name__} takes one array of shape (rows, ...).")
        return as_floats("x", rows)


def like_rows(name: str, output: Array, u: Standardised) -> Standardised:
    """A network's output in the shape of the rows, so that a dense one can restore images."""
    if output.size != u.size:
        raise ValueError(
            f"The {name} must give a number for each of a row's {u.size // len(u)} cells, not "
            f"shape {output.shape[1:]}. On images, give jp.encoders.MLP flatten=True."
        )
    return output.reshape(u.shape)


def row_sums(values: Standardised) -> PerRow:
    return jnp.sum(values.reshape(len(values), -1), axis=1)
