"""A factor analysis as papers report it: standardised, rotated, with standard errors."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpretrain.core.floats import precise
from jaxpretrain.models.factor import criteria
from jaxpretrain.models.factor.criteria import Criterion, Loadings
from jaxpretrain.models.factor.density import FactorParams
from jaxpretrain.models.factor.information import Information
from jaxpretrain.models.factor.projection import Rotations, Turn
from jaxpretrain.models.factor.rotation import CLASSICAL, rotate
from jaxpretrain.numerics import lapack
from jaxpretrain.numerics.linalg import fix_signs
from jaxpretrain.runtime.kept_programs import bounded_jit


class RotationSettings(NamedTuple):
    """`FactorAnalysis`'s arguments `rotation`, `oblique` and `kaiser`."""

    method: str | Criterion | None
    oblique: bool | None
    kaiser: bool


def _deviations(params: FactorParams) -> Float[Array, "d 1"]:
    return jnp.sqrt(jnp.sum(params.loadings**2, axis=1) + params.noise_variance)[:, None]


@bounded_jit(static_argnums=(1,))
@precise
def rotated(params: FactorParams, settings: RotationSettings) -> tuple[Loadings, Turn]:
    """Rotated loadings in the columns' own units, and the factors' correlations.

    With no method the factors are those for which B' Psi^-1 B is diagonal.
    """
    loadings, (method, oblique, kaiser) = params.loadings, settings
    if method is None:
        whitened = loadings / jnp.sqrt(params.noise_variance)[:, None]
        fixed = jax.lax.stop_gradient(whitened)
        axes = lapack.eigh(fixed.T @ fixed)[1][:, ::-1]
        axes *= jnp.where(jnp.sum(fix_signs(fixed @ axes) * (fixed @ axes), axis=0) < 0, -1, 1)
        if len(axes) > 1:
            axes = Rotations(criteria.principal, False).settled(whitened, axes)
        return loadings @ axes, jnp.eye(len(axes), dtype=axes.dtype)
    # scikit-learn finds its rotations in the columns' own units, and psych on standardised ones.
    unit = 1 if method in CLASSICAL and not kaiser else _deviations(params)
    found = rotate(loadings / unit, method, oblique=oblique, normalise=kaiser)
    return loadings @ found.matrix, found.correlation


@bounded_jit(static_argnums=(1,))
def _jacobian(params: FactorParams, settings: RotationSettings) -> FactorParams:
    return jax.jacfwd(lambda p: rotated(p, settings)[0] / _deviations(p))(params)


def standardised(params: FactorParams) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The loadings and the noise variances in each column's deviations, and those deviations."""
    loadings = np.asarray(params.loadings, float)
    noise = np.exp(0.0 if params.log_noise is None else params.log_noise) * np.ones(len(loadings))
    unit = np.sqrt(np.sum(loadings**2, axis=1) + noise)
    return loadings / unit[:, None], noise / unit**2, unit


def standard_errors(
    params: FactorParams, settings: RotationSettings, information: Information
) -> Float[np.ndarray, "d r"]:
    """Of the standardised, rotated loadings, by the delta method, for normal rows.

    `information` is that of `standardised(params)`. It is singular along the rotations of B, which
    are just the directions that leave the rotated loadings as they are.
    """
    loadings, size = np.asarray(params.loadings), params.loadings.size
    unit = standardised(params)[2]
    derivatives = jax.device_get(_jacobian(params.replace(mean=None), settings))
    jacobian = (derivatives.loadings * unit[:, None]).reshape(size, size)
    if params.log_noise is None:
        information = information[:size, :size]
    else:
        jacobian = np.hstack([jacobian, derivatives.log_noise.reshape(size, -1)])
        if params.log_noise.size == 1:
            information = np.add.reduceat(information, np.arange(size + 1), axis=0)
            information = np.add.reduceat(information, np.arange(size + 1), axis=1)
    scale = np.diag(information) ** -0.5
    values, vectors = np.linalg.eigh(scale[:, None] * information * scale)
    rotations = math.comb(loadings.shape[1], 2)
    root = (jacobian * scale) @ vectors[:, rotations:] / np.sqrt(np.abs(values[rotations:]))
    return np.linalg.norm(root, axis=1).reshape(loadings.shape)
