"""Algorithm 1: pretrain by maximum likelihood, freeze, and fit a head."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import as_array
from jaxpretrain.core.data import as_data
from jaxpretrain.core.solution import Solution, Status
from jaxpretrain.core.struct import Array, Struct
from jaxpretrain.core.target import Solver
from jaxpretrain.heads import Head
from jaxpretrain.models import Model
from jaxpretrain.solvers import solve
from jaxpretrain.solvers.driver import check_key


class TwoPhaseFit(Struct):
    """A fitted model and head.

    Attributes:
        pretraining: phase 1's solution; its `params` are the model's.
        downstream: phase 2's solution; its `params` are the head's.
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

    def check(self) -> Self:
        """On the host, raise `FitError` if either phase failed."""
        self.pretraining.check("Pretraining")
        self.downstream.check("Fitting the head")
        return self

    def transform(self, x: Any) -> Array:
        """The representation (n, width) of rows x."""
        if self.status.ndim:
            raise ValueError(
                "This holds many fits. Use jax.vmap(lambda fit: fit.predict(x))(fits)."
            )
        return _transform(self.model, self.pretraining.params, _as_rows(x))

    def predict(self, x: Any) -> Array:
        """g(x) for rows x of shape (n, ...)."""
        return self.head.predict(self.downstream.params, self.transform(x))

    def predict_proba(self, x: Any) -> Array:
        """(n, classes), for a head that gives probabilities."""
        if not hasattr(self.head, "predict_proba"):
            raise TypeError(f"{type(self.head).__name__} gives no probabilities. Try Logistic.")
        return self.head.predict_proba(self.downstream.params, self.transform(x))


class TwoPhase(Struct):
    """phi = argmax sum_i log p_phi(x_i, s_i); then psi = argmin sum_j loss(g_{phi,psi}(x_j), y_j).

    Attributes:
        solver, head_solver: by default the model's and the head's own.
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

    def fit(
        self,
        key: Array,
        x_unlabeled: Any,
        x: Any,
        y: Any,
        *,
        unlabeled_weight: Any = None,
        weight: Any = None,
    ) -> TwoPhaseFit:
        """Run both phases. Works under jit, vmap and grad.

        Args:
            x_unlabeled: (m, d); `Pairs` for a contrastive model, `Paired` for a student.
            x, y: the labeled rows (n, d), and their labels (n,) or (n, targets).
            unlabeled_weight, weight: (m,) and (n,).
        """
        check_key(key)
        unlabeled = as_data(x_unlabeled, unlabeled_weight, ("x_unlabeled", "unlabeled_weight"))
        unlabeled = self.model.prepare(unlabeled)
        x = _as_rows(x)
        if x.shape[1:] != unlabeled.row_shape:
            raise ValueError(
                f"Rows of x have shape {x.shape[1:]}, and rows of x_unlabeled "
                f"{unlabeled.row_shape}."
            )
        first, second = jax.random.split(key)
        pretraining = solve(first, self.model, unlabeled, self.solver)
        return self.fit_head(second, pretraining, x, y, weight=weight)

    def fit_head(
        self, key: Array, pretraining: Solution, x: Any, y: Any, *, weight: Any = None
    ) -> TwoPhaseFit:
        """Run phase 2 alone, on the result of `solve`, so that many heads share one pretraining."""
        x, y = as_labeled(x, y)
        z = _transform(self.model, pretraining.params, x)
        downstream = solve(key, self.head, (z, y), self.head_solver, weight=weight)
        return TwoPhaseFit(self.model, self.head, pretraining, downstream)


def as_labeled(x: Any, y: Any) -> tuple[Array, Array]:
    x, y = _as_rows(x), as_array("y", y)
    if y.shape[:1] != x.shape[:1] or not y.size:
        raise ValueError(
            f"y must hold a label for each row of x, and at least one: x has {len(x)} rows, "
            f"and y has shape {y.shape}."
        )
    return x, y


def _as_rows(x: Any) -> Array:
    x = as_array("x", x)
    if x.ndim < 2:
        raise ValueError(f"x must have shape (rows, columns), not {x.shape}.")
    return x


@jax.jit
def _transform(model: Model, params: Any, x: Array) -> Array:
    return model.transform(params, x)
