"""Algorithm 1: pretrain by maximum likelihood, freeze, and fit a head."""

import functools
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from jaxpretrain.core.checks import as_array, as_rows, check_key
from jaxpretrain.core.data import Data, as_data
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import Array, PyTree, Scalar, Struct
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import (
    Features,
    Key,
    Labels,
    OtherWeights,
    Predictions,
    Rows,
    Unlabeled,
    Weights,
)
from jaxpretrain.heads import Head
from jaxpretrain.models import Model
from jaxpretrain.runtime.compiling import jit_by_effort
from jaxpretrain.solvers import solve
from jaxpretrain.solvers.monitoring import validating_on
from jaxpretrain.solvers.streams.source import Source
from jaxpretrain.solvers.streams.summary import open_source

_NO_SPREAD = "spread of its own. Use the default learner, or jp.inference"


class TwoPhaseFit(Struct):
    """A fitted model and head.

    Attributes:
        pretraining: phase 1's solution; its `params` are the model's.
        downstream: phase 2's solution; its `params` are the head's.

    >>> fit = jp.TwoPhase(jp.Raw(), jp.Linear()).fit(key, jnp.eye(2), jnp.eye(2), jnp.ones(2))
    >>> round(fit.check().predict(jnp.ones((1, 2))).item(), 3)
    2.0
    """

    model: Model
    head: Head
    pretraining: Solution
    downstream: Solution

    @property
    def status(self) -> Array:
        """The worse of the two phases' `Status` codes."""
        return jnp.maximum(self.pretraining.status, self.downstream.status)

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED

    @property
    def differentiable(self) -> Array:
        """Whether derivatives through both phases are those of an optimum."""
        flags = self.pretraining.differentiable, self.downstream.differentiable
        return jnp.logical_and(*(False if flag is None else flag for flag in flags))

    @property
    def affine(self) -> bool:
        """Whether `predict` is affine in x."""
        return self.model.affine and self.head.affine

    @property
    def compiles_lightly(self) -> bool:
        return self.head.compiles_lightly

    def check(self) -> Self:
        """On the host, raise `FitError` if either phase failed."""
        self.pretraining.check("Pretraining")
        self.downstream.check("Fitting the head")
        return self

    def transform(self, x: Rows) -> Features:
        """The representation (n, width) of rows x."""
        if jnp.ndim(self.pretraining.status) or jnp.ndim(self.downstream.status):
            raise ValueError(
                "This holds many fits. Use jax.vmap(lambda fit: fit.predict(x))(fits)."
            )
        return _transform(self.model, self.pretraining.params, _as_rows(x))

    def predict(self, x: Rows) -> Predictions:
        """g(x) for rows x of shape (n, ...)."""
        return self.head.predict(self.downstream.params, self.transform(x))

    def predict_proba(self, x: Rows) -> Float[Array, "n classes"]:
        """Each class's probability, for a head that gives them."""
        return self._of_head("predict_proba", "probabilities. Try Logistic", self.transform(x))

    def predict_std(self, x: Rows) -> Float[Array, "n ..."]:
        """The deviation of a new label at each row, for a head that gives one."""
        return self._of_head("predict_std", _NO_SPREAD, self.transform(x))

    def predict_interval(self, x: Rows, level: Scalar = 0.9) -> Float[Array, "n ... 2"]:
        """The ends of an interval that holds a new label with probability `level`."""
        return self._of_head("predict_interval", _NO_SPREAD, self.transform(x), level)

    def _of_head(self, method: str, lack: str, *arguments: object) -> Array:
        if not hasattr(self.head, method):
            raise TypeError(f"{type(self.head).__name__} gives no {lack}.")
        return getattr(self.head, method)(self.downstream.params, *arguments)

    # These raise AttributeError for a head without them, so `hasattr` tells.
    @property
    def relevance(self) -> Float[Array, " d"]:
        """Each feature's weight in the head's kernel, summing to 1."""
        return self.head.relevance(self.downstream.params)  # type: ignore[attr-defined]

    @property
    def left_out(self) -> Float[Array, "n ..."]:
        """The prediction, or the probabilities, for each labeled row without its own label."""
        return self.head.left_out(self.downstream.params)  # type: ignore[attr-defined]

    @property
    def outliers(self) -> Bool[Array, " n"]:
        """Which labels the head treats as outliers."""
        return self.head.outliers(self.downstream.params)  # type: ignore[attr-defined]


