"""What a sweep needs to know of a problem."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Num

from jaxpretrain.core.checks import check_choice, check_count, check_positive
from jaxpretrain.core.struct import PyTree, Scalar, Struct
from jaxpretrain.core.target import Solver, unwritten
from jaxpretrain.core.types import Key, PerRow, Unlabeled, Value
from jaxpretrain.heads import KernelClassifier, Linear, Truncated, TunedRidge
from jaxpretrain.learners.base import Fit, Learner
from jaxpretrain.learners.finetuning import FineTuned, FromScratch
from jaxpretrain.learners.joint import Joint
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.losses import zero_one
from jaxpretrain.models import Frozen, Model, Raw
from jaxpretrain.native.normals import normal
from jaxpretrain.numerics import lapack
from jaxpretrain.problems.departures import check_departures
from jaxpretrain.solvers import Optax, Restarts

SOLVERS: dict[str, Solver | None] = {
    "default": None,
    "adam": Optax(optax.adam, 0.05),
    "lbfgs": Optax(optax.lbfgs),
}

Labeled: TypeAlias = tuple[PyTree, Num[Array, "n ..."]]

_VALIDATION_LABELS = 200


class Truth(NamedTuple):
    """The true parameters of the model and of the head.

    >>> jp.problems.FactorProblem(dim=6, rank=2).truth(key).model.loadings.shape
    (6, 2)
    """

    model: PyTree
    head: PyTree


class Problem(Struct):
    """A family of ground truths, for `sweep`. Of its learners, only `oracle` sees the truth.

    Write `truth`, `unlabeled`, `labeled` and `excess_risk` as pure functions of their key, and any
    learner can be swept. `pretrained` adds the named learners, and `predicted_risk` a theory curve.
    `vary` reaches every field.

    >>> class Line(jp.problems.Problem):
    ...     noise: float = 1.0
    ...
    ...     def truth(self, key):
    ...         return jp.problems.Truth(model=None, head=jax.random.normal(key, (2,)))
    ...
    ...     def unlabeled(self, key, truth, m):
    ...         return jax.random.normal(key, (m, 2))
    ...
    ...     def labeled(self, key, truth, n):
    ...         draws = jax.random.normal(key, (n, 3))
    ...         return draws[:, 1:], draws[:, 1:] @ truth.head + self.noise * draws[:, 0]
    ...
    ...     def excess_risk(self, key, truth, fit):
    ...         return jnp.sum((fit.predict(jnp.eye(2)) - truth.head) ** 2)
    >>> learner = jp.TwoPhase(jp.Raw(), jp.Linear())
    >>> bool(jp.trial(Line(noise=0.0), learner, m=1, n=5, seed=0).excess_risk < 1e-8)
    True
    """

    # What a sweep calls the value of `excess_risk`, and what it runs and measures unasked.
    risk_name: ClassVar[str] = "excess_risk"
    default_learners: ClassVar[tuple[str, ...]] = ("pretrained", "supervised", "oracle")
    default_metrics: ClassVar[Any] = ()
    # The fields that hold one data set, which all seeds share. A sweep keeps only their checksums.
    data_fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        # `predicted_risk` holds for the class that defines it. A subclass that overrides one of
        # that class's methods may break its assumptions, so it does not inherit the formula.
        owner = next(base for base in cls.__mro__ if "predicted_risk" in vars(base))
        methods = [name for name in dir(owner) if not name.startswith("__")]
        methods = [name for name in methods if hasattr(getattr(owner, name), "__get__")]
        if any(getattr(cls, name) != getattr(owner, name) for name in methods):
            cls.predicted_risk = Problem.predicted_risk  # type: ignore[method-assign]
        super().__init_subclass__()

    def truth(self, key: Key) -> Truth:
        """Return one seed's true parameters."""
        unwritten(self, "truth(key)", "to be swept")

    def unlabeled(self, key: Key, truth: Truth, m: int) -> Unlabeled:
        """Return what phase 1 sees: m rows."""
        unwritten(self, "unlabeled(key, truth, m)", "to be swept")

    def labeled(self, key: Key, truth: Truth, n: int) -> Labeled:
        """Return n rows x and their labels y."""
        unwritten(self, "labeled(key, truth, n)", "to be swept")

    def excess_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        """Return the risk of `fit.predict` less the true predictor's, as a mean regret given x."""
        unwritten(self, "excess_risk(key, truth, fit)", "to be swept")

    def validation_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        """Return the mean loss on labels that no fit has seen: zero-one for classes, or squared."""
        x, y = self.labeled(key, truth, self.validation_labels[1])
        return jnp.mean(row_losses(fit.predict(x), y))

    @property
    def validation_labels(self) -> tuple[int, int]:
        """The least and the most labels that `validation_risk` reads for one seed."""
        return _VALIDATION_LABELS, _VALIDATION_LABELS

    @property
    def risk_meaning(self) -> str | None:
        """What the risk is, where a table must say so."""
        return None

    def check_learner(self, learner: object) -> None:
        """Raise if this learner cannot suit the problem."""

    def check_sizes(self, m: int, n: int) -> None:
        """Raise if one trial cannot have m unlabeled and n labeled rows."""

    def pretrained(self, n: int) -> TwoPhase:
        """Return Algorithm 1, for n labels."""
        unwritten(self, "pretrained(n)", "for the named learners, or be swept with your own")

    def predicted_risk(self, learner: str, m: int, n: int) -> float:
        """Return a named learner's mean excess risk by theory, or NaN where no formula holds."""
        return math.nan

    def supervised(self, n: int) -> Learner:
        """Return a tuned learner that sees the labeled rows alone.

        It is a ridge regression, or a kernel classifier if `pretrained`'s head has classes.
        """
        try:
            classes = getattr(self.pretrained(n).head, "classes", None)
        except NotImplementedError:
            key, classes = jax.random.key(0), None
            y = jax.eval_shape(lambda: self.labeled(key, self.truth(key), n)[1])
            if not jnp.issubdtype(y.dtype, jnp.floating):
                raise ValueError(
                    f"{type(self).__name__} has labels of type {y.dtype}, which may be classes, "
                    "and the default supervised learner is a regression. Define supervised(n) or "
                    "pretrained(n), or return counts as floats."
                ) from None
        return TwoPhase(Raw(), KernelClassifier(classes) if classes else TunedRidge())

    def joint(self, n: int) -> Learner:
        """Return one fit of the pretrained learner's model and head to all the rows together."""
        learner = self.pretrained(n)
        return Joint(learner.model, learner.head, solver=learner.solver)

    def finetuned(self, n: int) -> Learner:
        """Return the pretrained learner, with both phases then trained on the labels."""
        return FineTuned(self.pretrained(n))

    def scratch(self, n: int) -> Learner:
        """Return the pretrained learner's model and head, trained on the labels alone."""
        learner = self.pretrained(n)
        return FromScratch(learner.model, learner.head)

    def oracle(self, n: int, truth: Truth) -> Learner:
        """Return the true representation under the pretrained learner's head."""
        learner = self.pretrained(n)
        return learner.replace(model=Frozen(self.true_model(n), truth.model), solver=None)

    def true_model(self, n: int) -> Model:
        """Return the model of `truth.model`: by default the pretrained learner's."""
        return self.pretrained(n).model


