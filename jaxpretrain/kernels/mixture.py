"""The native pass over rows: scores, shares and sums, with no trip through memory between them."""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.data import Batch
from jaxpretrain.core.types import Row, Value
from jaxpretrain.kernels import library


class Form(enum.IntEnum):
    """What follows (1, x) among a row's features. pass.h numbers them alike."""

    NEAREST = 0  # nothing; the first best component takes the whole row
    SPHERICAL = 1  # the mean of the squares
    DIAGONAL = 2  # each square
    FULL = 3  # x_i x_j, in the order of `np.triu_indices`


def fused_pass(
    form: Form,
    data: Batch,
    origin: Row,
    coefficients: Float[Array, "features components"],
    wanted: Bool[Array, ""] | bool = True,
) -> tuple[Value, Float[Array, "features components"]]:
    """sum_i w_i logsumexp(s_i), and sum_i w_i f_i softmax(s_i)', with s_i = coefficients' f_i.

    f_i are the features of x_i - origin. Both are zeros, at no cost, unless `wanted`. Call it
    through `twins.prefer`.
    """
    (count, width), dtype = data.rows.shape, data.rows.dtype
    features = 1 + width + (0, 1, width, width * (width + 1) // 2)[form]
    arrays = data.rows, data.weight, origin, coefficients
    # The kernel trusts these, and would read past an array's end.
    shapes = data.weight.shape, origin.shape, coefficients.shape[:-1], jnp.shape(wanted)
    if shapes != ((count,), (width,), (features,), ()) or dtype not in (np.float32, np.float64):
        raise ValueError(f"The parameters do not fit rows of {width} columns of {dtype}.")
    result = jax.ShapeDtypeStruct((coefficients.size + 1,), dtype)
    totals = jax.ffi.ffi_call(library.TARGET, result, vmap_method="sequential")(
        *(jnp.asarray(array, dtype) for array in arrays),
        jnp.asarray(wanted, bool),
        form=np.int64(form),
        level=np.int64(library.level() or 0),
    )
    return totals[-1], totals[:-1].reshape(coefficients.shape)
