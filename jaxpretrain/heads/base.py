"""What a head is."""

from typing import Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxpretrain.core.checks import as_floats, as_matrix, check_count, concrete
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.struct import Array, PyTree, Scalar, static
from jaxpretrain.core.target import Solver, Target
from jaxpretrain.core.types import Blocks, Features
from jaxpretrain.solvers import Optax


class Head(Target):
    """A predictor on features z. Its `data.rows` is `(z, y)`, with z of shape (n, width).

    Write `init`, `loss` and `predict`, and the head can be fitted.

    >>> class Constant(jp.Head):
    ...     def init(self, key, data):
    ...         return jnp.zeros(())
    ...
    ...     def loss(self, level, data):
    ...         return data.average((data.rows[1] - level) ** 2)
    ...
    ...     def predict(self, level, z):
    ...         return jnp.full(len(z), level)
    >>> round(float(jp.solve(key, Constant(), (jnp.eye(2), jnp.array([1.0, 3.0]))).params), 3)
    2.0
    """

    ignores_padding = True

    def predict(self, params: PyTree, z: Array) -> Array:
        """Predictions for features (n, width)."""
        raise NotImplementedError(f"{type(self).__name__} must define predict(params, z).")

    def default_solver(self) -> Solver:
        return Optax()

    def prepare(self, data: Data) -> Batch:
        if not isinstance(data.rows, tuple) or len(data.rows) != 2:
            raise ValueError("A head is fitted to a tuple (features, y).")
        z, y = as_matrix("features", data.rows[0]), self.prepare_labels(data.rows[1])
        dtype = jnp.result_type(z, y)
        y = y.astype(dtype) if jnp.issubdtype(y.dtype, jnp.floating) else y
        return Batch((z.astype(dtype), y), data.weight.astype(dtype))

    def with_blocks(self, blocks: Blocks | None) -> Self:
        """This head, set up for features in the blocks that a model names, if it names any."""
        return self

    def prepare_labels(self, y: Array) -> Array:
        """Check the labels and convert their type."""
        return y

    def leverage(self, params: PyTree, z: Array) -> Array:
        """Each labeled row's leverage on its own prediction: (n,). By default all are equal."""
        size = sum(leaf.size for leaf in jax.tree.leaves(params))
        return jnp.full(len(z), min(size / len(z), 1), z.dtype)

    @property
    def affine(self) -> bool:
        """Whether `predict` is affine in z."""
        return False


class ClassHead(Head):
    """A head for y that holds class numbers, from 0 to `classes` - 1."""

    classes: int = static(default=2)

    ignores_padding = True

    def check_settings(self) -> None:
        check_count("classes", self.classes, least=2)

    def prepare_labels(self, y: Array) -> Array:
        return as_classes(y, self.classes)


@runtime_checkable
class HasClasses(Protocol):
    @property
    def classes(self) -> int | None: ...


def class_count(head: Head) -> int | None:
    """How many classes a head tells apart, or None for regression."""
    return head.classes if isinstance(head, HasClasses) else None


def one_hot(y: Array, classes: int) -> Array:
    """(n, classes), from the floats of `as_classes`."""
    return (y[:, None] == jnp.arange(classes)).astype(y.dtype)


def testable_weight(labels: Array, weight: Array) -> Array:
    """`weight`, but zero for a class's only row: once that is left out, no fit can get it right."""
    return weight * (labels @ ((weight > 0) @ labels) > 1)


def as_targets(y: Array) -> Array:
    """Real labels of shape (n,) or (n, targets)."""
    if y.ndim > 2:
        raise ValueError(f"y must have shape (n,) or (n, targets), not {y.shape}.")
    return as_floats("y", y)


def as_classes(y: Array, classes: int) -> Array:
    """Class numbers (n,), as floats. A traced label out of range becomes NaN, so the fit fails."""
    if y.ndim != 1:
        raise ValueError(f"y must have shape (n,), not {y.shape}.")
    # On the host where it can be, since each eager step of JAX compiles a program.
    xp = np if concrete(y) else jnp
    values = xp.asarray(y).astype(np.float32)
    valid = (values >= 0) & (values < classes) & (values == xp.round(values))
    if xp is np and np.any(stray := ~valid & np.isfinite(values)):
        raise ValueError(
            f"y must hold class numbers from 0 to classes - 1 = {classes - 1}, "
            f"not {values[stray][0]:g}."
        )
    return jax.device_put(xp.where(valid, values, np.float32("nan")))


@runtime_checkable
class SupportsProbabilities(Protocol):
    def predict_proba(self, params: PyTree, z: Features) -> Float[Array, "n classes"]:
        """Return each class's probability."""


@runtime_checkable
class SupportsIntervals(Protocol):
    def predict_interval(
        self, params: PyTree, z: Features, level: Scalar
    ) -> Float[Array, "n ... 2"]:
        """Return the ends of an interval that holds a new label with probability `level`."""
