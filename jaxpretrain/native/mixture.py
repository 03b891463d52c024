"""The native pass over rows: scores, responsibilities and sums in one trip through memory."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxpretrain.core.data import Batch
from jaxpretrain.core.types import Row, Value
from jaxpretrain.native import library


class Form(enum.IntEnum):
    """What follows (1, x) among a row's features. pass.h numbers them alike."""

    NEAREST = 0  # nothing; the first best component takes the whole row
    SPHERICAL = 1  # the mean of the squares
    DIAGONAL = 2  # each square
    FULL = 3  # x_i x_j, in the order of `np.triu_indices`


_BY_RULES = len(Form)


class Rules(NamedTuple):
    """How each feature follows from one cell, with v the cell less its shift.

    Kinds 0 to 4 and above are v, v^2, a count, whether v is zero, and 1. Under kinds 2 and 3 the
    feature is NaN unless the cell is a whole number from 0 to below its ceiling.
    """

    columns: Int[np.ndarray, " f"]
    kinds: Int[np.ndarray, " f"]
    shifts: Float[Array, " f"]
    ceilings: Float[np.ndarray, " f"]


def fused_pass(
    form: Form,
    data: Batch,
    origin: Row,
    coefficients: Float[Array, "features components"],
    wanted: Bool[Array, ""] | bool = True,
) -> tuple[Value, Float[Array, "features components"]]:
    """sum_i w_i logsumexp(s_i), and sum_i w_i f_i softmax(s_i)', with s_i = coefficients' f_i.

    f_i are the features of x_i - origin. Both are zeros, at no cost, unless `wanted`. Call it
    through `reference.prefer`.
    """
    width = data.rows.shape[1]
    features = 1 + width + (0, 1, width, width * (width + 1) // 2)[form]
    return _call(form, data, origin, coefficients, wanted, (width,), features)


def ruled_pass(
    data: Batch, rules: Rules, coefficients: Float[Array, "features components"], missing: bool
) -> tuple[Value, Float[Array, "features components"]]:
    """`fused_pass` for the features 1 and `rules`. With `missing`, those of a NaN cell are zero."""
    if not np.all((rules.columns >= 0) & (rules.columns < data.rows.shape[1])):
        raise ValueError(f"The parameters do not fit rows of {data.rows.shape[1]} columns.")
    table = jnp.pad(
        jnp.stack([jnp.asarray(part, data.rows.dtype) for part in rules]), ((0, 0), (1, 0))
    )
    features = 1 + len(rules.columns)
    return _call(_BY_RULES + missing, data, table, coefficients, True, (4, features), features)


def _call(
    form: int,
    data: Batch,
    origin: Array,
    coefficients: Array,
    wanted: Array | bool,
    origin_shape: tuple[int, ...],
    features: int,
) -> tuple[Value, Array]:
    (count, width), dtype = data.rows.shape, data.rows.dtype
    arrays = data.rows, data.weight, origin, coefficients
    # The kernel trusts these, and would read past an array's end.
    shapes = data.weight.shape, origin.shape, coefficients.shape[:-1], jnp.shape(wanted)
    fitting = shapes == ((count,), origin_shape, (features,), ())
    if not (fitting and width and dtype in (np.float32, np.float64)):
        raise ValueError(f"The parameters do not fit rows of {width} columns of {dtype}.")
    result = jax.ShapeDtypeStruct((coefficients.size + 1,), dtype)
    inputs = *(jnp.asarray(array, dtype) for array in arrays), jnp.asarray(wanted, bool)
    totals = library.call("MixturePass", result, *inputs, vmap="sequential", form=np.int64(form))
    return totals[-1], totals[:-1].reshape(coefficients.shape)
