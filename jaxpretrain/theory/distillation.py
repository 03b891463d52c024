"""The second paper's bounds, each holding with probability 1 - delta.

The paper divides its sum over pairs by m^2, and counts them as independent, which gives rates of
1 / m. The loss that is trained divides by m, and its terms share m rows: in simulation its rate is
1 / sqrt(m). `count="rows"` gives the bounds for that loss, and `count="pairs"` those stated.
"""

import jax.numpy as jnp

from jaxpretrain.core.checks import check_choice
from jaxpretrain.core.struct import Array, Scalar
from jaxpretrain.core.types import Value
from jaxpretrain.theory.bounds import total_variation_bound


def _draws(rows: Scalar, count: str) -> Array:
    check_choice("count", count, ("pairs", "rows"))
    return jnp.asarray(rows, float) ** (2 if count == "pairs" else 1)


def _deviation(level: Scalar, draws: Scalar, delta: Scalar) -> Array:
    return level * jnp.sqrt(-2 * jnp.log(delta) / draws)


def teacher_bound(
    sources: Scalar, log_bracketing: Scalar, *, count: str, delta: Scalar = 0.05
) -> Value:
    """Return the bound of Theorem 4.1, equation 42:

    the teacher's TV <= 3 sqrt(log(N / delta) / sources^2).

    >>> round(float(teacher_bound(1000, log_bracketing=50, count="rows")), 3)
    0.691
    """
    return total_variation_bound(_draws(sources, count), log_bracketing, delta)


def distillation_bound(
    m: Scalar, *, rademacher: Scalar, logit_bound: Scalar, count: str, delta: Scalar = 0.05
) -> Value:
    """Return the bound of Theorem 4.2, equation 55, for m pairs and logits up to B, `logit_bound`:

    the expected loss exceeds the empirical one by at most 2 R + B sqrt(2 log(1 / delta) / m^2).

    >>> round(float(distillation_bound(1000, rademacher=0.01, logit_bound=2, count="rows")), 3)
    0.175
    """
    return 2 * rademacher + _deviation(logit_bound, _draws(m, count), delta)


def cross_modal_risk_bound(
    sources: Scalar,
    m: Scalar,
    n: Scalar,
    *,
    gap: Scalar,
    kappa: Scalar,
    logit_bound: Scalar,
    level: Scalar,
    log_bracketing: Scalar,
    student_rademacher: Scalar,
    head_rademacher: Scalar,
    count: str,
    student_error: Scalar = 0.0,
    head_error: Scalar = 0.0,
    delta: Scalar = 0.05,
) -> Value:
    """Return the bound of Theorem 4.3, equations 89 to 91, on the risk with m pairs and n labels:

    kappa B (gap + 3 sqrt(log(4 N / delta) / sources^2))
    + kappa (eps_AB + 2 R_student + L sqrt(2 log(4 / delta) / m^2))
    + eps_B + 2 R_head + 2 L sqrt(2 log(4 / delta) / n).

    `gap` is the total variation between the two modalities' laws of pairs, B is `logit_bound`, L is
    `level`, which bounds the loss, and eps_AB and eps_B are the student's and the head's errors.

    >>> sizes = {"gap": 0.1, "kappa": 1, "logit_bound": 1, "level": 1, "log_bracketing": 50}
    >>> sizes |= {"student_rademacher": 0.01, "head_rademacher": 0.1}
    >>> round(float(cross_modal_risk_bound(10**5, 10**4, 100, **sizes, count="rows")), 2)
    1.01
    """
    teacher = gap + teacher_bound(sources, log_bracketing, count=count, delta=delta / 4)
    student = student_error + distillation_bound(
        m, rademacher=student_rademacher, logit_bound=level, count=count, delta=delta / 4
    )
    head = head_error + 2 * head_rademacher + 2 * _deviation(level, n, delta / 4)
    return kappa * (logit_bound * teacher + student) + head
