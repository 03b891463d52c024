"""The paper's two negative results, runnable."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, static
from jaxpretrain.core.types import Key
from jaxpretrain.models import Model

_SUPPORT = 33


class Uninformative(Model):
    """Proposition 3.1: x ~ N(0, I_d) and z = A x. The likelihood is blind to A, (rank, d).

    >>> model, row = Uninformative(rank=1), jnp.ones(2)
    >>> bool(model.log_prob(jnp.ones((1, 2)), row) == model.log_prob(jnp.zeros((1, 2)), row))
    True
    """

    rank: int = static()

    def init(self, key: Key, data: Batch) -> Array:
        return jax.random.normal(key, (self.rank, *data.row_shape), data.weight.dtype)

    def log_prob(self, params: Array, row: Array) -> Array:
        return -jnp.sum(row**2 + math.log(2 * math.pi)) / 2

    @precise
    def encode(self, params: Array, x: Array) -> Array:
        return params @ x

    def sample(self, key: Key, params: Array, count: int) -> tuple[Array, Array]:
        x = jax.random.normal(key, (count, params.shape[1]), params.dtype)
        return x, self.transform(params, x)


def two_phase_mle(
    unlabeled: Float[Array, " Phi"], labeled: Float[Array, "Phi Psi"]
) -> tuple[Array, Array]:
    """Return Algorithm 2's choice: the indices of phi, and then of psi, of greatest likelihood.

    A tie between values of psi goes to the last, as Theorem E.1 needs.

    Args:
        unlabeled: (Phi,), the log-likelihood of the unlabeled rows.
        labeled: (Phi, Psi), that of the labeled rows.

    >>> [int(index) for index in two_phase_mle(jnp.array([0.0, -1.0]), jnp.zeros((2, 2)))]
    [0, 1]
    """
    phi = jnp.argmax(unlabeled)
    return phi, labeled.shape[1] - 1 - jnp.argmax(labeled[phi, ::-1])


def two_phase_mle_counterexample(key: Key, m: int, n: int) -> Array:
    """Return the TV of (x, y) from the truth, after Algorithm 2 has run on Theorem E.1's problem.

    The truth is x = y = k with chance 2^-k. phi_i moves the mass of i onto 1; psi_2 ignores x. The
    theorem's failure is a TV of 1/8 or more.

    >>> bool(0 <= two_phase_mle_counterexample(key, m=16, n=16) <= 1)
    True
    """
    truth = 0.5 ** np.arange(1, _SUPPORT + 1)
    laws = np.tile(truth, (_SUPPORT, 1))
    laws[1:, 0] += truth[1:]
    laws[1:, 1:] *= 1 - np.eye(_SUPPORT - 1)
    heads = np.stack([np.eye(_SUPPORT), np.tile(truth[[1, 0, *range(2, _SUPPORT)]], (_SUPPORT, 1))])
    joints = laws[:, None, :, None] * heads

    def log_likelihood(chances: np.ndarray, draws: Array) -> Array:
        # Relative to the truth's, or float32 would lose the gains of 2^-i that decide the choice.
        with np.errstate(divide="ignore"):
            gains = np.log(chances / truth)
        counts = jnp.bincount(draws, length=_SUPPORT)
        return jnp.sum(jnp.where(counts > 0, counts * jnp.asarray(gains), 0), axis=-1)

    # The number of leading zeros of a random word is k - 1.
    draws = lax.clz(jax.random.bits(key, (m + n,), jnp.uint32)).astype(int)
    on_diagonal = np.diagonal(joints, axis1=2, axis2=3)
    phi, psi = two_phase_mle(
        log_likelihood(laws, draws[:m]), log_likelihood(on_diagonal, draws[m:])
    )
    return jnp.asarray(np.abs(joints - joints[0, 0]).sum(axis=(2, 3)) / 2)[phi, psi]
