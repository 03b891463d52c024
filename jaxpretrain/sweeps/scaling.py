"""The power law in m and n that the paper's bound has, fitted to a sweep's mean risks."""

import dataclasses
import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpretrain.inference.curves import interval, mean_replicates

if TYPE_CHECKING:
    import pandas as pd

Replicates = Float[np.ndarray, "replicates cells"]

# The exponents that are searched: on a coarse grid, and then on ever finer ones.
_EXPONENTS = 0.05, 4.0
_COARSE, _FINE, _ZOOMS = 24, 5, 7
# An exponent is in doubt if its interval spans more than this factor.
_WIDEST = 4
_REMEDY = "Add seeds, or widen the range of"
_TERMS = {"m": ("a", "alpha"), "n": ("b", "beta")}


@dataclasses.dataclass(frozen=True)
class ScalingLaw:
    """risk = floor + a m^-alpha + b n^-beta, by least squares on relative errors, with floor >= 0.

    A value that the grid cannot identify is NaN, and `notes` says why.

    Attributes:
        intervals: for each of the five, its 95% bootstrap interval over seeds. They take the law's
            form for granted, so look at `misfit` and at `jp.plots.scaling_law`.
        misfit: the law's largest relative error among the cells.
        cells: each one's m, n, mean, standard_error, trials, and the law's `fitted` value.

    >>> problem, sizes = jp.problems.FactorProblem(dim=12, rank=2), [50, 200, 800]
    >>> result = jp.sweep(problem, m=30, n=sizes, seeds=200, learners=["oracle"], progress=False)
    >>> round(result.scaling_law("oracle").beta)
    1
    """

    learner: str
    metric: str
    floor: float
    a: float
    alpha: float
    b: float
    beta: float
    intervals: dict[str, tuple[float, float]]
    misfit: float
    notes: list[str]
    cells: "pd.DataFrame" = dataclasses.field(repr=False)

    def predict(self, m: ArrayLike, n: ArrayLike) -> np.ndarray:
        """Return the law's risk at these sizes."""
        terms = (m, self.a, self.alpha), (n, self.b, self.beta)
        total = np.full(np.broadcast_shapes(np.shape(m), np.shape(n)), self.floor)
        return total + sum(c * np.asarray(size, float) ** -power for size, c, power in terms if c)

    def __str__(self) -> str:
        lines = [f"{self.learner}: {self.metric} = floor + a m^-alpha + b n^-beta"]
        for name, (low, high) in self.intervals.items():
            value = getattr(self, name)
            shown = f"{value:.3g} (95% from {low:.3g} to {high:.3g})"
            lines.append(f"  {name} = {'not identified' if np.isnan(value) else shown}")
        return "\n".join(
            [*lines, f"The law misses a cell by up to {self.misfit:.1%}.", *self.notes]
        )


class _Estimates(NamedTuple):
    """Each parameter's estimate and interval, the fitted means, and what was not identified."""

    values: dict[str, tuple[float, float, float]]
    fitted: Float[np.ndarray, " cells"]
    doubts: list[str]


def fit_law(learner: str, metric: str, values: "pd.DataFrame", notes: list[str]) -> ScalingLaw:
    """`values` has a row for each seed, and a column for each (m, n)."""
    cells = values.agg(["mean", "sem"]).T.rename(columns={"sem": "standard_error"}).reset_index()
    if not (cells["mean"] > 0).all():
        raise ValueError(f"A power law needs a positive mean {metric} in every cell.")
    sizes = {name: cells[name].to_numpy() for name in _TERMS}
    found, fitted, doubts = _estimate(sizes, mean_replicates(values.to_numpy()))
    if doubts:
        warnings.warn(f"For {learner}, {' '.join(doubts)}", stacklevel=3)
    return ScalingLaw(
        learner,
        metric,
        **{name: float(value) for name, (value, _, _) in found.items()},
        intervals={name: (float(low), float(high)) for name, (_, low, high) in found.items()},
        misfit=float(np.max(np.abs(fitted / cells["mean"] - 1))),
        notes=doubts + notes,
        cells=cells.assign(trials=len(values), fitted=fitted),
    )


