"""A Gaussian process given noisy values: exactly, or through inducing points.

Leave-one-out predictions follow Rasmussen and Williams (2006), section 5.4.2.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.floats import epsilon, precise
from jaxpretrain.core.types import Features, PerRow, Value
from jaxpretrain.heads.gp.kernel import Gram, Kernel, Terms
from jaxpretrain.numerics import lapack

Outputs = Float[Array, "n outputs"]
Used = Bool[Array, " n"]


class Marginals(NamedTuple):
    """The latent function's normal distribution at each row. Its outputs share their variance."""

    mean: Float[Array, "*draws n outputs"]
    variance: Float[Array, "*draws n"]


class Posterior(NamedTuple):
    """mean(z) = k dual and variance(z) = k(z, z) - |root k|^2, where k = k(z, inducing points)."""

    dual: Float[Array, "inducing outputs"]
    root: Float[Array, "inducing inducing"]

    def at(self, gram: Gram, prior_variance: PerRow) -> Marginals:
        explained = jnp.sum((gram @ self.root.T) ** 2, axis=1)
        return Marginals(gram @ self.dual, jnp.maximum(prior_variance - explained, 0))


def gaussian_terms(
    gram: Gram, used: Used, values: Outputs, noise: PerRow
) -> tuple[Value, Value, Marginals]:
    """log det C, values' C^-1 values, and the leave-one-out marginals, for C = gram + noise."""
    noise, values = noise + _jitter(jnp.diag(gram), used), values * used[:, None]
    log_determinant, dual, precision = _invert(_masked(gram, used, noise), values)
    return log_determinant, jnp.sum(values * dual), _leave_one_out(values, dual, precision, noise)


@jax.custom_jvp
def _invert(covariance: Gram, values: Outputs) -> tuple[Value, Outputs, PerRow]:
    """log det C, C^-1 values, and the diagonal of C^-1."""
    return _from_root(lapack.whitener(covariance), values)


def _from_root(root: Gram, values: Outputs) -> tuple[Value, Outputs, PerRow]:
    return -2 * jnp.sum(jnp.log(jnp.diag(root))), root.T @ (root @ values), jnp.sum(root**2, axis=0)


@_invert.defjvp
@precise
def _invert_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    # In closed form, which is several times cheaper than going back through Cholesky's steps.
    root, (change, value_change) = lapack.whitener(primals[0]), tangents
    results, inverse = _from_root(root, primals[1]), root.T @ root
    return results, (
        jnp.sum(inverse * change),
        inverse @ (value_change - change @ results[1]),
        -jnp.sum((inverse @ change) * inverse, axis=1),
    )


def _leave_one_out(values: Outputs, dual: Outputs, precision: PerRow, noise: PerRow) -> Marginals:
    return Marginals(values - dual / precision[:, None], jnp.maximum(1 / precision - noise, 0))


def condition(
    terms: Terms,
    kernel: Kernel,
    z: Features,
    used: Used,
    values: Outputs,
    noise: PerRow,
    inducing_points: int,
) -> tuple[Posterior, Marginals]:
    """The posterior and the leave-one-out marginals: exact in O(n^3), or else by FITC."""
    if len(z) > inducing_points:
        return _fitc(terms, kernel, z, used, values, noise, inducing_points)
    gram = terms.between(z, z)(kernel)
    noise, values = noise + _jitter(jnp.diag(gram), used), values * used[:, None]
    root = lapack.whitener(_masked(gram, used, noise))
    _, dual, precision = _from_root(root, values)
    return Posterior(dual, root * used), _leave_one_out(values, dual, precision, noise)


def _fitc(
    terms: Terms, kernel: Kernel, z: Features, used: Used, values: Outputs, noise: PerRow, size: int
) -> tuple[Posterior, Marginals]:
    """The fully independent training conditional (Snelson and Ghahramani, 2005). O(n size^2).

    It projects the function on its values at the first `size` rows, and counts the rest as noise.
    """
    inducing, identity = z[:size], jnp.eye(size, dtype=z.dtype)
    inner = terms.between(inducing, inducing)(kernel)
    jitter = _jitter(jnp.diag(inner), used[:size])
    whiten = lapack.whitener(_masked(inner, used[:size], jitter)) * used[:size]

    def in_chunks(rows: Array) -> Array:
        rows = jnp.pad(rows, [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1))
        return rows.reshape(-1, size, *rows.shape[1:])

    def map_chunks(function: Callable[..., Array], *chunks: Array) -> Array:
        def skipped(*parts: Array) -> Array:
            return jnp.zeros_like(jax.eval_shape(function, *parts))

        # A chunk that is all padding costs nothing.
        needed = jnp.any(in_chunks(used), axis=1)
        return lax.map(
            lambda item: lax.cond(item[0], function, skipped, *item[1:]), (needed, *chunks)
        )

    basis = map_chunks(lambda rows: terms.between(rows, inducing)(kernel) @ whiten.T, in_chunks(z))
    flat, diagonal = basis.reshape(-1, size)[: len(z)], terms.diagonal(kernel, z)
    unexplained = jnp.maximum(diagonal - jnp.sum(flat**2, axis=1), 0)
    precision = used / (noise + unexplained + _jitter(diagonal, used))
    products = map_chunks(lambda rows, own: (rows.T * own) @ rows, basis, in_chunks(precision))
    information = identity + jnp.sum(products, axis=0)
    root = lapack.whitener(information)
    variance = map_chunks(lambda rows: jnp.sum((rows @ root.T) ** 2, axis=1), basis)
    variance = variance.ravel()[: len(z)]
    mean = root.T @ (root @ ((precision[:, None] * values).T @ flat).T)
    one_less_leverage = jnp.maximum(1 - variance * precision, 1e-3)
    left_out = values - (values - flat @ mean) / one_less_leverage[:, None]
    # Rounding can lift the posterior's variance above the prior's by this factor.
    margin = 1.0001 + 2 * epsilon(z.dtype) * jnp.trace(information)
    explained = lapack.cholesky(identity - root.T @ root / margin)
    posterior = Posterior(whiten.T @ mean, explained.T @ whiten)
    return posterior, Marginals(left_out, variance / one_less_leverage + unexplained)


def _masked(gram: Gram, used: Used, noise: Array) -> Gram:
    return jnp.where(used & used[:, None], gram, 0) + jnp.diag(jnp.where(used, noise, 1))


def _jitter(diagonal: PerRow, used: Used) -> Value:
    """Enough noise to keep the matrix positive definite after rounding."""
    return 2 * epsilon(diagonal.dtype) * (16 * jnp.max(used * diagonal) + used @ diagonal)