class TwoPhase(Struct):
    """phi = argmax sum_i log p_phi(x_i, s_i); then psi = argmin sum_j loss(g_{phi,psi}(x_j), y_j).

    Attributes:
        solver, head_solver: by default the model's and the head's own.

    >>> x, z = jp.Factor(1).sample(key, jp.FactorParams(jnp.full((5, 1), 2.0)), 200)
    >>> fit = jp.TwoPhase(jp.Factor(1), jp.Linear()).fit(key, x, x[:10], z[:10, 0])
    >>> bool(jnp.mean((fit.predict(x) - z[:, 0]) ** 2) < 0.1)
    True
    """

    model: Model
    head: Head
    solver: Solver | None = None
    head_solver: Solver | None = None

    def check_settings(self) -> None:
        if not isinstance(self.model, Model):
            raise TypeError(f"model must be a Model, such as Factor(rank=5), not {self.model!r}.")
        if not isinstance(self.head, Head):
            raise TypeError(f"head must be a Head, such as Linear(), not {self.head!r}.")

    @property
    def compiles_lightly(self) -> bool:
        return self.head.compiles_lightly

    @property
    def default_solvers(self) -> dict[str, Solver | None]:
        return {"solver": self.model.default_solver(), "head_solver": self.head.default_solver()}

    def fit(
        self,
        key: Key,
        x_unlabeled: Unlabeled,
        x: Rows,
        y: Labels,
        *,
        unlabeled_weight: OtherWeights | None = None,
        weight: Weights | None = None,
    ) -> TwoPhaseFit:
        """Run both phases, and return the fit. Works under jit, vmap and grad.

        Args:
            x_unlabeled: (m, d), or a `Stream`; pairs for a contrastive model or a student.
            x, y: the labeled rows (n, d), and their labels (n,) or (n, targets).
            unlabeled_weight, weight: (m,) and (n,).
        """
        check_key(key)
        unlabeled: Source | Data
        if isinstance(x_unlabeled, Source):
            unlabeled = open_source(self.model, x_unlabeled, unlabeled_weight)
            row_shape = unlabeled.row_shape
        else:
            unlabeled = as_data(x_unlabeled, unlabeled_weight, ("x_unlabeled", "unlabeled_weight"))
            # `solve` prepares the rows for the fit, and a model's `prepare` must act only once.
            row_shape = self.model.prepare(unlabeled).row_shape
        x = _as_rows(x)
        if (shape := jax.tree.leaves(x)[0].shape[1:]) != row_shape:
            raise ValueError(f"Rows of x have shape {shape}, and rows of x_unlabeled {row_shape}.")
        first, second = jax.random.split(key)
        return self.fit_head(second, self.pretrain(first, unlabeled), x, y, weight=weight)

    @property
    def first_phase(self) -> tuple[Model, Solver | None]:
        """The settings that `pretrain` reads."""
        return self.model, self.solver

    def pretrain(
        self, key: Key, x_unlabeled: Unlabeled, *, weight: Weights | None = None
    ) -> Solution:
        """Run phase 1 alone, and return its solution for `fit_head`."""
        return solve(key, self.model, x_unlabeled, self.solver, weight=weight)

    def fit_head(
        self, key: Key, pretraining: Solution, x: Rows, y: Labels, *, weight: Weights | None = None
    ) -> TwoPhaseFit:
        """Run phase 2 alone, on the result of `solve`, so that many heads share one pretraining."""
        x, y = as_labeled(x, y)
        z = _transform(self.model, pretraining.params, x)
        head = self.head.with_blocks(self.model.blocks(pretraining.params))
        encode = functools.partial(_transform, self.model, pretraining.params)
        solver = validating_on(self.head_solver, encode)
        downstream = solve(key, head, (z, y), solver, weight=weight)
        return TwoPhaseFit(self.model, head, pretraining, downstream)


def as_labeled(x: Rows, y: Labels) -> tuple[PyTree, Array]:
    x, y = _as_rows(x), as_array("y", y)
    if y.shape[:1] != (rows := len(jax.tree.leaves(x)[0]),) or not y.size:
        raise ValueError(
            f"y must hold a label for each row of x, and at least one: x has {rows} rows, "
            f"and y has shape {y.shape}."
        )
    return x, y


def _as_rows(x: Rows) -> PyTree:
    x = as_rows("x", x)
    if hasattr(x, "ndim") and x.ndim < 2:
        raise ValueError(f"x must have shape (rows, columns), not {x.shape}.")
    return x


@jit_by_effort()
def _transform(model: Model, params: PyTree, x: Array) -> Array:
    return model.transform(params, x)
