"""What a sweep measures of each trial, besides its risk."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxpretrain.core.checks import check_choice, users_traced_code
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Struct, static
from jaxpretrain.core.types import Value
from jaxpretrain.inference import predict_interval
from jaxpretrain.numerics import lapack
from jaxpretrain.sweeps.trials import Purpose, Trial, built, key_for

Metric: TypeAlias = str | Callable[[Trial], ArrayLike]
Metrics: TypeAlias = tuple[tuple[str, Metric], ...]
Lacks: TypeAlias = tuple[str | None, ...]
_COVERED_ROWS = 16


def _pretraining_steps(trial: Trial, *_: object) -> Array:
    return trial.fit.pretraining.steps


def _head_steps(trial: Trial, *_: object) -> Array:
    return trial.fit.downstream.steps


def _steps(trial: Trial, *_: object) -> Array:
    return _pretraining_steps(trial) + _head_steps(trial)


def _subspace_error(trial: Trial, problem: Any, *_: object) -> Value:
    """|P - P*|_F / sqrt(2), for the projections onto what the two representations read of x."""
    model = problem.true_model(len(trial.y))
    if not model.affine:
        raise AttributeError("subspace_error is for representations that are linear in x.")

    def jacobian(transform: Callable[[Array], Array], at: Array) -> Float[Array, "k d"]:
        return jax.jacfwd(lambda x: transform(x[None])[0])(at)

    def projection(matrix: Float[Array, "k d"]) -> Float[Array, "d d"]:
        _, sizes, axes = lapack.svd(matrix)
        return (axes.T * (sizes > 1e-5 * sizes[0])) @ axes

    true = jacobian(lambda x: model.transform(trial.truth.model, x), trial.x[0])
    fitted, linear = jacobian(trial.fit.transform, 0 * trial.x[0]), jnp.array(True)
    if not trial.fit.model.affine:
        # A network does not say whether it is linear, but then has one Jacobian everywhere.
        change = jacobian(trial.fit.transform, trial.x[0]) - fitted
        linear = jnp.linalg.norm(change) <= 1e-4 * jnp.linalg.norm(fitted)
    distance = jnp.linalg.norm(projection(fitted) - projection(true)) / 2**0.5
    return jnp.where(linear, distance, jnp.nan)


def _coverage(trial: Trial, problem: Any, learner: Any, seed: Array) -> Value:
    """The share of fresh labels within their 95% intervals; NaN where those are not valid."""
    learner = built(learner, problem, trial.truth, len(trial.y))
    x, y = problem.labeled(key_for(seed, Purpose.TEST), trial.truth, _COVERED_ROWS)
    data = trial.x_unlabeled, trial.x, trial.y
    result = predict_interval(key_for(seed, Purpose.FIT), learner, x, *data)
    return jnp.where(result.valid, jnp.mean((result.low <= y) & (y <= result.high)), jnp.nan)


def _validation_risk(trial: Trial, problem: Any, learner: Any, seed: Array) -> Value:
    return problem.validation_risk(key_for(seed, Purpose.VALIDATION), trial.truth, trial.fit)


METRICS: dict[str, Callable[..., Array]] = {
    "steps": _steps,
    "pretraining_steps": _pretraining_steps,
    "head_steps": _head_steps,
    "subspace_error": _subspace_error,
    "coverage": _coverage,
    "validation_risk": _validation_risk,
}
_OF_THE_FIT_ALONE = ("steps", "pretraining_steps", "head_steps", "validation_risk")


def read_rows(metrics: Metrics) -> bool:
    """Whether any may read a trial's rows or its learner, and so compiles for each size."""
    return any(metric not in _OF_THE_FIT_ALONE for _, metric in metrics)


def as_metrics(
    metrics: Sequence[str] | Mapping[str, Metric] | None, taken: Iterable[str]
) -> dict[str, Metric]:
    """Check them. `taken` are the columns that the tables have already."""
    if not isinstance(metrics, Mapping):
        names = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics or ()
        if not all(isinstance(name, str) for name in names):
            raise TypeError("Give your own metric a name: metrics={'mine': function}.")
        metrics = {name: name for name in names}
    for name, metric in metrics.items():
        if not isinstance(name, str) or name in taken:
            raise ValueError(f"A metric cannot be called {name!r}. Choose another name.")
        if not callable(metric):
            check_choice("A metric that is no function", metric, METRICS)
    return dict(metrics)


class Outcome(Struct):
    """One trial's excess risk, status and metrics, in one array, so that it is read at once.

    Attributes:
        lacks: for each metric, what the fit lacks for it, or None. Its value is then NaN.
    """

    values: Float[Array, " values"]
    lacks: Lacks = static()


@precise
def measure(metrics: Metrics, problem: Any, learner: Any, trial: Trial, seed: Any) -> Outcome:
    values, lacks = [jnp.reshape(trial.excess_risk, ()), trial.status], list[str | None]()
    for name, metric in metrics:
        try:
            values.append(_one(name, metric, trial, problem, learner, seed))
            lacks.append(None)
        except AttributeError as error:
            values.append(jnp.array(jnp.nan))
            lacks.append(str(error))
    return Outcome(jnp.stack([jnp.asarray(value, float) for value in values]), tuple(lacks))


def check_suited(metrics: Metrics, lacks: Iterable[Lacks]) -> None:
    """Given what each of a sweep's learners lacks, refuse a metric that suits none."""
    for (name, _), *causes in zip(metrics, *lacks, strict=True):
        if None not in causes:
            raise ValueError(f"The metric {name!r} suits no learner: {causes[0]}")


def _one(name: str, metric: Metric, trial: Trial, *context: Any) -> Value:
    with users_traced_code(f"The metric {name!r}"):
        value = metric(trial) if callable(metric) else METRICS[metric](trial, *context)
    if jnp.size(value) != 1:
        raise ValueError(f"The metric {name!r} must give one number, not {jnp.shape(value)}.")
    return jnp.asarray(value, float).reshape(())
