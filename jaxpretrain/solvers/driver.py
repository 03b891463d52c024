"""The one way to fit anything."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.data import Data, as_data
from jaxpretrain.core.numerics import all_finite, all_floats, precise
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.solvers.implicit import at_optimum


def solve(
    key: Array,
    target: Target,
    data: Any,
    solver: Solver | None = None,
    *,
    weight: Any = None,
    start: PyTree | None = None,
) -> Solution:
    """Minimise `target.loss(params, data)` over the allowed parameters.

    Works under jit, vmap and grad. Derivatives are those of the optimum, not of the iterations.

    Args:
        key: for the start and for minibatches.
        target: a model or a head.
        data: an array (rows, ...), a tuple of such arrays, a `Batch` or `Moments`.
            A head takes `(features, labels)`.
        solver: by default the target's own.
        weight: (rows,).
        start: parameters to begin from, in place of `target.init`.
    """
    check_key(key)
    if not isinstance(target, Target):
        raise TypeError(f"target must be a model or a head, not {target!r}.")
    if not isinstance(solver, Solver | None):
        raise TypeError(f"solver must be a Solver, not {type(solver).__name__}. Wrap it in Optax.")
    data = target.prepare(as_data(data, weight))
    return _solve(key, target, data, solver or target.default_solver(), start)


def check_key(key: Any) -> None:
    typed = hasattr(key, "dtype") and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if getattr(key, "shape", None) != (() if typed else (2,)):
        raise TypeError("key must be one PRNG key, such as jax.random.key(0). For many, use vmap.")


@jax.jit
@precise
def _solve(key: Array, target: Target, data: Data, solver: Solver, start: PyTree) -> Solution:
    solver, fixed_target, fixed_data, start = lax.stop_gradient((solver, target, data, start))
    solution = solver.run(fixed_target, fixed_data, key, start)
    params = at_optimum(solution.params, target, data, solver.seeks_optimum)
    loss = target.loss(params, data)
    # A saturating encoder or a truncated loss can hide an infinity in the data.
    finite = all_finite(data, allow_nan=target.accepts_nan) & all_finite(solution.loss)
    smooth = fixed_target.smooth_at(solution.params, fixed_data)
    smooth &= target.differentiable and solver.seeks_optimum and all_floats(params)
    return solution.replace(
        differentiable=smooth & finite & solution.converged,
        params=params,
        loss=loss,
        status=jnp.where(finite, solution.status, Status.NON_FINITE),
        boundary=fixed_target.boundary(solution.params, fixed_data),
    )
