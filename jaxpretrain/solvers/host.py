"""The driver for rows in a source: loops run in Python, and each pass adds up compiled batches."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.em import SupportsEM, expectation, maximisation
from jaxpretrain.core.floats import precise
from jaxpretrain.core.protocols import (
    EMOptions,
    StreamOptions,
    SupportsBoundary,
    SupportsConditioning,
)
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree, with_static_functions
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Flag, Key, Value
from jaxpretrain.runtime.compiling import jit_by_effort
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import in_threads, one_blas_thread
from jaxpretrain.solvers.exact import DirectSolver
from jaxpretrain.solvers.multistart import best_after_short_em
from jaxpretrain.solvers.streams.moments import stream_moments
from jaxpretrain.solvers.streams.source import Source
from jaxpretrain.solvers.streams.stream import Stream
from jaxpretrain.solvers.streams.summary import Summary, has_statistics, summarise
from jaxpretrain.solvers.traced import solve_traced
from jaxpretrain.solvers.unrolled import run_unrolled

T = TypeVar("T")


class Host:
    """The `Driver` for a target and a `Source`. Not for use under jit."""

    def __init__(self, target: Target, source: Source, known: Summary | None = None) -> None:
        self.target, self.source, self._known = target, source, known
        self.progress: bool | str = False
        self._weights_checked = has_statistics(target, source)
        self._passed: Callable[[int], None] = lambda _: None

    @functools.cached_property
    def summary(self) -> Summary:
        return self._known or summarise(self.target, self.source)

    @property
    def count(self) -> float:
        return self.summary.weight

    def solve(
        self, key: Key, solver: Solver, start: PyTree | None, progress: bool | str
    ) -> Solution:
        target, draws, self.progress = self.target, solver.samples is True, progress
        if isinstance(solver, DirectSolver):
            return solve_traced(key, target, self._direct_data(), solver, start)
        if isinstance(target, SupportsConditioning):  # refused now, and not after the fit
            rows = self._enough_rows(f"{type(target).__name__}.conditioned")
        title = progress if isinstance(progress, str) else "Passes"
        shown = bool(progress) and solver.seeks_optimum  # training shows its own steps
        with progress_bar(title, None, shown) as self._passed, one_blas_thread():
            solution = self.run(solver, key, start)
        if not draws:
            solution = solution.replace(boundary=self.boundary(solution.params))
        if isinstance(target, SupportsConditioning):
            solution = solution.replace(params=target.conditioned(solution.params, rows, draws))
        return solution

    def run(self, solver: Solver, key: Key, start: PyTree | None) -> Solution:
        return solver.run_streamed(self, key, start)

    def run_by_passes(self, solver: Solver, key: Key, start: PyTree | None) -> Solution:
        return run_unrolled(self, solver, key, start)

    def run_direct(self, solver: Solver, key: Key, start: PyTree | None) -> Solution:
        return self.compute(_run, solver, self.target, self._direct_data(), key, start)

    def _direct_data(self) -> Data:
        """What a direct method can use in place of the rows."""
        if StreamOptions(self.target).takes_moments and isinstance(self.source, Stream):
            moments = stream_moments(self.source)
            # Otherwise the summary names the cause.
            if np.isfinite(moments.root).all() and moments.count:
                return self.target.prepare(moments)
        return self._enough_rows(f"Unlike jp.Optax(), {type(self.target).__name__}.exact")

    def _enough_rows(self, purpose: str) -> Batch:
        """All the rows, or the sample that the target's `most_rows` allows."""
        sampled = StreamOptions(self.target).most_rows
        return self.summary.sample if sampled else self.all_rows(purpose)

    def all_rows(self, purpose: str) -> Batch:
        if not self.summary.complete:
            raise ValueError(f"{purpose} needs all the rows at once. Call solve on rows in memory.")
        return self.summary.sample

    def total(
        self, function: Callable[[Target, PyTree, Batch], T], params: PyTree, key: Key | None = None
    ) -> T:
        """The sum of `function(target, params, batch)` over the batches: one pass.

        With a key, `function` gets (params, a key of the batch's own) in place of `params`.
        """
        prepared = has_statistics(self.target, self.source)
        self._passed(1)

        def of_batch(numbered: tuple[int, Batch]) -> tuple[list[np.ndarray], PyTree]:
            number, batch = numbered
            given = params if key is None else (params, jax.random.fold_in(key, number))
            leaves, form = jax.tree.flatten(
                _of_batch(function, prepared, self.target, given, batch)
            )
            return [np.asarray(leaf) for leaf in leaves], form

        if self.source.whole is not None:
            leaves, form = of_batch((0, self.source.whole))
            return form.unflatten(leaves)
        # Summed in float64, and on the host, which keeps batches from queueing up in memory.
        first, form = next(parts := in_threads(of_batch, enumerate(self.source)))
        totals = [leaf.astype(float) for leaf in first]
        for leaves, _ in parts:
            totals = list(map(np.add, totals, leaves))
        return form.unflatten(np.asarray(a, b.dtype) for a, b in zip(totals, first, strict=True))

    def init(self, key: Key) -> PyTree:
        sample = self.summary.sample
        weighted = has_statistics(self.target, self.source)
        starts = self.compute(_starts, self.target, key, sample) if weighted else None
        if starts is None:
            return self.compute(_init, self.target, key, sample)
        # The trial steps run here, and not inside `init`, to reuse the programs of the passes.
        known = self.summary._replace(weight=float(np.sum(jax.device_get(sample.weight))))
        trials = Host(self.target, self.source.holding(sample), known)  # type: ignore[attr-defined]
        return best_after_short_em(trials, starts)

    def loss(self, params: PyTree) -> Value:
        if isinstance(self.target, SupportsEM):
            total = -self.expect(params).log_likelihood
        else:
            total = self.total(_weighted_loss, params)
        return (total / self.count).astype(total.dtype)

    def expect(self, params: PyTree) -> PyTree:
        if not self._weights_checked:
            self._check_weighs_rows(params)
        return self.total(expectation, params)

    def _check_weighs_rows(self, params: PyTree) -> None:
        """Sums that ignore the weights would count the padding, and give a wrong fit in silence."""
        batch, self._weights_checked = next(iter(self.source)), True
        nothing = batch.replace(weight=np.zeros_like(batch.weight))
        sums = _of_batch(expectation, False, self.target, params, nothing)
        if any(np.nan_to_num(part).any() for part in jax.device_get(jax.tree.leaves(sums))):
            raise ValueError(
                f"{type(self.target).__name__}.expect must count each row data.weight times, so "
                "that rows of no weight give zeros. Add any prior in update."
            )

    def maximise(
        self, params: PyTree, statistics: PyTree, measured: bool = True
    ) -> tuple[PyTree, PyTree, Value]:
        step = maximisation if measured else _unmeasured
        return self.compute(step, self.target, params, statistics, self.summary.spread)  # type: ignore[return-value]

    def boundary(self, params: PyTree) -> Array | None:
        if not isinstance(self.target, SupportsBoundary):
            return None
        return self.compute(_boundary, self.target, params, self.summary.spread)

    def compute(self, function: Callable[..., T], *arguments: PyTree) -> T:
        return jax.device_get(_compiled(function, *arguments))

    def loop(self, unfinished: Callable[[T], Flag], advance: Callable[[T], T], state: T) -> T:
        while unfinished(state):
            state = advance(state)
        return state

    def new_log(self) -> list[Value]:
        return []

    def map(self, function: Callable[[PyTree], T], stacked: PyTree) -> T:
        count = len(jax.tree.leaves(stacked)[0])
        entries = (jax.tree.map(operator.itemgetter(index), stacked) for index in range(count))
        return jax.tree.map(_stack, *map(function, entries))


