"""An interval for each parameter, by inverting a score test of the estimating equations.

A parameter's end is where the mean score is first clearly not zero, as the other parameters follow
their best linear path. The test is the interval for a mean, applied to the rows' scores at that
point. Unlike a Wald interval it needs no density at a quantile, and it has no end where the labels
give none.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxpretrain.tables.labelling.equations import Equations, Sizes, Vector, Vectors
from jaxpretrain.tables.labelling.prediction_powered import (
    Both,
    Jumps,
    Sample,
    is_mostly_tied,
    margins,
)
from jaxpretrain.tables.labelling.roots import Square, first_crossing

_ENDS_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class ScoreTest:
    """The test that the equations hold, within the directions `basis`."""

    equations: Equations
    basis: Vectors
    smooth: bool
    level: float

    def reach(
        self, theta: Vector, curvature: Square, lambda_: float, wanted: np.ndarray
    ) -> Float[np.ndarray, "2 p"]:
        """How far below and above `theta` each `wanted` parameter's interval reaches."""
        inverse = np.linalg.pinv(curvature, hermitian=True)
        directions = self.basis.T @ inverse @ self.basis
        places = np.flatnonzero(wanted & (np.diag(directions) > 0))
        reach = np.full((2, len(theta)), np.inf)
        for start in range(0, len(places), _ENDS_AT_ONCE):
            part = places[start : start + _ENDS_AT_ONCE]
            tested = self._inverted(theta, directions[part], part, lambda_)
            reach[:, part] = np.maximum(tested, self._wald(theta, directions[part], lambda_))
        return reach

    def _inverted(
        self, theta: Vector, directions: Vectors, places: np.ndarray, lambda_: float
    ) -> Both:
        """The reach of the score test, for the parameters at `places`."""
        # An end must hold whatever the rows with no answer are.
        equations = dataclasses.replace(self.equations, possible=self._possible_labels)
        along = np.r_[-directions, directions]
        # Along `directions` the score is in the parameter's units, and `paths` move it by one.
        paths = along / np.tile(np.diag(directions[:, places]), 2)[:, None]

        def score_and_margin(size: Sizes) -> tuple[Sizes, Sizes]:
            at = theta + size[:, None] * paths
            sample = equations.sample(at, along, lambda_ > 0)
            margin = margins(sample, lambda_, self.level, self._jumps(at, along, sample))[0]
            bias = equations.counted_twice(at, along, lambda_, sample).clip(0)
            return equations.mean(at, along, lambda_, sample), equations.narrowing * margin + bias

        rounding = np.finfo(float).eps * np.tile(np.abs(theta[places]), 2)
        least = rounding + np.finfo(float).tiny ** 0.1
        score, margin = score_and_margin(np.zeros(len(paths)))
        sizes = first_crossing(
            lambda size: np.subtract(*score_and_margin(size)),
            np.fmax(margin, least),
            score - margin if self.smooth else np.nan,
        )
        return sizes.reshape(2, -1)

    def _wald(self, theta: Vector, along: Vectors, lambda_: float) -> Both:
        """The least reach, for a parameter that rests on a few rows, which the fit has followed.

        Each row's part is divided by 1 - leverage (HC3), and Student's quantile counts only the
        rows that bear on the parameter (Bell and McCaffrey, 2002).
        """
        if len(self.basis) == 1 and not self.smooth:
            return np.zeros((2, len(along)))  # for a lone quantile the test is all there is
        equations, y = self.equations, self.equations.y_random
        sample = equations.sample(theta, along, lambda_ > 0)
        draw = sample.draw
        labels = np.array([y.min(), y.max()]) if self._other_labels is None else self._other_labels

        def covariates(along: Vectors) -> np.ndarray:
            scores = equations.scores(theta, along, equations.x_random, labels[:, None])
            return np.diff(scores, axis=0)

        rows = covariates(self.basis) * np.sqrt(draw.shares)[:, None]
        inverse = np.linalg.pinv(np.einsum("sni,snj->ij", rows, rows), hermitian=True)
        leverage = np.sum(rows @ inverse * rows, axis=2).mean(axis=0)
        inflation = 1 / np.maximum(1 - leverage, 1e-6)[:, None]
        y, predicted = (inflation * (v - draw.shares @ v) for v in (sample.y, sample.predicted))
        inflated = sample._replace(y=y, predicted=predicted)
        reach = margins(inflated, lambda_, self.level, np.zeros((2, 1)))
        bearing = np.sum(covariates(along) ** 2, axis=0) * draw.shares[:, None] ** 2
        usual = max(draw.degrees_of_freedom, 1)
        with np.errstate(invalid="ignore"):
            freedom = np.fmin(bearing.sum(axis=0) ** 2 / np.sum(bearing**2, axis=0) - 1, usual)
            own, plain = (special.stdtrit(each, (1 + self.level) / 2) for each in (freedom, usual))
        bounded = (freedom > 0.5) | (len(sample.y) == draw.population)
        return np.where(bounded, equations.narrowing * reach * np.nan_to_num(own / plain), np.inf)

    @functools.cached_property
    def _other_labels(self) -> np.ndarray | None:
        """What a row that the sample missed may hold, where the labels' spread is no guide."""
        if classes := self.equations.design.data.classes:
            return np.arange(classes)
        if self._has_bounded_scores:
            return np.array([-1e100, 1e100])
        y = self.equations.y_random
        return np.array([y.min(), y.max()]) if is_mostly_tied(y) else None

    @functools.cached_property
    def _has_bounded_scores(self) -> bool:
        """Whether, as for a quantile, no label moves a row's score far."""
        return not self.smooth and not self.equations.hessian(0 * self.basis[0], self.basis).any()

    @property
    def _possible_labels(self) -> np.ndarray:
        """The classes or the extreme values that a row with no answer may hold."""
        design = self.equations.design
        if design.bounds is not None:
            return np.array(design.bounds, float)
        seen = design.data.y[design.data.labeled]
        other = self._other_labels
        return np.array([seen.min(), seen.max()]) if other is None else other

    @property
    def needs_bounds(self) -> bool:
        """Whether one skipped row could move the parameters without limit."""
        design = self.equations.design
        limited = design.data.classes or design.bounds is not None
        return bool(len(design.skipped)) and not (limited or self._has_bounded_scores)

    def _jumps(self, at: Vectors, along: Vectors, sample: Sample) -> Jumps | None:
        """The fall and the rise of a row's score under another label, weighted by their squares."""
        if (labels := self._other_labels) is None:
            return None
        x = self.equations.x_random
        changes = self.equations.scores(at, along, x, labels[:, None]) - sample.y
        jumps = np.array([-changes.min(axis=0), changes.max(axis=0)]).clip(0)
        squares = np.sum(jumps**2, axis=1)
        return np.sum(jumps**3, axis=1) / np.where(squares, squares, 1)
