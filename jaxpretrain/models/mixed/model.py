"""The mixture over mixed columns: latent class analysis."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxpretrain.core.checks import as_matrix, as_row, check_count, check_positive, concrete
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import by_precision, divide, epsilon, precise
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Scalar, static
from jaxpretrain.core.types import Key, Row, Rows, Value
from jaxpretrain.models.base import Model, as_mixture_rows, chunked_loss
from jaxpretrain.models.floors import column_scales, on_floor
from jaxpretrain.models.matching import matching_order
from jaxpretrain.models.mixed import starts
from jaxpretrain.models.mixed.columns import Kind, Layout, MixedParams, layout_of
from jaxpretrain.models.mixed.statistics import Design, Statistics, expect, log_factorials
from jaxpretrain.models.mixture.covariances import LOG_2PI
from jaxpretrain.solvers.multistart import successive_halving

_ROUNDS = (20, 100, 500)


class MixedMixture(Model):
    """p(x) = sum_k w_k prod_j p_kj(x_j), represented by the posterior P(k | x).

    Within a class the columns are independent, and each is Gaussian, Poisson or categorical.

    Attributes:
        components: K.
        columns: for each, "gaussian", "count", "binary", or a number L of levels, coded 0 to L - 1.
        missing: whether NaN marks a missing cell, which is then integrated out.
        tries: how many starts compete. All get 20 steps, the best quarter 100 more, and so on.
            One is from k-means.
        floor: the least variance, as a share of each column's own. By default 1e-4 in float32 and
            1e-10 in float64.

    >>> rows = jnp.array([[0.1, 0, 2], [0.3, 0, 2], [9.7, 1, 0], [9.9, 1, 1]])
    >>> model = jp.MixedMixture(2, ("gaussian", "binary", 3), tries=1)
    >>> round(float(jp.solve(key, model, rows).params.means.max()), 3)
    9.8
    """

    components: int = static()
    columns: tuple[Kind, ...] = static()
    missing: bool = static(default=False)
    tries: int = static(default=64)
    floor: Scalar | None = None

    def check_settings(self) -> None:
        check_count("components", self.components)
        check_count("tries", self.tries)
        check_positive("floor", self.floor)
        if isinstance(self.columns, str) or not len(self.columns):
            raise ValueError("columns must list each column's kind, such as ('gaussian', 3).")
        object.__setattr__(self, "columns", tuple(self.columns))
        layout_of(self.columns)

    @property
    def layout(self) -> Layout:
        return layout_of(self.columns)

    @property
    def accepts_nan(self) -> bool:
        return self.missing

    @property
    def start_rows(self) -> int:
        """How many rows a start looks at."""
        return max(8192, 128 * self.components)

    def prepare(self, data: Batch) -> Batch:
        data = as_mixture_rows(data, self.components)
        rows = data.rows
        if rows.shape[1] != len(self.columns):
            raise ValueError(f"The data has {rows.shape[1]} columns, not {len(self.columns)}.")
        if concrete(rows) and (wrong := self.layout.impossible(np.asarray(rows))).any():
            row, column = np.argwhere(wrong)[0]
            raise ValueError(
                f"Column {column} is of kind {self.columns[column]!r}, and holds "
                f"{rows[row, column]}. Counts and the codes of levels are whole numbers from 0."
            )
        return data

    def parameter_count(self, params: MixedParams) -> int:
        return super().parameter_count(params) - 1 - self.components * len(self.layout.items)

    @precise
    def _joint(self, params: MixedParams, row: Row) -> Float[Array, " K"]:
        """log p(row, k)."""
        layout, row = self.layout, as_row(row, len(self.columns))
        seen = ~jnp.isnan(row) if self.missing else jnp.ones(len(row), bool)
        filled = jnp.where(seen, row, 0)
        x, counts = filled[layout.gaussian], filled[layout.counts]
        distances = (x - params.means) ** 2 * jnp.exp(-params.log_variances)
        poisson = counts * params.log_rates - jnp.exp(params.log_rates) - log_factorials(counts)
        chosen = row[layout.items[layout.item_of]] == layout.level
        joint = (
            jax.nn.log_softmax(params.log_weights)
            - (distances + params.log_variances + LOG_2PI) @ seen[layout.gaussian] / 2
            + poisson @ seen[layout.counts]
            + jnp.sum(jnp.where(chosen, layout.log_probabilities(params.logits), 0), axis=1)
        )
        return jnp.where(jnp.any(layout.impossible(row) | jnp.isnan(filled)), jnp.nan, joint)

    def log_prob(self, params: MixedParams, row: Row) -> Value:
        """Return log p(row), or NaN if a cell holds what its column cannot."""
        return jax.nn.logsumexp(self._joint(params, row))

    def encode(self, params: MixedParams, x: Row) -> Float[Array, " K"]:
        """Return P(k | x)."""
        return jax.nn.softmax(self._joint(params, x))

    def loss(self, params: MixedParams, data: Batch) -> Value:
        return chunked_loss(self, params, data, self.components * len(self.columns))

    @precise
    def impute(self, params: MixedParams, x: Rows) -> Float[Array, "n d"]:
        """Return the rows with each NaN at its mean, or its likeliest level, given the others."""
        layout, x = self.layout, as_matrix("x", x)
        responsibilities = self.replace(missing=True).transform(params, x)
        chances = responsibilities @ jnp.exp(layout.log_probabilities(params.logits))
        means = responsibilities @ jnp.hstack([params.means, jnp.exp(params.log_rates)])
        return jnp.where(jnp.isnan(x), layout.in_order(means, layout.likeliest(chances)), x)

    def sample(
        self, key: Key, params: MixedParams, count: int
    ) -> tuple[Float[Array, "n d"], Int[Array, " n"]]:
        """Return rows and their classes."""
        layout, keys, dtype = self.layout, jax.random.split(key, 4), params.means.dtype
        z = jax.random.choice(keys[0], self.components, (count,), p=params.weights)
        noise = jax.random.normal(keys[1], (count, len(layout.gaussian)), dtype)
        x = params.means[z] + noise * jnp.exp(params.log_variances / 2)[z]
        counts = jnp.exp(params.log_rates)[z]
        counts = jax.random.poisson(keys[2], counts) if counts.size else counts
        # Each item's probabilities sum to 1, so one running sum serves them all.
        edges = jnp.cumsum(jnp.exp(layout.log_probabilities(params.logits)), 1) - layout.item_of
        uniforms = jax.random.uniform(keys[3], (count, len(layout.items)), dtype)
        passed = layout.over_levels((edges[z] < uniforms[:, layout.item_of]).astype(dtype))
        return layout.in_order(x, counts, jnp.minimum(passed, layout.sizes - 1)), z

    def align(self, params: MixedParams, reference: MixedParams) -> MixedParams:
        """Return `params` with its classes in the order that comes nearest to `reference`'s."""
        unit = jnp.exp(jnp.mean(reference.log_variances, axis=0) / 2)
        order = matching_order(*(self._places(one, unit) for one in (params, reference)))
        return jax.tree.map(lambda leaf: leaf[order], params)

    def _places(self, params: MixedParams, unit: Float[Array, "... g"]) -> Float[Array, "K f"]:
        """Coordinates of the classes in which Fisher's metric is Euclidean."""
        levels = self.layout.log_probabilities(params.logits)
        roots = 2 * jnp.exp(jnp.hstack([params.log_rates, levels]) / 2)
        return jnp.hstack([params.means / unit, params.log_variances / 2**0.5, roots])

    def _floors(self, variance: Float[Array, " g"]) -> Float[Array, " g"]:
        default = by_precision(variance.dtype, single=1e-4, double=1e-10)
        scales = column_scales(variance) if variance.size else variance
        return (default if self.floor is None else self.floor) * scales

    def projection(self, data: Data) -> Callable[[MixedParams], MixedParams]:
        lowest = jnp.log(self._floors(data.variance()[self.layout.gaussian]))
        return lambda params: params.replace(
            log_variances=jnp.maximum(params.log_variances, lowest)
        )

    def boundary(self, params: MixedParams, data: Data) -> Bool[Array, " K"]:
        """Return which classes have a variance on its floor."""
        floors = self._floors(data.variance()[self.layout.gaussian])
        return jnp.any(on_floor(params.log_variances, floors), axis=1)

    def spurious(self, solution: Solution, rows: float) -> bool:
        return bool(np.any(solution.boundary))

    @precise
    def init(self, key: Key, data: Batch) -> MixedParams:
        sample_key, seed_key, random_key = jax.random.split(key, 3)
        data = data.subsample(sample_key, self.start_rows)
        if self.components == 1:
            return self.from_memberships(data, jnp.ones_like(data.weight)[:, None])
        design = self._design(data)
        features = design.features(data.rows).T
        first = starts.from_kmeans(seed_key, design, features, data.weight, self.components)
        if self.tries == 1:
            return self._from_sums(design, *first)
        others = starts.random_starts(
            random_key, features, data.weight, self.components, self.tries
        )
        stacked = (part.at[0].set(own) for part, own in zip(others, first, strict=True))
        candidates = jax.vmap(lambda *own: self._from_sums(design, *own))(*stacked)
        return successive_halving(self, data, candidates, _ROUNDS)

    def _design(self, data: Batch) -> Design:
        return Design(self.layout, self.missing, data.mean()[self.layout.gaussian])

    @precise
    def from_memberships(self, data: Batch, memberships: Float[Array, "n K"]) -> MixedParams:
        """Return the M-step's parameters, given each row's probability of each class."""
        design, responsibilities = self._design(data), memberships.T * data.weight
        return self._from_sums(
            design, responsibilities.sum(axis=1), responsibilities @ design.features(data.rows).T
        )

    def _from_sums(self, design: Design, members: Array, sums: Array) -> MixedParams:
        statistics = design.statistics(jnp.zeros(()), members, sums)
        return self._maximum(design.origin + 0 * statistics.offsets, statistics)

    @precise
    def expect(self, params: MixedParams, data: Batch) -> Statistics:
        """The E-step: statistics that add over batches of rows."""
        return expect(self.layout, params, data, self.missing)

    def update(self, params: MixedParams, statistics: Statistics) -> MixedParams:
        """The M-step."""
        return self._maximum(params.means, statistics)

    def _maximum(self, origins: Float[Array, "K g"], sums: Statistics) -> MixedParams:
        shift = divide(sums.offsets, sums.measured)
        means, squares = origins + shift, sums.moved(shift).squares
        # Each column's own variance, which sets its floor, is within classes plus between them.
        share, gaps = divide(sums.measured, jnp.sum(sums.measured, axis=0)), means - means[0]
        within, gaps = divide(squares, sums.measured), gaps - jnp.sum(share * gaps, axis=0)
        overall = jnp.sum(share * (within + gaps**2), axis=0)
        # A class that never sees a column has no reason to be narrow there.
        variances = jnp.where(sums.measured > 0, within, overall)
        answered = self.layout.over_levels(sums.levels)[:, self.layout.item_of]

        def log(values: Array) -> Array:
            return jnp.log(jnp.maximum(values, epsilon(values.dtype)))

        return MixedParams(
            log(sums.members / jnp.sum(sums.members)),
            means,
            jnp.log(jnp.maximum(variances, self._floors(overall))),
            log(divide(sums.totals, sums.exposure)),
            log(divide(sums.levels, answered)),
        )

    def step_length(self, old: MixedParams, new: MixedParams, statistics: Statistics) -> Value:
        """In the Fisher metric of (x, k)."""
        unit = jnp.exp(new.log_variances / 2)
        moved = jnp.sum((self._places(new, unit) - self._places(old, unit)) ** 2, axis=1)
        weights = 2 * (jnp.sqrt(new.weights) - jnp.sqrt(old.weights))
        return jnp.sqrt(new.weights @ moved + weights @ weights)

    def carry(self, statistics: Statistics, old: MixedParams, new: MixedParams) -> Statistics:
        """Restate statistics gathered at `old`, so that they add to those gathered at `new`."""
        return statistics.moved(new.means - old.means)
