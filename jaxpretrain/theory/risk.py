"""The factor model's excess risk with constants (not the paper's), and a planner."""

import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxpretrain.core.checks import check_positive
from jaxpretrain.core.types import Labels, Rows
from jaxpretrain.learners.two_phase import TwoPhaseFit
from jaxpretrain.models import FactorParams

# The formula is first order in 1/m. Plans keep m this many times above where a factor emerges.
_MARGIN = 5


class Plan(NamedTuple):
    """The sizes of a study, with the risk that they reach and their cost.

    >>> risk = jp.theory.FactorRisk(dim=100, signals=[2.0] * 5, beta=[0.2**0.5] * 5, noise=0.5)
    >>> risk.cheapest(0.05, row_price=0.01, label_price=1.0).n
    58
    """

    m: int
    n: int
    risk: float
    cost: float


@dataclasses.dataclass(frozen=True)
class FactorRisk:
    """E[excess] = b + (sigma^2 + b) r / (n - r - 1) for the factor MLE with least squares, where

    b = (d - r) / m sum_j beta_j^2 / (s_j^2 (1 + s_j^2)),
    sigma^2 = noise^2 + sum_j beta_j^2 / (1 + s_j^2).

    It is first order in 1/m, and runs on the host.

    Attributes:
        dim: d.
        signals: s (r,), the singular values of B.
        beta: (r,), along B's right singular vectors.
        noise: the deviation of y given z.

    >>> risk = jp.theory.FactorRisk(dim=100, signals=[2.0] * 5, beta=[0.2**0.5] * 5, noise=0.5)
    >>> round(float(risk.pretrained(m=10_000, n=50)), 5)
    0.05167
    >>> risk.labels_needed(0.02, m=10_000)
    122
    """

    dim: int
    signals: ArrayLike
    beta: ArrayLike
    noise: float

    def __post_init__(self) -> None:
        check_positive("signals", self.signals)
        if np.ndim(self.signals) != 1 or np.shape(self.signals) != np.shape(self.beta):
            raise ValueError("signals and beta must each hold one value a factor.")

    @property
    def rank(self) -> int:
        return np.size(self.signals)

    @property
    def variance(self) -> float:
        """sigma^2, the variance of y given x."""
        return self.noise**2 + float(np.sum(np.square(self.beta) / (1 + np.square(self.signals))))

    @property
    def _bias(self) -> float:
        """m b."""
        squares = np.square(self.signals)
        return (self.dim - self.rank) * float(
            np.sum(np.square(self.beta) / squares / (1 + squares))
        )

    @property
    def least_m(self) -> int:
        """The fewest unlabeled rows for which the formula is trusted."""
        return math.ceil(_MARGIN * self.dim * max(1, float(np.min(np.asarray(self.signals))) ** -4))

    def pretrained(self, m: ArrayLike, n: ArrayLike) -> np.ndarray:
        """Return the mean excess risk; inf for n <= r + 1. With m = inf it is the oracle's."""
        bias = self._bias / np.asarray(m, float)
        return bias + (self.variance + bias) * _inflation(self.rank, n)

    def supervised(self, n: ArrayLike) -> np.ndarray:
        """Return sigma^2 d / (n - d - 1), for least squares on the raw columns."""
        return self.variance * _inflation(self.dim, n)

    def labels_needed(self, target: float, m: float) -> int:
        """Return the least n that reaches `target` with m unlabeled rows."""
        check_positive("m", m)
        bias = self._bias / m
        if not target > bias:
            raise ValueError(
                f"With m={m:g} no n reaches {target:g}: the risk stays above {bias:.3g}."
            )
        return math.ceil(self.rank + 1 + (self.variance + bias) * self.rank / (target - bias))

    def unlabeled_needed(self, target: float, n: int) -> int:
        """Return the least m, from `least_m` up, that reaches `target` with n labels."""
        inflation = float(_inflation(self.rank, n))
        if not target > (floor := self.variance * inflation):
            raise ValueError(
                f"With n={n} no m reaches {target:g}: the risk stays above {floor:.3g}."
            )
        return max(self.least_m, math.ceil(self._bias * (1 + inflation) / (target - floor)))

    def cheapest(self, target: float, *, row_price: float, label_price: float) -> Plan:
        """Return the m and n of least m row_price + n label_price that reach `target`."""
        for name, value in (
            ("target", target),
            ("row_price", row_price),
            ("label_price", label_price),
        ):
            check_positive(name, value)
        # With k = n - r - 1 and k0 = sigma^2 r / target, m = (m b / target)(k + r) / (k - k0), so
        # the cost is least where (k - k0)^2 = (m b / target)(k0 + r) row_price / label_price.
        least = self.variance * self.rank / target
        spare = math.sqrt(self._bias / target * (least + self.rank) * row_price / label_price)
        best = min(
            self.rank + 1 + least + spare,
            self.labels_needed(target, max(self.least_m, 1.000001 * self._bias / target)),
        )
        plans = []
        for n in (math.floor(best), math.floor(best) + 1):
            if self.pretrained(math.inf, n) < target:
                m = self.unlabeled_needed(target, n)
                plans.append(
                    Plan(m, n, float(self.pretrained(m, n)), m * row_price + n * label_price)
                )
        return min(plans, key=lambda plan: plan.cost)

    @classmethod
    def from_pilot(cls, fit: TwoPhaseFit, x: Rows, y: Labels, *, m: int) -> Self:
        """Return an estimate from a `Factor` fit on m unlabeled rows, and labeled rows x and y.

        The pilot's own biases are removed: sample eigenvalues are too large, and so are squared
        coefficients. sigma^2, and so the planned n, is uncertain by about sqrt(2 / len(y)).
        """
        params = fit.check().pretraining.params
        if not isinstance(params, FactorParams):
            raise TypeError("The pilot must be a fit of Factor.")
        z, y = np.asarray(fit.transform(x), float), np.asarray(y, float)
        dim, rank = params.loadings.shape
        if y.shape != z.shape[:1] or len(y) < rank + 3:
            raise ValueError(f"y must hold one label for each row of x, and at least {rank + 3}.")
        whitened = np.asarray(params.loadings) / np.sqrt(params.noise_variance)[:, None]
        _, seen, turn = np.linalg.svd(whitened, full_matrices=False)
        # A factor of variance s^2 shows as the eigenvalue (1 + s^2)(1 + ratio / s^2).
        ratio = (dim - rank) / m
        if seen.min() ** 2 <= ratio + 2.2 * ratio**0.5:
            raise ValueError(
                "The pilot's weakest factor is lost in noise. Lower rank, or add rows."
            )
        squares = (seen**2 - ratio + np.sqrt((seen**2 - ratio) ** 2 - 4 * ratio)) / 2

        z = z @ turn.T
        if params.mean is not None:
            z, y = z - z.mean(axis=0), y - y.mean()
        coef = np.linalg.lstsq(z, y)[0]
        residual = np.sum((y - z @ coef) ** 2) / (len(y) - rank - (params.mean is not None))
        coef_squares = np.maximum(coef**2 - residual * np.diag(np.linalg.inv(z.T @ z)), 0)
        # Each coefficient, carried from the sample's axis to the true one.
        overlap = (1 - ratio / squares**2) / (1 + ratio / squares)
        gain = seen / (1 + seen**2) * (1 + squares * overlap) / np.sqrt(squares * overlap)
        beta_squares = coef_squares * gain**2
        unexplained = np.sum(beta_squares / (1 + squares * overlap))
        return cls(
            dim, np.sqrt(squares), np.sqrt(beta_squares), math.sqrt(max(residual - unexplained, 0))
        )


def _inflation(columns: int, n: ArrayLike) -> np.ndarray:
    spare = np.asarray(n, float) - columns - 1
    return np.where(spare > 0, columns / np.maximum(spare, 1e-300), np.inf)[()]
