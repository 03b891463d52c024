"""Each column's marginal distribution: its scale, its ranks and its range."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import divide, square_root
from jaxpretrain.core.types import DType, Key, PerRow, Row

_KNOTS = 33
# Scores are linear within this many deviations, and logarithmic outside.
_LINEAR = 2.5
# Fences, in widths of a column's bulk. Cells are winsorised at the first to estimate the mean and
# the deviation, and count as missing beyond the second.
_CLIPPED, OUTLYING, TAIL = 1, 20, 0.005
_HARMONICS, _WIDE, _HARMONICS_IF_WIDE = 6, 512, 2


def shuffled(key: Key, weight: PerRow) -> Int[Array, " n"]:
    """A random order with the rows of weight zero last. They do not alter that of the others."""
    used = weight > 0
    uniform = jax.random.uniform(key, used.shape, jnp.float32)[jnp.cumsum(used) - 1]
    return jnp.argsort(jnp.where(used, uniform, 2))


class Sorted(NamedTuple):
    """Each column's cells in rising order, and how many are not NaN and weigh something."""

    cells: Float[Array, "n d"]
    count: Int[Array, " d"]  # type: ignore[assignment]

    @classmethod
    def of(cls, data: Batch) -> Self:
        cells = jnp.sort(jnp.where(data.weight[:, None] > 0, data.rows, jnp.nan), axis=0)
        return cls(cells, jnp.sum(~jnp.isnan(cells), axis=0))

    def at(self, places: Array) -> Float[Array, "k d"]:
        places = jnp.clip(places, 0, jnp.maximum(self.count - 1, 0)).astype(int)
        return jnp.nan_to_num(jnp.take_along_axis(self.cells, places, axis=0))

    def quantiles(self, levels: np.ndarray) -> Float[Array, "k d"]:
        return self.at(jnp.round(levels[:, None] * (self.count - 1)))

    def fences(self, widths: float, tail: float) -> Float[Array, "2 d"]:
        """The bulk, widened by `widths` of itself at each end; infinite if it is a single value.

        The bulk leaves out the share `tail` at each end, and among 8 or more at least one cell.
        """
        trim = jnp.ceil(tail * self.count) * (self.count >= 8)
        low, high = self.at(jnp.stack([trim, self.count - 1 - trim]))
        reach = jnp.where(high > low, widths * (high - low), jnp.inf)
        return jnp.stack([low - reach, high + reach])


class Margins(NamedTuple):
    """Each column's robust z-score and rank cosines, scaled to a mean variance of 1 a group."""

    centre: Row
    inverse_unit: Row  # zero for a constant column
    seen: Float[Array, "2 d"]  # the least and the greatest cell, in units from the centre
    credible: Float[Array, "2 d"]  # the fences beyond which a cell is an outlier
    knots: Float[Array, "knots d"]
    score_mean: Row
    score_scale: Row
    wave_mean: Float[Array, "harmonics d"]
    wave_scale: Row

    @classmethod
    def of(cls, data: Batch, groups: Int[Array, " d"], dtype: DType) -> Self:
        """Cells are centred in their own type, and only then narrowed to `dtype`."""
        ordered = Sorted.of(data)
        credible = ordered.fences(OUTLYING, TAIL)
        outlying = (data.rows < credible[0]) | (data.rows > credible[1])
        present = ~outlying & (data.weight[:, None] > 0) & ~jnp.isnan(data.rows)
        ends = (jnp.max(jnp.where(present, sign * data.rows, -jnp.inf), axis=0) for sign in (-1, 1))
        low, high = jnp.where(jnp.any(present, axis=0), jnp.stack(list(ends)), 0)
        low = -low
        cells, weight = jnp.where(present, data.rows, low), present * data.weight[:, None]
        clipped = divide(jnp.clip(cells, *ordered.fences(_CLIPPED, TAIL)) - low, high - low)
        mean = _mean(clipped, weight)
        # Standardising would blow up an indicator that is seldom set.
        binary = ~jnp.any((cells > low) & (cells < high), axis=0)
        deviation = jnp.where(binary, 0.5, square_root(_mean((clipped - mean) ** 2, weight)))
        centre, unit = low + mean * (high - low), deviation * (high - low)
        inverse = divide(jnp.ones_like(unit), unit)

        def in_units(values: Array) -> Array:
            values = jnp.where(unit > 0, (values - centre) * inverse, 0)
            return jnp.clip(values, -1e30, 1e30).astype(dtype)

        knots = _log_tails(
            in_units(jnp.clip(ordered.quantiles(np.linspace(0, 1, _KNOTS)), low, high))
        )
        scores = _log_tails(in_units(cells))
        score_mean, weight = _mean(scores, weight.astype(dtype)), data.weight.astype(dtype)
        scores, knots = present * (scores - score_mean), knots - score_mean
        waves = jax.vmap(_rank_cosines, (None, 0))(knots, scores)
        average = Batch(waves, weight).average
        wave_mean = average(waves)
        wave_variance = jnp.sum(average((waves - wave_mean) ** 2), axis=0)
        return cls(
            centre,
            inverse,
            in_units(jnp.stack([low, high])),
            lax.stop_gradient(in_units(credible)),
            knots,
            score_mean,
            group_scale(average(scores**2), unit > 0, groups),
            wave_mean,
            group_scale(wave_variance, unit > 0, groups),
        )

    def _in_units(self, x: Row) -> Row:
        return ((x - self.centre) * self.inverse_unit).astype(self.knots.dtype)

    def scores(self, x: Row) -> Row:
        """Centred z-scores with logarithmic tails; NaN for a cell that is missing or an outlier."""
        units = self._in_units(x)
        outlying = (units < self.credible[0]) | (units > self.credible[1])
        return jnp.where(outlying, jnp.nan, _log_tails(units) - self.score_mean)

    def excess(self, x: Row) -> Row:
        """How many deviations each cell lies outside the range of its column, up to 10."""
        units = self._in_units(x)
        return jnp.nan_to_num(jnp.clip(jnp.abs(units - jnp.clip(units, *self.seen)), 0, 10))

    def views(self, scores: Row) -> tuple[Row, Float[Array, " cosines"]]:
        """The scaled scores, and cosines of the ranks u: their squared distance is ~|u - u'|."""
        waves = (_rank_cosines(self.knots, scores) - self.wave_mean) * self.wave_scale
        return scores * self.score_scale, waves.ravel()


