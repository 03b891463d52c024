"""Informativeness: how far an error in the law of the unlabeled data can grow in that of (x, z)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, PyTree, Scalar
from jaxpretrain.core.types import Key, Rows, Value
from jaxpretrain.models import Contrastive, Model
from jaxpretrain.numerics import lapack
from jaxpretrain.numerics.linalg import procrustes
from jaxpretrain.theory.divergences import (
    Measured,
    log_ratios,
    shift_variation,
    total_variation,
    variation_of,
)


@precise
def kappa(
    key: Key, model: Model, params: PyTree, truth: PyTree, *, draws: int = 20_000
) -> Measured:
    """Return Assumption 3.2's kappa, at least 1: TV of (x, z) after alignment, over TV of x.

    The model needs `sample` and `align`; and `log_joint`, unless z is discrete.

    >>> model, truth = jp.Factor(1), jp.FactorParams(jnp.ones((3, 1)))
    >>> other = jp.FactorParams(1.5 * truth.loadings)
    >>> bool(1 < kappa(key, model, other, truth).value < 3)
    True
    """
    if type(model).align is Model.align:
        raise NotImplementedError(f"{type(model).__name__} must define align(params, reference).")

    def log_joints(params: PyTree, rows: tuple[PyTree, Array]) -> Array:
        return jax.vmap(model.log_joint, (None, 0, 0))(params, *rows)

    first, second = jax.random.split(key)
    pair = model.align(params, truth), truth
    joint = variation_of(log_ratios(first, log_joints, model.sample, pair, draws))
    return joint.over(total_variation(second, model, params, truth, draws=draws))


@precise
def contrastive_kappa(
    model: Contrastive,
    params: PyTree,
    truth: PyTree,
    x: Rows,
    beta: Float[Array, " r"],
    noise: Scalar = 1.0,
) -> Measured:
    """Return Assumption 3.6's kappa: TV of (x, y), over the Hellinger distance of (x, x', t).

    The head is the true `beta` (r,) under the rotation that best aligns the two encoders. Both
    distances are exact given x, and are averaged over the rows x (rows, ...), paired half with
    half.

    >>> problem, x = jp.problems.ContrastiveProblem(dim=3), jax.random.normal(key, (200, 3))
    >>> truth, other = problem.truth(key), problem.truth(jax.random.key(1))
    >>> bool(contrastive_kappa(problem.model, other.model, truth.model, x, truth.head).value > 0)
    True
    """
    ours, true = model.transform(params, x), model.transform(truth, x)
    gap = (ours @ procrustes(ours, true) - true) @ beta
    variation = shift_variation(jnp.abs(gap) / jnp.sqrt(noise**2 + beta @ beta))
    half = len(ours) // 2
    logits = [jnp.sum(f[:half] * f[half : 2 * half], axis=1) for f in (ours, true)]
    roots = [jnp.sqrt(jax.nn.sigmoid(jnp.stack([logit, -logit]))) for logit in logits]
    distance = Measured.mean_of(jnp.sum((roots[0] - roots[1]) ** 2, axis=0) / 2).root()
    return Measured.mean_of(variation).over(distance)


def factor_kappa_bound(singular_values: ArrayLike, *, constant: Scalar) -> Value:
    """Return the bound of Lemma 4.2: c (s_max + 1)^4 / s_min^3, from the singular values (r,) of B.

    >>> round(float(factor_kappa_bound(jnp.array([2.0, 1.0]), constant=1)), 3)
    81.0
    """
    return constant * (jnp.max(singular_values) + 1) ** 4 / jnp.min(singular_values) ** 3


def mixture_kappa_bound(centres: Float[Array, "K d"], *, constant: Scalar) -> Value:
    """Return the bound of Lemma 5.2:

    c if the centres (K, d) lie 100 sqrt(d log K) apart. Else it says nothing: inf.

    >>> float(mixture_kappa_bound(jnp.eye(2), constant=1))
    inf
    """
    first, second = jnp.triu_indices(len(centres), 1)
    least = jnp.min(jnp.linalg.norm(centres[first] - centres[second], axis=1))
    return jnp.where(
        least >= 100 * jnp.sqrt(centres.shape[1] * jnp.log(len(centres))), constant, jnp.inf
    )


@precise
def contrastive_kappa_bound(features: Float[Array, "rows r"], *, constant: Scalar) -> Value:
    """Return the bound of Lemma 6.1:

    c / sqrt(s_min(E[f f'])), from the true encoder's values (rows, r).

    >>> round(float(contrastive_kappa_bound(jnp.eye(4), constant=1)), 3)
    2.0
    """
    return constant / jnp.sqrt(lapack.eigh(features.T @ features / len(features))[0][0])
