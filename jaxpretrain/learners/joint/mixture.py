"""EM for a mixture with partly known classes (Miller and Uyar, 1997)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Key, Value
from jaxpretrain.heads import ClusterLabels, Head
from jaxpretrain.heads.base import one_hot
from jaxpretrain.learners.joint.likelihood import JointTarget
from jaxpretrain.learners.two_phase import TwoPhaseFit
from jaxpretrain.models import MixedMixture, Mixture, Model
from jaxpretrain.numerics.floats import precise
from jaxpretrain.solvers import EM

# A Dirichlet prior adds this many labels of each class to each cluster, so no chance is zero.
_PSEUDO_LABELS = 0.01


class Params(NamedTuple):
    model: PyTree
    logits: Float[Array, "K classes"]  # of P(class | cluster)


class MixtureWithClasses(JointTarget):
    """p(x, y) = sum_k w_k p(x | k) P(y | k). A label reweighs its row's prior over the clusters."""

    model: Mixture | MixedMixture
    head: ClusterLabels

    @staticmethod
    def suits(model: Model, head: Head) -> bool:
        return isinstance(model, Mixture | MixedMixture) and isinstance(head, ClusterLabels)

    def default_solver(self) -> Solver:
        return EM()

    def _posteriors(self, params: Params) -> tuple[Float[Array, "n K"], Float[Array, " n"]]:
        """P(cluster | x, y) and P(y | x), for the labeled rows."""
        x, y = self.labeled.rows
        chances = one_hot(y, self.head.classes) @ jax.nn.softmax(params.logits).T
        joint = self.model.transform(params.model, x) * chances
        return joint / jnp.sum(joint, axis=1, keepdims=True), jnp.sum(joint, axis=1)

    def _logits(self, params: Params) -> Float[Array, "K classes"]:
        labels = one_hot(self.labeled.rows[1], self.head.classes) * self.labeled.weight[:, None]
        return jnp.log(self._posteriors(params)[0].T @ labels + _PSEUDO_LABELS)

    @precise
    def init(self, key: Key, data: Batch) -> Params:
        pooled = self.pooled(data)
        start = self.model.init(key, Batch(pooled.rows, pooled.weight / jnp.max(pooled.weight)))
        even = jnp.zeros((self.model.components, self.head.classes), data.rows.dtype)
        return Params(start, self._logits(Params(start, even)))

    def loss(self, params: Params, data: Batch) -> Value:
        prior = _PSEUDO_LABELS * jnp.sum(jax.nn.log_softmax(params.logits)) / self.labeled.count
        labels = self.labeled.average(jnp.log(self._posteriors(params)[1])) + prior
        return self.model.loss(params.model, self.pooled(data)) - (1 - self.share) * labels  # type: ignore[arg-type]

    @precise
    def em_step(self, params: Params, data: Data) -> tuple[Params, Value]:
        model, (x, y) = self.model, self.labeled.rows
        weight = self.labeled.weight * (1 - self.share) / self.labeled.count
        log_chances, log_prior = jax.nn.log_softmax(params.logits), jnp.log(params.model.weights)

        def of_class(number: Array) -> PyTree:
            tilted = params.model.replace(log_weights=log_prior + log_chances[:, number])
            return model.expect(tilted, Batch(x, weight * (y == number)))

        statistics = jax.tree.map(
            lambda unlabeled, labeled: unlabeled + jnp.sum(labeled, axis=0),
            model.expect(params.model, Batch(data.rows, data.weight * self.share / data.count)),
            lax.map(of_class, jnp.arange(self.head.classes)),
        )
        new, length = model.maximise(params.model, statistics, model.floors(self.pooled(data)))
        logits = self._logits(params)
        change = jnp.max(jnp.abs(jax.nn.softmax(logits) - jnp.exp(log_chances)))
        return Params(new, logits), jnp.maximum(length, change)

    def as_fit(self, solution: Solution) -> TwoPhaseFit:
        labels = jnp.argmax(solution.params.logits, axis=1)
        return super().as_fit(solution.replace(params=(solution.params.model, labels)))
