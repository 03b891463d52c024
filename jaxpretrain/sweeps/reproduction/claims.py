"""A claim, and how its verdict follows from the figures."""

from typing import Any, NamedTuple

import numpy as np

from jaxpretrain.problems import Problem
from jaxpretrain.sweeps import sweep

# How many standard errors a measurement must be off by to count against a claim.
_SIGMAS = 3
# An exponent fitted over a finite range is biased by lower-order terms.
EXPONENT_SLACK = 0.1
_LOOSE_EXPONENT, _LOOSE_FACTOR = 0.25, 3
_RESAMPLES = 400


class Curve(NamedTuple):
    """Measurements (seeds, sizes) at each of `sizes`."""

    sizes: np.ndarray
    values: np.ndarray
    x_label: str
    y_label: str

    def exponent(self) -> tuple[float, float]:
        """The log-log slope of the mean, and its standard error by resampling seeds."""
        seeds = len(self.values)
        weights = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _RESAMPLES)
        weights[0] = 1
        centred = np.log(self.sizes) - np.mean(np.log(self.sizes))
        with np.errstate(invalid="ignore", divide="ignore"):
            slopes = np.log(weights @ self.values) @ centred / (centred @ centred)
        finite = slopes[np.isfinite(slopes)]
        return float(slopes[0]), float(np.std(finite)) if len(finite) else np.nan


class Claim(NamedTuple):
    """What the paper predicts, and what was measured.

    Attributes:
        relation: how `measured` should stand to `predicted`: "equals", "at most", "at least" or
            "above".
        slack: the difference that "equals" or "at most" forgives, beyond the standard errors.
        curve: if given, `measured` is its exponent.

    >>> Claim("mine", "a rate", "at most", -0.5, measured=-0.2, standard_error=0.01).verdict
    'failed'
    """

    claim: str
    quantity: str
    relation: str
    predicted: float
    measured: float
    standard_error: float
    slack: float = 0.0
    curve: Curve | None = None
    note: str = ""

    @property
    def verdict(self) -> str:
        """One of "holds"; "loose", for a bound that holds with much to spare; and "failed"."""
        excess, margin = self.measured - self.predicted, _SIGMAS * self.standard_error + self.slack
        holds = {
            "equals": abs(excess) <= margin,
            "at most": excess <= margin,
            "at least": excess >= -margin,
            "above": excess > margin,
        }[self.relation]
        if not (holds and np.isfinite(self.measured)):
            return "failed"
        if self.relation in ("equals", "above"):
            return "holds"
        if self.curve is not None:
            return "loose" if abs(excess) > _LOOSE_EXPONENT else "holds"
        low, high = sorted([self.measured, self.predicted])
        return "loose" if high > _LOOSE_FACTOR * low else "holds"


def rate(name: str, curve: Curve, relation: str, predicted: float, note: str = "") -> Claim:
    quantity = f"exponent of {curve.y_label} in {curve.x_label}"
    return Claim(
        name, quantity, relation, predicted, *curve.exponent(), EXPONENT_SLACK, curve, note
    )


def mean_and_error(values: np.ndarray) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1) / len(values) ** 0.5)


def seed_count(usual: int, effort: float) -> int:
    return max(8, round(usual * effort))


def sweep_risks(
    problem: Problem, learner: str, seeds: int, along: str, **settings: Any
) -> np.ndarray:
    """Excess risks (seeds, values of `along`). `settings` are m, n and the problem's fields."""
    m, n = settings.pop("m"), settings.pop("n")
    grid = {"m": m, "n": n, "vary": settings, "seeds": seeds, "learners": [learner]}
    trials = sweep(problem, **grid, progress=False).trials
    return trials.pivot(index="seed", columns=along, values="excess_risk").to_numpy()
