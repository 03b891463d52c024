"""A minibatch solver on padded rows, whose count is traced."""

from jaxpretrain.core.data import Data
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Key
from jaxpretrain.solvers.gradient import Optax
from jaxpretrain.solvers.shuffling import Padding
from jaxpretrain.solvers.training import Training


class Padded(Solver):
    """`solver` with the batches that it would draw from the real rows alone.

    One program then serves every count of rows.
    """

    solver: Training | Optax
    padding: Padding

    def run(self, target: Target, data: Data, key: Key, start: PyTree | None) -> Solution:
        return self.solver.run(target, data, key, start, self.padding)

    @property
    def seeks_optimum(self) -> bool:
        return self.solver.seeks_optimum

    @property
    def differentiates_steps(self) -> bool:
        return self.solver.differentiates_steps

    @property
    def reports_loss(self) -> bool:
        return self.solver.reports_loss
