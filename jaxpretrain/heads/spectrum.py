"""Ridge regression for every penalty at once, from one decomposition."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import divide, epsilon
from jaxpretrain.core.struct import Array, Scalar
from jaxpretrain.numerics import lapack

_NEWTON_STEPS = 30


class Spectrum(NamedTuple):
    """The SVD of features scaled by the roots of their weights' shares, and the labels alike."""

    left: Array  # (n, k)
    values: Array  # (k,)
    right: Array  # (k, width)
    labels: Array  # (n, targets)
    feature_mean: Array
    label_mean: Array
    mean_leverage: Array  # (n,): the intercept's part of each row's leverage

    @classmethod
    def of(cls, data: Batch, intercept: bool, by_gram: bool = False) -> Self:
        """`by_gram` is several times faster, and keeps half the digits of the small values."""
        z, y = data.rows
        y = y.reshape(len(y), -1)
        share = divide(data.weight, data.count)
        feature_mean = Batch(z, data.weight).mean() * intercept
        label_mean = Batch(y, data.weight).mean() * intercept
        scale = jnp.sqrt(share)[:, None]
        svd = _svd_by_gram if by_gram else lapack.quick_svd
        left, values, right = svd(scale * (z - feature_mean))
        null = values <= epsilon(z.dtype) * (4 + max(z.shape) ** 0.5) * values[0]
        values, left = jnp.where(null, 0, values), jnp.where(null, 0, left)
        labels = scale * (y - label_mean)
        return cls(left, values, right, labels, feature_mean, label_mean, share * intercept)

    def coefficients(self, ridge: Scalar) -> Array:
        """(width, targets); the shortest solution where there are many."""
        return self.filtered(self.gain(ridge))

    def gain(self, ridge: Scalar) -> Array:
        return divide(self.values, self.values**2 + ridge)

    def filtered(self, gain: Array) -> Array:
        return self.right.T @ (gain[:, None] * (self.left.T @ self.labels))

    def ridge_within(self, ridge: Scalar, bound: Scalar | None) -> Scalar:
        """The least penalty, from `ridge` up, whose coefficients have norm at most `bound`."""
        if bound is None:
            return ridge
        numerators = self.values**2 * jnp.sum((self.left.T @ self.labels) ** 2, axis=1)

        # 1 / norm is concave in the penalty, so Newton's method rises to the root monotonically.
        def newton(_: int, ridge: Array) -> Array:
            curvature = self.values**2 + ridge
            squares = divide(divide(numerators, curvature), curvature)
            excess = jnp.maximum(jnp.sqrt(jnp.sum(squares)) / bound - 1, 0)
            return ridge + excess * divide(jnp.sum(squares), jnp.sum(divide(squares, curvature)))

        return lax.fori_loop(0, _NEWTON_STEPS, newton, jnp.asarray(ridge, numerators.dtype))

    def left_out_errors(self, ridge: Scalar) -> Array:
        """Each row's scaled error (n, targets) when the fit leaves that row out."""
        kept = divide(jnp.full_like(self.values, ridge), self.values**2 + ridge)
        inside = self.left.T @ self.labels
        # The parts outside the features' span are summed apart: when there are none, rounding
        # would otherwise swamp both the residual and 1 - leverage at small penalties.
        slack = 1 - self.mean_leverage - jnp.sum(self.left**2, axis=1)
        spanned = slack < 64 * epsilon(slack.dtype)
        outside = jnp.where(spanned[:, None], 0, self.labels - self.left @ inside)
        residual = outside + self.left @ (kept[:, None] * inside)
        return divide(residual, (jnp.where(spanned, 0, slack) + self.left**2 @ kept)[:, None])


def _svd_by_gram(matrix: Array) -> tuple[Array, Array, Array]:
    if matrix.shape[0] > matrix.shape[1]:
        left, values, right = _svd_by_gram(matrix.T)
        return right.T, values, left.T
    squares, left = lapack.eigh(matrix @ matrix.T)
    squares, left = squares[::-1], left[:, ::-1]
    values = jnp.sqrt(jnp.where(squares <= 8 * epsilon(squares.dtype) * squares[0], 0, squares))
    return left, values, divide(left.T @ matrix, values[:, None])
