"""The root of the estimating equations, and the loss's curvature there, with kinks or without."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxpretrain.tables.labelling.equations import Equations, Sizes, Vector, Vectors
from jaxpretrain.tables.labelling.prediction_powered import Sample

Square = Float[np.ndarray, "k k"]

_MOST_STEPS, _FEW_DIRECTIONS = 20, 4
_MOST_EXPANSIONS, _INTERPOLATIONS, _BISECTIONS = 30, 6, 12
# A search ends within this many standard errors of the root.
_TOL = 1e-6
# A loss with kinks has its curvature measured over this many standard errors of the mean gradient.
_SECANT_ERRORS, _SECANT_ROUNDS = 2.5, 3
# About this many standard errors: far above rounding, and far below what matters.
_KINK_OFFSET = 1e-6


def first_crossing(
    excess: Callable[[Sizes], np.ndarray], guess: Sizes, at_zero: Sizes | float = np.nan
) -> Sizes:
    """For k searches at once, a size just past the least with a positive `excess`, or infinity.

    A bracket is cut into 2^12 cells, and bisection finds the one that holds the crossing.

    Args:
        excess: gives numbers, or only whether each is positive.
        at_zero: its value there, if it is smooth. Regula falsi then finds that cell sooner.
    """
    low, high, below = np.zeros(len(guess)), np.array(guess, float), np.full(len(guess), at_zero)
    with np.errstate(all="ignore"):
        for step in range(_MOST_EXPANSIONS):
            if (found := (above := 1.0 * excess(high)) > 0).all():
                break
            low, below = np.where(found, (low, below), (high, above))
            high = np.where(found, high, high * (2 if step < 4 else 16))
        cell, interpolations = (high - low) / 2**_BISECTIONS, _INTERPOLATIONS * np.isfinite(at_zero)
        for step in range(_INTERPOLATIONS + _BISECTIONS):
            cells = np.round((high - low) / cell)
            if not (unfinished := found & (cells > 1)).any():
                break
            share = below / (below - above)
            share = np.where((step < interpolations) & np.isfinite(share), share, 0.5)
            middle = low + cell * np.clip(np.round(share * cells), 1, cells - 1)
            value = excess(middle := np.where(unfinished, middle, high))
            past = (value > 0) | ~unfinished
            low, below = np.where(past, (low, below), (middle, value))
            high, above = np.where(past, (middle, value), (high, above))
    return np.where(found, high, np.inf)


def is_smooth(equations: Equations, theta: Vector, basis: Vectors) -> bool:
    """Whether the Hessian foresees how the gradient changes over a step of one standard error."""
    hessian = equations.hessian(theta, basis)
    step = np.linalg.pinv(hessian, hermitian=True) @ _errors(equations.sample(theta, basis, False))
    with np.errstate(all="ignore"):
        change = equations.mean(theta + step @ basis, basis, 0) - equations.mean(theta, basis, 0)
        miss = np.linalg.norm(change - hessian @ step)
    return bool(hessian.any() and miss <= np.linalg.norm(hessian @ step))


def _errors(sample: Sample) -> Sizes:
    shares = sample.draw.shares
    return np.sqrt(shares**2 @ (sample.y - shares @ sample.y) ** 2)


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
        """The root that is reached from `theta`, and whether one was found.

        By Newton's method, or by BFGS, which follows the ridges between kinks (Lewis and Overton,
        2013).
        """
        size, inverse = self._spread, self._spread * np.eye(len(self.basis))
        gradient, error = self._gradient(theta, lambda_)
        # With predictions each step reads the whole table, but the search starts near the root.
        directions = min(len(self.basis), _FEW_DIRECTIONS) if lambda_ else len(self.basis)
        for _ in range(_MOST_STEPS * (1 if self.smooth else 1 + directions)):
            if np.linalg.norm(gradient) <= _TOL * error or not np.any(inverse @ gradient):
                break
            if self.smooth:
                hessian = self.curvature(theta, lambda_)
                step, size = -np.linalg.pinv(hessian, hermitian=True) @ gradient, 1.0
            else:
                step = -inverse @ gradient / np.linalg.norm(inverse @ gradient)
            size = self._step_size(theta, step @ self.basis, step @ gradient, size, lambda_)
            if not np.isfinite(size):
                return theta, False
            theta, before, last = theta + size * step @ self.basis, theta, gradient
            if np.allclose(theta, before, 1e-12, 0):
                break
            gradient, error = self._gradient(theta, lambda_)
            if not self.smooth:
                inverse = _bfgs_update(inverse, size * step, gradient - last)
        else:
            if self.smooth:
                return theta, bool(np.linalg.norm(gradient) <= error)
        # Some rows lie exactly on their kinks at the root, where rounding would pick their scores.
        shift = 0 if self.smooth else _KINK_OFFSET * self._spread
        return theta + shift * self.basis.sum(axis=0), True

    def _gradient(self, theta: Vector, lambda_: float) -> tuple[Sizes, float]:
        """The mean gradient, and the length of its standard errors."""
        sample = self.equations.sample(theta, self.basis, lambda_ > 0)
        gradient = self.equations.mean(theta, self.basis, lambda_, sample)
        return gradient, float(np.linalg.norm(_errors(sample)))

    @functools.cached_property
    def _spread(self) -> float:
        """A first size for a step. With kinks the gradients need not show the labels' unit."""
        return float(np.std(self.equations.y_random)) or 1.0

    def _step_size(
        self, theta: Vector, step: Vector, derivative: float, guess: float, lambda_: float
    ) -> float:
        def rising(size: Sizes, least: float = 0.0) -> np.ndarray:
            return ~(self.equations.mean(theta + size * step, step[None], lambda_) < least)

        if self.smooth and not rising(np.ones(1), -derivative / 2)[0]:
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
