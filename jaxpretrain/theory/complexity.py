"""Bracketing numbers and Rademacher complexities. The paper's complexity carries 2/n, not 1/n."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Num

from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, Scalar
from jaxpretrain.core.types import Key, Value
from jaxpretrain.theory.divergences import Measured


def factor_log_bracketing(dim: int, rank: int, bound: Scalar, m: Scalar) -> Value:
    """Return the bound of Lemma B.5: log N(1/m) <= 4 d r log(24 m d r (D^2 + 1)).

    >>> round(float(factor_log_bracketing(dim=10, rank=2, bound=2, m=1000)), 1)
    1175.3
    """
    return 4 * dim * rank * jnp.log(24.0 * m * dim * rank * (bound**2 + 1))


def mixture_log_bracketing(dim: int, components: int, bound: Scalar, m: Scalar) -> Value:
    """Return the bound of Lemma C.5: log N(1/m) <= 2 d K log(6 m d K D).

    >>> round(float(mixture_log_bracketing(dim=10, components=2, bound=2, m=1000)), 1)
    495.5
    """
    return 2 * dim * components * jnp.log(6.0 * m * dim * components * bound)


def linear_rademacher_bound(bound: Scalar, radius: Scalar, n: Scalar) -> Value:
    """Return the bound of Lemma B.6:

    2 D X / sqrt(n), for coefficients of norm up to D and features up to X.

    >>> round(float(linear_rademacher_bound(bound=2, radius=1, n=100)), 3)
    0.4
    """
    return 2 * bound * radius / jnp.sqrt(n)


def labelings_rademacher_bound(components: int, n: Scalar) -> Value:
    """Return the bound of appendix C.3:

    2 sqrt(2 K log 2 / n), for the 0-1 losses of the 2^K labelings.

    >>> round(float(labelings_rademacher_bound(components=4, n=100)), 3)
    0.471
    """
    return 2 * jnp.sqrt(2 * components * jnp.log(2) / n)


@precise
def linear_rademacher(
    key: Key, features: Float[Array, "n r"], bound: Scalar, draws: int = 2000
) -> Measured:
    """Return E sup_{|beta| <= D} (2/n) sum_i s_i beta' z_i over random signs, for features (n, r).

    >>> round(float(linear_rademacher(key, jnp.eye(4), bound=1).value), 3)
    1.0
    """
    signs = jax.random.rademacher(key, (draws, len(features)), float)
    return Measured.mean_of(2 * bound / len(features) * jnp.linalg.norm(signs @ features, axis=1))


@precise
def finite_rademacher(key: Key, values: Num[Array, "functions n"], draws: int = 2000) -> Measured:
    """Return E max_g (2/n) sum_i s_i g(x_i) over random signs, from `values` (functions, n).

    >>> round(float(finite_rademacher(key, jnp.array([[1.0], [-1.0]])).value), 3)
    2.0
    """
    signs = jax.random.rademacher(key, (draws, values.shape[1]), float)
    return Measured.mean_of(2 / values.shape[1] * jnp.max(signs @ values.T, axis=1))
