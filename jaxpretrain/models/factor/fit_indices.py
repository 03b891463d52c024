"""The likelihood-ratio test of a factor model against the saturated one, and indices from it."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Square = Float[np.ndarray, "d d"]


class Ratios(NamedTuple):
    """The chi-square a row against the saturated model: ours, and that of independent columns."""

    model: float
    independence: float

    @classmethod
    def of_covariances(cls, observed: Square, fitted: Square) -> "Ratios | None":
        """For complete rows. None if the observed covariance is singular."""
        observed, fitted = _standardised(observed, fitted)
        if (spectrum := np.linalg.eigvalsh(observed))[0] < 1e-10:
            return None
        independence = -np.sum(np.log(spectrum))
        model = np.trace(np.linalg.solve(fitted, observed)) + np.linalg.slogdet(fitted)[1]
        return cls(model + independence - len(observed), independence)


def _standardised(observed: Square, fitted: Square) -> tuple[Square, Square]:
    deviations = np.sqrt(np.where(np.diag(observed) > 0, np.diag(observed), np.diag(fitted)))
    return observed / np.outer(deviations, deviations), fitted / np.outer(deviations, deviations)


def fit_indices(
    observed: Square,
    fitted: Square,
    ratios: Ratios | None,
    rows: float,
    rank: int,
    parameters: int,
    complete: bool,
) -> dict[str, float]:
    """How near a covariance with so many parameters comes to the observed one.

    For `complete` rows the chi-square has Bartlett's correction, as in psych. With missing cells
    it is the plain ratio, as in lavaan, and only the p-value is corrected. The RMSEA's interval
    covers 90%.
    """
    from scipy import optimize, stats

    width, residual = len(observed), np.subtract(*_standardised(observed, fitted))
    pairs = math.comb(width, 2)
    freedom = pairs + width - parameters
    indices = {"rows": rows, "df": freedom}
    indices |= dict.fromkeys(
        ("chi_square", "p_value", "rmsea", "rmsea_low", "rmsea_high", "tli", "cfi"), math.nan
    )
    indices["srmr"] = math.sqrt(np.sum(np.triu(residual) ** 2) / (pairs + width))
    indices["rmsr"] = math.sqrt(np.sum(np.triu(residual, 1) ** 2) / max(pairs, 1))
    null_rows = rows - 1 - (2 * width + 5) / 6
    corrected = null_rows - 2 * rank / 3
    if ratios is None or corrected <= 0 or freedom <= 0 or not pairs:
        return indices
    discrepancy, null = max(ratios.model, 0), ratios.independence
    p_value = stats.chi2.sf(corrected * discrepancy, freedom)
    null_rows, corrected, size = (null_rows, corrected, rows - 1) if complete else [rows] * 3
    chi_square = corrected * discrepancy

    def noncentrality(below: float) -> float:
        def excess(shift: float) -> float:
            return stats.ncx2.cdf(chi_square, freedom, shift) - below

        return optimize.brentq(excess, 0, 2 * chi_square + 100) if excess(0) > 0 else 0

    excess = max(chi_square - freedom, 0)
    shifts = {"rmsea": excess, "rmsea_low": noncentrality(0.95), "rmsea_high": noncentrality(0.05)}
    indices |= {name: math.sqrt(shift / freedom / size) for name, shift in shifts.items()}
    return indices | {
        "chi_square": chi_square,
        "p_value": p_value,
        "tli": (null / pairs - discrepancy / freedom) / (null / pairs - 1 / corrected),
        "cfi": 1 - excess / max(null_rows * null - pairs, excess, 1e-300),
    }
