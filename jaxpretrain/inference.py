"""Standard errors, the bootstrap and influence, for any function of a two-phase fit.

All three ask how the function moves with the rows' weights. Each first aligns the model's
parameters to a reference (by default the estimate itself), so that loadings, centres and the head's
coefficients are identified despite rotations and relabelings. They work under jit and vmap.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.checks import check_count, concrete
from jaxpretrain.core.data import Batch, as_data
from jaxpretrain.core.numerics import divide, precise
from jaxpretrain.core.struct import Array, PyTree, Scalar
from jaxpretrain.learners.two_phase import TwoPhase, TwoPhaseFit
from jaxpretrain.solvers import solve

__all__ = ["Bootstrap", "Estimate", "Influence", "bootstrap", "estimate", "influence"]

Function = Callable[[TwoPhaseFit], Array]
_OUTPUTS_AT_ONCE = 16
_LEAST_FREEDOM = 2.5


class Estimate(NamedTuple):
    """A value and its uncertainty, each of the function's shape.

    Attributes:
        pretraining_error, head_error: the two phases' parts; their squares sum to the whole's.
        valid: whether the fit has a derivative, and 3 labels to spare. If not, the errors are NaN.
    """

    value: Array
    standard_error: Array
    low: Array
    high: Array
    pretraining_error: Array
    head_error: Array
    valid: Array


class Influence(NamedTuple):
    """The change in the function, to first order, if one row were left out.

    Attributes:
        unlabeled, labeled: the function's shape, then (m,) or (n,).
        valid: as for `Estimate`.
    """

    unlabeled: Array
    labeled: Array
    valid: Array


class Bootstrap(NamedTuple):
    """The function on each resample (replicates, ...), and each refit's `Status` code."""

    values: Array
    status: Array


def estimate(
    key: Array,
    learner: TwoPhase,
    function: Function,
    x_unlabeled: Any,
    x: Any,
    y: Any,
    *,
    level: Scalar = 0.95,
    reference: PyTree | None = None,
) -> Estimate:
    """`function(fit)`, with an interval that carries the uncertainty of both phases.

    The variance is sum_i (d function / d w_i)^2 over the unlabeled and the labeled rows' weights,
    which is the sandwich formula of the two phases' stacked estimating equations. For few labels,
    each labeled term is divided by (1 - leverage)^2 (HC3), and the quantile is Student's. The two
    sets of rows must be independent.

    Args:
        function: from a `TwoPhaseFit` to an array, such as `lambda fit: fit.predict(x_new)`.
        reference: model parameters to align to, such as hypothesised loadings.
    """
    if concrete(level) and not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}.")
    value, freedom, effects = _effects(key, learner, function, x_unlabeled, x, y, reference)
    first = jnp.linalg.norm(effects.unlabeled, axis=-1)
    second = jnp.linalg.norm(effects.labeled, axis=-1)
    error = jnp.hypot(first, second)
    # Welch's degrees of freedom, counting the unlabeled rows as endless.
    half = _student_quantile((1 + level) / 2, divide(second, error) ** 4 / freedom) * error
    return Estimate(value, error, value - half, value + half, first, second, effects.valid)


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


def influence(
    key: Array, learner: TwoPhase, function: Function, x_unlabeled: Any, x: Any, y: Any
) -> Influence:
    """-d function(fit) / d w_i for every row, at the cost of one fit and one linear solve.

    A labeled row's is divided by 1 - its leverage, which for least squares gives the exact change
    in the coefficients. For a validation loss, a negative influence marks a row that the fit is
    better without.
    """
    return _effects(key, learner, function, x_unlabeled, x, y, None)[2]


def bootstrap(
    key: Array,
    learner: TwoPhase,
    function: Function,
    x_unlabeled: Any,
    x: Any,
    y: Any,
    *,
    replicates: int = 200,
    chunk: int = 64,
    reference: PyTree | None = None,
) -> Bootstrap:
    """`function(fit)` after resampling both sets of rows and refitting both phases.

    It needs no derivative, so it also serves the 0-1 head. Resamples are weights, vmapped `chunk`
    at a time.
    """
    check_count("replicates", replicates)
    check_count("chunk", chunk)
    refit, weights = _refitter(key, learner, x_unlabeled, x, y)
    if reference is None:
        reference = refit(weights, None).pretraining.params

    def replicate(key: Array) -> Bootstrap:
        resampled = [
            jnp.zeros_like(w).at[jax.random.randint(key, w.shape, 0, len(w))].add(1)
            for key, w in zip(jax.random.split(key), weights, strict=True)
        ]
        fit = refit(resampled, reference)
        return Bootstrap(function(fit), fit.status)

    keys = jax.random.split(jax.random.fold_in(key, 1), replicates)
    # Whole chunks only: a remainder would be compiled a second time.
    chunk = min(chunk, replicates)
    keys = keys[jnp.arange(-(-replicates // chunk) * chunk) % replicates]
    result = lax.map(replicate, keys, batch_size=chunk)
    return jax.tree.map(lambda leaf: leaf[:replicates], result)


def _refitter(
    key: Array, learner: TwoPhase, x_unlabeled: Any, x: Any, y: Any
) -> tuple[Callable[[Any, PyTree], TwoPhaseFit], list[Array]]:
    """The fit as a function of both sets of weights and a reference; and weights of one."""
    if isinstance(x_unlabeled, Batch):
        raise ValueError("x_unlabeled must be plain rows here, without weights.")
    unlabeled = as_data(x_unlabeled, names=("x_unlabeled", "weight"))
    rows = unlabeled.rows

    def refit(weights: Any, reference: PyTree) -> TwoPhaseFit:
        first, second = jax.random.split(key)
        fit = solve(first, learner.model, rows, learner.solver, weight=weights[0])
        reference = lax.stop_gradient(fit.params if reference is None else reference)
        aligned = fit.replace(params=learner.model.align(fit.params, reference))
        return learner.fit_head(second, aligned, x, y, weight=weights[1])

    ones = unlabeled.weight  # type: ignore[union-attr]
    return refit, [ones, jnp.ones(len(x), ones.dtype)]


@precise
def _effects(
    key: Array,
    learner: TwoPhase,
    function: Function,
    x_unlabeled: Any,
    x: Any,
    y: Any,
    reference: PyTree,
) -> tuple[Array, Array, Influence]:
    """The function's value, the head's residual degrees of freedom, and every row's influence."""
    refit, weights = _refitter(key, learner, x_unlabeled, x, y)

    def measure(weights: Any) -> tuple[Array, TwoPhaseFit]:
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
    leverage = learner.head.leverage(fit.downstream.params, fit.transform(x))
    freedom = jnp.sum(1 - leverage)
    # With hardly more labels than parameters, the residuals say nothing of the noise.
    valid = fit.differentiable & (freedom > _LEAST_FREEDOM)
    unlabeled, labeled = (
        jnp.where(valid, -slope[: value.size].reshape(*value.shape, -1), jnp.nan)
        for slope in slopes
    )
    return value, freedom, Influence(unlabeled, labeled / (1 - leverage), valid)
