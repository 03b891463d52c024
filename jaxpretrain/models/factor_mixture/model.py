"""The mixture of factor analysers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.checks import as_matrix, as_row, check_choice, check_count, check_positive
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import by_precision, divide, epsilon, precise
from jaxpretrain.core.protocols import Floors
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Scalar, static
from jaxpretrain.core.types import Blocks, Key, Row, Rows, Value
from jaxpretrain.models.base import Model, as_mixture_rows, chunked_loss
from jaxpretrain.models.factor import incomplete
from jaxpretrain.models.factor_mixture.starts import (
    competing_starts,
    from_memberships,
    leading_axes,
)
from jaxpretrain.models.factor_mixture.statistics import (
    FactorMixtureParams,
    Statistics,
    condition,
    expect,
)
from jaxpretrain.models.floors import column_scales, no_floors, on_floor, variance_floors
from jaxpretrain.models.matching import matching_order
from jaxpretrain.models.mixture.starts import partition
from jaxpretrain.native.normals import normal
from jaxpretrain.numerics.linalg import procrustes
from jaxpretrain.solvers.multistart import successive_halving

_ROUNDS = (15, 60)


class FactorMixture(Model):
    """x = u_k + B_k z + noise, with k ~ w and z ~ N(0, I_r): clusters that lie near flats.

    It holds K d r numbers where full covariances hold K d^2 / 2. The representation is P(k | x)
    and then P(k | x) E[z | x, k] for each k, so a linear head is linear within each cluster.

    Attributes:
        components, rank: K and r.
        noise: "diagonal", or "isotropic" (a mixture of probabilistic PCAs).
        tied: whether the components share their noise.
        missing: whether NaN marks a missing cell, which is then integrated out.
        tries: how many starts compete, on the rows' K (r + 1) leading principal components.
            One is from k-means.
        floor: the least noise variance, as a share of each column's variance. By default 1e-6 in
            float32 and 1e-10 in float64.

    >>> rows = normal(key, (60, 4)) + 20 * (jnp.arange(60) < 15)[:, None]
    >>> fit = jp.solve(key, jp.FactorMixture(2, 1, "isotropic", tries=1), rows)
    >>> round(float(fit.params.weights.min()), 3)
    0.25
    """

    components: int = static()
    rank: int = static()
    noise: str = static(default="diagonal")
    tied: bool = static(default=True)
    missing: bool = static(default=False)
    tries: int = static(default=8)
    floor: Scalar | None = None

    def check_settings(self) -> None:
        for name in ("components", "rank", "tries"):
            check_count(name, getattr(self, name))
        check_choice("noise", self.noise, ("diagonal", "isotropic"))
        check_positive("floor", self.floor)

    @property
    def accepts_nan(self) -> bool:
        return self.missing

    @property
    def start_rows(self) -> int:
        """How many rows a start looks at."""
        return max(4096, 128 * self.components)

    def prepare(self, data: Batch) -> Batch:
        data = as_mixture_rows(data, self.components)
        rows = data.rows
        if self.rank > rows.shape[1]:
            raise ValueError(f"rank={self.rank} is more than the {rows.shape[1]} columns.")
        return data

    def parameter_count(self, params: FactorMixtureParams) -> int:
        rotations = self.components * self.rank * (self.rank - 1) // 2
        return super().parameter_count(params) - 1 - rotations

    def blocks(self, params: FactorMixtureParams) -> Blocks:
        return ("clusters", self.components), ("factors", self.components * self.rank)

    def log_prob(self, params: FactorMixtureParams, row: Row) -> Value:
        """Return log sum_k w_k N(row; u_k, B_k B_k' + Psi_k)."""
        joint, _ = condition(params, as_row(row, params.means.shape[1]), self.missing)
        return jax.nn.logsumexp(joint)

    def encode(self, params: FactorMixtureParams, x: Row) -> Float[Array, " width"]:
        """Return P(k | x), and then each P(k | x) E[z | x, k]."""
        joint, z = condition(params, as_row(x, params.means.shape[1]), self.missing)
        return _features(jax.nn.softmax(joint), z)

    def loss(self, params: FactorMixtureParams, data: Batch) -> Value:
        return chunked_loss(
            self, params, data, (params.loadings if self.missing else params.means).size
        )

    @precise
    def impute(self, params: FactorMixtureParams, x: Rows) -> Float[Array, "n d"]:
        """Return the rows with each NaN replaced by its mean given the row's other cells."""
        x = as_matrix("x", x)
        expected = self.replace(missing=True).transform(params, x) @ _decoder(params)
        return jnp.where(jnp.isnan(x), expected, x)

    @precise
    def sample(
        self, key: Key, params: FactorMixtureParams, count: int
    ) -> tuple[Float[Array, "n d"], Float[Array, "n width"]]:
        """Return rows, and what `encode` estimates: k as one-hot, then z in the place of its k."""
        cluster_key, noise_key = jax.random.split(key)
        (size, width), dtype = params.means.shape, params.means.dtype
        k = jax.random.choice(cluster_key, size, (count,), p=params.weights)
        draws = normal(noise_key, (count, width + self.rank), dtype)
        latent = jax.vmap(_features)(jax.nn.one_hot(k, size, dtype=dtype), draws[:, None, width:])
        noise = draws[:, :width] * jnp.sqrt(params.factors().noise_variance)[k]
        return latent @ _decoder(params) + noise, latent

    @precise
    def align(
        self, params: FactorMixtureParams, reference: FactorMixtureParams
    ) -> FactorMixtureParams:
        """Return `params` reordered to `reference`'s means, and rotated to its loadings."""
        order = matching_order(params.means, reference.means)
        params = jax.tree.map(lambda leaf: leaf[order] if len(leaf) > 1 else leaf, params)
        turns = jax.vmap(procrustes)(params.loadings, reference.loadings)
        return params.replace(loadings=params.loadings @ turns)

    def floors(self, data: Data) -> Float[Array, " #d"]:
        """Return the least noise variance."""
        default = by_precision(data.variance().dtype, single=1e-6, double=1e-10)
        floors = variance_floors(data, default if self.floor is None else self.floor)
        return floors if self.noise == "diagonal" else jnp.min(floors, keepdims=True)

    def projection(self, data: Data) -> Callable[[FactorMixtureParams], FactorMixtureParams]:
        lowest = jnp.log(self.floors(data))
        return lambda params: params.replace(log_noise=jnp.maximum(params.log_noise, lowest))

    def boundary(self, params: FactorMixtureParams, data: Data) -> Bool[Array, " K"]:
        """Return which components have a noise variance on its floor."""
        vanished = on_floor(params.factors().log_noise, self.floors(data))  # type: ignore[arg-type]
        return jnp.any(vanished, axis=1)

    def spurious(self, solution: Solution, rows: float) -> bool:
        few = solution.params.weights * rows < self.rank + 2
        return bool(jnp.any(solution.boundary & few))

    @precise
    def init(self, key: Key, data: Batch) -> FactorMixtureParams:
        sample_key, seed_key = jax.random.split(key)
        data = data.subsample(sample_key, self.start_rows)
        mean, unit = data.mean(), jnp.sqrt(column_scales(data.variance()))
        unit = unit if self.noise == "diagonal" else jnp.mean(unit, keepdims=True)
        scaled = Batch(jnp.nan_to_num((data.rows - mean) / unit), data.weight)
        found = from_memberships(scaled, self._memberships(seed_key, scaled), self.rank)
        log_noise = jnp.tile(
            found.log_noise + 2 * jnp.log(unit), (1 if self.tied else self.components, 1)
        )
        means, loadings = mean + unit * found.means, unit[:, None] * found.loadings
        return FactorMixtureParams(found.log_weights, means, loadings, log_noise)

    def _memberships(self, key: Key, data: Batch) -> Float[Array, "n K"]:
        """From a search within the few principal components that can hold all of the flats."""
        if self.components == 1:
            return jnp.ones_like(data.weight)[:, None]
        if self.tries == 1:
            return partition(key, data.rows, data.weight, self.components, "merge")
        width = min(self.components * (self.rank + 1), data.rows.shape[1])
        x = data.rows @ leading_axes(jnp.sqrt(data.weight / data.count)[:, None] * data.rows, width)
        small, data = FactorMixture(self.components, self.rank, "isotropic"), Batch(x, data.weight)
        starts = competing_starts(key, data, self.components, self.rank, self.tries)
        return small.transform(successive_halving(small, data, starts, _ROUNDS), x)[
            :, : self.components
        ]

    @precise
    def expect(self, params: FactorMixtureParams, data: Batch) -> Statistics:
        """The E-step: statistics that add over batches of rows."""
        return expect(params, data, self.missing)

    @precise
    def update(
        self, params: FactorMixtureParams, statistics: Statistics, floors: Floors = None
    ) -> FactorMixtureParams:
        """The M-step: a factor model's for each component, with the noise then pooled."""
        sums, old = statistics.factors, params.factors().replace(log_noise=None)
        counts = sums.latent[:, -1, -1]
        new, squares = jax.vmap(incomplete.regress)(old, sums)
        # A component that has lost all its rows stays where it was.
        least = epsilon(counts.dtype) * jnp.sum(counts)
        new = jax.tree.map(lambda a, b: jnp.where(counts > least, a.T, b.T).T, new, old)
        shared = (0,) * self.tied + (1,) * (self.noise == "isotropic")
        seen = jnp.broadcast_to(sums.design[..., -1, -1], squares.shape)
        noise = divide(*(jnp.sum(part, shared, keepdims=True) for part in (squares, seen)))
        noise = jnp.maximum(noise, no_floors(noise) if floors is None else floors)
        log_weights = jnp.log(jnp.maximum(counts, least) / jnp.sum(counts))
        return FactorMixtureParams(log_weights, new.mean, new.loadings, jnp.log(noise))

    def step_length(
        self, old: FactorMixtureParams, new: FactorMixtureParams, statistics: Statistics
    ) -> Value:
        moved = jax.vmap(incomplete.distance)(old.factors(), new.factors())
        weights = 2 * (jnp.sqrt(new.weights) - jnp.sqrt(old.weights))
        return jnp.sqrt(new.weights @ moved**2 + weights @ weights)

    @precise
    def carry(
        self, statistics: Statistics, old: FactorMixtureParams, new: FactorMixtureParams
    ) -> Statistics:
        """Restate statistics gathered at `old`, so that they add to those gathered at `new`."""
        before, after = (jax.vmap(incomplete.coefficients)(one.factors()) for one in (old, new))
        moved = jax.vmap(incomplete.Statistics.moved)(statistics.factors, after - before)
        return statistics._replace(factors=moved)


def _features(
    responsibilities: Float[Array, " K"], z: Float[Array, "#K r"]
) -> Float[Array, " width"]:
    return jnp.concatenate([responsibilities, (responsibilities[:, None] * z).ravel()])


def _decoder(params: FactorMixtureParams) -> Float[Array, "width d"]:
    """The linear map from the representation to E[u_k + B_k z | x]."""
    return jnp.vstack([params.means, *params.loadings.mT])
