"""Regression on a contrastive representation (section 6 of the paper)."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.numerics import precise
from jaxpretrain.core.struct import Array, Scalar, static
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.losses import contrastive_level
from jaxpretrain.models import Contrastive, Pairs
from jaxpretrain.problems.base import (
    Problem,
    Truth,
    check_regression_head,
    regression_head,
    squared_regret,
)


class ContrastiveProblem(Problem):
    """x ~ N(0, I_d), z = f(x) + N(0, I_r) and y = beta' z + N(0, noise^2), for a random encoder.

    Attributes:
        dim, rank: d and r.
        hidden: tanh units in the true and the fitted encoder; 0 makes both linear.
        gain: scales the true encoder's output before it is squashed into the unit ball.
        signal: the norm of beta.
        noise: the deviation of the noise in y.
        penalty: the learner's weight penalty, which keeps its optimum finite on few pairs.
        head: "least-squares", "ridge" (tuned) or "truncated" (the paper's level; needs `bound`).
        bound: D, which the learner imposes on beta.
        test_rows: how many fresh rows the regret is averaged over.
    """

    dim: int = static(default=20)
    rank: int = static(default=2)
    hidden: int = static(default=0)
    gain: Scalar = 2.0
    signal: Scalar = 2.0
    noise: Scalar = 1.0
    penalty: Scalar = 1e-4
    head: str = static(default="least-squares")
    bound: Scalar | None = None
    test_rows: int = static(default=2000)

    def check_settings(self) -> None:
        for name, least in (("dim", 1), ("rank", 1), ("hidden", 0), ("test_rows", 1)):
            check_count(name, getattr(self, name), least)
        for name in ("gain", "signal", "noise", "penalty"):
            check_positive(name, getattr(self, name), or_zero=True)
        check_positive("bound", self.bound)
        check_regression_head(self.head, self.bound)

    @property
    def model(self) -> Contrastive:
        from jaxpretrain import encoders  # flax is slow to import

        widths = (self.hidden, self.rank)
        encoder = encoders.MLP(widths) if self.hidden else encoders.Linear(self.rank)
        return Contrastive(encoder, self.penalty)

    def truth(self, key: Array) -> Truth:
        layers = self.model.encoder.init(key, jnp.zeros((1, self.dim)))["params"]
        last = max(layers)
        layers = {**layers, last: jax.tree.map(lambda leaf: self.gain * leaf, layers[last])}
        return Truth({"params": layers}, jnp.ones(self.rank) * self.signal / self.rank**0.5)

    def unlabeled(self, key: Array, truth: Truth, m: int) -> Pairs:
        row_key, label_key = jax.random.split(key)
        x, other = jax.random.normal(row_key, (2, m, self.dim))
        return self.model.sample_pairs(label_key, truth.model, x, other)

    @precise
    def labeled(self, key: Array, truth: Truth, n: int) -> tuple[Array, Array]:
        row_key, latent_key, noise_key = jax.random.split(key, 3)
        x = jax.random.normal(row_key, (n, self.dim))
        z = self.model.transform(truth.model, x) + jax.random.normal(latent_key, (n, self.rank))
        return x, z @ truth.head + self.noise * jax.random.normal(noise_key, (n,))

    @precise
    def excess_risk(self, key: Array, truth: Truth, fit: Any) -> Array:
        """The mean of (g(x) - beta' f(x))^2."""
        x = jax.random.normal(key, (self.test_rows, self.dim))
        return squared_regret(fit, x, self.model.transform(truth.model, x) @ truth.head)

    def pretrained(self, n: int) -> TwoPhase:
        return TwoPhase(self.model, regression_head(self.head, self.bound, n, contrastive_level))
