"""What EM and restarts need of their rows. `Traced` and `Host` are the two drivers."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Scalar
from jaxpretrain.core.target import Solver, Target, TargetData
from jaxpretrain.core.types import Flag, Key, Value

T = TypeVar("T")


class Driver(Protocol):
    """A target with its rows, and the way to loop over them: what EM and restarts are built on."""

    target: Target

    @property
    def count(self) -> Scalar:
        """The rows' total weight."""

    def run(self, solver: Solver, key: Key, start: PyTree | None) -> Solution: ...

    def init(self, key: Key) -> PyTree: ...

    def loss(self, params: PyTree) -> Value: ...

    def expect(self, params: PyTree) -> PyTree: ...

    def maximise(
        self, params: PyTree, statistics: PyTree, measured: bool = True
    ) -> tuple[PyTree, PyTree, Value]:
        """New parameters, what is kept of the statistics, and, if `measured`, the step's length."""

    def all_rows(self, purpose: str) -> TargetData:
        """The rows at once. Raises, naming what needs them, if they do not fit in memory."""

    def compute(self, function: Callable[..., T], *arguments: PyTree) -> T:
        """`function(*arguments)`, compiled unless it is being traced already."""

    def loop(self, unfinished: Callable[[T], Flag], advance: Callable[[T], T], state: T) -> T: ...

    def new_log(self) -> list[Value] | None:
        """A list for a loop's state to append to, or None where that state cannot grow."""

    def map(self, function: Callable[[PyTree], T], stacked: PyTree) -> T:
        """`function` of each entry along the first axis, stacked again."""


class DrivenSolver(Solver):
    """A solver written on a `Driver`, so that one `run` serves rows in memory and in a stream."""

    def run_streamed(self, driver: Driver, key: Key, start: PyTree | None) -> Solution:
        return self.run(driver.target, driver, key, start)