def harmonics(columns: int) -> int:
    return _HARMONICS if columns <= _WIDE else _HARMONICS_IF_WIDE


def group_sizes(varies: Array, groups: Int[Array, " d"]) -> Row:
    """For each column, how many of its group vary."""
    return jax.ops.segment_sum(varies.astype(jnp.float32), groups, len(groups))[groups]


def group_scale(variance: Row, varies: Array, groups: Int[Array, " d"]) -> Row:
    """Factors that give the groups a mean variance of 1, and a little more to the larger ones."""
    share = divide(varies.astype(variance.dtype), group_sizes(varies, groups))
    return square_root(divide(jnp.sqrt(share) * jnp.sum(share), jnp.sqrt(share) @ variance))


def as_groups(groups: Int[Array, " d"] | None, columns: int) -> Int[Array, " d"]:
    if groups is None:
        return jnp.arange(columns)
    if jnp.shape(groups) != (columns,):
        raise ValueError(
            f"groups must hold a number for each of the {columns} columns, not {jnp.size(groups)}."
        )
    # Each group takes the number of its first column.
    groups = jnp.asarray(groups)
    return jnp.argmax(groups[:, None] == groups, axis=1)


def _mean(cells: Float[Array, "n d"], weight: Float[Array, "n d"]) -> Row:
    return divide(jnp.sum(weight * cells, axis=0), jnp.sum(weight, axis=0))


def _log_tails(units: Array) -> Array:
    inner = jnp.clip(units, -_LINEAR, _LINEAR)
    return inner + jnp.sign(units) * jnp.log1p(jnp.abs(units - inner))


def _rank_cosines(knots: Float[Array, "knots d"], scores: Row) -> Float[Array, "harmonics d"]:
    # Equal knots share their middle rank, so the rank is continuous in the score.
    heights = jnp.mean(1 + jnp.sign(knots[:, None] - knots), axis=1) / 2
    slopes = divide(jnp.diff(heights, axis=0), jnp.diff(knots, axis=0))

    def add_segment(rank: Row, piece: tuple[Row, Row, Row]) -> tuple[Row, None]:
        start, end, slope = piece
        return rank + slope * (jnp.clip(scores, start, end) - start), None

    # A loop and a barrier: left to itself, XLA fuses this into code that is ten times slower.
    rank, _ = lax.scan(add_segment, heights[0] + 0 * scores, (knots[:-1], knots[1:], slopes))
    first = lax.optimization_barrier(jnp.cos(jnp.pi * rank))
    waves = [jnp.ones_like(first), first]
    while len(waves) <= harmonics(len(scores)):
        waves.append(2 * first * waves[-1] - waves[-2])
    return jnp.stack([wave / order for order, wave in enumerate(waves) if order])
