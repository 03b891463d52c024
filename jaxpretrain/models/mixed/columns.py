"""Where each kind of column lies in a row, and the parameters of each."""

import functools
from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Num

from jaxpretrain.core.struct import Struct

Kind = str | int
Places = Int[np.ndarray, " _"]


class MixedParams(Struct):
    """K classes over g Gaussian columns, c counts, and L levels of the other columns in all.

    Each array keeps the order of the columns, and has no width if there are none of its kind.

    Attributes:
        log_weights: (K,), up to a constant.
        means, log_variances: (K, g).
        log_rates: (K, c), of Poisson laws.
        logits: (K, L): each column's log-probabilities, up to a constant. A binary column has two.

    >>> none = jnp.zeros((2, 0))
    >>> jp.MixedParams(jnp.zeros(2), none, none, none, jnp.eye(2)).weights.tolist()
    [0.5, 0.5]
    """

    log_weights: Float[Array, " K"]
    means: Float[Array, "K g"]
    log_variances: Float[Array, "K g"]
    log_rates: Float[Array, "K c"]
    logits: Float[Array, "K L"]

    @property
    def weights(self) -> Float[Array, " K"]:
        """Each class's share of the rows."""
        return jax.nn.softmax(self.log_weights)


class Layout(NamedTuple):
    """The places in a row of each kind of column."""

    gaussian: Places
    counts: Places
    items: Places  # binary and categorical
    sizes: Places  # each item's number of levels
    item_of: Places  # for each of the L levels, its item
    level: Places  # and its code
    ceilings: Float[np.ndarray, " d"]  # what a whole number in each column must stay below

    def over_levels(
        self, values: Num[Array, "K L"], reduce: Callable[..., Array] = jax.ops.segment_sum
    ) -> Num[Array, "K items"]:
        """The sum, or another reduction, over each item's levels."""
        return reduce(values.T, self.item_of, len(self.items), True).T

    def likeliest(self, chances: Float[Array, "n L"]) -> Int[Array, "n items"]:
        best = chances == self.over_levels(chances, jax.ops.segment_max)[:, self.item_of]
        return self.over_levels(jnp.where(best, self.level, 0), jax.ops.segment_max)

    def in_order(self, *parts: Num[Array, "n _"]) -> Float[Array, "n d"]:
        """Rows, from their Gaussian columns, counts and items, side by side in that order."""
        order = np.argsort(np.r_[self.gaussian, self.counts, self.items])
        return jnp.hstack(parts, dtype=parts[0].dtype)[:, order]

    def log_probabilities(self, logits: Float[Array, "K L"]) -> Float[Array, "K L"]:
        """A log-softmax within each item."""
        peaks = self.over_levels(logits, jax.ops.segment_max)
        logits -= jax.lax.stop_gradient(peaks)[:, self.item_of]
        return logits - jnp.log(self.over_levels(jnp.exp(logits)))[:, self.item_of]

    def impossible(self, x: Float[Array | np.ndarray, "... d"]) -> Bool[Array, "... d"]:
        """Which cells hold what their column cannot. NaN is not among them."""
        xp = np if isinstance(x, np.ndarray) else jnp
        discrete = ~np.isin(np.arange(len(self.ceilings)), self.gaussian)
        return discrete & ((x < 0) | (x >= self.ceilings) | (xp.floor(x) < x))


@functools.cache
def layout_of(columns: tuple[Kind, ...]) -> Layout:
    for kind in columns:
        named = kind in ("gaussian", "binary", "count")
        if not named and (isinstance(kind, bool) or not isinstance(kind, Integral) or kind < 1):
            raise ValueError(
                "Each of columns must be 'gaussian', 'binary', 'count', or a categorical column's "
                f"number of levels, not {kind!r}."
            )
    levels = np.array([{"gaussian": -1, "count": 0, "binary": 2}.get(k, k) for k in columns])  # type: ignore[arg-type]
    sizes = levels[levels > 0]
    item_of = np.repeat(np.arange(len(sizes)), sizes)
    kinds = (np.flatnonzero(chosen) for chosen in (levels < 0, levels == 0, levels > 0))
    level = np.arange(len(item_of)) - (np.cumsum(sizes) - sizes)[item_of]
    # In 32 bits: JAX remembers an array's type from its first use, with or without float64.
    places = [part.astype(np.int32) for part in (*kinds, sizes, item_of, level)]
    return Layout._make([*places, np.where(levels > 0, levels, np.inf).astype(np.float32)])
