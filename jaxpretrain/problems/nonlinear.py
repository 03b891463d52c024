"""Regression on the factors of a nonlinear factor model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Scalar, static
from jaxpretrain.core.types import Features, Key, Row, Rows, Value
from jaxpretrain.heads import GaussianProcess, TunedRidge
from jaxpretrain.learners.base import Fit, Learner
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import VAE, Model, Raw
from jaxpretrain.native.normals import normal
from jaxpretrain.problems.base import Labeled, Problem, Truth, squared_regret
from jaxpretrain.solvers import Training

# Points along each axis of the grid that integrates over z, for each number of factors.
_GRID_POINTS = {1: 512, 2: 64, 3: 24}


class _Waves(NamedTuple):
    """f_j(z) = amplitude sin(z' frequencies_j + phases_j)."""

    frequencies: Float[Array, "latent d"]
    phases: Row
    amplitude: Value

    def __call__(self, z: Features) -> Float[Array, "n d"]:
        return self.amplitude * jnp.sin(z @ self.frequencies + self.phases)


class _TrueModel(Model):
    """E[z | x] under the true decoder, by quadrature on a grid."""

    @precise
    def encode(self, params: _Waves, x: Row) -> Float[Array, " latent"]:
        latent = len(params.frequencies)
        axis = np.linspace(-4, 4, _GRID_POINTS[latent], dtype=params.phases.dtype)
        nodes = np.stack(np.meshgrid(*[axis] * latent), axis=-1).reshape(-1, latent)
        means = params(jnp.asarray(nodes))
        return jax.nn.softmax(means @ x - (jnp.sum(means**2, 1) + np.sum(nodes**2, 1)) / 2) @ nodes


class NonlinearProblem(Problem):
    """x_j = signal sqrt(2) sin(w_j' z + b_j) + N(0, 1), and y = beta' z + N(0, noise^2).

    beta has norm 1 and equal entries. The pretrained learner is a `VAE` under a tuned ridge, and
    the supervised one is a Gaussian process.

    Attributes:
        dim: the columns, d.
        latent: the factors, at most 3.
        signal: the root mean square of each column's signal.
        curvature: the root mean square length of w_j. Near 0 the model is linear.
        noise: the deviation of the noise in y.
        hidden: the width of the VAE's hidden layers.
        steps: how long the VAE trains.
        test_rows: how many fresh rows the regret is averaged over.

    >>> problem = jp.problems.NonlinearProblem(dim=6)
    >>> problem.labeled(key, problem.truth(key), 7)[0].shape
    (7, 6)
    """

    dim: int = static(default=30)
    latent: int = static(default=2)
    signal: Scalar = 1.0
    curvature: Scalar = 1.0
    noise: Scalar = 0.5
    hidden: int = static(default=64)
    steps: Scalar = 1000.0
    test_rows: int = static(default=500)

    def check_settings(self) -> None:
        for name in ("dim", "latent", "hidden", "test_rows"):
            check_count(name, getattr(self, name))
        if self.latent not in _GRID_POINTS:
            raise ValueError("latent must be 1, 2 or 3: the true predictor integrates over a grid.")
        for name in ("signal", "curvature", "noise"):
            check_positive(name, getattr(self, name), or_zero=True)
        check_positive("steps", self.steps)

    def truth(self, key: Key) -> Truth:
        first, second = jax.random.split(key)
        frequencies = self.curvature * normal(first, (self.latent, self.dim)) / self.latent**0.5
        phases = jax.random.uniform(second, (self.dim,), maxval=2 * np.pi)
        waves = _Waves(frequencies, phases, jnp.asarray(self.signal * 2**0.5, phases.dtype))
        return Truth(waves, jnp.full(self.latent, self.latent**-0.5, phases.dtype))

    def unlabeled(self, key: Key, truth: Truth, m: int) -> Rows:
        return self.labeled(key, truth, m)[0]

    @precise
    def labeled(self, key: Key, truth: Truth, n: int) -> Labeled:
        draws = normal(key, (n, self.dim + self.latent + 1))
        noise, z, error = draws[:, : self.dim], draws[:, self.dim : -1], draws[:, -1]
        return truth.model(z) + noise, z @ truth.head + self.noise * error

    @precise
    def excess_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        """The mean of (g(x) - beta' E[z | x])^2."""
        x = self.labeled(key, truth, self.test_rows)[0]
        return squared_regret(fit, x, _TrueModel().transform(truth.model, x) @ truth.head)

    def pretrained(self, n: int) -> TwoPhase:
        solver = Training(self.steps, learning_rate=1e-2)
        return TwoPhase(VAE(self.latent, (self.hidden,)), TunedRidge(intercept=True), solver)

    def supervised(self, n: int) -> Learner:
        return TwoPhase(Raw(), GaussianProcess())

    def true_model(self, n: int) -> Model:
        return _TrueModel()
