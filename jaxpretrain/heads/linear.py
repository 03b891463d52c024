"""Linear heads under squared loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.checks import check_positive
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import epsilon, precise
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, Scalar, Struct, static
from jaxpretrain.core.target import Solver
from jaxpretrain.heads.base import Head, as_targets
from jaxpretrain.heads.spectrum import Spectrum
from jaxpretrain.numerics.linalg import project_ball
from jaxpretrain.solvers import Exact

_GRID_SIZE = 41


class LinearParams(Struct):
    """y = z coef + intercept.

    Attributes:
        coef: (width,), or (width, targets).
        intercept: (), or (targets,); None for zero.
        ridge: the penalty that `TunedRidge` chose.

    >>> jp.LinearParams(jnp.array([2.0]), jnp.array(1.0))(jnp.array([[3.0]])).tolist()
    [7.0]
    """

    coef: Array
    intercept: Array | None = None
    ridge: Array | None = None

    @precise
    def __call__(self, z: Array) -> Array:
        return z @ self.coef + (0 if self.intercept is None else self.intercept)


class AffineHead(Head):
    """What the heads with `LinearParams` share."""

    affine = True
    ignores_padding = True

    def predict(self, params: LinearParams, z: Array) -> Array:
        """z coef + intercept: (n,), or (n, targets)."""
        return params(z)

    def prepare_labels(self, y: Array) -> Array:
        return as_targets(y)

    def _ridge(self, params: LinearParams) -> Scalar:
        """The ridge at which `params` were fitted."""
        return 0.0 if params.ridge is None else params.ridge

    def leverage(self, params: LinearParams, z: Array) -> Array:
        """The diagonal of the hat matrix."""
        ridge = self._ridge(params)
        data = Batch((z, z[:, 0]), jnp.ones(len(z), z.dtype))
        spectrum = Spectrum.of(data, params.intercept is not None)
        return spectrum.mean_leverage + spectrum.left**2 @ (spectrum.values * spectrum.gain(ridge))

    def squared_errors(self, params: LinearParams, data: Batch) -> Array:
        """|y - prediction|^2 of each row: (n,)."""
        z, y = data.rows
        return jnp.sum((y - self.predict(params, z)).reshape(len(y), -1) ** 2, axis=1)


def ball(bound: Scalar | None) -> Callable[[LinearParams], LinearParams]:
    """The projection onto |coef| <= bound."""
    if bound is None:
        return lambda params: params
    return lambda params: params.replace(coef=project_ball(params.coef, bound, axis=None))


def _params(spectrum: Spectrum, ridge: Scalar, data: Batch, intercept: bool) -> LinearParams:
    coef, shape = spectrum.coefficients(ridge), data.rows[1].shape[1:]
    offset = (spectrum.label_mean - spectrum.feature_mean @ coef).reshape(shape)
    return LinearParams(coef.reshape(len(coef), *shape), offset if intercept else None)


class Linear(AffineHead):
    """Minimise mean |y - z coef - intercept|^2 + ridge |coef|^2, subject to |coef| <= bound.

    Attributes:
        ridge: the penalty. At zero this is least squares, the shortest solution if n < width.
        intercept: whether to fit one. The paper's models have none; real data needs one.
        bound: D, or None for no constraint.

    >>> round(jp.solve(key, jp.Linear(1.0), (jnp.ones((2, 1)), jnp.ones(2))).params.coef.item(), 3)
    0.5
    """

    ridge: Scalar = 0.0
    intercept: bool = static(default=False)
    bound: Scalar | None = None

    ignores_padding = True

    def check_settings(self) -> None:
        check_positive("ridge", self.ridge, or_zero=True)
        check_positive("bound", self.bound)

    def default_solver(self) -> Solver:
        return Exact()

    def projection(self, data: Data) -> Callable[[LinearParams], LinearParams]:
        return ball(self.bound)

    def _ridge(self, params: LinearParams) -> Scalar:
        return self.ridge

    def init(self, key: Array, data: Batch) -> LinearParams:
        z, y = data.rows
        coef = jnp.zeros(z.shape[1:] + y.shape[1:], z.dtype)
        return LinearParams(coef, data.average(y) if self.intercept else None)

    def loss(self, params: LinearParams, data: Batch) -> Array:
        penalty = self.ridge * jnp.sum(params.coef**2)
        return data.average(self.squared_errors(params, data)) + penalty

    def smooth_at(self, params: LinearParams, data: Batch) -> Array:
        # Among many least-squares solutions, the loss does not say how the shortest moves.
        columns = jnp.sum(jnp.any(data.rows[0] != 0, axis=0)) + self.intercept
        return (self.ridge > 0) | (jnp.sum(data.weight > 0) >= columns)

    def closed_form(self, data: Batch) -> LinearParams:
        spectrum = Spectrum.of(data, self.intercept)
        return _params(
            spectrum, spectrum.ridge_within(self.ridge, self.bound), data, self.intercept
        )

    def exact(self, key: Array, data: Batch) -> Solution:
        params = self.closed_form(data)
        return Solution.judge(params, self.loss(params, data))


class TunedRidge(AffineHead):
    """Ridge regression with the penalty of least leave-one-out error, found in closed form.

    The 41 candidates span the features' own spectrum, so the choice does not depend on their scale.
    A row is left out whole, whatever its weight.

    Attributes:
        intercept: whether to fit one.

    >>> z = jnp.arange(6.0)[:, None]
    >>> round(jp.solve(key, jp.TunedRidge(), (z, 2 * z[:, 0])).params.coef.item())
    2
    """

    intercept: bool = static(default=False)

    ignores_padding = True

    def default_solver(self) -> Solver:
        return Exact()

    def init(self, key: Array, data: Batch) -> LinearParams:
        spectrum = Spectrum.of(data, self.intercept)
        top = jnp.maximum(spectrum.values[0] ** 2, jnp.finfo(spectrum.values.dtype).tiny ** 0.5)
        least = jnp.min(jnp.where(spectrum.values > 0, spectrum.values**2, top))
        least = jnp.maximum(least / 100, top * epsilon(top.dtype) ** 1.5)
        ridges = jnp.exp(jnp.linspace(jnp.log(least), jnp.log(100 * top), _GRID_SIZE))
        errors = jax.vmap(lambda ridge: jnp.sum(spectrum.left_out_errors(ridge) ** 2))(ridges)
        ridge = ridges[jnp.argmin(errors)]
        return _params(spectrum, ridge, data, self.intercept).replace(ridge=ridge)

    def loss(self, params: LinearParams, data: Batch) -> Array:
        penalty = lax.stop_gradient(self._ridge(params)) * jnp.sum(params.coef**2)
        return data.average(self.squared_errors(params, data)) + penalty

    def exact(self, key: Array, data: Batch) -> Solution:
        params = self.init(key, data)
        return Solution.judge(params, self.loss(params, data))
