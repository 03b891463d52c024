"""The paper's upper bounds, each holding with probability 1 - delta.

`constant` stands for a constant that the paper leaves unnamed, and for the logarithms that its
O-tilde hides. It has no default: with a guessed constant a bound is a rate, never a guarantee.
"""

import jax.numpy as jnp

from jaxpretrain.core.struct import Array, Scalar
from jaxpretrain.losses import contrastive_level, factor_level


def total_variation_bound(m: Scalar, log_bracketing: Scalar, delta: Scalar = 0.05) -> Array:
    """Theorem 3.3: the MLE's TV <= 3 sqrt(log(N(1/m) / delta) / m)."""
    return 3 * jnp.sqrt((log_bracketing - jnp.log(delta)) / m)


def hellinger_bound(m: Scalar, log_bracketing: Scalar, delta: Scalar = 0.05) -> Array:
    """Lemma A.3: the MLE's H <= sqrt(2 log(N(1/m^2) / delta) / m)."""
    return jnp.sqrt(2 * (log_bracketing - jnp.log(delta)) / m)


def excess_risk_bound(
    m: Scalar,
    n: Scalar,
    *,
    rademacher: Scalar,
    log_bracketing: Scalar,
    kappa: Scalar,
    level: Scalar,
    delta: Scalar = 0.05,
) -> Array:
    """Theorems 3.4 and 3.7, for a loss bounded by L = `level`:

    2 R_n + 12 kappa L sqrt(log(2 N / delta) / m) + 2 L sqrt(2 log(4 / delta) / n).

    For Theorem 3.7, `kappa` is Assumption 3.6's and the brackets have width 1/m^2.
    """
    pretraining = 4 * kappa * level * total_variation_bound(m, log_bracketing, delta / 2)
    return 2 * rademacher + pretraining + 2 * level * jnp.sqrt(2 * jnp.log(4 / delta) / n)


def covering_risk_bound(
    m: Scalar,
    n: Scalar,
    *,
    log_covering: Scalar,
    log_bracketing: Scalar,
    kappa: Scalar,
    level: Scalar,
    constant: Scalar,
    delta: Scalar = 0.05,
) -> Array:
    """Corollary 3.5: `excess_risk_bound` with c L sqrt(log_covering / n) in place of 2 R_n."""
    rademacher = constant * level * jnp.sqrt(log_covering / n) / 2
    return excess_risk_bound(
        m,
        n,
        rademacher=rademacher,
        log_bracketing=log_bracketing,
        kappa=kappa,
        level=level,
        delta=delta,
    )


def factor_risk_bound(
    m: Scalar, n: Scalar, *, dim: int, rank: int, bound: Scalar, kappa: Scalar, constant: Scalar
) -> Array:
    """Theorem 4.3: c L (kappa sqrt(d r / m) + sqrt(r / n)), with L = (D^2 + 1)^3 log n."""
    return (
        constant * factor_level(bound, n) * (kappa * jnp.sqrt(dim * rank / m) + jnp.sqrt(rank / n))
    )


def factor_fast_risk_bound(
    m: Scalar,
    n: Scalar,
    *,
    dim: int,
    rank: int,
    bound: Scalar,
    least_signal: Scalar,
    constant: Scalar,
    delta: Scalar = 0.05,
) -> Array:
    """Theorem B.9, with V = D^2 + 1, for m above about V^2 d and n above about V^2 r:

    c (V^6 (D^4 + s_min^-4) d log(1 / delta) / m + V^2 r log(4 / delta) / n).
    """
    variance = bound**2 + 1.0
    pretraining = variance**6 * (bound**4 + least_signal**-4.0) * dim * jnp.log(1 / delta) / m
    return constant * (pretraining + variance**2 * rank * jnp.log(4 / delta) / n)


def mixture_risk_bound(
    m: Scalar, n: Scalar, *, dim: int, components: int, constant: Scalar
) -> Array:
    """Theorem 5.3: c (sqrt(d K / m) + sqrt(K / n)), for m above about d K^3."""
    return constant * (jnp.sqrt(dim * components / m) + jnp.sqrt(components / n))


def contrastive_risk_bound(
    m: Scalar, n: Scalar, *, log_bracketing: Scalar, bound: Scalar, kappa: Scalar, constant: Scalar
) -> Array:
    """Theorem 6.2: c L (kappa sqrt(log N(1/m^2) / m) + sqrt(1 / n)), L = 36 (D^2 + 1) log n."""
    rates = kappa * jnp.sqrt(log_bracketing / m) + 1 / jnp.sqrt(n)
    return constant * contrastive_level(bound, n) * rates
