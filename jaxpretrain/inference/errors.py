"""Standard errors and intervals, from the rows' influence."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Num

from jaxpretrain.core.floats import divide
from jaxpretrain.core.struct import PyTree, Scalar
from jaxpretrain.core.types import Key, Labels, Rows, Unlabeled
from jaxpretrain.heads import Truncated
from jaxpretrain.inference.effects import Effects, effects_of
from jaxpretrain.inference.resampling import Function, check_level
from jaxpretrain.learners.two_phase import TwoPhase


class Estimate(NamedTuple):
    """A value and its uncertainty, each of the function's shape.

    Attributes:
        pretraining_error, head_error: the two phases' parts; their squares sum to the whole's.
        valid: whether the fit has a derivative, and labels enough: 3 to spare, and more for
            `Truncated`. If not, the errors are NaN, and `bootstrap` still serves.

    >>> x = jax.random.normal(key, (60, 3)) * jnp.array([3.0, 1.0, 1.0])
    >>> learner, data = jp.TwoPhase(jp.Factor(1), jp.Linear()), (x[30:], x[:30], x[:30].sum(1))
    >>> result = jp.inference.estimate(key, learner, lambda fit: fit.predict(x[:1]), *data)
    >>> (result.low < result.value).tolist()
    [True]
    """

    value: Float[Array, "..."]
    standard_error: Float[Array, "..."]
    low: Float[Array, "..."]
    high: Float[Array, "..."]
    pretraining_error: Float[Array, "..."]
    head_error: Float[Array, "..."]
    valid: Bool[Array, ""]


def estimate(
    key: Key,
    learner: TwoPhase,
    function: Function,
    x_unlabeled: Unlabeled,
    x: Rows,
    y: Labels,
    *,
    level: Scalar = 0.95,
    reference: PyTree | None = None,
) -> Estimate:
    """Return `function(fit)`, with an interval that carries the uncertainty of both phases.

    The variance is sum_i (d function / d w_i)^2 over the unlabeled and the labeled rows' weights,
    which is the sandwich formula of the two phases' stacked estimating equations. For few labels,
    each labeled term is divided by (1 - leverage)^2 (HC3), and the quantile is Student's. The two
    sets of rows must be independent.

    Args:
        function: from a `TwoPhaseFit` to an array, such as `lambda fit: fit.predict(x_new)`.
        reference: model parameters to align to, such as hypothesised loadings.

    >>> x = jax.random.normal(key, (60, 3)) * jnp.array([3.0, 1.0, 1.0])
    >>> learner, data = jp.TwoPhase(jp.Factor(1), jp.Linear()), (x[30:], x[:30], x[:30].sum(1))
    >>> result = jp.inference.estimate(key, learner, lambda fit: fit.predict(x[:1]), *data)
    >>> bool(result.valid & (result.standard_error > result.head_error)[0])
    True
    """
    check_level(level)
    effects = effects_of(key, _for_errors(learner), function, x_unlabeled, x, y, reference)
    return _estimate(effects, level)


def predict_interval(
    key: Key,
    learner: TwoPhase,
    x_new: Num[ArrayLike, "new ..."],
    x_unlabeled: Unlabeled,
    x: Rows,
    y: Labels,
    *,
    level: Scalar = 0.95,
) -> Estimate:
    """Return predictions at `x_new`, with intervals that hold a new label with chance `level`.

    The half-width is q sqrt(1 + e^2 / s^2). e is the prediction's standard error from both phases;
    s and q are the root mean square and the `level` quantile of |residual| / sqrt(1 - leverage), so
    the noise need not be normal. That quantile needs level / (1 - level) labels: 19 at 95%.
    `standard_error` is sqrt(s^2 + e^2).

    >>> x = jax.random.normal(key, (60, 3)) * jnp.array([3.0, 1.0, 1.0])
    >>> learner, data = jp.TwoPhase(jp.Factor(1), jp.Linear()), (x[30:], x[:30], x[:30].sum(1))
    >>> result = jp.inference.predict_interval(key, learner, x[:5], *data, level=0.9)
    >>> result.low.shape, bool(result.valid)
    ((5,), True)
    """
    check_level(level)
    effects = effects_of(
        key, _for_errors(learner), lambda f: f.predict(x_new), x_unlabeled, x, y, None
    )
    mean, count = _estimate(effects, level), len(effects.leverage)
    residuals = jnp.asarray(y) - effects.fit.predict(x)
    sizes = (jnp.abs(residuals).T * lax.rsqrt(1 - effects.leverage)).T
    noise, rank = jnp.sqrt(jnp.mean(sizes**2, axis=0)), level * (count + 1)
    quantile = jnp.quantile(sizes, jnp.clip((rank - 1) / (count - 1), 0, 1), axis=0)
    valid = mean.valid & (rank <= count + 1e-4)
    error = jnp.where(valid, jnp.hypot(noise, mean.standard_error), jnp.nan)
    half = divide(quantile, noise) * error
    low, high = mean.value - half, mean.value + half
    return mean._replace(standard_error=error, low=low, high=high, valid=valid)


def _for_errors(learner: TwoPhase) -> TwoPhase:
    """The truncated loss has a corner, so its errors come from a smoothed one."""
    head = learner.head
    return learner.replace(head=head.for_errors()) if isinstance(head, Truncated) else learner


def _estimate(effects: Effects, level: Scalar) -> Estimate:
    value, (unlabeled, labeled, valid) = effects.value, effects.influence
    first, second = jnp.linalg.norm(unlabeled, axis=-1), jnp.linalg.norm(labeled, axis=-1)
    error = jnp.hypot(first, second)
    # Welch's degrees of freedom, counting the unlabeled rows as endless.
    inverse_freedom = divide(second, error) ** 4 * effects.inverse_freedom
    half = _student_quantile((1 + level) / 2, inverse_freedom) * error
    return Estimate(value, error, value - half, value + half, first, second, valid)


def _student_quantile(chance: Scalar, inverse_freedom: Array) -> Array:
    """Fisher's expansion. At 97.5% it is within 1% from 3 degrees of freedom up."""
    z = jax.scipy.special.ndtri(jnp.asarray(chance, inverse_freedom.dtype))
    terms = [
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (z**3 + z) / 4,
        z,
    ]
    return jnp.polyval(jnp.stack(terms), inverse_freedom)
