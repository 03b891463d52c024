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
_LARGEST_GRAM = 128


class Operation(enum.IntEnum):
    """small.h numbers them alike."""

    QR = 0
    SVD = 1
    INVERSE = 2
    GRAM_SVD = 3


def decompose(
    operation: Operation, reference: Callable[[Array], PyTree], matrices: Array
) -> PyTree:
    """What `reference` returns for matrices (..., height, width), natively if they are small.

    An SVD's signs may differ from the reference's, and the vectors of a zero value may be zero.
    """
    height, width = matrices.shape[-2:]
    side, length = sorted((height, width))
    fitting = height == width if operation == Operation.INVERSE else height >= width
    if not side or length > _MOST_ROWS:
        return reference(matrices)
    if not fitting or width > _MOST_COLUMNS:
        by_gram = operation == Operation.SVD and matrices.dtype == np.float32
        if not (by_gram and side <= _LARGEST_GRAM):
            return reference(matrices)
        operation = Operation.GRAM_SVD
    left, right = (height, side), (side, width)
    svd = [left, (side,), right]
    shapes = ([left, right], svd, [right], svd)[operation]

    def kernel(matrices: Array) -> PyTree:
        types = [jax.ShapeDtypeStruct(matrices.shape[:-2] + own, matrices.dtype) for own in shapes]
        results = library.call("SmallMatrices", types, matrices, operation=np.int64(operation))
        return results[0] if len(results) == 1 else tuple(results)

    return prefer(kernel, reference, matrices)
