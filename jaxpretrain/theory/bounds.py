"""The paper's upper bounds, each holding with probability 1 - delta.

`constant` stands for a constant that the paper leaves unnamed, and for the logarithms that its
O-tilde hides. It has no default: with a guessed constant a bound is a rate, never a guarantee.
"""

import jax.numpy as jnp

from jaxpretrain.core.struct import Scalar
from jaxpretrain.core.types import Value
from jaxpretrain.losses import contrastive_level, factor_level


def total_variation_bound(m: Scalar, log_bracketing: Scalar, delta: Scalar = 0.05) -> Value:
    """Return the bound of Theorem 3.3: the MLE's TV <= 3 sqrt(log(N(1/m) / delta) / m).

    >>> round(float(total_variation_bound(m=10_000, log_bracketing=50)), 3)
    0.218
    """
    return 3 * jnp.sqrt((log_bracketing - jnp.log(delta)) / m)


def hellinger_bound(m: Scalar, log_bracketing: Scalar, delta: Scalar = 0.05) -> Value:
    """Return the bound of Lemma A.3: the MLE's H <= sqrt(2 log(N(1/m^2) / delta) / m).

    >>> round(float(hellinger_bound(m=10_000, log_bracketing=50)), 3)
    0.103
    """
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
) -> Value:
    """Return the bound of Theorems 3.4 and 3.7, for a loss bounded by L = `level`:

    2 R_n + 12 kappa L sqrt(log(2 N / delta) / m) + 2 L sqrt(2 log(4 / delta) / n).

    For Theorem 3.7, `kappa` is Assumption 3.6's and the brackets have width 1/m^2.

    >>> sizes = {"rademacher": 0.1, "log_bracketing": 50, "kappa": 1, "level": 1}
    >>> round(float(excess_risk_bound(10**6, 100, **sizes)), 3)
    0.88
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
) -> Value:
    """Return the bound of Corollary 3.5:

    `excess_risk_bound` with c L sqrt(log_covering / n) in place of 2 R_n.

    >>> sizes = {"log_covering": 4, "log_bracketing": 50, "kappa": 1, "level": 1}
    >>> round(float(covering_risk_bound(10**6, 100, **sizes, constant=1)), 3)
    0.88
    """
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
) -> Value:
    """Return the bound of Theorem 4.3:

    c L (kappa sqrt(d r / m) + sqrt(r / n)), with L = (D^2 + 1)^3 log n.

    >>> round(float(factor_risk_bound(10**6, 100, dim=9, rank=1, bound=1, kappa=1, constant=1)), 2)
    3.79
    """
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
) -> Value:
    """Return the bound of Theorem B.9, with V = D^2 + 1, for m above V^2 d and n above V^2 r:

    c (V^6 (D^4 + s_min^-4) d log(1 / delta) / m + V^2 r log(4 / delta) / n).

    >>> sizes = {"dim": 9, "rank": 1, "bound": 1, "least_signal": 1}
    >>> round(float(factor_fast_risk_bound(10**6, 100, **sizes, constant=1)), 3)
    0.179
    """
    variance = bound**2 + 1.0
    pretraining = variance**6 * (bound**4 + least_signal**-4.0) * dim * jnp.log(1 / delta) / m
    return constant * (pretraining + variance**2 * rank * jnp.log(4 / delta) / n)


def mixture_risk_bound(
    m: Scalar, n: Scalar, *, dim: int, components: int, constant: Scalar
) -> Value:
    """Return the bound of Theorem 5.3: c (sqrt(d K / m) + sqrt(K / n)), for m above about d K^3.

    >>> round(float(mixture_risk_bound(10**4, 100, dim=25, components=4, constant=1)), 3)
    0.3
    """
    return constant * (jnp.sqrt(dim * components / m) + jnp.sqrt(components / n))


def contrastive_risk_bound(
    m: Scalar, n: Scalar, *, log_bracketing: Scalar, bound: Scalar, kappa: Scalar, constant: Scalar
) -> Value:
    """Return the bound of Theorem 6.2:

    c L (kappa sqrt(log N(1/m^2) / m) + sqrt(1 / n)), L = 36 (D^2 + 1) log n.

    >>> sizes = {"log_bracketing": 50, "bound": 1, "kappa": 1}
    >>> round(float(contrastive_risk_bound(10**6, 100, **sizes, constant=1)), 1)
    35.5
    """
    rates = kappa * jnp.sqrt(log_bracketing / m) + 1 / jnp.sqrt(n)
    return constant * contrastive_level(bound, n) * rates
