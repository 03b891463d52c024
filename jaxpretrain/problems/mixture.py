"""Classification by cluster (section 5 of the paper)."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import check_count, check_positive, concrete
from jaxpretrain.core.numerics import precise
from jaxpretrain.core.struct import Array, Scalar, static
from jaxpretrain.heads import ClusterLabels, KernelClassifier
from jaxpretrain.learners.baselines import BestOf, LabeledOnly
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Mixture, MixtureParams, Raw
from jaxpretrain.problems.base import Learner, Problem, Truth


class MixtureProblem(Problem):
    """x ~ N(u_k, I_d) with k uniform; each cluster has a random class, which noise may replace.

    Attributes:
        dim, components: d and K.
        separation: the least distance between two of the random centres.
        noise: the chance that a label is replaced by one of the other classes.
        classes: how many there are.
        test_rows: how many fresh rows the regret is averaged over.
    """

    dim: int = static(default=50)
    components: int = static(default=10)
    separation: Scalar = 5.0
    noise: Scalar = 0.1
    classes: int = static(default=2)
    test_rows: int = static(default=2000)

    def check_settings(self) -> None:
        for name, least in (("dim", 1), ("components", 2), ("classes", 2), ("test_rows", 1)):
            check_count(name, getattr(self, name), least)
        check_positive("separation", self.separation)
        check_positive("noise", self.noise, or_zero=True)
        if concrete(self.noise) and self.noise >= 1 - 1 / self.classes:
            raise ValueError(f"noise must be below 1 - 1 / classes, not {self.noise}.")

    @property
    def model(self) -> Mixture:
        return Mixture(self.components)

    def truth(self, key: Array) -> Truth:
        centre_key, label_key = jax.random.split(key)
        centres = jax.random.normal(centre_key, (self.components, self.dim))
        first, second = jnp.triu_indices(self.components, 1)
        least = jnp.min(jnp.linalg.norm(centres[first] - centres[second], axis=1))
        labels = jax.random.randint(label_key, (self.components,), 0, self.classes)
        return Truth(MixtureParams(centres * self.separation / least), labels)

    def unlabeled(self, key: Array, truth: Truth, m: int) -> Array:
        return self.model.sample(key, truth.model, m)[0]

    def labeled(self, key: Array, truth: Truth, n: int) -> tuple[Array, Array]:
        row_key, flip_key, class_key = jax.random.split(key, 3)
        x, z = self.model.sample(row_key, truth.model, n)
        flipped = jax.random.bernoulli(flip_key, self.noise, (n,))
        shift = jax.random.randint(class_key, (n,), 1, self.classes)
        return x, (truth.head[z] + flipped * shift) % self.classes

    @precise
    def excess_risk(self, key: Array, truth: Truth, fit: Any) -> Array:
        """The mean of max_c P(y = c | x) - P(y = g(x) | x)."""
        x, _ = self.model.sample(key, truth.model, self.test_rows)
        clean = self.model.transform(truth.model, x) @ jax.nn.one_hot(truth.head, self.classes)
        chosen = jnp.sum(clean * jax.nn.one_hot(fit.predict(x), self.classes), axis=1)
        margin = 1 - self.noise * self.classes / (self.classes - 1)
        return margin * jnp.mean(jnp.max(clean, axis=1) - chosen)

    def pretrained(self, n: int) -> TwoPhase:
        return TwoPhase(self.model, ClusterLabels(self.classes))

    def supervised(self, n: int) -> Learner:
        kernel = TwoPhase(Raw(), KernelClassifier(self.classes))
        if n < 2 * self.components:
            return kernel
        return BestOf((kernel, LabeledOnly(self.pretrained(n))), loss="zero-one")
