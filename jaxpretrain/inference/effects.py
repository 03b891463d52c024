"""Each row's influence: the derivative of a fit in that row's weight."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.data import as_data
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.types import Key, Labels, PerRow, Rows, Unlabeled, Value
from jaxpretrain.heads.truncated import Smoothed
from jaxpretrain.inference.resampling import Function, refitter
from jaxpretrain.learners.two_phase import TwoPhase, TwoPhaseFit

_OUTPUTS_AT_ONCE = 16
_LEAST_FREEDOM = 2.5


class Influence(NamedTuple):
    """The change in the function, to first order, if one row were left out.

    Attributes:
        unlabeled, labeled: the function's shape, then (m,) or (n,).
        valid: as for `Estimate`.

    >>> x = jax.random.normal(key, (60, 3)) * jnp.array([3.0, 1.0, 1.0])
    >>> learner, data = jp.TwoPhase(jp.Factor(1), jp.Linear()), (x[30:], x[:30], x[:30].sum(1))
    >>> jp.inference.influence(key, learner, lambda fit: fit.predict(x[:2]), *data).unlabeled.shape
    (2, 30)
    """

    unlabeled: Float[Array, "... m"]
    labeled: Float[Array, "... n"]
    valid: Bool[Array, ""]


class Effects(NamedTuple):
    value: Array
    influence: Influence
    fit: TwoPhaseFit
    leverage: PerRow
    inverse_freedom: Value  # of the head's variance


def influence(
    key: Key, learner: TwoPhase, function: Function, x_unlabeled: Unlabeled, x: Rows, y: Labels
) -> Influence:
    """Return -d function(fit) / d w_i for every row, at the cost of one fit and one linear solve.

    A labeled row's is divided by 1 - its leverage, which for least squares gives the exact change
    in the coefficients. For a validation loss, a negative influence marks a row that the fit is
    better without.

    >>> x = jax.random.normal(key, (60, 3)) * jnp.array([3.0, 1.0, 1.0])
    >>> learner, data = jp.TwoPhase(jp.Factor(1), jp.Linear()), (x[30:], x[:30], x[:30].sum(1))
    >>> jp.inference.influence(key, learner, lambda fit: fit.predict(x[:2]), *data).labeled.shape
    (2, 30)
    """
    return effects_of(key, learner, function, x_unlabeled, x, y, None).influence


@precise
def effects_of(
    key: Key,
    learner: TwoPhase,
    function: Function,
    x_unlabeled: Unlabeled,
    x: Rows,
    y: Labels,
    reference: PyTree,
) -> Effects:
    refit, weights = refitter(key, learner, x_unlabeled, x, y)

    def measure(weights: list[Array]) -> tuple[Array, TwoPhaseFit]:
        fit = refit(weights, reference)
        value = jnp.asarray(function(fit))
        if not jnp.issubdtype(value.dtype, jnp.floating):
            raise TypeError(
                "function must return floats: classes have no derivative. Use bootstrap."
            )
        return value, fit

    value, pull_back, fit = jax.vjp(measure, weights, has_aux=True)

    def of_output(index: Array) -> list[Array]:
        return pull_back(jax.nn.one_hot(index, value.size, dtype=value.dtype).reshape(value.shape))[
            0
        ]

    chunk = min(value.size, _OUTPUTS_AT_ONCE)
    slopes = lax.map(of_output, jnp.arange(-(-value.size // chunk) * chunk), batch_size=chunk)
    head, params, z = fit.head, fit.downstream.params, fit.transform(x)
    leverage = head.leverage(params, z)
    freedom = jnp.sum(1 - leverage)
    # With hardly more labels than parameters, the residuals say nothing of the noise.
    valid = fit.differentiable & (freedom > _LEAST_FREEDOM)
    inverse_freedom = 1 / freedom
    if isinstance(head, Smoothed):
        curvature = head.curvature(params, head.prepare(as_data((z, y))))
        valid, inverse_freedom = valid & curvature.sound, inverse_freedom + 2 * curvature.error**2
    unlabeled, labeled = (
        jnp.where(valid, -slope[: value.size].reshape(*value.shape, -1), jnp.nan)
        for slope in slopes
    )
    changes = Influence(unlabeled, labeled / (1 - leverage), valid)
    return Effects(value, changes, fit, leverage, inverse_freedom)
