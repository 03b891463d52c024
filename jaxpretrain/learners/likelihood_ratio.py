"""The parametric bootstrap of a likelihood ratio, for tests that have no chi-square law."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxpretrain.core.checks import as_matrix, check_count
from jaxpretrain.core.data import Batch
from jaxpretrain.core.devices import on_cpu
from jaxpretrain.core.solution import FitError, Status
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Key, Rows, Value
from jaxpretrain.models import Model
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.runtime.lanes import lanes_for, over_seeds
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.solvers import solve

_ACCELERATOR_NUMBERS = 2**22


class LikelihoodRatio(NamedTuple):
    """Twice the gain in log-likelihood, beside its values on tables drawn from the smaller model.

    Attributes:
        p_value: (1 + the draws that reach `statistic`) / (1 + the draws). A failed draw reaches it.
        draws: NaN where a fit was not finite.
        unfinished: how many draws had a fit that stopped at its limit of steps.
    """

    statistic: float
    p_value: float
    draws: Float[np.ndarray, " draws"]
    unfinished: int


def likelihood_ratio_test(
    key: Key,
    null: Model,
    alternative: Model,
    rows: Rows,
    draws: int = 199,
    solver: Solver | None = None,
    *,
    progress: bool = True,
) -> LikelihoodRatio:
    """Return the test of `null` against a larger model, by refitting both to draws from `null`.

    Each draw has the rows' own missing cells. `alternative` is searched on a draw just as it is on
    the rows, so a poor search costs power and not the test's level. Not for use under jit.

    >>> rows = jnp.repeat(jnp.array([[-3.0], [3.0]]), 20, axis=0)
    >>> models = jp.Mixture(1), jp.Mixture(2)
    >>> jp.likelihood_ratio_test(key, *models, rows, 9, progress=False).p_value
    0.1
    """
    check_count("draws", draws)
    rows, (null_key, draw_key) = as_matrix("rows", rows), jax.random.split(key)
    alternative.prepare(Batch(rows, rows[:, 0]))
    params = solve(null_key, null, rows, solver).params

    def replicate(numbers: Int[np.ndarray, " lanes"]) -> tuple[Array, Array]:
        return jax.device_get(_ratios(draw_key, numbers, null, alternative, solver, params, rows))

    # Number 0 stands for the rows themselves, so that one program serves them and the draws.
    size = lanes_for(1 if on_cpu() else min(draws + 1, -(-_ACCELERATOR_NUMBERS // rows.size)))
    chunks = np.arange(draws + 1 + -(draws + 1) % size).reshape(-1, size)
    with progress_bar("Refits", chunks.size, progress) as advance:
        results = [replicate(chunks[0])]
        advance(size)
        for result in in_threads(replicate, chunks[1:]):
            results.append(result)
            advance(size)
    ratios, status = (np.concatenate(part)[: draws + 1] for part in zip(*results, strict=True))
    if status[0] == Status.NON_FINITE:
        raise FitError("A fit to the rows is not finite. NaN cells need models with missing=True.")
    drawn = np.where(status[1:] == Status.NON_FINITE, np.nan, ratios[1:])
    p_value = (1 + np.count_nonzero(~(drawn < ratios[0]))) / (1 + draws)
    unfinished = int(np.count_nonzero(status[1:] == Status.NOT_CONVERGED))
    return LikelihoodRatio(float(ratios[0]), float(p_value), drawn, unfinished)


@bounded_jit()
def _ratios(
    key: Key,
    numbers: Int[Array, " lanes"],
    null: Model,
    alternative: Model,
    solver: Solver | None,
    params: PyTree,
    rows: Float[Array, "n d"],
) -> tuple[Float[Array, " lanes"], Int[Array, " lanes"]]:
    def ratio(number: Int[Array, ""]) -> tuple[Value, Int[Array, ""]]:
        sample_key, fit_key = jax.random.split(jax.random.fold_in(key, number))
        drawn = null.sample(sample_key, params, len(rows))[0].astype(rows.dtype)
        table = jnp.where((number == 0) | jnp.isnan(rows), rows, drawn)
        smaller = solve(fit_key, null, table, solver, start=params)
        larger = solve(fit_key, alternative, table, solver)
        gain = jnp.maximum(smaller.loss - larger.loss, 0)
        return 2 * len(rows) * gain, jnp.maximum(smaller.status, larger.status)

    return over_seeds(ratio)(numbers)