def check_regression(problem: Any) -> None:
    """Check the fields that `FactorProblem` and `ContrastiveProblem` have in common."""
    for name in ("dim", "rank", "test_rows"):
        check_count(name, getattr(problem, name))
    if problem.fit_rank is not None:
        check_count("fit_rank", problem.fit_rank)
    for name in ("signal", "noise", "outlier_size"):
        check_positive(name, getattr(problem, name), or_zero=True)
    check_choice("head", problem.head, ("least-squares", "ridge", "truncated"))
    check_choice("solver", problem.solver, SOLVERS)
    check_positive("bound", problem.bound)
    check_positive("level", problem.level)
    if problem.head == "truncated" and problem.bound is None and problem.level is None:
        raise ValueError("head='truncated' needs bound, the paper's D, or a level.")
    check_departures(problem.tails, problem.shift, problem.outliers)


def regression_learner(
    problem: Any, model: Model, n: int, papers_level: Callable[[Scalar, int], Array]
) -> TwoPhase:
    """`model` under the head that `problem` names. Only a truncated one needs to iterate."""
    descent, bound = SOLVERS[problem.solver], problem.bound
    if problem.head != "truncated":
        head = TunedRidge() if problem.head == "ridge" else Linear(bound=bound)
        return TwoPhase(model, head, descent)
    level = papers_level(bound, max(n, 2)) if problem.level is None else problem.level
    if descent is None:
        return TwoPhase(model, Truncated(level, bound))
    # The loss is flat beyond its level, so each descent starts from the best of a few exact fits.
    return TwoPhase(model, Truncated(level, bound, starts=8), descent, Restarts(descent, 4))


def row_losses(predictions: Array, y: Array) -> PerRow:
    """For whole numbers y, whether each prediction is wrong; otherwise its mean squared error."""
    if jnp.size(predictions) != y.size:
        raise ValueError(f"predict must give the labels' shape {y.shape}, not {predictions.shape}.")
    predictions = jnp.reshape(predictions, y.shape)
    real = jnp.issubdtype(y.dtype, jnp.floating)
    losses = (predictions - y) ** 2 if real else zero_one(predictions, y).astype(float)
    return jnp.mean(losses.reshape(len(y), -1), axis=1)


def squared_regret(fit: Fit, x: Array, best: PerRow) -> Value:
    """The mean of (g(x) - E[y | x])^2."""
    return jnp.mean((fit.predict(x).reshape(best.shape) - best) ** 2)


def orthonormal(key: Key, rows: int, columns: int) -> Float[Array, "rows columns"]:
    return lapack.qr(normal(key, (rows, columns)))[0]
