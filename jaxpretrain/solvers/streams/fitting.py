"""Factor models and mixtures fitted from sums over batches."""

import functools
import operator
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.data import Batch, Moments
from jaxpretrain.core.numerics import precise
from jaxpretrain.core.progress import progress_bar
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.sources.moments import stream_moments
from jaxpretrain.core.sources.stream import Stream
from jaxpretrain.core.sources.survey import survey
from jaxpretrain.core.struct import Array, PyTree, Scalar, Struct
from jaxpretrain.core.threads import in_threads, one_blas_thread
from jaxpretrain.models import Factor, Mixture
from jaxpretrain.models.mixture.model import TRIAL_STEPS
from jaxpretrain.solvers import EM, solve

# Online EM weighs the newest batch by its share of all rows, raised to this power. It converges for
# powers above 1/2; at 1 it would never forget its first, poor, statistics.
_FORGETTING = 0.6


class StreamFit(Struct):
    """The state of EM between passes, or between batches.

    Attributes:
        spread: each column's mean and variance, which set the floors.
        statistics: the sums behind `params`.
        moved: the length of the last step.
    """

    model: Factor | Mixture
    params: PyTree
    spread: Moments
    statistics: Any = None
    moved: Scalar = np.inf

    @property
    def log_likelihood(self) -> float:
        """The mean over rows, before the last step."""
        return float(self.statistics.log_likelihood) / float(self.spread.count)

    def expect(self, stream: Stream) -> Any:
        if stream.whole is not None:
            return _expect(self.model, self.params, stream.whole)

        def of_batch(batch: Batch) -> Any:
            # Summed in float64 on the host, which also keeps batches from queueing up in memory.
            part = _expect(self.model, self.params, batch)
            return jax.tree.map(lambda a: np.asarray(a, float), part)

        parts = in_threads(of_batch, stream)
        total = functools.reduce(lambda a, b: jax.tree.map(np.add, a, b), parts)
        return jax.tree.map(lambda a: np.asarray(a, stream.dtype), total)

    def maximise(self, statistics: Any) -> Self:
        params, statistics, moved = _maximise(self.model, self.params, statistics, self.spread)
        return self.replace(params=params, statistics=statistics, moved=moved)

    def passes(self, stream: Stream, most: int, progress: bool) -> Iterator[Self]:
        """The state after each of up to `most` EM steps."""
        with progress_bar("EM passes", None, progress) as advance, one_blas_thread():
            for _ in range(most):
                self = self.maximise(self.expect(stream))
                advance(1)
                yield self

    def absorb(self, stream: Stream) -> Self:
        """One step of online EM on new rows."""
        spread, _, missing, _ = survey(stream, 1, earlier=self.spread)
        self = self.replace(model=self.model.replace(missing=self.model.missing or missing))
        merged = _merge_spreads(self.spread, spread)
        share = float(spread.count / merged.count) ** _FORGETTING
        kept, added = (1 - share) / float(self.spread.count), share / float(spread.count)
        statistics = jax.tree.map(
            lambda old, new: float(merged.count) * (kept * np.asarray(old) + added * new),
            self.statistics,
            self.expect(stream),
        )
        return self.replace(spread=merged).maximise(statistics)

    def boundary(self) -> Array | None:
        with one_blas_thread():
            return jax.device_get(_boundary(self.model, self.params, self.spread))


def solve_stream(
    key: Array,
    model: Factor | Mixture,
    source: Any,
    solver: EM | None = None,
    *,
    weight: Any = None,
    start: PyTree | None = None,
    progress: bool = True,
) -> Solution:
    """`solve` for data larger than memory. Not for use under jit.

    A factor model on complete rows takes one pass. Anything else takes one pass an EM step, from a
    start found on a sample of rows.

    Args:
        source: an array (m, d), which may be memory-mapped; or batches, each an array or a tuple
            (array, weights), from a list, a function that returns an iterable, or an iterator. An
            iterator is copied to a temporary file, since it can be read only once.
        weight: (m,), for an array.
    """
    if not isinstance(model, Factor | Mixture) or not isinstance(solver, EM | None):
        raise TypeError("solve_stream fits a Factor or a Mixture, and its solver must be EM.")
    stream = Stream(source, weight)
    if solver is None and isinstance(model, Factor) and not model.missing:
        moments = stream_moments(stream)
        # Otherwise the survey names the cause.
        if np.isfinite(moments.root).all() and moments.count:
            return solve(key, model, moments)
    solver = solver or EM()
    spread, sample, missing, rows = survey(stream, model.start_rows)
    if missing and not model.missing:
        raise ValueError("The data holds NaN. Give the model missing=True.")
    jax.eval_shape(model.prepare, sample.take(jnp.arange(min(rows, sample.size))))
    if start is None:
        start = initial_params(key, model, stream, sample, spread)
    tol, steps = solver.tolerance(stream.dtype), 0
    for state in StreamFit(model, start, spread).passes(stream, int(solver.max_steps), progress):
        steps += 1
        if not state.moved > tol:
            break
    loss = -jnp.asarray(state.expect(stream).log_likelihood / spread.count)
    solution = Solution.judge(state.params, loss, state.moved, tol, steps)
    return solution.replace(boundary=state.boundary())


def initial_params(
    key: Array, model: Factor | Mixture, stream: Stream, sample: Batch, spread: Moments
) -> PyTree:
    """`model.init` on a sample. A mixture's trial steps reuse the programs of the passes."""
    with one_blas_thread():
        starts = jax.device_get(_starts(key, model, sample))
    if len(starts) == 1:
        return starts[0]
    rows = stream.holding(sample)
    trials = [list(StreamFit(model, s, spread).passes(rows, TRIAL_STEPS, False)) for s in starts]
    scores = np.nan_to_num([trial[-1].log_likelihood for trial in trials], nan=-np.inf)
    return jax.device_get(trials[scores.argmax()][-1].params)


@jax.jit
@precise
def _starts(key: Array, model: Factor | Mixture, sample: Batch) -> list[PyTree]:
    if isinstance(model, Factor):
        return [model.init(key, sample)]
    starts = model.starts(key, sample)
    return [jax.tree.map(operator.itemgetter(i), starts) for i in range(len(starts.means))]


@jax.jit
def _merge_spreads(old: Moments, new: Moments) -> Moments:
    merged = old.merge(new)
    return merged.replace(root=jnp.sqrt(merged.variance())[None])


@jax.jit
def _expect(model: Any, params: PyTree, batch: Batch) -> Any:
    return model.expect(params, batch)


@jax.jit
def _maximise(model: Any, params: PyTree, statistics: Any, spread: Moments) -> tuple[Any, ...]:
    new, moved = model.maximise(params, statistics, model.floors(spread))
    return new, model.carry(statistics, params, new), moved


@jax.jit
@precise
def _boundary(model: Any, params: PyTree, spread: Moments) -> Array | None:
    return model.boundary(params, spread)