def _stack(*leaves: Array) -> np.ndarray:
    """Histories may differ in length. Like any that ends early, they are padded with NaN."""
    if len({np.shape(leaf) for leaf in leaves}) == 1:
        return np.stack(leaves)
    return np.array(list(itertools.zip_longest(*leaves, fillvalue=np.nan))).T


@jit_by_effort(static_argnums=(0,))
@precise
def _compiled(function: Callable[..., T], *arguments: PyTree) -> T:
    return function(*arguments)


@jit_by_effort(static_argnums=(0, 1))
@precise
def _of_batch(
    function: Callable[..., T], prepared: bool, target: Target, params: PyTree, batch: Batch
) -> T:
    return function(target, params, batch if prepared else target.prepare(batch))


def _weighted_loss(target: Target, params: PyTree, batch: Batch) -> Value:
    return batch.count * target.loss(params, batch)


def _unmeasured(*arguments: PyTree) -> tuple[PyTree, PyTree, np.float32]:
    """Without the step's length, which for wide covariances costs as much as the step."""
    return *maximisation(*arguments)[:2], np.float32(np.inf)


def _starts(target: Target, key: Key, sample: Batch) -> PyTree | None:
    return EMOptions(target).candidate_starts(key, sample)


def _init(target: Target, key: Key, sample: Batch) -> PyTree:
    return with_static_functions(target.init(key, sample))


def _boundary(target: SupportsBoundary, params: PyTree, spread: Data) -> Array | None:
    return target.boundary(params, spread)


def _run(solver: Solver, *arguments: PyTree) -> Solution:
    return solver.run(*arguments)
