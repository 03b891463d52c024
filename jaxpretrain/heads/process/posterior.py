"""A Gaussian process given noisy values: exactly, or through some of the rows, its anchors."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxpretrain.core.types import Features, PerRow
from jaxpretrain.heads.process.kernel import Gram, Kernel, Terms
from jaxpretrain.numerics import lapack
from jaxpretrain.numerics.floats import epsilon

Outputs = Float[Array, "n outputs"]
Used = Bool[Array, " n"]


class Belief(NamedTuple):
    """A normal law for the latent function at each row; the outputs share their variance."""

    mean: Outputs
    variance: PerRow


class Posterior(NamedTuple):
    """mean(z) = k dual and variance(z) = k(z, z) - |root k|^2, with k = k(z, anchors)."""

    dual: Float[Array, "anchors outputs"]
    root: Float[Array, "anchors anchors"]

    def at(self, gram: Gram, prior_variance: PerRow) -> Belief:
        explained = jnp.sum((gram @ self.root.T) ** 2, axis=1)
        return Belief(gram @ self.dual, jnp.maximum(prior_variance - explained, 0))


Conditioner = Callable[[Outputs, PerRow], tuple[Posterior, Belief]]


def exact(gram: Gram, used: Used, values: Outputs, noise: PerRow) -> tuple[Posterior, Belief]:
    """The posterior, and the belief about each row when its own value is left out. O(n^3)."""
    noise += _rounding(jnp.diag(gram), used)
    root = lapack.whitener(_masked(gram, used, noise)) * used
    dual = root.T @ (root @ values)
    variance = 1 / jnp.where(used, jnp.sum(root**2, axis=0), 1)
    left_out = Belief(values - variance[:, None] * dual, jnp.maximum(variance - noise, 0))
    return Posterior(dual, root), left_out


def conditioner(terms: Terms, kernel: Kernel, z: Features, used: Used, anchors: int) -> Conditioner:
    """`exact` as a function of values and noise; for more rows than `anchors`, FITC on the first.

    FITC (Snelson and Ghahramani, 2005) projects the function on the anchors, and counts what that
    loses as noise. O(n anchors^2).
    """
    inner = terms.between(z[:anchors], z[:anchors])(kernel)
    if len(z) <= anchors:
        return lambda values, noise: exact(inner, used, values, noise)

    jitter = _rounding(jnp.diag(inner), used[:anchors])
    whiten = lapack.whitener(_masked(inner, used[:anchors], jitter)) * used[:anchors]
    identity = jnp.eye(anchors, dtype=z.dtype)

    def in_chunks(rows: Array) -> Array:
        rows = jnp.pad(rows, [(0, -len(rows) % anchors)] + [(0, 0)] * (rows.ndim - 1))
        return rows.reshape(-1, anchors, *rows.shape[1:])

    def over_chunks(step: Callable[[Array, Array], Array], start: Array) -> Array:
        # The rows in use come first, so the loop can stop before the padding.
        return lax.fori_loop(0, -(-jnp.sum(used) // anchors), step, start)

    chunks = in_chunks(z)

    def project(index: Array, basis: Array) -> Array:
        return basis.at[index].set(terms.between(chunks[index], z[:anchors])(kernel) @ whiten.T)

    basis = over_chunks(project, jnp.zeros((len(chunks), anchors, anchors), z.dtype))
    flat = basis.reshape(-1, anchors)
    diagonal = terms.diagonal(kernel, z)
    lost = jnp.maximum(diagonal - jnp.sum(flat**2, axis=1)[: len(z)], 0)

    def condition(values: Outputs, noise: PerRow) -> tuple[Posterior, Belief]:
        precision = in_chunks(used / (noise + lost + _rounding(diagonal, used)))

        def gather(index: Array, total: Array) -> Array:
            return total + (basis[index].T * precision[index]) @ basis[index]

        information = over_chunks(gather, identity)
        root = lapack.whitener(information)

        def doubt(index: Array, variance: Array) -> Array:
            return variance.at[index].set(jnp.sum((basis[index] @ root.T) ** 2, axis=1))

        variance = over_chunks(doubt, jnp.zeros_like(precision)).ravel()[: len(z)]
        pull = (precision[..., None] * in_chunks(values)).reshape(len(flat), -1)
        mean = root.T @ (root @ (pull.T @ flat).T)
        slack = jnp.maximum(1 - variance * precision.ravel()[: len(z)], 1e-3)
        left_out = values - (values - (flat @ mean)[: len(z)]) / slack[:, None]
        # Rounding can lift the posterior's variance above the prior's by this factor.
        margin = 1.0001 + 2 * epsilon(z.dtype) * jnp.trace(information)
        learned = lapack.cholesky(identity - root.T @ root / margin)
        posterior = Posterior(whiten.T @ mean, learned.T @ whiten)
        return posterior, Belief(left_out, variance / slack + lost)

    return condition


def _masked(gram: Gram, used: Used, noise: Array) -> Gram:
    return jnp.where(used & used[:, None], gram, 0) + jnp.diag(jnp.where(used, noise, 1))


def _rounding(diagonal: PerRow, used: Used) -> Array:
    """Noise enough to keep the matrix positive definite after rounding."""
    return 2 * epsilon(diagonal.dtype) * (16 * jnp.max(used * diagonal) + used @ diagonal)
