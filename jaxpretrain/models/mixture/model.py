"""The Gaussian mixture."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxpretrain.core.checks import as_matrix, as_row, check_choice, check_count, check_positive
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import by_precision, divide, precise, take_best
from jaxpretrain.core.protocols import Floors
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Scalar, static
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Key, Row, Rows, Value
from jaxpretrain.models.base import Model, as_mixture_rows, chunked_loss
from jaxpretrain.models.floors import column_scales, no_floors, variance_floors
from jaxpretrain.models.matching import matching_order
from jaxpretrain.models.mixture.covariances import FAMILIES, Dense, Family, MixtureParams
from jaxpretrain.models.mixture.starts import STARTS, least_gaussian_view, partition
from jaxpretrain.models.mixture.statistics import Statistics, expect
from jaxpretrain.native.normals import normal
from jaxpretrain.numerics import lapack
from jaxpretrain.numerics.linalg import project_ball
from jaxpretrain.solvers import EM, Restarts


class Mixture(Model):
    """p(x) = sum_k w_k N(x; u_k, Sigma_k), represented by the posterior P(k | x).

    The defaults are the paper's model: equal weights and identity covariances.

    Attributes:
        components: K.
        covariance: "identity", "spherical", "diagonal", "tied" or "full".
        weights: "equal" or "learned".
        missing: whether NaN marks a missing cell, which is then integrated out.
        start: "merge" (4K k-means centres joined down to K), "kmeans", "kmeans++" or "random".
        bound: D, to hold |u_k| <= D sqrt(d log K). For identity covariances.
        floor: the least variance, as a share of each column's own. By default 1e-6 in float32 and
            1e-10 in float64.
        ridge: added to every variance by each EM step, in the data's units. The fit then has no
            derivative.

    >>> rows = jnp.array([[0.0], [0.2], [9.8], [10.0]])
    >>> round(float(jp.solve(key, jp.Mixture(2), rows).params.means.max()), 3)
    9.9
    """

    components: int = static()
    covariance: str = static(default="identity")
    weights: str = static(default="equal")
    missing: bool = static(default=False)
    start: str = static(default="merge")
    bound: Scalar | None = None
    floor: Scalar | None = None
    ridge: Scalar | None = None

    def check_settings(self) -> None:
        check_count("components", self.components)
        check_choice("covariance", self.covariance, FAMILIES)
        check_choice("weights", self.weights, ("equal", "learned"))
        check_choice("start", self.start, STARTS)
        check_positive("bound", self.bound)
        check_positive("floor", self.floor)
        check_positive("ridge", self.ridge, or_zero=True)
        if self.bound is not None and self.covariance != "identity":
            raise ValueError("bound applies to covariance='identity' only.")

    @property
    def accepts_nan(self) -> bool:
        return self.missing

    @property
    def differentiable(self) -> bool:
        return self.ridge is None

    @property
    def _ridge(self) -> Scalar:
        return 0.0 if self.ridge is None else self.ridge

    def spurious(self, solution: Solution, rows: float) -> bool:
        if solution.boundary is None:
            return False
        few = solution.params.weights * rows < solution.params.means.shape[1] + 2
        return bool(jnp.any(solution.boundary & few))

    @property
    def family(self) -> Family:
        return FAMILIES[self.covariance]

    @property
    def start_rows(self) -> int:
        """How many rows a start looks at."""
        return max(4096, 128 * self.components)

    def default_solver(self) -> Solver:
        # With round clusters one merging start missed a centre in 1 of 1,600 simulated fits.
        return EM() if self._merges_round_clusters else Restarts(EM(), 2)

    @property
    def _merges_round_clusters(self) -> bool:
        return self.start == "merge" and self.covariance in ("identity", "spherical")

    def prepare(self, data: Data) -> Batch:
        return as_mixture_rows(data, self.components)

    def parameter_count(self, params: MixtureParams) -> int:
        weights = self.components - 1 if self.weights == "learned" else 0
        return params.means.size + weights + self.family.parameter_count(*params.means.shape)

    @precise
    def _joint(self, params: MixtureParams, x: Array) -> tuple[Array, Array]:
        """log p(x, k), (K,), and E[x - u_k | seen cells, k], (K, d)."""
        row = self.family.condition(params, as_row(x, params.means.shape[1]), self.missing)
        return row.log_density + params.log_prior, row.residual

    def log_prob(self, params: MixtureParams, row: Row) -> Value:
        """Return log sum_k w_k N(row; u_k, Sigma_k)."""
        return jax.nn.logsumexp(self._joint(params, row)[0])

    def loss(self, params: MixtureParams, data: Data) -> Value:
        cost = self.family.row_cost(*params.means.shape, expanded=False, missing=self.missing)
        return chunked_loss(self, params, Batch(data.rows, data.weight), cost)

    def encode(self, params: MixtureParams, x: Row) -> Float[Array, " K"]:
        """Return P(k | x)."""
        return jax.nn.softmax(self._joint(params, x)[0])

    @precise
    def impute(self, params: MixtureParams, x: Rows) -> Float[Array, "n d"]:
        """Return the rows with each NaN replaced by its mean given the row's other cells."""
        x = as_matrix("x", x)
        joint, residual = jax.vmap(self.replace(missing=True)._joint, (None, 0))(params, x)
        expected = jnp.einsum("nk,nkd->nd", jax.nn.softmax(joint), params.means + residual)
        return jnp.where(jnp.isnan(x), expected, x)

    @precise
    def sample(
        self, key: Key, params: MixtureParams, count: int
    ) -> tuple[Float[Array, "n d"], Int[Array, " n"]]:
        """Return rows and their components."""
        cluster_key, noise_key = jax.random.split(key)
        z = jax.random.choice(cluster_key, self.components, (count,), p=params.weights)
        noise = normal(noise_key, (count, params.means.shape[1]), params.means.dtype)
        if params.whiteners is None:
            return params.means[z] + noise * jnp.sqrt(params.variances)[z], z
        roots = lapack.inverse(params.whiteners)
        noise = jax.lax.map(
            lambda row: row[0] @ roots[row[1] % len(roots)], (noise, z), batch_size=256
        )
        return params.means[z] + noise, z

    def align(self, params: MixtureParams, reference: MixtureParams) -> MixtureParams:
        """Return `params` reordered to the least squared distance from `reference`'s means."""
        order = matching_order(params.means, reference.means)
        return jax.tree.map(lambda leaf: leaf[order] if len(leaf) > 1 else leaf, params)

    def gaussian(self, params: MixtureParams) -> tuple[Row, Float[Array, "d d"]] | None:
        return (params.means[0], params.covariances()[0]) if self.components == 1 else None

    def smooth_at(self, params: MixtureParams, data: Data) -> Bool[Array, ""]:
        # The floor on a dense covariance is no Euclidean projection, as the derivative needs.
        collapsed = self.boundary(params, data) if isinstance(self.family, Dense) else None
        return jnp.array(True) if collapsed is None else ~jnp.any(collapsed)

    def floors(self, data: Data) -> Row:
        """Return each column's least variance."""
        default = by_precision(data.variance().dtype, single=1e-6, double=1e-10)
        return variance_floors(data, default if self.floor is None else self.floor)

    def projection(self, data: Data) -> Callable[[MixtureParams], MixtureParams]:
        floors = self.floors(data)
        return lambda params: self.family.project(self._bounded(params), floors)

    def _bounded(self, params: MixtureParams) -> MixtureParams:
        if self.bound is None:
            return params
        radius = self.bound * math.sqrt(params.means.shape[1] * math.log(self.components))
        return params.replace(means=project_ball(params.means, radius))

    def boundary(self, params: MixtureParams, data: Data) -> Bool[Array, " K"] | None:
        """Return which components collapsed onto a point or a flat."""
        return self.family.collapsed(params, self.floors(data), self._ridge)

    @precise
    def candidate_starts(self, key: Key, data: Batch) -> MixtureParams:
        """One or more starts, stacked. A few EM steps from each tell which is best."""
        mean, floors = data.mean(), self.floors(data)
        x = jnp.nan_to_num(data.rows - mean)

        def members_in(view: Array) -> Array:
            return partition(key, view, data.weight, self.components, self.start)

        def clusters(members: Array) -> tuple[MixtureParams, Array]:
            responsibilities = members * data.weight[:, None]
            counts = jnp.sum(responsibilities, axis=0)
            centres = divide(responsibilities.T @ x, counts[:, None])
            within = jnp.sqrt(data.weight / data.count)[:, None] * (x - members @ centres)
            return MixtureParams(mean + centres, self._log_weights(counts)), within

        def completed(params: MixtureParams, within: Array) -> MixtureParams:
            return self._bounded(self.family.from_residuals(params, within, floors))

        def alone(params: MixtureParams) -> MixtureParams:
            return jax.tree.map(lambda leaf: leaf[None], params)

        if self._merges_round_clusters or self.start != "merge":
            return alone(completed(*clusters(members_in(x))))
        # These covariances do not care for the columns' units, but k-means does: try several.
        scaled = x / jnp.sqrt(column_scales(data.variance()))
        views, dense = [x, scaled], isinstance(self.family, Dense)
        if dense and len(x) > x.shape[1]:
            views.append(least_gaussian_view(scaled, data.weight / data.count))
        elif dense:
            # Every dense fit of so few rows rests on the floor, so diagonal ones judge the views.
            tried = jax.lax.map(lambda view: clusters(members_in(view)), jnp.stack(views))
            volumes = jnp.sum(jnp.log(jnp.sum(tried[1] ** 2, axis=1) + floors), axis=1)
            return alone(completed(*take_best(volumes, tried)))
        return jax.lax.map(lambda view: completed(*clusters(members_in(view))), jnp.stack(views))

    def _log_weights(self, counts: Array) -> Array | None:
        if self.weights == "equal":
            return None
        return jnp.log(jnp.maximum(counts / jnp.sum(counts), jnp.finfo(counts.dtype).tiny))

    @precise
    def expect(self, params: MixtureParams, data: Batch) -> Statistics:
        """The E-step: statistics that add over batches of rows."""
        return expect(self.family, params, data, self.missing)

    @precise
    def update(
        self, params: MixtureParams, statistics: Statistics, floors: Floors = None
    ) -> MixtureParams:
        """The M-step."""
        family, counts = self.family, statistics.counts
        floors = no_floors(params.means[0]) if floors is None else floors
        means = params.means + divide(statistics.offsets, counts[:, None])
        new = self._bounded(params.replace(means=means, log_weights=self._log_weights(counts)))
        scatter = statistics.moved(family, new.means - params.means).scatter
        return family.fit(new, scatter, counts, floors, self._ridge)

    def step_length(self, old: MixtureParams, new: MixtureParams, statistics: Statistics) -> Value:
        """In the Fisher metric of (x, k)."""
        shift, counts = new.means - old.means, statistics.counts
        moved = jnp.sum(shift * self.family.times_precision(new, shift), axis=1)
        moved += self.family.change(old, new) + (new.log_prior - old.log_prior) ** 2
        return jnp.sqrt(counts @ moved / jnp.sum(counts))

    def carry(self, statistics: Statistics, old: MixtureParams, new: MixtureParams) -> Statistics:
        """Restate statistics gathered at `old`, so that they add to those gathered at `new`."""
        return statistics.moved(self.family, new.means - old.means)
