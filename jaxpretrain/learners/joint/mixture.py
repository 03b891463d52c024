"""EM for a mixture with partly known classes (Miller and Uyar, 1997)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.em import maximisation
from jaxpretrain.core.floats import precise
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Key, Value
from jaxpretrain.heads import ClusterLabels, Head
from jaxpretrain.heads.base import one_hot
from jaxpretrain.learners.joint.likelihood import JointTarget
from jaxpretrain.learners.two_phase import TwoPhaseFit
from jaxpretrain.models import MixedMixture, Mixture, Model
from jaxpretrain.solvers import EM

# A Dirichlet prior adds this many labels of each class to each cluster, so no chance is zero.
_PSEUDO_LABELS = 0.01
# The EM steps after which two starts are compared, and a log chance that rules a cluster out.
_SHORT_RUN, _NEVER = 10, -1e9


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
        both = Params(start, self._logits(Params(start, even))), self._from_labels(start, data)

        def short_run(params: Params) -> tuple[Params, Value, Value]:
            params = lax.fori_loop(0, _SHORT_RUN, lambda _, at: self.em_step(at, data)[0], params)
            labels = self.labeled.weight @ jnp.log(self._posteriors(params)[1])
            return params, self.loss(params, data), labels

        ends, losses, labels = lax.map(short_run, jax.tree.map(lambda *v: jnp.stack(v), *both))
        # Akaike's margin: fitting the labels gains about a nat a parameter by chance.
        decisive = labels[1] - labels[0] > self.model.parameter_count(both[0].model)
        chosen = jnp.isfinite(losses[1]) & (decisive | (losses[1] < losses[0]))
        return jax.tree.map(lambda pair: pair[chosen.astype(int)], ends)

    def _from_labels(self, start: PyTree, data: Batch) -> Params:
        """The M step on the labeled rows alone, with the clusters dealt out to the classes."""
        count, classes = self.model.components, self.head.classes
        fewer = min(count, classes)
        owned = jnp.arange(count)[:, None] % fewer == jnp.arange(classes) % fewer
        logits = jnp.where(owned, 0, _NEVER).astype(data.rows.dtype)
        statistics = self._expect_labeled(start, logits, self.labeled.weight / self.labeled.count)
        params = maximisation(self.model, start, statistics, self.pooled(data))[0]
        return Params(params, jnp.log(owned + _PSEUDO_LABELS).astype(logits.dtype))

    def _expect_labeled(self, params: PyTree, log_chances: Array, weight: Array) -> PyTree:
        x, y = self.labeled.rows

        def of_class(number: Array) -> PyTree:
            tilted = params.replace(log_weights=jnp.log(params.weights) + log_chances[:, number])
            return self.model.expect(tilted, Batch(x, weight * (y == number)))

        each = lax.map(of_class, jnp.arange(self.head.classes))
        return jax.tree.map(lambda statistic: jnp.sum(statistic, axis=0), each)

    def loss(self, params: Params, data: Batch) -> Value:
        prior = _PSEUDO_LABELS * jnp.sum(jax.nn.log_softmax(params.logits)) / self.labeled.count
        labels = self.labeled.average(jnp.log(self._posteriors(params)[1])) + prior
        return self.model.loss(params.model, self.pooled(data)) - (1 - self.share) * labels  # type: ignore[arg-type]

    @precise
    def em_step(self, params: Params, data: Data) -> tuple[Params, Value]:
        model, log_chances = self.model, jax.nn.log_softmax(params.logits)
        weight = self.labeled.weight * (1 - self.share) / self.labeled.count
        statistics = jax.tree.map(
            jnp.add,
            model.expect(params.model, Batch(data.rows, data.weight * self.share / data.count)),
            self._expect_labeled(params.model, log_chances, weight),
        )
        new, _, length = maximisation(model, params.model, statistics, self.pooled(data))
        logits = self._logits(params)
        change = jnp.max(jnp.abs(jax.nn.softmax(logits) - jnp.exp(log_chances)))
        return Params(new, logits), jnp.maximum(length, change)

    def as_fit(self, solution: Solution) -> TwoPhaseFit:
        labels = jnp.argmax(solution.params.logits, axis=1)
        return super().as_fit(solution.replace(params=(solution.params.model, labels)))
