"""The root of the estimating equations, and an interval for each parameter by inverting a test.

A parameter's end is where the mean slope of the loss is first clearly not zero, as the other
parameters follow their best linear path. The test is the interval for a mean, applied to the rows'
slopes at that point. Unlike a Wald interval it needs no density at a quantile, and it has no end
where the labels give none.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxpretrain.tables.labelling.equations import (
    Equations,
    Sizes,
    Vector,
    Vectors,
    first_crossing,
)
from jaxpretrain.tables.labelling.prediction_powered import (
    Both,
    Jumps,
    Sample,
    is_mostly_tied,
    margins,
    tune_lambda,
)

Square = Float[np.ndarray, "k k"]

_MOST_STEPS, _FEW_DIRECTIONS, _ENDS_AT_ONCE = 20, 4, 32
# A search ends within this many standard errors of the root.
_TOL = 1e-6
# A loss with kinks has its slope measured over this many standard errors of the mean gradient.
_SECANT_ERRORS, _SECANT_ROUNDS = 2.5, 3
# About this many standard errors: far above rounding, and far below what matters.
_OFF_KINKS = 1e-6


def is_smooth(equations: Equations, theta: Vector, basis: Vectors) -> bool:
    """Whether the Hessian foresees how the gradient changes over a step of one standard error."""
    hessian = equations.hessian(theta, basis)
    step = np.linalg.pinv(hessian, hermitian=True) @ _errors(equations.sample(theta, basis, False))
    with np.errstate(all="ignore"):
        change = equations.mean(theta + step @ basis, basis, 0) - equations.mean(theta, basis, 0)
        miss = np.linalg.norm(change - hessian @ step)
    return bool(hessian.any() and miss <= np.linalg.norm(hessian @ step))


def _errors(sample: Sample) -> Sizes:
    return np.sqrt(sample.shares**2 @ (sample.y - sample.shares @ sample.y) ** 2)


def _bfgs_update(inverse: Square, step: Sizes, change: Sizes) -> Square:
    """The inverse Hessian, mended so that it takes the gradient's `change` to `step`."""
    if (curvature := step @ change) <= 0:
        return inverse
    left = np.eye(len(step)) - np.outer(step, change) / curvature
    return left @ inverse @ left.T + np.outer(step, step) / curvature


