"""`solve` for rows that do not fit in memory, or that never end."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxpretrain.core.data import Data, Moments
from jaxpretrain.core.em import check_em
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Scalar, Struct
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key, RowSource, Unlabeled, Weights
from jaxpretrain.runtime.kept_programs import bounded_jit
from jaxpretrain.runtime.threads import one_blas_thread
from jaxpretrain.solvers.host import Host
from jaxpretrain.solvers.solve import solve
from jaxpretrain.solvers.streams.source import Source
from jaxpretrain.solvers.streams.statistics import column_statistics
from jaxpretrain.solvers.streams.summary import Summary, has_statistics, open_source, summarise

# Online EM weighs the newest batch by its share of all rows, raised to this power. It converges for
# powers above 1/2; at 1 it would never forget its first, poor, statistics.
_FORGETTING = 0.6


def solve_stream(
    key: Key,
    model: Target,
    source: RowSource,
    solver: Solver | None = None,
    *,
    weight: Weights | None = None,
    start: PyTree | None = None,
    progress: bool = True,
) -> Solution:
    """Return `solve`'s solution, reading the rows a batch at a time. Not for use under jit.

    A factor model on complete rows takes one pass. EM takes one pass a step, and `Optax` one for
    each loss that it asks for, from a start found on a sample of the rows.

    Args:
        source: an array, which may be memory-mapped, or a tuple of them; or batches, from a list, a
            function that returns an iterable, or an iterator. A batch is rows, such as an array or
            `Pairs`, or a tuple (rows, weights). An iterator is copied to a temporary file, since it
            can be read only once.
        weight: (m,), for an array.

    >>> batches = iter([np.array([[0.0], [9.8]]), np.array([[0.2], [10.0]])])
    >>> solution = jp.solve_stream(key, jp.Mixture(2), batches, progress=False)
    >>> round(float(solution.params.means.max()), 3)
    9.9
    """
    rows = open_source(model, source, weight)
    return solve(key, model, rows, solver, start=start, progress=progress)


def solve_online(
    key: Key, model: Target, batches: Iterable[Unlabeled], solver: Solver | None = None
) -> Iterator[Solution]:
    """Yield a `Solution` after each batch, by online EM. No row is kept or read twice.

    With s the statistics for each unit of weight, s' = (1 - g) s + g s_batch, where g is the
    batch's share of all the rows so far, to the power 0.6. `solver` fits the first batch, which
    must show every cluster. After that `loss` is a running mean, `residual` the last step's length,
    and the status only says whether the fit is finite.

    >>> batches = (np.array([[0.0], [0.2], [9.8], [10.0]]) for _ in range(3))
    >>> [int(fit.steps) for fit in jp.solve_online(key, jp.Mixture(2), batches)]
    [1, 2, 3]
    """
    check_em(model)
    sources = (open_source(model, [batch], None) for batch in batches)
    for first in itertools.islice(sources, 1):
        solution = solve(key, model, first, solver, progress=False)
        yield solution.replace(steps=np.int32(1))
        known = summarise(model, first)
        state = StreamFit(model, solution.params, known.spread)
        state = state.replace(statistics=state.expect(first))
        for steps, source in enumerate(sources, 2):
            state = state.absorb(source)
            loss = np.asarray(-state.log_likelihood, first.dtype)
            yield _judge(state.params, loss, state.moved, np.inf, steps)


class StreamFit(Struct):
    """The state of online EM between batches.

    Attributes:
        spread: what sets the floors, with the total weight of the rows so far as its `count`.
        statistics: the sums behind `params`.
        moved: the length of the last step.
    """

    model: Target
    params: PyTree
    spread: Data
    statistics: PyTree = None
    moved: Scalar = np.inf

    @property
    def log_likelihood(self) -> float:
        """The mean over rows, before the last step."""
        return float(self.statistics.log_likelihood) / float(self.spread.count)

    def _host(self, stream: Source | None = None) -> Host:
        return Host(self.model, stream, Summary(None, self.spread, self.spread.count, False))  # type: ignore[arg-type]

    def expect(self, stream: Source) -> PyTree:
        """The statistics of these rows at `params`."""
        return self._host(stream).expect(self.params)

    def maximise(self, statistics: PyTree) -> Self:
        """The state after an M-step."""
        params, statistics, moved = self._host().maximise(self.params, statistics)
        return self.replace(params=params, statistics=statistics, moved=moved)

    def absorb(self, stream: Source) -> Self:
        """The state after one step of online EM on new rows."""
        earlier = float(self.spread.count)
        if has_statistics(self.model, stream):
            spread, _, missing, _ = column_statistics(stream, 1, earlier=self.spread)  # type: ignore[arg-type]
            if missing and not self.model.accepts_nan:
                self = self.replace(model=self.model.replace(missing=True))
            count, merged = float(spread.count), _merge_spreads(self.spread, spread)
        else:
            count = summarise(self.model, stream).weight
            merged = self.spread.replace(weight=self.spread.weight * (1 + count / earlier))
        share = (count / (earlier + count)) ** _FORGETTING
        kept, added = (1 - share) / earlier, share / count
        statistics = jax.tree.map(
            lambda old, new: (earlier + count) * (kept * np.asarray(old) + added * new),
            self.statistics,
            self.expect(stream),
        )
        return self.replace(spread=merged).maximise(statistics)

    def boundary(self) -> Bool[Array, " k"] | None:
        """Which variances lie on their floor."""
        with one_blas_thread():
            return self._host().boundary(self.params)


_judge = bounded_jit()(Solution.judge)


@bounded_jit()
def _merge_spreads(old: Moments, new: Moments) -> Moments:
    merged = old.merge(new)
    return merged.replace(root=jnp.sqrt(merged.variance())[None])
