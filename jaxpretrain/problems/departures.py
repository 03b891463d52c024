"""Ways for a problem to break its own assumptions. Each leaves E[y | x] as it was.

They draw from keys of their own, so a seed's other numbers stay the same.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpretrain.core.checks import check_positive, concrete
from jaxpretrain.core.struct import Scalar
from jaxpretrain.core.types import Key, PerRow
from jaxpretrain.problems.wishart import chi_squared

# Far from the numbers that `jax.random.split` folds in.
_TAILS, _OUTLIERS, _SHIFT = 2**30, 2**30 + 1, 2**30 + 2


def check_departures(
    tails: Scalar | None, shift: Scalar | None, outliers: Scalar | None = None
) -> None:
    for name, value in (("tails", tails), ("shift", shift), ("outliers", outliers)):
        check_positive(name, value, or_zero=True)
    if concrete(tails) and not 2 < np.asarray(tails) < np.inf:
        raise ValueError(f"tails are degrees of freedom: finite, and above 2. Not {tails}.")
    if concrete(outliers) and np.asarray(outliers) > 1:
        raise ValueError(f"outliers is a share of the labels, from 0 to 1, not {outliers}.")


def student_t(key: Key, rows: Float[Array, "n ..."], tails: Scalar | None) -> Float[Array, "n ..."]:
    """Centred normal rows made Student's t of `tails` degrees of freedom, at equal covariance."""
    if tails is None:
        return rows
    squares = chi_squared(jax.random.fold_in(key, _TAILS), jnp.full(len(rows), tails, rows.dtype))
    return (rows.T * jnp.sqrt((tails - 2) / squares)).T


def contaminate(key: Key, y: PerRow, share: Scalar | None, size: Scalar) -> PerRow:
    """Each label moved up or down by `size`, with chance `share`."""
    if share is None:
        return y
    draws = jax.random.uniform(jax.random.fold_in(key, _OUTLIERS), y.shape, y.dtype, -1, 1)
    return y + jnp.where(jnp.abs(draws) < share, jnp.sign(draws) * size, 0)


def directions(key: Key, shape: tuple[int, ...]) -> Float[Array, "... d"]:
    """Random vectors of length 1, for a shift."""
    draws = jax.random.normal(jax.random.fold_in(key, _SHIFT), shape)
    return draws / jnp.linalg.norm(draws, axis=-1, keepdims=True)