def _estimate(sizes: dict[str, np.ndarray], means: Replicates) -> _Estimates:
    """`sizes` has each cell's m and n."""
    values = dict.fromkeys(("floor", "a", "alpha", "b", "beta"), (np.nan, 0.0, np.inf))
    doubts, terms = [], {}
    for name, size in sizes.items():
        (coefficient, exponent), distinct = _TERMS[name], len(set(size))
        if distinct == 1 or not _falls(sizes, name, means):
            why = "has one value" if distinct == 1 else "is not seen to lower the risk"
            doubts.append(f"{exponent} is not identified: {name} {why}, so floor holds its term.")
            values[coefficient] = 0.0, 0.0, np.inf
        else:
            terms[name] = size
    logs = np.log([size / size.min() for size in terms.values()]).reshape(-1, means.shape[1])
    exponents, coefficients, fitted = _fit(logs, means)
    values["floor"] = interval(coefficients[:, 0])
    for (name, size), powers, own in zip(
        terms.items(), exponents.T, coefficients.T[1:], strict=True
    ):
        (coefficient, exponent), (power, low, high) = _TERMS[name], interval(powers)
        bounded = low > _EXPONENTS[0] * 1.01, high < _EXPONENTS[1] / 1.01
        if len(set(size)) > 2 and all(bounded):
            values[exponent] = power, low, high
            values[coefficient] = interval(own * float(size.min()) ** powers)
            if high > _WIDEST * low:
                doubts.append(f"{exponent} is barely identified. {_REMEDY} {name}.")
            continue
        if len(set(size)) > 2:
            values[exponent] = np.nan, low if bounded[0] else 0.0, high if bounded[1] else np.inf
            why = f"the data fit a far larger or smaller {exponent} too. {_REMEDY} {name}"
        else:
            why = f"that takes three values of {name}"
        doubts.append(f"{exponent} is not identified, and so neither is floor: {why}.")
        values["floor"] = np.nan, 0.0, float(interval(means.min(axis=1))[2])
    return _Estimates(values, fitted, doubts)


def _falls(sizes: dict[str, np.ndarray], name: str, means: Replicates) -> bool:
    """Whether the risk is surely less at the largest size than at the least, all else equal."""
    size, other = sizes[name], sizes["n" if name == "m" else "m"]
    falls = np.zeros(len(means))
    for value in np.unique(other):
        cells = np.flatnonzero(other == value)
        first, last = cells[size[cells].argmin()], cells[size[cells].argmax()]
        falls += (means[:, first] - means[:, last]) / means[0, first]
    return bool(interval(falls)[1] > 1e-6)


def _fit(
    logs: Float[np.ndarray, "terms cells"], means: Replicates
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each replicate's exponents, and its floor and coefficients; and the first one's fitted means.

    This is variable projection: the exponents are searched, and the rest is linear least squares.
    """
    ends, terms, each = np.log(_EXPONENTS), len(logs), np.arange(len(means))
    best, radius = np.full((1, terms), ends.mean()), np.ptp(ends) / 2
    for points in (_COARSE, *[_FINE] * _ZOOMS):
        offsets = np.linspace(-radius, radius, points)[
            np.array(list(np.ndindex(*[points] * terms)), int)
        ]
        tried = np.exp(np.clip(best[:, None] + offsets, *ends))
        powers = np.exp(-tried[..., None] * logs)
        ones = np.ones((*powers.shape[:2], 1, means.shape[1]))
        design = np.concatenate([ones, powers], axis=2) / means[0]
        coefficients, errors = _least_squares(design, means / means[0])
        least = errors.argmin(axis=1)
        best = np.log(tried)[each % len(tried), least]
        radius *= 4 / (points - 1) if points == _COARSE else 0.5
    found = coefficients[each, least]
    return np.exp(best), found, found[0] @ design[0, least[0]] * means[0]


def _least_squares(design: np.ndarray, targets: Replicates) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients whose first is not negative, and their squared errors less a constant."""
    gram = design @ design.mT
    inverse = np.linalg.inv(gram + 1e-12 * gram * np.eye(gram.shape[-1]))
    products = design @ targets[:, None, :, None]
    free = (inverse @ products)[..., 0]
    # The least-squares solution under the one constraint that the floor is zero.
    excess = np.minimum(free[..., :1], 0) / inverse[..., 0, :1]
    coefficients = free - excess * inverse[..., 0]
    coefficients[..., 0] = np.maximum(free[..., 0], 0)
    return coefficients, -np.sum(coefficients * products[..., 0], axis=-1)
