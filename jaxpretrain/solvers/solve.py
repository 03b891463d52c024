"""The one way to fit anything."""

from jaxpretrain.core.checks import check_key
from jaxpretrain.core.data import as_data
from jaxpretrain.core.protocols import FitOptions
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, with_static_functions
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, Unlabeled, Weights
from jaxpretrain.solvers.host import Host
from jaxpretrain.solvers.streams.source import Source
from jaxpretrain.solvers.streams.summary import open_source
from jaxpretrain.solvers.traced import solve_in_memory


def solve(
    key: Key,
    target: Target,
    data: Unlabeled,
    solver: Solver | None = None,
    *,
    weight: Weights | None = None,
    start: PyTree | None = None,
    progress: bool | str = True,
) -> Solution:
    """Return the `Solution` that minimises `target.loss(params, data)` over the allowed parameters.

    Works under jit, vmap and grad. Derivatives are those of the optimum, not of the iterations.

    Args:
        key: for the start and for minibatches.
        target: a model or a head.
        data: an array (rows, ...), a tuple of such arrays, a `Batch` or `Moments`; or, outside jit,
            a `Stream`. A head takes `(features, labels)`.
        solver: by default the target's own.
        weight: (rows,).
        start: parameters to begin from, in place of `target.init`.
        progress: whether to show the passes or steps over a `Stream`, or the title for them.

    >>> rows = jnp.array([[0.0], [0.2], [9.8], [10.0]])
    >>> round(float(jp.solve(key, jp.Mixture(2), rows).params.means.max()), 3)
    9.9
    """
    check_key(key)
    if not isinstance(target, Target):
        raise TypeError(f"target must be a model or a head, not {target!r}.")
    if not isinstance(solver, Solver | None):
        raise TypeError(f"solver must be a Solver, not {type(solver).__name__}. Wrap it in Optax.")
    if (solver := solver or target.default_solver()) is None:
        raise NotImplementedError(f"{type(target).__name__} has no default solver: pass one.")
    start = (
        None if start is None else FitOptions(target).unconditioned(with_static_functions(start))
    )
    if isinstance(data, Source):
        return Host(target, open_source(target, data, weight)).solve(key, solver, start, progress)
    return solve_in_memory(key, target, target.prepare(as_data(data, weight)), solver, start)
