"""Regression on clusters that lie near affine subspaces."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxpretrain.core.checks import check_count, check_positive
from jaxpretrain.core.struct import Scalar, static
from jaxpretrain.core.types import Key, PerRow, Value
from jaxpretrain.heads import TunedRidge
from jaxpretrain.learners.base import Fit, Learner
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import FactorMixture, FactorMixtureParams, Raw
from jaxpretrain.problems.base import Problem, Truth, orthonormal
from jaxpretrain.problems.latent import LatentRegression


class FactorMixtureProblem(Problem):
    """x = u_k + B_k z + N(0, I_d) with k uniform, and y = a_k + b_k' z + N(0, noise^2).

    Each cluster has its own random subspace, and each (a_k, b_k) has norm 1.

    Attributes:
        dim: the number of columns, d.
        components: the number of clusters, K.
        rank: each cluster's number of factors, r.
        signal: every singular value of each B_k.
        separation: the distance between any two centres.
        noise: the deviation of the labels' noise.
        test_rows: how many fresh rows the regret is averaged over.

    >>> jp.problems.FactorMixtureProblem(dim=20).truth(key).model.loadings.shape
    (5, 20, 3)
    """

    dim: int = static(default=200)
    components: int = static(default=5)
    rank: int = static(default=3)
    signal: Scalar = 8.0
    separation: Scalar = 6.0
    noise: Scalar = 0.3
    test_rows: int = static(default=2000)

    def check_settings(self) -> None:
        for name in ("components", "rank", "test_rows"):
            check_count(name, getattr(self, name))
        check_count("dim", self.dim, max(self.components, self.rank))
        check_positive("signal", self.signal)
        check_positive("separation", self.separation, or_zero=True)
        check_positive("noise", self.noise, or_zero=True)

    @property
    def model(self) -> FactorMixture:
        return FactorMixture(self.components, self.rank, "isotropic")

    def truth(self, key: Key) -> Truth:
        centre_key, subspace_key, head_key = jax.random.split(key, 3)
        centres = orthonormal(centre_key, self.dim, self.components).T * self.separation / 2**0.5
        subspace_keys = jax.random.split(subspace_key, self.components)
        bases = jax.vmap(lambda key: orthonormal(key, self.dim, self.rank))(subspace_keys)
        equal, unit_noise = jnp.zeros(self.components), jnp.zeros((1, 1))
        head = jax.random.normal(head_key, (self.components, self.rank + 1))
        head /= jnp.linalg.norm(head, axis=1, keepdims=True)
        params = FactorMixtureParams(equal, centres, self.signal * bases, unit_noise)
        return Truth(params, jnp.concatenate([head[:, 0], head[:, 1:].ravel()]))

    def _given(self, truth: Truth) -> LatentRegression:
        return LatentRegression(self.model, *truth, self.noise, test_rows=self.test_rows)

    def unlabeled(self, key: Key, truth: Truth, m: int) -> Float[Array, "m d"]:
        return self._given(truth).unlabeled(key, truth, m)

    def labeled(self, key: Key, truth: Truth, n: int) -> tuple[Float[Array, "n d"], PerRow]:
        return self._given(truth).labeled(key, truth, n)

    def excess_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        """Return the mean of (g(x) - E[y | x])^2."""
        return self._given(truth).excess_risk(key, truth, fit)

    def pretrained(self, n: int) -> TwoPhase:
        return TwoPhase(self.model, TunedRidge())

    def supervised(self, n: int) -> Learner:
        return TwoPhase(Raw(), TunedRidge(intercept=True))
