"""Neural encoders that learn by comparing the rows of a batch: a teacher, and its student."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import (
    as_floats,
    as_matrix,
    check_choice,
    check_count,
    check_encoder,
    check_positive,
)
from jaxpretrain.core.data import Batch
from jaxpretrain.core.struct import Array, PyTree, Scalar, Struct, static
from jaxpretrain.core.target import Solver
from jaxpretrain.losses import cmc, cmd, info_nce
from jaxpretrain.models.base import Model
from jaxpretrain.models.views import Jitter
from jaxpretrain.solvers import Training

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

    encoder: Any = static()
    projected: int | None = static(default=None)
    dense: bool = static(default=False)

    def check_settings(self) -> None:
        check_encoder(self.encoder)
        if self.projected is not None:
            check_count("projected", self.projected)

    @property
    def differentiable(self) -> bool:
        return False

    def default_solver(self) -> Solver:
        return Training()

    def init(self, key: Array, data: Batch) -> PyTree:
        x = jax.tree.leaves(data.rows)[0][:1]
        encoder_key, projection_key = jax.random.split(key)
        variables, projection = self.encoder.init(encoder_key, x), None
        if self.projected is not None:
            h = jax.eval_shape(self.encoder.apply, variables, x)
            shape = (h.shape[1], self.projected)
            projection = jax.random.normal(projection_key, shape, h.dtype) / h.shape[1] ** 0.5
        return {"encoder": variables, "projection": projection}

    def _run(self, params: PyTree, x: Array, *, training: bool, dense: bool) -> tuple[Any, PyTree]:
        variables, method = params["encoder"], {"method": "maps"} if dense else {}
        if not (training and "batch_stats" in variables):
            return self.encoder.apply(variables, x, **method), params
        h, statistics = self.encoder.apply(variables, x, mutable=["batch_stats"], **method)
        return h, {**params, "encoder": {**variables, **statistics}}

    def transform(self, params: PyTree, x: Any) -> Array:
        return self._run(params, as_floats("x", x), training=False, dense=self.dense)[0]

    def training_transform(self, params: PyTree, x: Array) -> tuple[Any, PyTree]:
        return self._run(params, as_floats("x", x), training=True, dense=self.dense)

    def encode(self, params: PyTree, x: Array) -> Array:
        """h(x): (width,)."""
        return jax.tree.map(lambda h: h[0], self.transform(params, jnp.asarray(x)[None]))

    def embed(self, params: PyTree, x: Array, *, training: bool = False) -> tuple[Array, PyTree]:
        """What the loss sees, and `params` with their running statistics."""
        h, params = self._run(params, x, training=training, dense=False)
        return (h if params["projection"] is None else h @ params["projection"]), params

    def compare(
        self, params: PyTree, batch: Batch, key: Array, training: bool
    ) -> tuple[Array, PyTree]:
        """The loss of one batch, and `params` with their running statistics."""
        raise NotImplementedError(f"{type(self).__name__} has no loss of its own.")

    def training_loss(self, params: PyTree, batch: Batch, key: Array) -> tuple[Array, PyTree]:
        return self.compare(params, batch, key, True)

    def loss(self, params: PyTree, data: Batch) -> Array:
        def total(block: Batch) -> Array:
            return block.count * self.compare(params, block, jax.random.key(0), False)[0]

        return data.accumulate(total, _BLOCK_ROWS) / data.count


class InfoNCE(Embedding):
    """Self-supervised: `losses.info_nce` on two random views of each row.

    Attributes:
        views: `Jitter` for rows of numbers, `Crop` for images, or a callable `Struct` like them.
    """

    views: Any = Jitter()
    temperature: Scalar = 0.2

    def check_settings(self) -> None:
        super().check_settings()
        check_positive("temperature", self.temperature)
        _check_views(self.views)

    def prepare(self, data: Any) -> Batch:
        return Batch(as_floats("x", data.rows), data.weight)

    def compare(
        self, params: PyTree, batch: Batch, key: Array, training: bool
    ) -> tuple[Array, PyTree]:
        views = self.views(key, jnp.concatenate([batch.rows, batch.rows]))
        h, params = self.embed(params, views, training=training)
        view, other = jnp.split(h, 2)
        return info_nce(view, other, self.temperature, mask=batch.weight), params


class Paired(NamedTuple):
    """Target rows x (m, ...), and the teacher's embedding (m, k) of each one's source.

    `groups` (m,) numbers the sources, where several targets share one.
    """

    x: Any
    teacher: Any
    groups: Any = None


class Student(Embedding):
    """An encoder of the target modality, fitted to `Paired` rows by `losses.cmd` or `losses.cmc`.

    Attributes:
        objective: "cmd", or "cmc", which needs the teacher's width from h or from `projected`.
        views: if given, training sees a random view of each target.
    """

    objective: str = static(default="cmd")
    views: Any = None
    temperature: Scalar = 0.2

    def check_settings(self) -> None:
        super().check_settings()
        check_choice("objective", self.objective, OBJECTIVES)
        check_positive("temperature", self.temperature)
        if self.views is not None:
            _check_views(self.views)

    def prepare(self, data: Any) -> Batch:
        if not isinstance(data.rows, tuple) or len(data.rows) not in (2, 3):
            raise ValueError("A Student is fitted to jp.Paired(x, teacher).")
        x, teacher, groups = Paired(*data.rows)
        return Batch(Paired(as_floats("x", x), as_matrix("teacher", teacher), groups), data.weight)

    def compare(
        self, params: PyTree, batch: Batch, key: Array, training: bool
    ) -> tuple[Array, PyTree]:
        x, teacher, groups = batch.rows
        if training and self.views is not None:
            x = self.views(key, x)
        h, params = self.embed(params, x, training=training)
        if self.objective == "cmd":
            return cmd(teacher, h, self.temperature, mask=batch.weight), params
        return cmc(teacher, h, self.temperature, mask=batch.weight, groups=groups), params


def _check_views(views: Any) -> None:
    if not (isinstance(views, Struct) and callable(views)):
        raise TypeError("views must be a jp.Struct with __call__(key, x), such as jp.Jitter().")
