"""The stages of a trial, each a pure function that is compiled once for a whole sweep.

A stage takes its static settings, then what all lanes share, the seed, and earlier stages' results.
Together they give what `trials.learn` does.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.data import Batch, as_data
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, PyTree, Struct, static
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Count, PerRow
from jaxpretrain.learners.base import SupportsPretraining
from jaxpretrain.learners.finetuning import FineTuned, FromScratch
from jaxpretrain.learners.two_phase import TwoPhase, TwoPhaseFit
from jaxpretrain.models import Model
from jaxpretrain.problems import Problem, Truth
from jaxpretrain.solvers import Optax, Training
from jaxpretrain.solvers.padded import Padded
from jaxpretrain.solvers.shuffling import Padding
from jaxpretrain.sweeps import trials
from jaxpretrain.sweeps.metrics import Metrics, Outcome, measure
from jaxpretrain.sweeps.trials import Purpose, Seed, Trial, key_for


class TrueParams(Struct):
    """Stands for `truth.model` in an oracle, so that it can be built before any seed is known."""


class Rows(Struct):
    """Which of the drawn rows a stage uses: all, the first `exactly`, or all with `padding`."""

    exactly: int | None = static(default=None)
    padding: Padding | None = None

    def of(self, drawn: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[: self.exactly], drawn) if self.exactly else drawn

    def weight(self, drawn: PyTree) -> PerRow | None:
        if self.padding is None:
            return None
        usual = as_data(drawn).weight
        return usual * (jnp.arange(len(usual)) < self.padding.rows)

    def solver(self, solver: Solver | None) -> Solver | None:
        if self.padding is not None and isinstance(solver, Training | Optax):
            return Padded(solver, self.padding)
        return solver


class Scored(NamedTuple):
    """What the last stage shares. Only some metrics need the learner and the rows."""

    problem: Problem
    learner: Any
    unlabeled: Rows | None
    labeled: Rows | None


def _with_truth(tree: PyTree, truth: Any) -> PyTree:
    def stands_in(node: object) -> bool:
        return isinstance(node, TrueParams)

    return jax.tree.map(lambda own: truth.model if stands_in(own) else own, tree, is_leaf=stands_in)


def _keys(seed: Seed) -> Array:
    """For phase 1 and for phase 2, as a learner's `fit` splits them."""
    return jax.random.split(key_for(seed, Purpose.FIT))


def draw_class(
    part: str,
    sizes: tuple[int, ...],
    code: str,
    shared: tuple[Problem, Count],
    seed: Seed,
    truth: Truth,
) -> PyTree:
    """The rows of one of the `sizes`, drawn as if alone, and repeated up to the largest."""
    problem, place = shared
    draws = [trials.compiled(trials.draw_rows, (part, size), code) for size in sizes]
    largest = draws[-1].eval_shape(problem, seed, truth)

    def repeated(leaf: Array, like: jax.ShapeDtypeStruct) -> Array:
        return leaf if leaf.shape == like.shape else leaf[jnp.arange(len(like)) % len(leaf)]

    def padded(draw: Any) -> PyTree:
        return jax.tree.map(repeated, draw(problem, seed, truth), largest)

    return lax.switch(place, [functools.partial(padded, draw) for draw in draws])


def pretrain(
    shared: tuple[SupportsPretraining, Rows], seed: Seed, truth: Truth | None, unlabeled: PyTree
) -> Solution:
    learner, rows = _with_truth(shared, truth)
    if (weight := rows.weight(unlabeled)) is None:
        return learner.pretrain(_keys(seed)[0], rows.of(unlabeled))
    data = Batch(as_data(unlabeled).rows, weight)
    return learner.replace(solver=rows.solver(learner.solver)).pretrain(_keys(seed)[0], data)


def features(model: Model, truth: Truth, first: Solution, x: PyTree) -> PyTree:
    return _with_truth(model, truth).transform(first.params, x)


def fit_head(
    shared: tuple[TwoPhase, Rows], seed: Seed, truth: Truth, labeled: PyTree, first: Solution
) -> TwoPhaseFit:
    """The fit without its model, which the lanes share and need not each hold."""
    learner, rows = _with_truth(shared, truth)
    learner = learner.replace(head_solver=rows.solver(learner.head_solver))
    fit = learner.fit_head(_keys(seed)[1], first, *rows.of(labeled), weight=rows.weight(labeled))
    return fit.replace(model=None)


def fine_tune(
    shared: tuple[FineTuned, Rows], seed: Seed, labeled: PyTree, fit: TwoPhaseFit
) -> TwoPhaseFit:
    learner, rows = shared
    learner, fit = (
        learner.replace(solver=rows.solver(learner.solver)),
        fit.replace(model=learner.model),
    )
    tuned = learner.tune(_keys(seed)[1], fit, *rows.of(labeled), weight=rows.weight(labeled))
    return tuned.replace(model=None)


def from_scratch(shared: tuple[FromScratch, Rows], seed: Seed, labeled: PyTree) -> TwoPhaseFit:
    learner, rows = shared
    learner, key = learner.replace(solver=rows.solver(learner.solver)), key_for(seed, Purpose.FIT)
    fit = learner.fit(key, None, *rows.of(labeled), weight=rows.weight(labeled))
    return fit.replace(model=None)


def score(
    metrics: Metrics,
    shared: tuple[Scored, Model],
    seed: Seed,
    truth: Truth,
    unlabeled: PyTree,
    labeled: PyTree,
    fit: TwoPhaseFit,
) -> Outcome:
    own, model = _with_truth(shared, truth)
    fit = fit.replace(model=model)
    risk = trials.risk_of(own.problem, seed, truth, fit)
    data = (own.unlabeled.of(unlabeled), *own.labeled.of(labeled)) if own.labeled else (None,) * 3
    trial = Trial(risk, trials.status_of(fit, risk), fit, truth, *data)
    return measure(metrics, own.problem, own.learner, trial, seed)


def fit_and_score(
    metrics: Metrics,
    shared: Scored,
    seed: Seed,
    truth: Truth,
    unlabeled: PyTree,
    labeled: PyTree,
    first: Solution | None,
) -> Outcome:
    """For a learner whose parts are not known. Its fit, which may be no pytree, stays within."""
    problem, learner, unlabeled_rows, labeled_rows = _with_truth(shared, truth)
    x, y = labeled_rows.of(labeled)
    drawn = truth, unlabeled_rows and unlabeled_rows.of(unlabeled), x, y
    trial = trials.learn(problem, learner, drawn, seed, first)
    return measure(metrics, problem, learner, trial, seed)
