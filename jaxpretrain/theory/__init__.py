"""The paper's results as functions. docs/theory.md maps each result to its function."""

from jaxpretrain.theory.bounds import (
    contrastive_risk_bound,
    covering_risk_bound,
    excess_risk_bound,
    factor_fast_risk_bound,
    factor_risk_bound,
    hellinger_bound,
    mixture_risk_bound,
    total_variation_bound,
)
from jaxpretrain.theory.complexity import (
    factor_log_bracketing,
    finite_rademacher,
    labelings_rademacher_bound,
    linear_rademacher,
    linear_rademacher_bound,
    mixture_log_bracketing,
)
from jaxpretrain.theory.distillation import (
    cross_modal_risk_bound,
    distillation_bound,
    teacher_bound,
)
from jaxpretrain.theory.divergences import Measured, hellinger, total_variation
from jaxpretrain.theory.kappa import (
    contrastive_kappa,
    contrastive_kappa_bound,
    factor_kappa_bound,
    kappa,
    mixture_kappa_bound,
)
from jaxpretrain.theory.negative import Uninformative, two_phase_mle, two_phase_mle_counterexample
from jaxpretrain.theory.risk import FactorRisk, Plan

__all__ = [
    "FactorRisk",
    "Measured",
    "Plan",
    "Uninformative",
    "contrastive_kappa",
    "contrastive_kappa_bound",
    "contrastive_risk_bound",
    "covering_risk_bound",
    "cross_modal_risk_bound",
    "distillation_bound",
    "excess_risk_bound",
    "factor_fast_risk_bound",
    "factor_kappa_bound",
    "factor_log_bracketing",
    "factor_risk_bound",
    "finite_rademacher",
    "hellinger",
    "hellinger_bound",
    "kappa",
    "labelings_rademacher_bound",
    "linear_rademacher",
    "linear_rademacher_bound",
    "mixture_kappa_bound",
    "mixture_log_bracketing",
    "mixture_risk_bound",
    "teacher_bound",
    "total_variation",
    "total_variation_bound",
    "two_phase_mle",
    "two_phase_mle_counterexample",
]
