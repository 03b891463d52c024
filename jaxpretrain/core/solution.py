"""The result of a fit. Failure is a value, so that one bad seed cannot end a sweep."""

import enum
import warnings
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from jaxpretrain.core.floats import all_finite
from jaxpretrain.core.struct import Array, PyTree, Struct


class Status(enum.IntEnum):
    """How a fit ended. A larger code is a worse ending.

    >>> jp.Status(2).name
    'NON_FINITE'
    """

    CONVERGED = 0
    NOT_CONVERGED = 1
    NON_FINITE = 2


_REMEDIES = {
    Status.NOT_CONVERGED: "ended with its residual above the tolerance. Raise max_steps or tol, "
    "change the learning rate (a schedule must not reach zero too soon), or standardise the data",
    Status.NON_FINITE: "met NaN or infinity. Look for them in the data and the weights (NaN cells "
    "need a model with missing=True), or lower the learning rate",
}
_DIVERGED = (
    "had {:,} divergent step(s), so its draws miss a part of the posterior. Write the model in "
    "parameters whose scales do not depend on each other, such as a hierarchy's non-centred ones"
)


class FitError(RuntimeError):
    """Raised by `check` on a fit that failed.

    >>> try:
    ...     jp.Solution.judge(None, jnp.array(jnp.nan)).check()
    ... except jp.FitError as error:
    ...     print(str(error)[:28])
    The fit met NaN or infinity.
    """


class BoundaryWarning(UserWarning):
    """A variance ended on its floor: a Heywood case, or a collapsed component.

    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=jp.BoundaryWarning):
    ...     _ = jp.Solution.judge(None, jnp.zeros(())).replace(boundary=np.array([True])).check()
    """


class Solution(Struct):
    """A fit and how it ended.

    Attributes:
        params: the fitted parameters. After a NaN, a gradient solver's last with a finite loss.
        loss: the target's loss at the solver's parameters; zero for a target that has none.
        residual: the solver's distance from a stationary point; zero for a closed form.
        steps: how many updates were made.
        status: a `Status` code.
        boundary: which variances ended on their floor, for models that have one.
        differentiable: whether derivatives through this fit are those of an optimum. False if it
            did not converge, or has discrete parameters.
        history, validation_history: the loss along the way, where the solver keeps it.
        state: what EM over a stream needs to take in more rows.
        term_history: beside `history`, each named term that the loss returned, such as a KL term.
        divergences: how many of a sampler's steps were unstable, where it counts them.
        tracked: for each function in the solver's `track`, its value at each check: (checks, ...).
        tracked_steps: the step of each of those checks. Both are NaN after an early end.

    >>> bool(jp.Solution.judge(None, jnp.zeros(()), residual=0.1, tol=0.01).converged)
    False
    """

    params: PyTree
    loss: Array
    residual: Array
    steps: Array
    status: Array
    boundary: Array | None = None
    differentiable: Array | None = None
    history: PyTree = None
    validation_history: PyTree = None
    state: PyTree = None
    term_history: dict[str, Array] | None = None
    divergences: Array | None = None
    tracked: dict[str, PyTree] | None = None
    tracked_steps: Array | None = None

    @classmethod
    def judge(
        cls,
        params: PyTree,
        loss: ArrayLike = 0.0,
        residual: ArrayLike = 0.0,
        tol: ArrayLike = 0.0,
        steps: ArrayLike = 0,
    ) -> Self:
        """Build a solution whose status follows from finiteness and the final residual alone."""
        loss = jnp.asarray(loss, jnp.result_type(loss))
        residual = jnp.asarray(residual, loss.dtype)
        status = jnp.where(residual <= tol, Status.CONVERGED, Status.NOT_CONVERGED)
        status = jnp.where(all_finite((params, loss)), status, Status.NON_FINITE)
        return cls(params, loss, residual, jnp.asarray(steps, jnp.int32), status.astype(jnp.int32))

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED

    def check(self, name: str = "The fit") -> Self:
        """On the host, raise `FitError` if any lane failed, and warn of a boundary solution."""
        status = np.asarray(self.status)
        worst = Status(status.max())
        if worst != Status.CONVERGED:
            lanes = f" in {np.sum(status == worst)} of {status.size} lanes" if status.ndim else ""
            remedy = _REMEDIES[worst]
            if (
                worst == Status.NOT_CONVERGED
                and self.divergences is not None
                and np.any(self.divergences)
            ):
                remedy = _DIVERGED.format(np.sum(self.divergences))
            raise FitError(f"{name}{lanes} {remedy}.")
        if self.boundary is not None and np.any(self.boundary):
            where = np.unique(np.nonzero(np.atleast_1d(self.boundary))[-1]).tolist()
            message = f"{name} left variances {where} on their floor. Try a smaller model."
            warnings.warn(message, BoundaryWarning, stacklevel=2)
        return self
