"""The paper's head for classification: one label a cluster, under 0-1 loss."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpretrain.core.data import Batch
from jaxpretrain.core.floats import precise
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Array
from jaxpretrain.core.target import Solver
from jaxpretrain.heads.base import ClassHead, one_hot
from jaxpretrain.losses import zero_one
from jaxpretrain.solvers import Exact

_MOST_LABELINGS = 4096


class ClusterLabels(ClassHead):
    """g(z) = argmax_c sum_k z_k [label_k = c], for posteriors z and labels (K,).

    Up to 4,096 labelings are enumerated, which is exact. Above that, the search changes one label
    at a time from the clusters' votes, and ends at a local optimum. Among labelings with equally
    few errors, the one that agrees best with the votes wins.

    Attributes:
        classes: how many there are. y holds numbers from 0 to classes - 1.

    >>> jp.solve(key, jp.ClusterLabels(), (jnp.eye(3), jnp.array([1, 0, 1]))).params.tolist()
    [1, 0, 1]
    """

    def default_solver(self) -> Solver:
        return Exact()

    @precise
    def predict_proba(self, params: Array, z: Array) -> Array:
        """The posterior mass of each class's clusters: (n, classes)."""
        return z @ jax.nn.one_hot(params, self.classes, dtype=z.dtype)

    def predict(self, params: Array, z: Array) -> Array:
        """Class numbers (n,), and -1 for a row that is not finite."""
        scores = self.predict_proba(params, z)
        return jnp.where(jnp.all(jnp.isfinite(z), axis=1), jnp.argmax(scores, axis=1), -1)

    def loss(self, params: Array, data: Batch) -> Array:
        z, y = data.rows
        return data.average(zero_one(self.predict(params, z), y).astype(z.dtype))

    def _votes(self, data: Batch) -> Array:
        """(K, classes)."""
        z, y = data.rows
        return (z.T * data.weight) @ one_hot(y, self.classes)

    def init(self, key: Array, data: Batch) -> Array:
        return jnp.argmax(self._votes(data), axis=1)

    def exact(self, key: Array, data: Batch) -> Solution:
        votes = self._votes(data)
        clusters = jnp.arange(len(votes))
        # Each cluster's regret against its own vote, so that faint votes are not rounded away.
        regret = jnp.max(votes, axis=1, keepdims=True) - votes
        tie = 0.5 * jnp.min(jnp.where(data.weight > 0, data.weight, jnp.inf)) / data.count
        tie = jnp.minimum(tie, 1e-6)

        def best_of(labelings: Array) -> tuple[Array, Array]:
            losses = lax.map(lambda labels: self.loss(labels, data), labelings, batch_size=256)
            regrets = jnp.sum(regret[clusters, labelings], axis=1)
            best = jnp.argmin(jnp.where(losses <= jnp.min(losses) + tie, regrets, jnp.inf))
            return labelings[best], losses[best]

        if self.classes ** len(votes) <= _MOST_LABELINGS:
            every = np.array(list(itertools.product(range(self.classes), repeat=len(votes))))
            return Solution.judge(*best_of(jnp.asarray(every)))

        def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
            labels, loss, _, steps = state
            cluster, label = jnp.divmod(jnp.arange(votes.size), self.classes)
            changed, new = best_of(jnp.where(clusters == cluster[:, None], label[:, None], labels))
            better = new < loss - tie
            return (
                jnp.where(better, changed, labels),
                jnp.minimum(new, loss),
                better,
                steps + better,
            )

        labels = self.init(key, data)
        start: tuple[Array, ...] = (labels, self.loss(labels, data), jnp.array(True), jnp.array(0))
        labels, loss, _, steps = lax.while_loop(lambda state: state[2], improve, start)
        return Solution.judge(labels, loss, steps=steps)
