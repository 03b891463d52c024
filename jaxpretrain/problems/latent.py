"""A problem from any model that can sample."""

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, PyTree, Scalar, static
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Key, Unlabeled, Value
from jaxpretrain.heads import Head, Linear, TunedRidge
from jaxpretrain.learners.base import Fit
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Model, Raw
from jaxpretrain.problems.base import Labeled, Learner, Problem, Truth, squared_regret


class LatentRegression(Problem):
    """(x, z) from `model.sample`, and y = beta' z + N(0, noise^2).

    `model.encode` must be E[z | x], so that the true predictor is beta' encode(x). A z of whole
    numbers, of shape (rows,), is read as one-hot.

    Attributes:
        params: the model's true parameters.
        beta: (width,).
        head, solver: the pretrained learner's.
        test_rows: how many fresh rows the regret is averaged over.

    >>> params = jp.FactorParams(jnp.ones((4, 1)))
    >>> problem = jp.problems.LatentRegression(jp.Factor(1), params, beta=jnp.ones(1))
    >>> problem.labeled(key, problem.truth(key), 7)[0].shape
    (7, 4)
    """

    model: Model
    params: PyTree
    beta: Array
    noise: Scalar = 1.0
    head: Head = Linear()
    solver: Solver | None = None
    test_rows: int = static(default=2000)

    def check_settings(self) -> None:
        check_positive("noise", self.noise, or_zero=True)
        check_count("test_rows", self.test_rows)

    def truth(self, key: Key) -> Truth:
        return Truth(self.params, jnp.asarray(self.beta))

    def unlabeled(self, key: Key, truth: Truth, m: int) -> Unlabeled:
        return self.model.sample(key, truth.model, m)[0]

    @precise
    def labeled(self, key: Key, truth: Truth, n: int) -> Labeled:
        row_key, noise_key = jax.random.split(key)
        x, z = self.model.sample(row_key, truth.model, n)
        signal = truth.head[z] if z.ndim == 1 and z.dtype.kind == "i" else z @ truth.head
        return x, signal + self.noise * jax.random.normal(noise_key, (n,))

    @precise
    def excess_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        """The mean of (g(x) - beta' E[z | x])^2."""
        x, _ = self.model.sample(key, truth.model, self.test_rows)
        return squared_regret(fit, x, self.model.transform(truth.model, x) @ truth.head)

    def pretrained(self, n: int) -> TwoPhase:
        return TwoPhase(self.model, self.head, self.solver)

    def supervised(self, n: int) -> Learner:
        return TwoPhase(Raw(), TunedRidge(intercept=True))
