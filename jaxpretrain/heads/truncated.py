"""The paper's head for regression: truncated squared loss within a ball."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.data import Batch
from jaxpretrain.core.numerics import take_best
from jaxpretrain.core.struct import Array, Scalar, static
from jaxpretrain.core.target import Solver
from jaxpretrain.heads.linear import AffineHead, Linear, LinearParams, ball
from jaxpretrain.solvers import EM

_TRIAL_STEPS = 2


class Truncated(AffineHead):
    """Minimise mean min(|y - z coef - intercept|^2, level), subject to |coef| <= bound.

    The loss is flat beyond `level`, so a poor start would look converged. The start is the best of
    least squares and exact fits to small random sets of rows, some of which miss every outlier.

    Attributes:
        level: L. The paper's choices are `losses.factor_level` and `losses.contrastive_level`.
        bound: D, or None for no constraint.
        intercept: whether to fit one.
        starts: how many starts to try, least squares among them.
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

    def projection(self, data: Any) -> Callable[[LinearParams], LinearParams]:
        return ball(self.bound)

    def loss(self, params: LinearParams, data: Batch) -> Array:
        return data.average(jnp.minimum(self.squared_errors(params, data), self.level))

    def _least_squares(self, data: Batch, kept: Array) -> LinearParams:
        head = Linear(intercept=self.intercept, bound=self.bound)
        return head.closed_form(Batch(data.rows, data.weight * kept))

    def init(self, key: Array, data: Batch) -> LinearParams:
        needed = min(data.rows[0].shape[1] + self.intercept, data.size)
        lots = jax.random.uniform(key, (self.starts, data.size)) + (data.weight == 0)
        subsets = (lots <= jnp.sort(lots)[:, needed - 1, None]).at[0].set(True)

        def trial(kept: Array) -> tuple[Array, LinearParams]:
            params = jax.lax.fori_loop(
                0,
                _TRIAL_STEPS,
                lambda _, params: self.em_step(params, data)[0],
                self._least_squares(data, kept),
            )
            return self.loss(params, data), params

        return take_best(*jax.vmap(trial)(subsets))

    def em_step(self, params: LinearParams, data: Batch) -> tuple[LinearParams, Array]:
        """Refit the rows within the level. The step's length is the share that changed sides."""
        inside = self.squared_errors(params, data) < self.level
        params = self._least_squares(data, inside)
        changed = data.average(inside != (self.squared_errors(params, data) < self.level))
        # With every row beyond the level nothing was fitted, however still the iteration stands.
        return params, jnp.where(data.average(inside) > 0, changed, 1)
