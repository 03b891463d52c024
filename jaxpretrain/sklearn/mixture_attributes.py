"""Between a Gaussian mixture's parameters and the arrays that scikit-learn names.

`kind` is a `covariance_type`, and `roots` are roots of the precisions, in the shape of that kind.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.linalg import lapack, rq

from jaxpretrain.core.types import DType
from jaxpretrain.models import MixtureParams

Spread = Float[np.ndarray, "..."]
_DENSE = ("full", "tied")


def spread_shape(kind: str, size: int, width: int) -> tuple[int, ...]:
    shapes = {"full": (size, width, width), "tied": (width, width), "diag": (size, width)}
    return shapes.get(kind, (size,))


def assemble(
    kind: str, means: Float[np.ndarray, "K d"], weights: Float[np.ndarray, " K"], roots: Spread
) -> MixtureParams:
    log_weights = np.log(np.maximum(weights, np.finfo(means.dtype).tiny)).astype(means.dtype)
    params, roots = MixtureParams(means, log_weights), np.asarray(roots, means.dtype)  # type: ignore[arg-type]
    if kind in _DENSE:
        return params.replace(whiteners=roots.reshape(-1, *roots.shape[-2:]))
    if kind == "identity":
        return params
    return params.replace(log_variances=-2 * np.log(roots).reshape(len(means), -1))


def roots_of(kind: str, params: MixtureParams) -> Spread:
    """The reverse of `assemble`: `precisions_cholesky_`, in float64."""
    if params.whiteners is not None:
        upper = np.array(params.whiteners, float)
        if np.tril(upper, -1).any():
            upper = np.array([rq(whitener, mode="r") for whitener in upper])
        upper *= np.sign(np.diagonal(upper, axis1=1, axis2=2))[:, None]
        return upper[0] if kind == "tied" else upper
    if params.log_variances is None:
        return np.ones(len(params.means))
    roots = np.exp(-np.asarray(params.log_variances, float) / 2)
    return roots if kind == "diag" else roots[:, 0]


def dense_spreads(roots: Spread) -> tuple[Spread, Spread]:
    """The precisions and the covariances, from upper triangular roots."""
    stack = roots.reshape(-1, *roots.shape[-2:])
    inverses = np.reshape([lapack.dtrtri(root)[0] for root in stack], roots.shape)
    return roots @ roots.mT, inverses.mT @ inverses


def precision_roots(kind: str, covariances: Spread) -> Spread:
    """A singular covariance gains the little variance that lets it be inverted."""
    least = 1e-30 * (np.abs(covariances).max() or 1)
    if kind not in _DENSE:
        if covariances.min() < 0:
            raise ValueError("covariances_ must not be negative.")
        return np.maximum(covariances, least) ** -0.5
    if _symmetric(covariances):
        identity = np.eye(covariances.shape[-1])
        for share in (0, 1e-14, 1e-8):
            try:
                lower = np.linalg.cholesky(covariances + (share * covariances + least) * identity)
            except np.linalg.LinAlgError:
                continue
            return np.linalg.inv(lower).mT
    raise ValueError("covariances_ must be symmetric and positive semi-definite.")


def _symmetric(matrices: Spread) -> bool:
    return np.allclose(matrices, matrices.mT, 1e-4, 1e-6 * np.abs(matrices).max())


def checked(name: str, given: ArrayLike, shape: tuple[int, ...]) -> Float[np.ndarray, "..."]:
    value = np.asarray(given, float)
    if value.shape != shape or not np.isfinite(value).all():
        raise ValueError(f"{name} must be finite and have shape {shape}, not {value.shape}.")
    return value


def checked_weights(name: str, given: ArrayLike, size: int) -> Float[np.ndarray, " K"]:
    weights = checked(name, given, (size,))
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-5:
        raise ValueError(f"{name} must not be negative, and must sum to 1.")
    return weights


def complete_start(
    kind: str,
    shape: tuple[int, int],
    dtype: DType,
    means_init: ArrayLike | None,
    weights_init: ArrayLike | None,
    precisions_init: ArrayLike | None,
    find: Callable[[], MixtureParams],
) -> MixtureParams:
    """The given parts of a start, and for the others those of `find()`."""
    size, roots = shape[0], None
    means = None if means_init is None else checked("means_init", means_init, shape)
    weights = None if weights_init is None else checked_weights("weights_init", weights_init, size)
    if precisions_init is not None:
        given = checked("precisions_init", precisions_init, spread_shape(kind, *shape))
        dense = kind in _DENSE
        eigenvalues = np.linalg.eigvalsh(given) if dense else given
        if (dense and not _symmetric(given)) or eigenvalues.min() <= 0:
            raise ValueError("precisions_init must be symmetric and positive definite.")
        roots = np.linalg.cholesky(given) if dense else np.sqrt(given)
    if means is None:
        found = find()
        means = np.asarray(found.means)
        weights = np.exp(np.asarray(found.log_weights)) if weights is None else weights
        roots = roots_of(kind, found) if roots is None else roots
    elif roots is None:
        # The start's components come in their own order: match them to the given means.
        found = find()
        nearest = np.linalg.norm(means[:, None] - np.asarray(found.means), axis=2).argmin(1)
        roots = roots_of(kind, found)[slice(None) if kind == "tied" else nearest]
    weights = np.full(size, 1 / size) if weights is None else weights
    return assemble(kind, means.astype(dtype), weights, roots)
