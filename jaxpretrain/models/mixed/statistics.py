"""The E-step of a mixture over mixed columns, as two matrix products.

Every kind of column is an exponential family, so log p(x, k) is affine in a vector of features of
the row, and the sums of those same features are all that the M-step needs.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from jaxpretrain.core.data import Batch, chunk_rows
from jaxpretrain.core.types import Value
from jaxpretrain.models.mixed.columns import Layout, MixedParams
from jaxpretrain.models.mixture.covariances import LOG_2PI
from jaxpretrain.models.mixture.statistics import normalise
from jaxpretrain.native.mixture import Rules, ruled_pass
from jaxpretrain.native.reference import prefer

_CHUNK_NUMBERS = 20_000

Sums = tuple[Value, Float[Array, " K"], Float[Array, "K f"]]


class Statistics(NamedTuple):
    """Weighted sums for each class, over the cells that are not NaN. They add over batches."""

    log_likelihood: Value
    members: Float[Array, " K"]
    measured: Float[Array, "K g"]  # the weight of each Gaussian column's cells
    offsets: Float[Array, "K g"]  # from the class's mean
    squares: Float[Array, "K g"]
    exposure: Float[Array, "K c"]  # the weight of each count column's cells
    totals: Float[Array, "K c"]
    levels: Float[Array, "K L"]

    def moved(self, shift: Float[Array, "K g"]) -> "Statistics":
        """The same sums, about means moved by `shift`."""
        offsets = self.offsets - self.measured * shift
        squares = self.squares - shift * (self.offsets + offsets)
        return self._replace(offsets=offsets, squares=squares)


class Design(NamedTuple):
    """The features of a row: x and x^2, counts, indicators of levels, and which cells are seen.

    Complete rows need neither the last nor each item's first level, which follow from the rest.
    """

    layout: Layout
    missing: bool
    origin: Float[Array, " g"]  # of the Gaussian columns

    @property
    def _levels(self) -> np.ndarray:
        return np.flatnonzero((self.layout.level > 0) | self.missing)

    @property
    def widths(self) -> list[int]:
        gaussian, counts = len(self.layout.gaussian), len(self.layout.counts)
        seen = [gaussian, counts] if self.missing else [0, 0]
        return [gaussian, gaussian, counts, len(self._levels), *seen]

    @property
    def rules(self) -> Rules:
        layout, levels = self.layout, self._levels
        places = [layout.gaussian, layout.gaussian, layout.counts]
        places += [layout.items[layout.item_of[levels]], layout.gaussian, layout.counts]
        source = np.concatenate(places)[: sum(self.widths)]
        codes = np.r_[0 * layout.counts, layout.level[levels], np.zeros(sum(self.widths[4:]))]
        shifts = jnp.concatenate([self.origin, self.origin, codes], dtype=self.origin.dtype)
        return Rules(source, np.repeat(np.arange(6), self.widths), shifts, layout.ceilings[source])

    def features(self, rows: Float[Array, "n d"]) -> Float[Array, "f n"]:
        """With the rows along the last axis, where a CPU vectorises over them."""
        source, kinds, shifts, ceilings = self.rules
        # One formula for every feature: XLA vectorises that, and not a concatenation.
        kind, shifts = kinds[:, None], shifts.astype(rows.dtype)
        cells = lax.optimization_barrier(lax.optimization_barrier(rows.T)[source])
        x = cells - shifts[:, None]
        x = jnp.where(kind == 1, x * x, jnp.where(kind == 3, x == 0, jnp.where(kind > 3, 1, x)))
        ceilings = ceilings[:, None].astype(rows.dtype)
        possible = (cells >= 0) & (cells < ceilings) & (jnp.floor(cells) == cells)
        x = jnp.where(possible | ((kind != 2) & (kind != 3)), x, jnp.nan)
        return jnp.where(jnp.isnan(cells), 0, x) if self.missing else x

    def coefficients(self, params: MixedParams) -> tuple[Float[Array, "K f"], Float[Array, " K"]]:
        """The slopes and the intercepts of log p(x, k) + sum log(count!)."""
        layout, means = self.layout, params.means - self.origin
        precisions, levels = jnp.exp(-params.log_variances), layout.log_probabilities(params.logits)
        log_constants = -(means**2 * precisions + params.log_variances + LOG_2PI) / 2
        seen, intercepts = [log_constants, -jnp.exp(params.log_rates)], jnp.log(params.weights)
        if not self.missing:
            first = levels[:, layout.level == 0]
            intercepts += sum(jnp.sum(part, axis=1) for part in (*seen, first))
            seen, levels = [], (levels - first[:, layout.item_of])[:, self._levels]
        slopes = [means * precisions, -precisions / 2, params.log_rates, levels, *seen]
        return jnp.concatenate(slopes, axis=1), intercepts

    def statistics(
        self, total: Value, members: Float[Array, " K"], sums: Float[Array, "K f"]
    ) -> Statistics:
        """Sums of the features, by name, and about `origin`."""
        parts = jnp.split(sums, np.cumsum(self.widths)[:-1], axis=1)
        offsets, squares, totals, levels, measured, exposure = parts
        if not self.missing:
            layout = self.layout
            measured, exposure = (members[:, None] + 0 * part for part in (offsets, totals))
            levels = jnp.zeros((len(sums), len(layout.level)), sums.dtype)
            levels = levels.at[:, self._levels].set(parts[3])
            rest = jnp.maximum(members[:, None] - layout.over_levels(levels), 0)
            levels = jnp.where(layout.level == 0, rest[:, layout.item_of], levels)
        return Statistics(total, members, measured, offsets, squares, exposure, totals, levels)


def expect(layout: Layout, params: MixedParams, data: Batch, missing: bool) -> Statistics:
    origin = params.means[0] + params.weights @ (params.means - params.means[0])
    design = Design(layout, missing, origin)
    arguments = origin, *design.coefficients(params), data

    def by_products(origin: Array, slopes: Array, intercepts: Array, data: Batch) -> Sums:
        def total_of(batch: Batch) -> Sums:
            features = design._replace(origin=origin).features(batch.rows)
            total, responsibilities = normalise(
                slopes @ features + intercepts[:, None], batch.weight
            )
            total -= jnp.sum(log_factorials(batch.rows.T[layout.counts]) @ batch.weight)
            return total, jnp.sum(responsibilities, axis=1), responsibilities @ features.T

        chunk = chunk_rows(sum(design.widths) + len(slopes), _CHUNK_NUMBERS, least=200)
        if data.size <= 8 * chunk:
            return total_of(data)
        return data.accumulate(total_of, chunk, when=data.count != 0)  # stops before any padding

    def by_kernel(origin: Array, slopes: Array, intercepts: Array, data: Batch) -> Sums:
        rules = design._replace(origin=origin).rules
        total, sums = ruled_pass(data, rules, jnp.vstack([intercepts, slopes.T]), missing)
        total -= jnp.sum(data.weight @ log_factorials(data.rows[:, layout.counts]))
        return total, sums[0], sums[1:].T

    return design.statistics(*prefer(by_kernel, by_products, *arguments)).moved(
        params.means - origin
    )


def log_factorials(counts: Float[Array, "..."]) -> Float[Array, "..."]:
    """log(count!), and zero for NaN."""
    return gammaln(jnp.where(jnp.isnan(counts), 0, counts) + 1)
