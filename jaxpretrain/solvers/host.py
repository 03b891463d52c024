"""The driver for rows in a source: loops run in Python, and each pass adds up compiled batches."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.em import SupportsEM, check_em, expectation, maximisation
from jaxpretrain.core.floats import precise
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Flag, Key, Value
from jaxpretrain.runtime.compiling import jit_by_effort
from jaxpretrain.runtime.progress import progress_bar
from jaxpretrain.runtime.threads import in_threads, one_blas_thread
from jaxpretrain.solvers.multistart import best_after_short_em
from jaxpretrain.solvers.streams.moments import stream_moments
from jaxpretrain.solvers.streams.outline import Outline, is_surveyed, outline
from jaxpretrain.solvers.streams.source import Source
from jaxpretrain.solvers.streams.stream import Stream
from jaxpretrain.solvers.traced import solve_traced
from jaxpretrain.solvers.unrolled import run_unrolled

T = TypeVar("T")


class Host:
    """The `StreamDriver` for a target and a `Source`. Not for use under jit."""

    def __init__(self, target: Target, source: Source, known: Outline | None = None) -> None:
        self.target, self.source, self._known = target, source, known
        self.progress, self._trusted = False, is_surveyed(target, source)
        self._passed: Callable[[int], None] = lambda _: None

    @functools.cached_property
    def outline(self) -> Outline:
        return self._known or outline(self.target, self.source)

    @property
    def count(self) -> float:
        return self.outline.weight

    def solve(self, key: Key, solver: Solver, start: PyTree | None, progress: bool) -> Solution:
        self.progress = progress
        if solver.direct:
            return solve_traced(key, self.target, self._summary(), solver, start)
        shown = progress and solver.seeks_optimum  # training shows its own steps
        with progress_bar("Passes", None, shown) as self._passed, one_blas_thread():
            solution = self.run(solver, key, start)
        if solver.samples is not True:
            solution = solution.replace(boundary=self.boundary(solution.params))
        return solution.replace(params=self.conditioned(solution.params, solver.samples is True))

    def conditioned(self, params: PyTree, draws: bool) -> PyTree:
        if type(self.target).conditioned is Target.conditioned:
            return params
        if not (self.outline.complete or self.target.most_rows):
            raise ValueError(
                f"{type(self.target).__name__}.conditioned needs all the rows at once. "
                "Call solve on rows in memory."
            )
        return self.target.conditioned(params, self.outline.sample, draws)

    def run(self, solver: Solver, key: Key, start: PyTree | None) -> Solution:
        return solver.run_streamed(self, key, start)

    def run_by_passes(self, solver: Solver, key: Key, start: PyTree | None) -> Solution:
        return run_unrolled(self, solver, key, start)

    def run_on_summary(self, solver: Solver, key: Key, start: PyTree | None) -> Solution:
        return self.call(_run, solver, self.target, self._summary(), key, start)

    def _summary(self) -> Data:
        """What a direct method can use in place of the rows."""
        if self.target.takes_moments and isinstance(self.source, Stream):
            moments = stream_moments(self.source)
            # Otherwise the outline names the cause.
            if np.isfinite(moments.root).all() and moments.count:
                return self.target.prepare(moments)
        if not (self.outline.complete or self.target.most_rows):
            raise ValueError(
                f"The exact solver of {type(self.target).__name__} needs all the rows at once. "
                "Pass solver=jp.Optax(), or call solve on rows in memory."
            )
        return self.outline.sample

    def total(
        self, function: Callable[[Target, PyTree, Batch], T], params: PyTree, key: Key | None = None
    ) -> T:
        prepared = is_surveyed(self.target, self.source)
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
        sample = self.outline.sample
        surveyed = is_surveyed(self.target, self.source)
        starts = self.call(_starts, self.target, key, sample) if surveyed else None
        if starts is None:
            return self.call(_init, self.target, key, sample)
        # The trial steps run here, and not inside `init`, to reuse the programs of the passes.
        known = self.outline._replace(weight=float(np.sum(jax.device_get(sample.weight))))
        trials = Host(self.target, self.source.holding(sample), known)  # type: ignore[attr-defined]
        return best_after_short_em(trials, starts)

    def loss(self, params: PyTree) -> Value:
        if isinstance(self.target, SupportsEM):
            total = -self.expect(params).log_likelihood
        else:
            total = self.total(_weighted_loss, params)
        return (total / self.count).astype(total.dtype)

    def expect(self, params: PyTree) -> PyTree:
        if not self._trusted:
            self._check_weighs_rows(params)
        return self.total(expectation, params)

    def _check_weighs_rows(self, params: PyTree) -> None:
        """Sums that ignore the weights would count the padding, and give a wrong fit in silence."""
        batch, self._trusted = next(iter(self.source)), True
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
        return self.call(step, self.target, params, statistics, self.outline.spread)  # type: ignore[return-value]

    def em_step(self, params: PyTree) -> tuple[PyTree, Value]:
        if not self.outline.complete:
            check_em(self.target)
            raise ValueError("An em_step of the model's own needs all the rows at once. Use solve.")
        return self.call(_em_step, self.target, params, self.outline.sample)

    def boundary(self, params: PyTree) -> Array | None:
        if type(self.target).boundary is Target.boundary:
            return None
        return self.call(_boundary, self.target, params, self.outline.spread)

    def call(self, function: Callable[..., T], *arguments: PyTree) -> T:
        return jax.device_get(_call(function, *arguments))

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
def _call(function: Callable[..., T], *arguments: PyTree) -> T:
    return function(*arguments)


@jit_by_effort(static_argnums=(0, 1))
@precise
def _of_batch(
    function: Callable[..., T], prepared: bool, target: Target, params: PyTree, batch: Batch
) -> T:
    return function(target, params, batch if prepared else target.prepare(batch))


def _weighted_loss(target: Target, params: PyTree, batch: Batch) -> Value:
    return batch.count * target.loss_value(params, batch)


def _unmeasured(*arguments: PyTree) -> tuple[PyTree, PyTree, np.float32]:
    """Without the step's length, which for wide covariances costs as much as the step."""
    return *maximisation(*arguments)[:2], np.float32(np.inf)


def _method(name: str) -> Callable[..., PyTree]:
    return lambda target, *arguments: getattr(target, name)(*arguments)


_init, _starts, _em_step, _boundary, _run = map(
    _method, ("init", "candidate_starts", "em_step", "boundary", "run")
)
