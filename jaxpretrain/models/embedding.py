"""Neural encoders that learn by comparing the rows of a batch: a teacher, and its student."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxpretrain.core.checks import (
    as_floats,
    as_matrix,
    check_choice,
    check_count,
    check_encoder,
    check_positive,
)
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, PyTree, Scalar, Struct, static
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Features, Key, Rows, Value
from jaxpretrain.losses import cmc, cmd, info_nce
from jaxpretrain.models.base import Model
from jaxpretrain.models.views import Jitter
from jaxpretrain.solvers import Training

if TYPE_CHECKING:
    from jaxpretrain.encoders.modes import Encoder

# A random augmentation of rows: (key, x) to rows like x.
Views = Callable[[Key, Array], Array]

OBJECTIVES = ("cmd", "cmc")
# Rows are compared within blocks of this size, so that the cost stays linear in their number.
_BLOCK_ROWS = 256


class Embedding(Model):
    """The representation h(x) of an encoder.

    Its parameters are {"encoder": the flax variables, "projection": a matrix or None}.

    Attributes:
        encoder: h, a `flax.linen` module from (rows, ...) to (rows, width).
        projected: the width of a linear layer after h, which only the loss sees.
        dense: whether the representation is `encoder.maps(x)`, for a head on pixels.
    """

    encoder: "Encoder" = static()
    projected: int | None = static(default=None)
    dense: bool = static(default=False)

    differentiable = False
    ignores_padding = ("init",)

    def check_settings(self) -> None:
        check_encoder(self.encoder)
        if self.projected is not None:
            check_count("projected", self.projected)

    def default_solver(self) -> Solver:
        return Training()

    def init(self, key: Key, data: Batch) -> PyTree:
        from jaxpretrain.encoders import modes  # flax is slow to import

        x = jax.tree.leaves(data.rows)[0][:1]
        encoder_key, projection_key = jax.random.split(key)
        variables, projection = modes.initialise(self.encoder, encoder_key, x), None
        if self.projected is not None:
            h = jax.eval_shape(lambda: modes.run(self.encoder, variables, x)[0])
            shape = (h.shape[1], self.projected)
            projection = jax.random.normal(projection_key, shape, h.dtype) / h.shape[1] ** 0.5
        return {"encoder": variables, "projection": projection}

    def trainable(self, params: PyTree) -> PyTree:
        from jaxpretrain.encoders import modes

        every = jax.tree.map(lambda _: True, params)
        return {**every, "encoder": modes.trainable(params["encoder"])}

    @precise
    def _run(
        self, params: PyTree, x: Array, key: Key | None, dense: bool
    ) -> tuple[Features, PyTree]:
        from jaxpretrain.encoders import modes

        h, variables = modes.run(self.encoder, params["encoder"], x, key, "maps" if dense else None)
        return h, {**params, "encoder": variables}

    def transform(self, params: PyTree, x: Rows) -> Features:
        return self._run(params, as_floats("x", x), None, self.dense)[0]

    def training_transform(
        self, params: PyTree, x: Array, key: Key | None = None
    ) -> tuple[Features, PyTree]:
        return self._run(params, as_floats("x", x), key, self.dense)

    def encode(self, params: PyTree, x: Array) -> Array:
        """h(x): (width,)."""
        return jax.tree.map(lambda h: h[0], self.transform(params, jnp.asarray(x)[None]))

    def embed(self, params: PyTree, x: Array, key: Key | None = None) -> tuple[Features, PyTree]:
        """Return what the loss sees, and `params` with their running statistics. A key trains."""
        h, params = self._run(params, x, key, dense=False)
        return (h if params["projection"] is None else h @ params["projection"]), params

    def compare(
        self, params: PyTree, batch: Batch, key: Key, training: bool
    ) -> tuple[Value, PyTree]:
        """The loss of one batch, and `params` with their running statistics."""
        raise NotImplementedError(f"{type(self).__name__} has no loss of its own.")

    def training_loss(self, params: PyTree, batch: Batch, key: Key) -> tuple[Value, PyTree]:
        return self.compare(params, batch, key, True)

    def loss(self, params: PyTree, data: Batch) -> Value:
        def total(block: Batch) -> Array:
            return block.count * self.compare(params, block, jax.random.key(0), False)[0]

        return data.accumulate(total, _BLOCK_ROWS) / data.count


class InfoNCE(Embedding):
    """Self-supervised: `losses.info_nce` on two random views of each row.

    Attributes:
        views: `Jitter` for rows of numbers, `Crop` for images, or a callable `Struct` like them.

    >>> model, x = jp.InfoNCE(jp.encoders.Linear(2)), jax.random.normal(key, (16, 4))
    >>> model.transform(jp.solve(key, model, x, jp.Training(2)).params, x).shape
    (16, 2)
    """

    views: Views = Jitter()
    temperature: Scalar = 0.2

    ignores_padding = ("prepare",)

    def check_settings(self) -> None:
        super().check_settings()
        check_positive("temperature", self.temperature)
        _check_views(self.views)

    def prepare(self, data: Data) -> Batch:
        return Batch(as_floats("x", data.rows), data.weight)

    def compare(
        self, params: PyTree, batch: Batch, key: Key, training: bool
    ) -> tuple[Value, PyTree]:
        views = self.views(key, jnp.concatenate([batch.rows, batch.rows]))
        h, params = self.embed(params, views, key if training else None)
        view, other = jnp.split(h, 2)
        return info_nce(view, other, self.temperature, mask=batch.weight), params


class TeacherPairs(NamedTuple):
    """Target rows x (m, ...), and the teacher's embedding (m, k) of each one's source.

    `groups` (m,) numbers the sources, where several targets share one.

    >>> jp.TeacherPairs(np.ones((5, 3)), np.ones((5, 2))).groups is None
    True
    """

    x: PyTree  # an array, or for a stream any column that reads rows by number
    teacher: Float[Array | np.ndarray, "m k"]
    groups: Int[Array | np.ndarray, " m"] | None = None


Paired = TeacherPairs


class Student(Embedding):
    """An encoder of the target modality, fitted to `TeacherPairs` by `losses.cmd` or `cmc`.

    Attributes:
        objective: "cmd", or "cmc", which needs the teacher's width from h or from `projected`.
            Pass it as `loss=`, as elsewhere; the attribute `loss` is the method of every model.
        views: if given, training sees a random view of each target.

    >>> model, x = jp.Student(jp.encoders.Linear(2), loss="cmc"), jax.random.normal(key, (16, 4))
    >>> fit = jp.solve(key, model, jp.TeacherPairs(x, x[:, :2]), jp.Training(2))
    >>> model.transform(fit.params, x).shape
    (16, 2)
    """

    objective: str = static(default="cmd")
    views: Views | None = None
    temperature: Scalar = 0.2

    ignores_padding = ("prepare",)

    def __init__(
        self,
        encoder: "Encoder",
        projected: int | None = None,
        dense: bool = False,
        objective: str = "cmd",
        views: Views | None = None,
        temperature: Scalar = 0.2,
        *,
        loss: str | None = None,
    ) -> None:
        vars(self).update(encoder=encoder, projected=projected, dense=dense, views=views)
        vars(self).update(objective=objective if loss is None else loss, temperature=temperature)
        self.__post_init__()

    def check_settings(self) -> None:
        super().check_settings()
        check_choice("loss", self.objective, OBJECTIVES)
        check_positive("temperature", self.temperature)
        if self.views is not None:
            _check_views(self.views)

    def prepare(self, data: Data) -> Batch:
        if not isinstance(data.rows, tuple) or len(data.rows) not in (2, 3):
            raise ValueError("A Student is fitted to jp.TeacherPairs(x, teacher).")
        x, teacher, groups = TeacherPairs(*data.rows)
        return Batch(
            TeacherPairs(as_floats("x", x), as_matrix("teacher", teacher), groups), data.weight
        )

    def compare(
        self, params: PyTree, batch: Batch, key: Key, training: bool
    ) -> tuple[Value, PyTree]:
        x, teacher, groups = batch.rows
        if training and self.views is not None:
            x = self.views(key, x)
        h, params = self.embed(params, x, key if training else None)
        if self.objective == "cmd":
            return cmd(teacher, h, self.temperature, mask=batch.weight), params
        return cmc(teacher, h, self.temperature, mask=batch.weight, groups=groups), params


def _check_views(views: object) -> None:
    if not (isinstance(views, Struct) and callable(views)):
        raise TypeError("views must be a jp.Struct with __call__(key, x), such as jp.Jitter().")
