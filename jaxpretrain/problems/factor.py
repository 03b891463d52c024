"""Regression on latent factors (section 4 of the paper)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain.core.checks import check_choice, check_count, check_positive
from jaxpretrain.core.data import Data, Moments, as_data
from jaxpretrain.core.numerics import precise
from jaxpretrain.core.struct import Array, Scalar, static
from jaxpretrain.learners.baselines import BestOf, LabeledOnly
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.losses import factor_level
from jaxpretrain.models import Factor, FactorParams
from jaxpretrain.problems.base import (
    Learner,
    Problem,
    Truth,
    check_regression_head,
    orthonormal,
    regression_head,
    squared_regret,
)
from jaxpretrain.problems.wishart import normal, standard_moments
from jaxpretrain.theory import FactorRisk


class FactorProblem(Problem):
    """x = B z + N(0, I_d) and y = beta' z + N(0, noise^2), with beta of norm 1 and equal entries.

    Attributes:
        dim, rank: d and r.
        signal: every singular value of B, or an array (r,) of them.
        noise: the deviation of the noise in y.
        head: "least-squares", "ridge" (tuned) or "truncated" (the paper's level; needs `bound`).
        bound: D, which the learner imposes on B and beta.
        draw: "moments" draws the unlabeled rows' sufficient statistics, which has the same law and
            a cost free of m. "rows" draws the rows, for a learner that needs them.
        test_rows: for the risk of a nonlinear learner. A linear one's has a closed form.
    """

    dim: int = static(default=100)
    rank: int = static(default=5)
    signal: Scalar = 2.0
    noise: Scalar = 0.5
    head: str = static(default="least-squares")
    bound: Scalar | None = None
    draw: str = static(default="moments")
    test_rows: int = static(default=2000)

    def check_settings(self) -> None:
        for name in ("dim", "rank", "test_rows"):
            check_count(name, getattr(self, name))
        if self.rank > self.dim:
            raise ValueError(f"rank={self.rank} is more than dim={self.dim}.")
        check_positive("signal", self.signal, or_zero=True)
        if jnp.asarray(self.signal).shape not in ((), (self.rank,)):
            raise ValueError(f"signal must be one number, or rank={self.rank} of them.")
        check_positive("noise", self.noise, or_zero=True)
        check_positive("bound", self.bound)
        check_regression_head(self.head, self.bound)
        check_choice("draw", self.draw, ("moments", "rows"))

    @property
    def model(self) -> Factor:
        return Factor(self.rank, bound=self.bound)

    def truth(self, key: Array) -> Truth:
        loadings = orthonormal(key, self.dim, self.rank) * jnp.asarray(self.signal)
        return Truth(FactorParams(loadings), jnp.full(self.rank, self.rank**-0.5, loadings.dtype))

    @precise
    def unlabeled(self, key: Array, truth: Truth, m: int) -> Data | Array:
        if self.draw == "rows":
            return self.model.sample(key, truth.model, m)[0]
        if m < self.dim + 2:
            return as_data(self.model.sample(key, truth.model, m)[0]).moments()
        # B has orthogonal columns, so (I + B B')^(1/2) = I + B diag(stretch) B'.
        loadings = truth.model.loadings
        stretch = 1 / (1 + jnp.sqrt(1 + jnp.sum(loadings**2, axis=0)))

        def colour(white: Array) -> Array:
            return white + ((white @ loadings) * stretch) @ loadings.T

        white = standard_moments(key, m, self.dim)
        return Moments(colour(white.mean), colour(white.root), m)

    @precise
    def labeled(self, key: Array, truth: Truth, n: int) -> tuple[Array, Array]:
        draws = normal(key, (n, self.dim + self.rank + 1))
        noise, z, error = draws[:, : self.dim], draws[:, self.dim : -1], draws[:, -1]
        return z @ truth.model.loadings.T + noise, z @ truth.head + self.noise * error

    @precise
    def excess_risk(self, key: Array, truth: Truth, fit: Any) -> Array:
        """(w - w*)' (B B' + I) (w - w*) for linear weights w, with w* = (B B' + I)^-1 B beta."""
        loadings = truth.model.loadings
        best = loadings @ (truth.head / (1 + jnp.sum(loadings**2, axis=0)))
        if not getattr(fit, "affine", False):
            x, _ = self.model.sample(key, truth.model, self.test_rows)
            return squared_regret(fit, x, x @ best)
        at_origin, weights = jax.value_and_grad(lambda x: fit.predict(x[None]).sum())(0 * best)
        error = weights - best
        return error @ error + jnp.sum((error @ loadings) ** 2) + at_origin**2

    def predicted_risk(self, learner: str, m: int, n: int) -> float:
        signals = np.broadcast_to(self.signal, self.rank)
        plain = self.head == "least-squares" and self.bound is None and signals.min() > 0
        if not plain or learner == "supervised" or n <= self.rank + 1:
            return np.nan
        risk = FactorRisk(self.dim, signals, np.full(self.rank, self.rank**-0.5), float(self.noise))
        if learner == "oracle":
            return float(risk.pretrained(np.inf, n))
        return float(risk.pretrained(m, n)) if m >= risk.least_m else np.nan

    def supervised(self, n: int) -> Learner:
        ridge = super().supervised(n)
        if n < 2 * self.rank + 2:
            return ridge
        return BestOf((LabeledOnly(self.pretrained(n)), ridge))

    def pretrained(self, n: int) -> TwoPhase:
        return TwoPhase(self.model, regression_head(self.head, self.bound, n, factor_level))
