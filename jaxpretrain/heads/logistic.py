"""Multinomial logistic regression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpretrain.core.checks import check_positive
from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import divide, precise
from jaxpretrain.core.struct import Array, Scalar
from jaxpretrain.heads.base import ClassHead, one_hot, testable_weight
from jaxpretrain.heads.linear import LinearParams
from jaxpretrain.heads.spectrum import Spectrum

# scikit-learn's C, for standardised features.
_STRENGTHS = (0.03, 0.3, 3.0, 30.0)
_FOLDS = 5
_STEPS = 60


class Logistic(ClassHead):
    """P(y | z) = softmax(z coef + intercept); minimises -mean log P(y | z) + ridge |coef|^2.

    Attributes:
        classes: how many there are. y holds numbers from 0 to classes - 1.
        ridge: the penalty. Without one, separable labels have no optimum.

    >>> z, head = jnp.array([[-1.0], [1.0]]), jp.Logistic(ridge=0.1)
    >>> head.predict(jp.solve(key, head, (z, jnp.array([0, 1]))).params, z).tolist()
    [0, 1]
    """

    ridge: Scalar = 1e-3

    ignores_padding = True

    def check_settings(self) -> None:
        super().check_settings()
        check_positive("ridge", self.ridge, or_zero=True)

    def init(self, key: Array, data: Batch) -> LinearParams:
        z = data.rows[0]
        return LinearParams(
            jnp.zeros((z.shape[1], self.classes), z.dtype), jnp.zeros(self.classes, z.dtype)
        )

    def loss(self, params: LinearParams, data: Batch) -> Array:
        z, y = data.rows
        cross_entropy = -jnp.sum(one_hot(y, self.classes) * jax.nn.log_softmax(params(z)), axis=1)
        return data.average(cross_entropy) + self.ridge * jnp.sum(params.coef**2)

    def predict(self, params: LinearParams, z: Array) -> Array:
        """Class numbers (n,)."""
        return jnp.argmax(params(z), axis=1)

    def predict_proba(self, params: LinearParams, z: Array) -> Array:
        """(n, classes)."""
        return jax.nn.softmax(params(z))


class Path(NamedTuple):
    """Fits at several penalties, and the log-likelihood that each gives to held-out labels."""

    coef: Array
    intercept: Array
    held_out: Array


@precise
def cross_validated_path(data: Batch, classes: int) -> Path:
    """Fit every penalty and stratified fold at once, as the columns of one matrix product."""
    z, y = data.rows
    spectrum = Spectrum.of(data, intercept=True, by_gram=True)
    design = jnp.column_stack([(z - spectrum.feature_mean) @ spectrum.right.T, jnp.ones_like(y)])
    variance = Batch(z, data.weight).variance()
    unit = divide(jnp.sum(variance), jnp.sum(variance > 0).astype(z.dtype))
    penalised = jnp.append(jnp.ones_like(spectrum.values), 0)[:, None, None, None]
    # Axes: coefficient or row, class, penalty, fold. The last fold holds nothing out.
    ridge = penalised * unit / data.count / jnp.array(_STRENGTHS, z.dtype)[:, None]
    place = jnp.argsort(jnp.argsort(jnp.where(data.weight > 0, y, classes)))
    held = (place[:, None] % _FOLDS == jnp.arange(_FOLDS + 1))[:, None, None]
    share, labels = (
        data.weight[:, None, None, None] * ~held / data.count,
        one_hot(y, classes)[..., None, None],
    )
    # The Hessian is at most half the features' Gram matrix (Bohning), which is diagonal here.
    curvature = jnp.append(spectrum.values**2, 1)[:, None, None, None] / 2 + ridge

    def accelerate(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, ahead = state
        errors = share * (jax.nn.softmax(jnp.tensordot(design, ahead, 1), axis=1) - labels)
        new = ahead - divide(jnp.tensordot(design.T, errors, 1) + ridge * ahead, curvature)
        return new, new + (step / (step + 3)).astype(z.dtype) * (new - coef)

    zeros = jnp.zeros((design.shape[1], classes, len(_STRENGTHS), _FOLDS + 1), z.dtype)
    coef = lax.fori_loop(0, _STEPS, accelerate, (zeros, zeros))[0]
    log_probs = jax.nn.log_softmax(jnp.tensordot(design, coef, 1), axis=1)
    weight = testable_weight(one_hot(y, classes), data.weight)
    held_out = jnp.sum(weight[:, None, None, None] * held * labels * log_probs, axis=(0, 1, 3))
    weights = jnp.einsum("kp,kcs->spc", spectrum.right, coef[:-1, ..., -1])
    return Path(weights, coef[-1, ..., -1].T - spectrum.feature_mean @ weights, held_out)
