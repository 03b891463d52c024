"""A factor analysis as papers report it: standardised, rotated, with errors and fit indices."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxpretrain.models.factor import criteria
from jaxpretrain.models.factor.criteria import Criterion, Loadings
from jaxpretrain.models.factor.density import FactorParams
from jaxpretrain.models.factor.projection import Rotations, Turn
from jaxpretrain.models.factor.rotation import CLASSICAL, rotate
from jaxpretrain.numerics import lapack
from jaxpretrain.numerics.floats import precise
from jaxpretrain.numerics.linalg import fix_signs

Square = Float[np.ndarray, "d d"]
Method = str | Criterion | None


def _deviations(params: FactorParams) -> Float[Array, "d 1"]:
    return jnp.sqrt(jnp.sum(params.loadings**2, axis=1) + params.noise_variance)[:, None]


@jax.jit(static_argnums=(1, 2))
@precise
def turned(params: FactorParams, method: Method, oblique: bool | None) -> tuple[Loadings, Turn]:
    """Rotated loadings in the columns' own units, and the factors' correlations.

    With no method the factors are those for which B' Psi^-1 B is diagonal.
    """
    loadings = params.loadings
    if method is None:
        whitened = loadings / jnp.sqrt(params.noise_variance)[:, None]
        fixed = jax.lax.stop_gradient(whitened)
        axes = lapack.eigh(fixed.T @ fixed)[1][:, ::-1]
        axes *= jnp.where(jnp.sum(fix_signs(fixed @ axes) * (fixed @ axes), axis=0) < 0, -1, 1)
        if len(axes) > 1:
            axes = Rotations(criteria.principal, False).settled(whitened, axes)
        return loadings @ axes, jnp.eye(len(axes), dtype=axes.dtype)
    # scikit-learn finds its rotations in the columns' own units, and psych on standardised ones.
    unit = 1 if method in CLASSICAL else _deviations(params)
    found = rotate(loadings / unit, method, oblique=oblique)
    return loadings @ found.matrix, found.correlation


@jax.jit(static_argnums=(1, 2))
def _jacobian(params: FactorParams, method: Method, oblique: bool | None) -> FactorParams:
    return jax.jacfwd(lambda p: turned(p, method, oblique)[0] / _deviations(p))(params)


def standard_errors(
    params: FactorParams,
    method: Method,
    oblique: bool | None,
    patterns: Bool[np.ndarray, "p d"],
    counts: Float[np.ndarray, " p"],
) -> Float[np.ndarray, "d r"]:
    """Of the standardised, rotated loadings, by the delta method, for normal rows.

    `counts` rows have each of the `patterns` of seen cells. The information is singular along the
    rotations of B, which are just the directions that leave the rotated loadings as they are.
    """
    loadings, size = np.asarray(params.loadings), params.loadings.size
    noise = np.exp(0.0 if params.log_noise is None else params.log_noise) * np.ones(len(loadings))
    unit = np.sqrt(np.sum(loadings**2, axis=1) + noise)
    information = _information(loadings / unit[:, None], noise / unit**2, patterns, counts)
    slopes = jax.device_get(_jacobian(params.replace(mean=None), method, oblique))
    jacobian = (slopes.loadings * unit[:, None]).reshape(size, size)
    if params.log_noise is None:
        information = information[:size, :size]
    else:
        jacobian = np.hstack([jacobian, slopes.log_noise.reshape(size, -1)])
        if params.log_noise.size == 1:
            information = np.add.reduceat(information, np.arange(size + 1), axis=0)
            information = np.add.reduceat(information, np.arange(size + 1), axis=1)
    scale = np.diag(information) ** -0.5
    values, vectors = np.linalg.eigh(scale[:, None] * information * scale)
    rotations = math.comb(loadings.shape[1], 2)
    root = (jacobian * scale) @ vectors[:, rotations:] / np.sqrt(np.abs(values[rotations:]))
    return np.linalg.norm(root, axis=1).reshape(loadings.shape)


def _information(
    loadings: Float[np.ndarray, "d r"],
    noise: Float[np.ndarray, " d"],
    patterns: Bool[np.ndarray, "p d"],
    counts: Float[np.ndarray, " p"],
) -> Float[np.ndarray, "d*(r+1) d*(r+1)"]:
    """sum over rows of tr(P dSigma P dSigma) / 2 in B and log Psi. P is the seen precision."""
    size, width = loadings.size, len(loadings)
    weighted = patterns[:, :, None] * loadings / noise[:, None]
    gains = weighted @ np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ weighted)  # P B
    precisions = patterns[:, :, None] * np.diag(1 / noise) - gains @ weighted.mT

    def total(subscripts: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum(subscripts, counts[:, None, None] * left, right, optimize=True)

    own = total("pij,pab->iajb", precisions, loadings.T @ gains) + total(
        "pib,pja->iajb", gains, gains
    )
    cross = (total("pij,pja->iaj", precisions, gains) * noise).reshape(size, width)
    noises = total("pij,pij->ij", precisions, precisions) * np.outer(noise, noise) / 2
    return np.block([[own.reshape(size, size), cross], [cross.T, noises]])


def fit_indices(
    observed: Square, fitted: Square, rows: float, rank: int, parameters: int
) -> dict[str, float]:
    """How near a covariance with so many parameters comes to the observed one.

    The chi-square has Bartlett's correction, and the RMSEA's interval covers 90%.
    """
    from scipy import optimize, stats

    deviations = np.sqrt(np.where(np.diag(observed) > 0, np.diag(observed), np.diag(fitted)))
    width, unit = len(observed), np.outer(deviations, deviations)
    observed, fitted = observed / unit, fitted / unit
    pairs, residual = math.comb(width, 2), observed - fitted
    freedom = pairs + width - parameters
    indices = {"rows": rows, "df": freedom}
    indices |= dict.fromkeys(
        ("chi_square", "p_value", "rmsea", "rmsea_low", "rmsea_high", "tli", "cfi"), math.nan
    )
    indices["srmr"] = math.sqrt(np.sum(np.triu(residual) ** 2) / (pairs + width))
    indices["rmsr"] = math.sqrt(np.sum(np.triu(residual, 1) ** 2) / max(pairs, 1))
    spectrum, null_rows = np.linalg.eigvalsh(observed), rows - 1 - (2 * width + 5) / 6
    corrected = null_rows - 2 * rank / 3
    if spectrum[0] < 1e-10 or corrected <= 0 or freedom <= 0 or not pairs:
        return indices
    null = -np.sum(np.log(spectrum))
    discrepancy = np.trace(np.linalg.solve(fitted, observed)) + np.linalg.slogdet(fitted)[1]
    discrepancy = max(discrepancy + null - width, 0)
    chi_square = corrected * discrepancy

    def noncentrality(below: float) -> float:
        def excess(shift: float) -> float:
            return stats.ncx2.cdf(chi_square, freedom, shift) - below

        return optimize.brentq(excess, 0, 2 * chi_square + 100) if excess(0) > 0 else 0

    excess = max(chi_square - freedom, 0)
    shifts = {"rmsea": excess, "rmsea_low": noncentrality(0.95), "rmsea_high": noncentrality(0.05)}
    indices |= {name: math.sqrt(shift / freedom / (rows - 1)) for name, shift in shifts.items()}
    return indices | {
        "chi_square": chi_square,
        "p_value": stats.chi2.sf(chi_square, freedom),
        "tli": (null / pairs - discrepancy / freedom) / (null / pairs - 1 / corrected),
        "cfi": 1 - excess / max(null_rows * null - pairs, excess, 1e-300),
    }
