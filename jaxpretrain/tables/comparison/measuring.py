"""Every learner on every draw of labels, in every fold."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Float, Int, Num
from threadpoolctl import ThreadpoolController

from jaxpretrain.learners.padding import label_size
from jaxpretrain.learners.two_phase import TwoPhaseFit
from jaxpretrain.runtime.threads import in_threads
from jaxpretrain.tables.columns.cells import Matrix
from jaxpretrain.tables.comparison.candidates import Candidate
from jaxpretrain.tables.comparison.metrics import METRICS, metrics_for
from jaxpretrain.tables.comparison.ranking import PRETRAINED
from jaxpretrain.tables.fit import TableFit
from jaxpretrain.tables.partly_labeled import PartlyLabeled
from jaxpretrain.tables.pipeline import Pretrained

# Over all folds. Fewer rows would leave the order of the leading columns to chance.
_SHUFFLED_ROWS = 384
# How many jobs may pass one that is compiling.
_AHEAD = 100


class Measured(NamedTuple):
    values: Float[np.ndarray, "budgets draws learners metrics test"]
    importance: Float[np.ndarray, " columns"]
    picture: Float[np.ndarray, "test 2"]  # zeros, but in the fold that is pictured


class Job(NamedTuple):
    """`run` fills its part of `measured`, and says if it was the pretrained learner's."""

    run: Callable[[], bool]
    holds_lock: bool


class FoldTrials:
    """Each candidate on each draw of `plan`, which has a list of draws for each budget."""

    def __init__(
        self,
        data: PartlyLabeled,
        test: Int[np.ndarray, " test"],
        plan: list[list[np.ndarray]],
        candidates: dict[str, Candidate],
        all_test_labels: Num[np.ndarray, " tested"],
        pictured: bool,
    ) -> None:
        self._data, self._test, self._plan, self._pictured = data, test, plan, pictured
        self._candidates, self._tested = candidates, all_test_labels
        # The model's program for the largest budget then serves the test rows too.
        self._batch = label_size(len(plan[-1][0]))
        self._represented: dict[int, np.ndarray] = {}
        self._pools = ThreadpoolController()
        inputs = {_input_of(c.pretrained): c.pretrained for c in candidates.values()}
        self._x = {key: pretrained.features(test) for key, pretrained in inputs.items()}
        self._metrics = [METRICS[metric] for metric in metrics_for(data.task)]
        shape = len(plan), len(plan[0]), len(candidates), len(self._metrics), len(test)
        columns = len(candidates[PRETRAINED].pretrained.encoded.encoding.encoder.names)
        self.measured = Measured(np.empty(shape), np.zeros(columns), np.zeros((len(test), 2)))

    def jobs(self) -> Iterator[Job]:
        """Every kind and size comes early, so that some threads compile while others compute."""
        budgets, draws = map(range, self.measured.values.shape[:2])
        names = [name for name, own in self._candidates.items() if name not in own.siblings[1:]]
        for draw, budget, learner in itertools.product(draws, budgets[::-1], names):
            trial = functools.partial(self._trial, budget, draw, learner)
            yield Job(trial, self._candidates[learner].holds_lock)

    def _trial(self, budget: int, draw: int, name: str) -> bool:
        data, drawn, fit = self._data, self._plan[budget][draw], None
        candidate = self._candidates[name]
        names = candidate.siblings or (name,)
        x = self._x[_input_of(candidate.pretrained)]
        if data.classes and not np.ptp(data.y[drawn]):
            predicted = np.tile(np.eye(data.classes)[data.y[drawn[0]]], (len(x), len(names)))
        else:
            with self._pools.limit(limits=1, user_api="openmp"):
                fit = dataclasses.replace(candidate.fit(drawn, data.y[drawn]), batch=self._batch)
                predicted = self._outputs(candidate.pretrained, fit, x)
        if not np.isfinite(predicted).all():
            raise ValueError(f"{name!r} predicts NaN. Look for extreme values in the table.")
        for own, part in zip(names, np.hsplit(predicted, len(names)), strict=True):
            y, part = data.y[self._test], part if data.classes else part[:, 0]
            values = [metric.values(y, part, self._tested) for metric in self._metrics]
            self.measured.values[budget, draw, list(self._candidates).index(own)] = values
        if (name, budget, draw) == (PRETRAINED, len(self._plan) - 1, 0):
            if self._pictured:
                z = self._representation(candidate.pretrained, fit, x)
                self.measured.picture[:] = _picture(z)
            if fit is not None:
                shuffled = x[: max(_SHUFFLED_ROWS * len(x) // len(self._tested), 1)]
                self.measured.importance[:] = fit.importances(shuffled)
        return name == PRETRAINED

    def _outputs(self, pretrained: Pretrained, fit: TableFit, x: Matrix) -> np.ndarray:
        if type(fit.fit) is not TwoPhaseFit:
            return fit.outputs(x)
        return fit.head_outputs(self._representation(pretrained, fit, x))

    def _representation(
        self, pretrained: Pretrained, fit: TableFit | None, x: Matrix
    ) -> Float[np.ndarray, "n width"]:
        """Of the test rows. The heads on one pretraining share it."""
        if fit is None or not hasattr(fit.fit, "transform"):
            return x
        # A learner that fine-tunes, or pretrains on its labels, has a model of its own.
        own = type(fit.fit) is not TwoPhaseFit or pretrained.labeled_only
        if own or cast(TwoPhaseFit, fit.fit).pretraining is not pretrained.solution():
            return fit.representation(x)
        if (shared := id(pretrained.solution())) not in self._represented:
            self._represented[shared] = fit.representation(x)
        return self._represented[shared]


def measure(
    folds: Iterable[FoldTrials], jobs_a_fold: int, advance: Callable[[int], None]
) -> list[Measured]:
    """Run the folds' jobs as one queue. A fold is made only as the one before it nears its end."""
    measured = list[Measured]()

    def jobs() -> Iterator[Job]:
        for fold in folds:
            measured.append(fold.measured)
            yield from fold.jobs()

    ahead, holds_lock = min(_AHEAD, jobs_a_fold), operator.attrgetter("holds_lock")
    for counted in in_threads(lambda job: job.run(), jobs(), ahead=ahead, holds_lock=holds_lock):
        advance(counted)
    return measured


def _input_of(pretrained: Pretrained) -> tuple[int, int]:
    return id(pretrained.encoded), id(pretrained.proxy)


def _picture(z: Matrix) -> Float[np.ndarray, "n 2"]:
    """The two leading principal components of the rows' representation."""
    z = np.nan_to_num(np.asarray(z, float))
    left, values, _ = np.linalg.svd(np.pad(z - z.mean(axis=0), ((0, 1), (0, 1))), False)
    return (left * values)[:-1, :2]
