"""Regression on a contrastive representation (section 6 of the paper)."""

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, Scalar, static
from jaxpretrain.core.types import Key, Value
from jaxpretrain.learners.base import Fit
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.losses import contrastive_level
from jaxpretrain.models import Contrastive, Model, Pairs
from jaxpretrain.native.normals import normal
from jaxpretrain.problems.base import (
    Labeled,
    Problem,
    Truth,
    check_regression,
    regression_learner,
    squared_regret,
)
from jaxpretrain.problems.departures import contaminate, directions, student_t


class ContrastiveProblem(Problem):
    """x ~ N(0, I_d), z = f(x) + N(0, I_r) and y = beta' z + N(0, noise^2), for a random encoder.

    Attributes:
        dim: the columns, d.
        rank: the encoder's width, r.
        hidden: tanh units in the true and the fitted encoder; 0 makes both linear.
        gain: scales the true encoder's output before it is squashed into the unit ball.
        signal: the norm of beta.
        noise: the deviation of the noise in y.
        penalty: the learner's weight penalty, which keeps its optimum finite on few pairs.
        head: "least-squares", "ridge" (tuned) or "truncated", which needs `bound` or `level`.
        bound: D, which the learner imposes on beta.
        test_rows: how many fresh rows the regret is averaged over.
        solver: "default", or "adam" or "lbfgs" to fit phase 1 and a truncated head by optax.
        level: L, for the truncated head. By default the paper's, from `bound`.
        tails: the degrees of freedom of Student's t, in place of normal x and noise in y.
        outliers: the share of labels that are moved up or down by `outlier_size`.
        outlier_size: how far.
        shift: how far the unlabeled rows' mean lies from the labeled rows'.
        fit_rank: the width that the learner assumes. By default the true one.

    >>> problem = jp.problems.ContrastiveProblem(dim=4)
    >>> problem.unlabeled(key, problem.truth(key), 10).other.shape
    (10, 4)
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
    solver: str = static(default="default")
    level: Scalar | None = None
    tails: Scalar | None = None
    outliers: Scalar | None = None
    outlier_size: Scalar = 10.0
    shift: Scalar | None = None
    fit_rank: int | None = static(default=None)

    def check_settings(self) -> None:
        check_regression(self)
        check_count("hidden", self.hidden, least=0)
        for name in ("gain", "penalty"):
            check_positive(name, getattr(self, name), or_zero=True)

    @property
    def model(self) -> Contrastive:
        from jaxpretrain import encoders  # flax is slow to import

        widths = (self.hidden, self.rank)
        encoder = encoders.MLP(widths) if self.hidden else encoders.Linear(self.rank)
        return Contrastive(encoder, self.penalty)

    def truth(self, key: Key) -> Truth:
        layers = self.model.encoder.init(key, jnp.zeros((1, self.dim)))["params"]
        last = max(layers)
        layers = {**layers, last: jax.tree.map(lambda leaf: self.gain * leaf, layers[last])}
        return Truth({"params": layers}, jnp.ones(self.rank) * self.signal / self.rank**0.5)

    def unlabeled(self, key: Key, truth: Truth, m: int) -> Pairs:
        row_key, label_key = jax.random.split(key)
        x, other = normal(row_key, (2, m, self.dim))
        if self.tails is not None:
            x, other = jnp.split(student_t(key, jnp.vstack([x, other]), self.tails), 2)
        if self.shift is not None:
            x, other = (rows + self.shift * directions(key, (self.dim,)) for rows in (x, other))
        return self.model.sample_pairs(label_key, truth.model, x, other)

    @precise
    def labeled(self, key: Key, truth: Truth, n: int) -> Labeled:
        row_key, latent_key, noise_key = jax.random.split(key, 3)
        x = self._rows(row_key, n)
        z = self.model.transform(truth.model, x) + normal(latent_key, (n, self.rank))
        error = self.noise * student_t(noise_key, normal(noise_key, (n,)), self.tails)
        return x, contaminate(key, z @ truth.head + error, self.outliers, self.outlier_size)

    def _rows(self, key: Key, count: int) -> Array:
        return student_t(key, normal(key, (count, self.dim)), self.tails)

    @precise
    def excess_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        """The mean of (g(x) - beta' f(x))^2."""
        x = self._rows(key, self.test_rows)
        return squared_regret(fit, x, self.model.transform(truth.model, x) @ truth.head)

    def pretrained(self, n: int) -> TwoPhase:
        model = self.model if self.fit_rank is None else self.replace(rank=self.fit_rank).model
        return regression_learner(self, model, n, contrastive_level)

    def true_model(self, n: int) -> Model:
        return super().true_model(n) if self.fit_rank is None else self.model
