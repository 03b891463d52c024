"""Regression on latent factors (section 4 of the paper)."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.checks import check_choice, concrete
from jaxpretrain.core.data import Data, Moments, as_data
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, Scalar, static
from jaxpretrain.core.types import Key, Value
from jaxpretrain.learners.base import Fit, Learner
from jaxpretrain.learners.baselines import BestOf, LabeledOnly
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.losses import factor_level
from jaxpretrain.models import Factor, FactorParams, Model
from jaxpretrain.numerics import lapack
from jaxpretrain.problems.base import (
    Labeled,
    Problem,
    Truth,
    check_regression,
    orthonormal,
    regression_learner,
    squared_regret,
)
from jaxpretrain.problems.departures import contaminate, directions, student_t
from jaxpretrain.problems.wishart import normal, standard_moments
from jaxpretrain.theory import FactorRisk


class FactorProblem(Problem):
    """x = B z + N(0, I_d) and y = beta' z + N(0, noise^2), with beta of norm 1 and equal entries.

    Attributes:
        dim: the columns, d.
        rank: the factors, r.
        signal: every singular value of B, or an array (r,) of them.
        noise: the deviation of the noise in y.
        head: "least-squares", "ridge" (tuned) or "truncated", which needs `bound` or `level`.
        bound: D, which the learner imposes on B and beta.
        draw: "moments" draws the unlabeled rows' sufficient statistics, which has the same law and
            a cost free of m. "rows" draws the rows, for a learner that needs them.
        test_rows: for the risk of a nonlinear learner. A linear one's has a closed form.
        solver: "default", or "adam" or "lbfgs" to fit phase 1 and a truncated head by optax.
        level: L, for the truncated head. By default the paper's, from `bound`.
        tails: the degrees of freedom of Student's t, in place of normal (x, z) and noise in y. The
            variances stay, and rows are drawn.
        outliers: the share of labels that are moved up or down by `outlier_size`.
        outlier_size: how far.
        shift: the sine of the angles by which the unlabeled rows' loadings are turned, 0 to 1.
        fit_rank: the rank that the learners assume. By default the true one.

    >>> problem = jp.problems.FactorProblem(dim=12, rank=2)
    >>> round(problem.predicted_risk("pretrained", m=500, n=30), 4)
    0.0344
    """

    dim: int = static(default=100)
    rank: int = static(default=5)
    signal: Scalar = 2.0
    noise: Scalar = 0.5
    head: str = static(default="least-squares")
    bound: Scalar | None = None
    draw: str = static(default="moments")
    test_rows: int = static(default=2000)
    solver: str = static(default="default")
    level: Scalar | None = None
    tails: Scalar | None = None
    outliers: Scalar | None = None
    outlier_size: Scalar = 10.0
    shift: Scalar | None = None
    fit_rank: int | None = static(default=None)

    def check_settings(self) -> None:
        check_regression(self)
        if self.rank > self.dim:
            raise ValueError(f"rank={self.rank} is more than dim={self.dim}.")
        if np.shape(self.signal) not in ((), (self.rank,)):
            raise ValueError(f"signal must be one number, or rank={self.rank} of them.")
        if (self.fit_rank or 0) > self.dim:
            raise ValueError(f"fit_rank={self.fit_rank} is more than dim={self.dim}.")
        if self.shift is not None and self.dim < 2 * self.rank:
            raise ValueError("shift needs room to turn in: dim of at least twice the rank.")
        if concrete(self.shift) and np.asarray(self.shift) > 1:
            raise ValueError(f"shift is a sine, from 0 to 1, not {self.shift}.")
        check_choice("draw", self.draw, ("moments", "rows"))

    @property
    def model(self) -> Factor:
        return Factor(self.rank, bound=self.bound)

    @property
    def compiles_lightly(self) -> bool:
        """With closed forms on moments, a trial's time goes into products and decompositions."""
        closed = self.solver == "default" and self.head != "truncated"
        return closed and self.draw == "moments" and self.tails is None

    def truth(self, key: Key) -> Truth:
        loadings = orthonormal(key, self.dim, self.rank) * jnp.asarray(self.signal)
        return Truth(FactorParams(loadings), jnp.full(self.rank, self.rank**-0.5, loadings.dtype))

    def _rotated(self, key: Key, params: FactorParams, sine: Scalar) -> FactorParams:
        both = jnp.hstack([params.loadings, directions(key, (self.rank, self.dim)).T])
        away = lapack.qr(both)[0][:, self.rank :] * jnp.linalg.norm(params.loadings, axis=0)
        return FactorParams(jnp.sqrt(1 - sine**2) * params.loadings + sine * away)

    def _rows(self, key: Key, params: FactorParams, count: int) -> Array:
        return student_t(key, self.model.sample(key, params, count)[0], self.tails)

    @precise
    def unlabeled(self, key: Key, truth: Truth, m: int) -> Data | Array:
        params = truth.model if self.shift is None else self._rotated(key, truth.model, self.shift)
        if self.draw == "rows" or self.tails is not None:
            return self._rows(key, params, m)
        if m < self.dim + 2:
            return as_data(self._rows(key, params, m)).moments()
        # B has orthogonal columns, so (I + B B')^(1/2) = I + B diag(gain) B'.
        loadings = params.loadings
        gain = 1 / (1 + jnp.sqrt(1 + jnp.sum(loadings**2, axis=0)))

        def colour(white: Array) -> Array:
            return white + ((white @ loadings) * gain) @ loadings.T

        white = standard_moments(key, m, self.dim)
        return Moments(colour(white.mean), colour(white.root), m)

    @precise
    def labeled(self, key: Key, truth: Truth, n: int) -> Labeled:
        draws = student_t(key, normal(key, (n, self.dim + self.rank + 1)), self.tails)
        noise, z, error = draws[:, : self.dim], draws[:, self.dim : -1], draws[:, -1]
        y = contaminate(key, z @ truth.head + self.noise * error, self.outliers, self.outlier_size)
        return z @ truth.model.loadings.T + noise, y

    @precise
    def excess_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        """(w - w*)' (B B' + I) (w - w*) for linear weights w, with w* = (B B' + I)^-1 B beta."""
        loadings = truth.model.loadings
        best = loadings @ (truth.head / (1 + jnp.sum(loadings**2, axis=0)))
        if not getattr(fit, "affine", False):
            x = self._rows(key, truth.model, self.test_rows)
            return squared_regret(fit, x, x @ best)
        at_origin, weights = jax.value_and_grad(lambda x: fit.predict(x[None]).sum())(0 * best)
        error = weights - best
        return error @ error + jnp.sum((error @ loadings) ** 2) + at_origin**2

    def predicted_risk(self, learner: str, m: int, n: int) -> float:
        signals = np.broadcast_to(self.signal, self.rank)
        plain = self.head == "least-squares" and self.bound is None and signals.min() > 0
        plain &= not (self.tails or self.outliers)
        # The oracle reads neither the unlabeled rows nor the assumed rank.
        plain &= learner == "oracle" or (not self.shift and self.fit_rank in (None, self.rank))
        if not plain or learner == "supervised" or n <= self.rank + 1:
            return np.nan
        risk = FactorRisk(self.dim, signals, np.full(self.rank, self.rank**-0.5), float(self.noise))
        if learner == "oracle":
            return float(risk.pretrained(np.inf, n))
        return float(risk.pretrained(m, n)) if m >= risk.least_m else np.nan

    def supervised(self, n: int) -> Learner:
        ridge = super().supervised(n)
        if n < 2 * (self.fit_rank or self.rank) + 2:
            return ridge
        return BestOf((LabeledOnly(self.replace(solver="default").pretrained(n)), ridge))

    def pretrained(self, n: int) -> TwoPhase:
        model = self.model if self.fit_rank is None else self.model.replace(rank=self.fit_rank)
        return regression_learner(self, model, n, factor_level)

    def true_model(self, n: int) -> Model:
        return super().true_model(n) if self.fit_rank is None else self.model
