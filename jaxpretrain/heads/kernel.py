"""A tuned nonlinear classifier: the baseline for learners that pretrain."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import divide, precise, take_best
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array, Struct
from jaxpretrain.core.target import Solver
from jaxpretrain.heads.base import ClassHead, one_hot
from jaxpretrain.numerics import lapack
from jaxpretrain.solvers import Exact

_SHARPNESS = (0.5, 1.5, 4.0, 10.0)
_RIDGES = (1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 3.0)


class KernelParams(Struct):
    """scores(z) = offset + sum_j dual_j exp(-sharpness |z - anchors_j|^2)."""

    anchors: Array
    dual: Array
    offset: Array
    sharpness: Array
    ridge: Array


class KernelClassifier(ClassHead):
    """Gaussian-kernel ridge regression on one-hot labels. O(n^3).

    The kernel's width and the penalty are those of least leave-one-out error.

    Attributes:
        classes: how many there are. y holds numbers from 0 to classes - 1.

    >>> z, head = jnp.array([[0.0], [0.1], [1.0], [1.1]]), jp.KernelClassifier()
    >>> head.predict(jp.solve(key, head, (z, jnp.array([0, 0, 1, 1]))).params, z).tolist()
    [0, 0, 1, 1]
    """

    differentiable = False

    def default_solver(self) -> Solver:
        return Exact()

    @precise
    def scores(self, params: KernelParams, z: Array) -> Array:
        """(n, classes)."""
        kernel = jnp.exp(-params.sharpness * _squared_distances(z, params.anchors))
        return params.offset + kernel @ params.dual

    def predict(self, params: KernelParams, z: Array) -> Array:
        """Class numbers (n,)."""
        return jnp.argmax(self.scores(params, z), axis=1)

    def loss(self, params: KernelParams, data: Batch) -> Array:
        z, y = data.rows
        params = lax.stop_gradient(params).replace(dual=params.dual)
        scores = self.scores(params, z)
        penalty = params.ridge * jnp.sum(params.dual * (scores - params.offset)) / data.count
        return data.average(jnp.sum((scores - one_hot(y, self.classes)) ** 2, axis=1)) + penalty

    def init(self, key: Array, data: Batch) -> KernelParams:
        z, y = data.rows
        distances = _squared_distances(z, z)
        typical = data.average(data.average(distances))
        offset, scale = data.average(one_hot(y, self.classes)), jnp.sqrt(data.weight)[:, None]
        targets = scale * (one_hot(y, self.classes) - offset)

        def at_width(sharpness: Array) -> tuple[Array, KernelParams]:
            values, vectors = lapack.eigh(scale * jnp.exp(-sharpness * distances) * scale.T)

            def at_ridge(ridge: Array) -> tuple[Array, KernelParams]:
                gain = 1 / (jnp.maximum(values, 0) + ridge)
                dual = vectors @ (gain[:, None] * (vectors.T @ targets))
                left_out = jnp.sum((dual / (vectors**2 @ gain)[:, None]) ** 2)
                return left_out, KernelParams(z, scale * dual, offset, sharpness, ridge)

            candidates = jax.vmap(at_ridge)(jnp.array(_RIDGES, z.dtype))
            return take_best(candidates[0], candidates)

        return take_best(*lax.map(at_width, divide(jnp.array(_SHARPNESS, z.dtype), typical)))

    def exact(self, key: Array, data: Batch) -> Solution:
        params = self.init(key, data)
        return Solution.judge(params, self.loss(params, data))


def _squared_distances(z: Array, anchors: Array) -> Array:
    z, anchors = z - anchors[0], anchors - anchors[0]
    return jnp.maximum(jnp.sum(z**2, 1)[:, None] - 2 * z @ anchors.T + jnp.sum(anchors**2, 1), 0)
