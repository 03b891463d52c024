"""Guesses at the classes, each as their weights (K,) and their sums of the features (K, f)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpretrain.core.floats import divide
from jaxpretrain.core.types import Features, Key, PerRow
from jaxpretrain.models.mixed.statistics import Design
from jaxpretrain.models.mixture.starts import partition

_SEED_ROWS = 3
_LEAK = 0.01  # of each row into every class: a probability that starts at zero stays there


def from_kmeans(
    key: Key, design: Design, features: Features, weight: PerRow, count: int
) -> tuple[Float[Array, " K"], Float[Array, "K f"]]:
    # Neither the squares nor which cells are seen tell where a row lies.
    gaussian, _, counts, levels, *_ = design.widths
    view = features[:, np.r_[:gaussian, 2 * gaussian : 2 * gaussian + counts + levels]]
    share = weight / jnp.sum(weight)
    view -= share @ view
    view = jnp.pad(divide(view, jnp.sqrt(share @ view**2)), ((0, 0), (0, int(not view.size))))
    responsibilities = share * (partition(key, view, weight, count, "merge").T + _LEAK)
    return jnp.sum(responsibilities, axis=1), responsibilities @ features


def random_starts(
    key: Key, features: Features, weight: PerRow, count: int, tries: int
) -> tuple[Float[Array, "tries K"], Float[Array, "tries K f"]]:
    """Each class is the mean row plus a few random ones, whose weight falls from try to try."""
    share = weight / jnp.sum(weight)
    uniforms, seed_weight = jax.random.uniform(key, (2, tries, count, _SEED_ROWS), share.dtype)
    seeds = features[jnp.minimum(jnp.searchsorted(jnp.cumsum(share), uniforms), len(share) - 1)]
    seed_weight = seed_weight**2 * np.geomspace(1, 0.1, tries, dtype=share.dtype)[:, None, None]
    return 1 + jnp.sum(seed_weight, axis=2), share @ features + jnp.einsum(
        "tks,tksf->tkf", seed_weight, seeds
    )
