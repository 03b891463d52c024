"""The paper's head for regression: truncated squared loss within a ball."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.stats import chi2, norm
from jaxtyping import Bool

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import divide, take_best
from jaxpretrain.core.struct import Array, Scalar, static
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Key, PerRow, Value
from jaxpretrain.heads.linear import AffineHead, Linear, LinearParams, ball
from jaxpretrain.losses import truncated_squared
from jaxpretrain.solvers import EM

_TRIAL_STEPS = 2
# Set by simulation, with 15 to 1,000 labels and levels from 0.8 to 9 times the residuals' variance.
_BANDWIDTH, _ROWS_A_COLUMN, _MOST_ERROR = 1.1, 2, 0.4


class Curvature(NamedTuple):
    """The expected loss's curvature over the sample's, and that ratio's relative standard error."""

    ratio: Value
    error: Value
    sound: Bool[Array, ""]


class Truncated(AffineHead):
    """Minimise mean min(|y - z coef - intercept|^2, level), subject to |coef| <= bound.

    The loss is flat beyond `level`, so a poor start would look converged. The start is the best of
    least squares and exact fits to small random sets of rows, some of which miss every outlier.
    An optax solver starts from the best of those exact fits alone, and descends from there.

    Attributes:
        level: L. The paper's choices are `losses.factor_level` and `losses.contrastive_level`.
        bound: D, or None for no constraint.
        intercept: whether to fit one.
        starts: how many starts to try, least squares among them.

    >>> z, y = jnp.arange(1.0, 7.0)[:, None], jnp.array([2.0, 4.0, 6.0, 8.0, 10.0, 99.0])
    >>> round(jp.solve(key, jp.Truncated(level=1.0), (z, y)).params.coef.item(), 3)
    2.0
    """

    level: Scalar
    bound: Scalar | None = None
    intercept: bool = static(default=False)
    starts: int = static(default=32)

    def check_settings(self) -> None:
        check_positive("level", self.level)
        check_positive("bound", self.bound)
        check_count("starts", self.starts)

    def default_solver(self) -> Solver:
        return EM(tol=0.0, max_steps=200)

    def projection(self, data: Data) -> Callable[[LinearParams], LinearParams]:
        return ball(self.bound)

    def loss(self, params: LinearParams, data: Batch) -> Value:
        z, y = data.rows
        axis = -1 if y.ndim > 1 else None
        return data.average(truncated_squared(self.predict(params, z), y, self.level, axis=axis))

    def _least_squares(self, data: Batch, kept: Array) -> LinearParams:
        head = Linear(intercept=self.intercept, bound=self.bound)
        return head.closed_form(Batch(data.rows, data.weight * kept))

    def init(self, key: Key, data: Batch) -> LinearParams:
        needed = min(data.rows[0].shape[1] + self.intercept, data.size)
        uniforms = jax.random.uniform(key, (self.starts, data.size)) + (data.weight == 0)
        subsets = (uniforms <= jnp.sort(uniforms)[:, needed - 1, None]).at[0].set(True)

        def trial(kept: Array) -> tuple[Array, LinearParams]:
            params = jax.lax.fori_loop(
                0,
                _TRIAL_STEPS,
                lambda _, params: self.em_step(params, data)[0],
                self._least_squares(data, kept),
            )
            return self.loss(params, data), params

        return take_best(*jax.vmap(trial)(subsets))

    def rough_init(self, key: Key, data: Batch) -> LinearParams:
        needed = min(data.rows[0].shape[1] + self.intercept, data.size)

        def trial(uniforms: PerRow) -> tuple[Value, LinearParams]:
            params = self._least_squares(data.take(lax.top_k(uniforms, needed)[1]), jnp.array(True))
            return self.loss(params, data), params

        uniforms = jax.random.uniform(key, (self.starts, data.size)) + (data.weight > 0)
        return take_best(*jax.vmap(trial)(uniforms))

    def for_errors(self) -> "Smoothed":
        """Return the head whose derivative gives this one's standard errors."""
        return Smoothed(self.level, self.bound, self.intercept, self.starts)

    def em_step(self, params: LinearParams, data: Batch) -> tuple[LinearParams, Array]:
        """Refit the rows within the level. The step's length is the share that changed sides."""
        inside = self.squared_errors(params, data) < self.level
        params = self._least_squares(data, inside)
        changed = data.average(inside != (self.squared_errors(params, data) < self.level))
        # With every row beyond the level nothing was fitted, however still the iteration stands.
        return params, jnp.where(data.average(inside) > 0, changed, 1)


class Smoothed(Truncated):
    """The same fit, differentiated with the curvature of the expected loss.

    At level c^2, with f the density of |residual|, that is P(|residual| < c) - c f(c) / targets.
    A sample's own curvature lacks the second term, since no residual lies exactly at c.
    """

    def loss(self, params: LinearParams, data: Batch) -> Value:
        z, y = data.rows
        residuals = (y - self.predict(params, z)).reshape(len(y), -1)
        fixed, still = lax.stop_gradient((residuals, (self, params, data)))
        inside = jnp.sum(fixed**2, axis=1, keepdims=True) < still[0].level
        # Zero in value, with the truncated loss's gradient and the expected loss's curvature.
        moved = residuals - fixed
        change = inside * moved * (2 * fixed + Smoothed.curvature(*still).ratio * moved)
        return Truncated.loss(*still) + data.average(jnp.sum(change, axis=1))

    def curvature(self, params: LinearParams, data: Batch) -> Curvature:
        """Return the estimate at a fit, with f by a Gaussian kernel."""
        targets, columns = data.rows[1][0].size, data.rows[0].shape[1] + self.intercept
        sizes, edge = jnp.sqrt(self.squared_errors(params, data)), jnp.sqrt(self.level)
        inside = sizes < edge
        share = data.average(inside)
        spread = jnp.sqrt(divide(data.average(inside * sizes**2), share * targets))
        width = jnp.maximum(_BANDWIDTH * spread * data.count**-0.2, 1e-6 * edge)
        terms = (
            inside - edge * (norm.pdf(sizes, edge, width) + norm.pdf(sizes, -edge, width)) / targets
        )
        mean = data.average(terms)
        error = jnp.sqrt(data.average((terms - mean) ** 2) / data.count) / jnp.abs(mean)
        # Where the level cuts into the bulk of the residuals, the fit finds chance clumps of them,
        # and no local estimate can tell. Normal residuals of the bulk's spread tell instead.
        bulk = data.weight * (sizes < 3 * edge)
        variance = bulk @ sizes**2 / (jnp.maximum(jnp.sum(bulk) - columns, 1) * targets)
        normal = chi2.cdf(self.level / jnp.maximum(variance, 1e-6 * self.level), targets + 2)
        enough = (jnp.sum(bulk) * normal**2 > _ROWS_A_COLUMN * columns) | (normal > 0.999)
        return Curvature(divide(mean, share), error, enough & (mean > 0) & (error < _MOST_ERROR))
