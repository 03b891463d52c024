"""Native decompositions of many small matrices at once, where LAPACK's cost is its calls."""

import enum
from collections.abc import Callable

import jax
import numpy as np

from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.native import library
from jaxpretrain.native.reference import prefer

# Past these sizes LAPACK is faster on a single matrix.
_MOST_ROWS, _MOST_COLUMNS = 256, 8


class Operation(enum.IntEnum):
    """small.h numbers them alike."""

    QR = 0
    SVD = 1
    INVERSE = 2


def decompose(
    operation: Operation, reference: Callable[[Array], PyTree], matrices: Array
) -> PyTree:
    """What `reference` returns for matrices (..., height, width), natively if they are small.

    An SVD's signs may differ from the reference's, and the left vector of a zero value is zero.
    """
    height, width = matrices.shape[-2:]
    fitting = height == width if operation == Operation.INVERSE else height >= width
    if not (fitting and height <= _MOST_ROWS and 0 < width <= _MOST_COLUMNS):
        return reference(matrices)
    tall, square = (height, width), (width, width)
    shapes = ([tall, square], [tall, (width,), square], [square])[operation]

    def kernel(matrices: Array) -> PyTree:
        types = [jax.ShapeDtypeStruct(matrices.shape[:-2] + own, matrices.dtype) for own in shapes]
        results = library.call("SmallMatrices", types, matrices, operation=np.int64(operation))
        return results[0] if len(results) == 1 else tuple(results)

    return prefer(kernel, reference, matrices)
