"""From a sweep's cells to the stages of their trials."""

import contextlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.heads import Linear
from jaxpretrain.learners.base import has_two_steps
from jaxpretrain.learners.finetuning import FineTuned, FromScratch, unfrozen
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Frozen, Raw
from jaxpretrain.problems import Problem, Truth
from jaxpretrain.solvers import Training
from jaxpretrain.solvers.shuffling import Padding
from jaxpretrain.sweeps import padding, stages, trials
from jaxpretrain.sweeps.chunks import Cell
from jaxpretrain.sweeps.metrics import read_rows
from jaxpretrain.sweeps.plan import SEED, Plan, identity
from jaxpretrain.sweeps.stages import Rows, Scored, TrueParams
from jaxpretrain.sweeps.trials import Recipe, is_traceable


class _Drawn(NamedTuple):
    """The step that draws `size` rows. Other `sizes` may share its program, if they are rows."""

    place: int
    size: int
    sizes: tuple[int, ...]

    @property
    def padded(self) -> bool:
        return len(self.sizes) > 1

    @property
    def exactly(self) -> Rows:
        return Rows(self.size if self.padded else None)


class Planner:
    """Adds the trials of any of `cells` to one plan. `seeds` is how many each will run."""

    def __init__(self, cells: Sequence[Cell], seeds: int) -> None:
        self.plan, self._seeds, self._first_m = Plan(), seeds, cells[0].m
        self._sizes = {
            "unlabeled": {cell.m for cell in cells},
            "labeled": {cell.n for cell in cells},
        }
        self._classes: dict[Hashable, list[tuple[int, ...]]] = {}
        self._pretrainers: dict[Hashable, Any] = {}
        self._learners: dict[Hashable, Any] = {}
        self._misled: dict[Hashable, tuple[str, ...]] = {}

    def outcome(self, cell: Cell) -> int:
        """The step that scores the cell's learner, which must not be hosted."""
        problem, given = cell.problem, cell.learner
        truth = self.plan.add(trials.draw_truth, (), problem)
        learner = self._built(given, cell)
        m = self._first_m if _ignores_m(learner, cell) else cell.m
        data = (
            self._draw(problem, truth, "unlabeled", m),
            self._draw(problem, truth, "labeled", cell.n),
        )
        # Whatever fails here fails again in one piece, where the error names its remedy.
        with contextlib.suppress(Exception):
            if type(learner) is FromScratch:
                return self._from_scratch(cell, learner, truth, *data)
            if _has_known_parts(learner):
                return self._in_parts(cell, learner, truth, *data)
            if has_two_steps(learner) and not _needs_truth(learner):
                learner_of_phase = self._pretrainers.setdefault(
                    identity(learner.first_phase), learner
                )
                first = self._pretraining(learner_of_phase, truth, data[0], data[0].exactly)
                return self._in_one_piece(cell, learner, truth, *data, first)
        return self._in_one_piece(cell, learner, truth, *data, None)

    def _draw(self, problem: Problem, truth: int, part: str, size: int) -> _Drawn:
        code, key = self.plan.code(problem), (id(self.plan.steps[truth].jaxpr), part)
        if key not in self._classes:
            arguments = problem, SEED, self.plan.steps[truth].shapes
            shapes = {
                own: trials.compiled(trials.draw_rows, (part, own), code).eval_shape(*arguments)
                for own in self._sizes[part]
            }
            self._classes[key] = padding.size_classes(shapes, self._seeds)
        sizes = next(sizes for sizes in self._classes[key] if size in sizes)
        shared = problem, np.int32(sizes.index(size))
        place = self.plan.add(stages.draw_class, (part, sizes, code), shared, truth)
        rows = padding.are_rows(self.plan.steps[place].shapes, sizes[-1])
        return _Drawn(place, size, sizes if rows else (size,))

    def _built(self, learner: Any, cell: Cell) -> Any:
        """The learner of a recipe, if it is the same for every seed and can cross into jit."""
        if not isinstance(learner, Recipe):
            return learner
        if learner.source == "oracle" and type(cell.problem).oracle is not Problem.oracle:
            return learner
        key = identity((learner, cell.problem)), cell.n
        if key not in self._learners:
            truth = Truth(TrueParams(), None)
            made, again = (learner.build(cell.problem, truth, cell.n) for _ in range(2))
            # One that holds a new function each time would compile for each cell and each sweep.
            steady = jax.tree.structure(made) == jax.tree.structure(again)  # type: ignore[operator]
            self._learners[key] = made if steady and is_traceable(made) else learner
        return self._learners[key]

    def _rows(
        self,
        drawn: _Drawn,
        solver: Solver | None,
        *targets: Target,
        starts_on: PyTree = None,
        unpadded: tuple[str, ...] = (),
    ) -> Rows:
        """Padded rows if the fit cannot tell. `starts_on` has the shapes that `init` is given.

        Args:
            unpadded: methods that must see the real rows alone in any case.
        """
        shapes = self.plan.steps[drawn.place].shapes
        if not drawn.padded or not padding.may_pad(
            solver, targets, shapes, drawn.size, self._seeds
        ):
            return drawn.exactly
        # The least size stands for all, so that they agree on one program.
        key = jax.tree.structure(targets[0]), str(starts_on), drawn.sizes
        if key not in self._misled:
            self._misled[key] = padding.misled(targets[0], starts_on, drawn.sizes[0])
        exact = unpadded + self._misled[key]
        if "loss" not in exact and not all(map(padding.encodes_rows_apart, targets[1:])):
            exact += ("loss",)
        # `Training` calls the two apart from its steps, so only they are compiled for each size.
        if exact and not (isinstance(solver, Training) and solver.reports_loss):
            return drawn.exactly
        rows = np.array(drawn.size, np.int32)  # a `Struct` would make a float of a plain number
        return Rows(padding=Padding(rows, drawn.sizes if exact else (), exact))

    def _pretraining(self, learner: Any, truth: int, drawn: _Drawn, rows: Rows) -> int:
        known = truth if _needs_truth(learner) else None
        return self.plan.add(stages.pretrain, (), (learner, rows), known, drawn.place)

    def _in_parts(
        self, cell: Cell, learner: TwoPhase | FineTuned, truth: int, *data: _Drawn
    ) -> int:
        """Each stage is given only the settings that it reads, so that more calls are equal."""
        (unlabeled, labeled), steps = data, self.plan.steps
        both = learner.learner if isinstance(learner, FineTuned) else learner
        model, head = both.model, both.head

        solver = both.solver or model.default_solver()
        rows = self._rows(unlabeled, solver, model, starts_on=steps[unlabeled.place].shapes)
        first = self._pretraining(TwoPhase(model, Linear(), solver), truth, unlabeled, rows)

        solver = both.head_solver or head.default_solver()
        rows = labeled.exactly
        if labeled.padded and padding.encodes_rows_apart(model):
            features = self._features(model, truth, first, labeled)
            rows = self._rows(labeled, solver, head, starts_on=features)
        shared = TwoPhase(model, head, None, solver), rows
        fit = self.plan.add(stages.fit_head, (), shared, truth, labeled.place, first)

        if isinstance(learner, FineTuned):
            solver = learner.solver or learner.default_solvers["solver"]
            rows = self._rows(labeled, solver, head, unfrozen(model))
            tuning = FineTuned(TwoPhase(model, head), solver)
            fit = self.plan.add(stages.fine_tune, (), (tuning, rows), labeled.place, fit)
            model = unfrozen(model)
        return self._score(cell, learner, TwoPhase(model, head), truth, fit, *data)

    def _from_scratch(self, cell: Cell, learner: FromScratch, truth: int, *data: _Drawn) -> int:
        model, head, labeled = unfrozen(learner.model), learner.head, data[1]
        solver = learner.solver or learner.default_solvers["solver"]
        # The random start may read any statistic of the rows and of their features.
        rows = self._rows(labeled, solver, head, model, unpadded=("init",))
        shared = FromScratch(model, head, solver), rows
        fit = self.plan.add(stages.from_scratch, (), shared, labeled.place)
        return self._score(cell, learner, TwoPhase(model, head), truth, fit, *data)

    def _score(
        self, cell: Cell, learner: Any, parts: TwoPhase, truth: int, fit: int, *data: _Drawn
    ) -> int:
        (unlabeled, labeled), model, head = data, parts.model, parts.head
        places: tuple[int | None, ...]
        if not read_rows(cell.metrics):
            # The head is there so that an edit to its code traces this again.
            scored, places = Scored(cell.problem, head, None, None), (None, None)
        else:
            scored = Scored(cell.problem, learner, unlabeled.exactly, labeled.exactly)
            places = unlabeled.place, labeled.place
        return self.plan.add(stages.score, (cell.metrics,), (scored, model), truth, *places, fit)

    def _features(self, model: Any, truth: int, first: int, labeled: _Drawn) -> PyTree:
        """The shapes of a head's rows (z, y)."""
        steps = self.plan.steps
        x, y = steps[labeled.place].shapes
        encode = trials.compiled(stages.features, (), self.plan.code(model))
        return encode.eval_shape(model, steps[truth].shapes, steps[first].shapes, x), y

    def _in_one_piece(
        self,
        cell: Cell,
        learner: Any,
        truth: int,
        unlabeled: _Drawn,
        labeled: _Drawn,
        first: int | None,
    ) -> int:
        reads = first is None or read_rows(cell.metrics)
        shared = Scored(
            cell.problem, learner, unlabeled.exactly if reads else None, labeled.exactly
        )
        inputs = truth, unlabeled.place if reads else None, labeled.place, first
        return self.plan.add(stages.fit_and_score, (cell.metrics,), shared, *inputs)


def _has_known_parts(learner: object) -> bool:
    """A subclass may have changed any step."""
    if type(learner) is FineTuned:
        return type(learner.learner) is TwoPhase and not _needs_truth(learner)
    return type(learner) is TwoPhase


def _needs_truth(learner: object) -> bool:
    nodes = jax.tree.leaves(learner, is_leaf=lambda node: isinstance(node, TrueParams))
    return any(isinstance(node, TrueParams) for node in nodes)


def _ignores_m(learner: Any, cell: Cell) -> bool:
    """Whether a learner never reads the unlabeled rows, so that one m's trials serve every m."""
    if read_rows(cell.metrics):
        return False
    if isinstance(cell.learner, Recipe) and cell.learner.source == "supervised":
        return True
    unfitted = type(learner) is TwoPhase and type(learner.model) in (Raw, Frozen)
    return unfitted or type(learner) is FromScratch