@dataclasses.dataclass(frozen=True)
class Search:
    """The equations, within the directions `basis`."""

    equations: Equations
    basis: Vectors
    smooth: bool

    def root(self, theta: Vector, lambda_: float) -> tuple[Vector, bool]:
        """The root that is reached from `theta`, and whether one was found."""
        return (self._newton if self.smooth else self._bfgs)(theta, lambda_)

    def _gradient(self, theta: Vector, lambda_: float) -> tuple[Sizes, float]:
        """The mean gradient, and the length of its standard errors."""
        sample = self.equations.sample(theta, self.basis, lambda_ > 0)
        gradient = self.equations.mean(theta, self.basis, lambda_, sample)
        return gradient, float(np.linalg.norm(_errors(sample)))

    def _newton(self, theta: Vector, lambda_: float) -> tuple[Vector, bool]:
        for _ in range(_MOST_STEPS):
            gradient, error = self._gradient(theta, lambda_)
            if np.linalg.norm(gradient) <= _TOL * error:
                return theta, True
            hessian = self.equations.hessian(theta, self.basis, lambda_)
            step = -np.linalg.pinv(hessian, hermitian=True) @ gradient
            size = self._step_size(theta, step @ self.basis, step @ gradient, 1.0, lambda_)
            if not np.isfinite(size):
                return theta, False
            theta, before = theta + size * step @ self.basis, theta
            if np.allclose(theta, before, 1e-12, 0):
                return theta, True
        return theta, bool(np.linalg.norm(gradient) <= error)

    def _bfgs(self, theta: Vector, lambda_: float) -> tuple[Vector, bool]:
        """BFGS follows the ridges between kinks (Lewis and Overton, 2013)."""
        size, inverse = self._spread, self._spread * np.eye(len(self.basis))
        gradient, error = self._gradient(theta, lambda_)
        # With predictions each step reads the whole table, but the search starts near the root.
        directions = min(len(self.basis), _FEW_DIRECTIONS) if lambda_ else len(self.basis)
        for _ in range(_MOST_STEPS * (1 + directions)):
            if np.linalg.norm(gradient) <= _TOL * error or not np.any(inverse @ gradient):
                break
            step = -inverse @ gradient / np.linalg.norm(inverse @ gradient)
            size = self._step_size(theta, step @ self.basis, step @ gradient, size, lambda_)
            if not np.isfinite(size):
                return theta, False
            theta, before, last = theta + size * step @ self.basis, theta, gradient
            if np.allclose(theta, before, 1e-12, 0):
                break
            gradient, error = self._gradient(theta, lambda_)
            inverse = _bfgs_update(inverse, size * step, gradient - last)
        # Some rows lie exactly on their kinks at the root, where rounding would pick their slopes.
        return theta + _OFF_KINKS * self._spread * self.basis.sum(axis=0), True

    @functools.cached_property
    def _spread(self) -> float:
        """A first size for a step. With kinks the gradients need not show the labels' unit."""
        design = self.equations.fitted.design
        return float(np.std(design.data.y[design.random])) or 1.0

    def _step_size(
        self, theta: Vector, step: Vector, slope: float, guess: float, lambda_: float
    ) -> float:
        def rising(size: Sizes, least: float = 0.0) -> np.ndarray:
            return ~(self.equations.mean(theta + size * step, step[None], lambda_) < least)

        if self.smooth and not rising(np.ones(1), -slope / 2)[0]:
            return 1.0
        return float(first_crossing(rising, np.array([guess]))[0])

    def curvature(self, theta: Vector, lambda_: float) -> Square:
        """The Hessian, or with kinks the central secants of the gradient (Siddiqui, 1960)."""
        if self.smooth:
            return self.equations.hessian(theta, self.basis, lambda_)
        # A stiff direction shortens every step that has a part in it, so use the principal axes.
        axes = np.eye(len(self.basis))
        for _ in range(min(len(axes), _SECANT_ROUNDS)):
            curvature = axes.T @ self._secants(theta, axes @ self.basis) @ axes
            axes = np.linalg.eigh(curvature)[1].T
        return curvature

    def _secants(self, theta: Vector, basis: Vectors) -> Square:
        equations, along = self.equations, np.r_[basis, -basis]
        centre = equations.mean(theta, along, 0)
        far = equations.mean(theta + 1e30 * along, along, 0) - centre
        wanted = np.fmin(_SECANT_ERRORS * _errors(equations.sample(theta, along, False)), 0.9 * far)
        sizes = first_crossing(
            lambda size: equations.mean(theta + size[:, None] * along, along, 0) - centre >= wanted,
            np.full(len(along), self._spread),
        )
        sizes = np.nan_to_num(sizes, posinf=self._spread)
        ends = (equations.mean(at, basis, 0) for at in theta + sizes[:, None] * along)
        above, below = np.reshape(list(ends), (2, len(basis), -1))
        # The symmetric matrix that fits the changes best, by least squares.
        lengths = sizes.reshape(2, -1).sum(axis=0)[:, None]
        changes = (above - below) * lengths
        secants = (changes + changes.T) / (lengths**2 + lengths.T**2)
        # Between the axes, a far smaller curvature than along them is the secants' noise.
        diagonal = np.abs(np.diag(secants))
        scale = np.sqrt(np.outer(diagonal, diagonal))
        values, axes = np.linalg.eigh((secants / np.where(scale, scale, 1)).clip(-1, 1))
        return scale * (axes * np.maximum(values, 0.1) @ axes.T)

    def tuned_lambda(self, theta: Vector) -> float:
        """That of the least expected loss, which no change of units alters."""
        values, axes = np.linalg.eigh(self.curvature(theta, 0.0))
        whitening = axes[:, values > 0] / np.sqrt(values[values > 0])
        return tune_lambda([self.equations.sample(theta, self.basis, True)], whitening)

    def reach(
        self, theta: Vector, lambda_: float, level: float, wanted: np.ndarray
    ) -> Float[np.ndarray, "2 p"]:
        """How far below and above `theta` each `wanted` parameter's interval reaches."""
        inverse = np.linalg.pinv(self.curvature(theta, lambda_), hermitian=True)
        scores = self.basis.T @ inverse @ self.basis
        places = np.flatnonzero(wanted & (np.diag(scores) > 0))
        reach = np.full((2, len(theta)), np.inf)
        for start in range(0, len(places), _ENDS_AT_ONCE):
            part = places[start : start + _ENDS_AT_ONCE]
            tested = self._inverted(theta, scores[part], part, lambda_, level)
            reach[:, part] = np.maximum(tested, self._wald(theta, scores[part], lambda_, level))
        return reach

    def _inverted(
        self, theta: Vector, scores: Vectors, places: np.ndarray, lambda_: float, level: float
    ) -> Both:
        """The reach of the score test, for the parameters at `places`."""
        # An end must hold whatever the rows with no answer are.
        equations = dataclasses.replace(self.equations, possible=self._possible_labels)
        along = np.r_[-scores, scores]
        # Along `scores` the slope is in the parameter's units, and `paths` move it by one.
        paths = along / np.tile(np.diag(scores[:, places]), 2)[:, None]

        def slope_and_margin(size: Sizes) -> tuple[Sizes, Sizes]:
            at = theta + size[:, None] * paths
            sample = equations.sample(at, along, lambda_ > 0)
            margin = margins(sample, lambda_, level, self._jumps(at, along, sample))[0]
            doubt = equations.counted_twice(at, along, lambda_, sample).clip(0)
            return equations.mean(at, along, lambda_, sample), equations.narrowing * margin + doubt

        least = (
            np.finfo(float).eps * np.tile(np.abs(theta[places]), 2) + np.finfo(float).tiny ** 0.1
        )
        guess = np.fmax(slope_and_margin(np.zeros(len(paths)))[1], least)
        return first_crossing(lambda size: np.greater(*slope_and_margin(size)), guess).reshape(
            2, -1
        )

    def _wald(self, theta: Vector, along: Vectors, lambda_: float, level: float) -> Both:
        """The least reach, for a parameter that rests on a few rows, which the fit has followed.

        Each row's part is divided by 1 - leverage (HC3), and Student's quantile counts only the
        rows that bear on the parameter (Bell and McCaffrey, 2002).
        """
        if len(self.basis) == 1 and not self.smooth:
            return np.zeros((2, len(along)))  # for a lone quantile the test is all there is
        equations, design = self.equations, self.equations.fitted.design
        sample, y = equations.sample(theta, along, lambda_ > 0), design.data.y[design.random]
        labels = np.array([y.min(), y.max()]) if self._other_labels is None else self._other_labels

        def covariates(along: Vectors) -> np.ndarray:
            return np.diff(equations.slopes(theta, along, design.random, labels[:, None]), axis=0)

        rows = covariates(self.basis) * np.sqrt(sample.shares)[:, None]
        inverse = np.linalg.pinv(np.einsum("sni,snj->ij", rows, rows), hermitian=True)
        leverage = np.sum(rows @ inverse * rows, axis=2).mean(axis=0)
        inflation = 1 / np.maximum(1 - leverage, 1e-6)[:, None]
        y, predicted = (inflation * (v - sample.shares @ v) for v in (sample.y, sample.predicted))
        reach = margins(sample._replace(y=y, predicted=predicted), lambda_, level, np.zeros((2, 1)))
        bearing = np.sum(covariates(along) ** 2, axis=0) * sample.shares[:, None] ** 2
        usual = max(sample.degrees_of_freedom, 1)
        with np.errstate(invalid="ignore"):
            freedom = np.fmin(bearing.sum(axis=0) ** 2 / np.sum(bearing**2, axis=0) - 1, usual)
            own, plain = (special.stdtrit(each, (1 + level) / 2) for each in (freedom, usual))
        exact = len(sample.y) == sample.rows
        return np.where(
            (freedom > 0.5) | exact,
            equations.narrowing * reach * np.nan_to_num(own / plain),
            np.inf,
        )

    @functools.cached_property
    def _other_labels(self) -> np.ndarray | None:
        """What a row that the sample missed may hold, where the labels' spread is no guide."""
        design = self.equations.fitted.design
        y = design.data.y[design.random]
        if design.data.classes:
            return np.arange(design.data.classes)
        if self._has_bounded_slopes:
            return np.array([-1e100, 1e100])
        return np.array([y.min(), y.max()]) if is_mostly_tied(y) else None

    @functools.cached_property
    def _has_bounded_slopes(self) -> bool:
        """Whether, as for a quantile, no label moves a row's slope far."""
        return not self.smooth and not self.equations.hessian(0 * self.basis[0], self.basis).any()

    @property
    def _possible_labels(self) -> np.ndarray:
        """The classes or the extreme values that a row with no answer may hold."""
        design = self.equations.fitted.design
        if design.bounds is not None:
            return np.array(design.bounds, float)
        seen = design.data.y[design.data.labeled]
        other = self._other_labels
        return np.array([seen.min(), seen.max()]) if other is None else other

    @property
    def needs_bounds(self) -> bool:
        """Whether one skipped row could move the parameters without limit."""
        design = self.equations.fitted.design
        limited = design.data.classes or design.bounds is not None
        return bool(len(design.skipped)) and not (limited or self._has_bounded_slopes)

    def _jumps(self, at: Vectors, along: Vectors, sample: Sample) -> Jumps | None:
        """The fall and the rise of a row's slope under another label, weighted by their squares."""
        if (labels := self._other_labels) is None:
            return None
        rows = self.equations.fitted.design.random
        changes = self.equations.slopes(at, along, rows, labels[:, None]) - sample.y
        jumps = np.array([-changes.min(axis=0), changes.max(axis=0)]).clip(0)
        squares = np.sum(jumps**2, axis=1)
        return np.sum(jumps**3, axis=1) / np.where(squares, squares, 1)
