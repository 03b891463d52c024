"""The fit as a function of the rows' weights, and the bootstrap."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Num

from jaxpretrain.core.checks import check_count, concrete
from jaxpretrain.core.data import Batch, as_data
from jaxpretrain.core.struct import PyTree, Scalar
from jaxpretrain.core.types import Key, Labels, Rows, Unlabeled
from jaxpretrain.learners.two_phase import TwoPhase, TwoPhaseFit
from jaxpretrain.solvers import solve

Function = Callable[[TwoPhaseFit], Array]


def check_level(level: Scalar) -> None:
    if concrete(level) and not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}.")


class Bootstrap(NamedTuple):
    """The function on each resample, and each refit's `Status` code.

    >>> jp.inference.Bootstrap(jnp.arange(101.0), jnp.zeros(101)).interval(0.5).tolist()
    [25.0, 75.0]
    """

    values: Num[Array, "replicates ..."]
    status: Int[Array, " replicates"]

    def interval(self, level: Scalar = 0.95) -> Float[Array, "2 ..."]:
        """Return the ends of the percentile interval."""
        check_level(level)
        return jnp.quantile(self.values, (1 + jnp.array([-level, level])) / 2, axis=0)


def bootstrap(
    key: Key,
    learner: TwoPhase,
    function: Function,
    x_unlabeled: Unlabeled,
    x: Rows,
    y: Labels,
    *,
    replicates: int = 200,
    chunk: int = 64,
    reference: PyTree | None = None,
) -> Bootstrap:
    """Return `function(fit)` after resampling both sets of rows and refitting both phases.

    It needs no derivative, so it also serves the 0-1 head. Resamples are weights, vmapped `chunk`
    at a time.

    >>> x = jax.random.normal(key, (60, 3)) * jnp.array([3.0, 1.0, 1.0])
    >>> learner, data = jp.TwoPhase(jp.Factor(1), jp.Linear()), (x[30:], x[:30], x[:30].sum(1))
    >>> jp.inference.bootstrap(key, learner, lambda f: f.predict(x[:2]), *data).interval().shape
    (2, 2)
    """
    check_count("replicates", replicates)
    check_count("chunk", chunk)
    refit, weights = refitter(key, learner, x_unlabeled, x, y)
    if reference is None:
        reference = refit(weights, None).pretraining.params

    def replicate(key: Key) -> Bootstrap:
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


def refitter(
    key: Key, learner: TwoPhase, x_unlabeled: Unlabeled, x: Rows, y: Labels
) -> tuple[Callable[[Sequence[Array], PyTree], TwoPhaseFit], list[Array]]:
    """The fit as a function of both sets of weights and a reference; and weights of one."""
    if isinstance(x_unlabeled, Batch):
        raise ValueError("x_unlabeled must be plain rows here, without weights.")
    unlabeled = as_data(x_unlabeled, names=("x_unlabeled", "weight"))
    rows = unlabeled.rows

    def refit(weights: Sequence[Array], reference: PyTree) -> TwoPhaseFit:
        first, second = jax.random.split(key)
        fit = solve(first, learner.model, rows, learner.solver, weight=weights[0])
        reference = lax.stop_gradient(fit.params if reference is None else reference)
        aligned = fit.replace(params=learner.model.align(fit.params, reference))
        return learner.fit_head(second, aligned, x, y, weight=weights[1])

    ones = unlabeled.weight  # type: ignore[union-attr]
    return refit, [ones, jnp.ones(np.shape(x)[0], ones.dtype)]
