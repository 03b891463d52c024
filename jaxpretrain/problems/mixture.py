"""Classification by cluster (section 5 of the paper)."""

import jax
import jax.numpy as jnp

from jaxpretrain.core.checks import check_choice, check_count, check_positive, concrete
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, Scalar, static
from jaxpretrain.core.types import Key, Value
from jaxpretrain.heads import ClusterLabels, KernelClassifier, Logistic
from jaxpretrain.learners.base import Fit
from jaxpretrain.learners.baselines import BestOf, LabeledOnly
from jaxpretrain.learners.finetuning import FineTuned
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Mixture, MixtureParams, Model, Raw
from jaxpretrain.native.normals import normal
from jaxpretrain.problems.base import SOLVERS, Labeled, Learner, Problem, Truth
from jaxpretrain.problems.departures import check_departures, directions, student_t

_MOST_COMPONENTS = 4096


class MixtureProblem(Problem):
    """x ~ N(u_k, I_d) with k uniform; each cluster has a random class, which noise may replace.

    Attributes:
        dim: the columns, d.
        components: the clusters, K.
        separation: the least distance between two of the random centres.
        noise: the chance that a label is replaced by one of the other classes.
        classes: how many classes there are.
        test_rows: how many fresh rows the regret is averaged over.
        solver: "default", or "adam" or "lbfgs" to fit phase 1 by optax.
        tails: the degrees of freedom of Student's t, in place of normal clusters.
        shift: how far each centre of the unlabeled rows lies from the labeled rows'.
        fit_components: the number of clusters that the learners assume. By default the true one.

    >>> problem = jp.problems.MixtureProblem(dim=3, components=4)
    >>> problem.truth(key).model.means.shape
    (4, 3)
    """

    dim: int = static(default=50)
    components: int = static(default=10)
    separation: Scalar = 5.0
    noise: Scalar = 0.1
    classes: int = static(default=2)
    test_rows: int = static(default=2000)
    solver: str = static(default="default")
    tails: Scalar | None = None
    shift: Scalar | None = None
    fit_components: int | None = static(default=None)

    def check_settings(self) -> None:
        for name, least in (("dim", 1), ("components", 2), ("classes", 2), ("test_rows", 1)):
            check_count(name, getattr(self, name), least)
        if self.components > _MOST_COMPONENTS:
            raise ValueError(
                f"components={self.components:,} is above the limit of {_MOST_COMPONENTS:,}: the "
                "distance between each pair of centres is computed. Use fewer."
            )
        check_positive("separation", self.separation)
        check_positive("noise", self.noise, or_zero=True)
        if concrete(self.noise) and self.noise >= 1 - 1 / self.classes:
            raise ValueError(f"noise must be below 1 - 1 / classes, not {self.noise}.")
        check_choice("solver", self.solver, SOLVERS)
        check_departures(self.tails, self.shift)
        if self.fit_components is not None:
            check_count("fit_components", self.fit_components)

    @property
    def model(self) -> Mixture:
        return Mixture(self.components)

    def truth(self, key: Key) -> Truth:
        centre_key, label_key = jax.random.split(key)
        centres = normal(centre_key, (self.components, self.dim))
        first, second = jnp.triu_indices(self.components, 1)
        least = jnp.min(jnp.linalg.norm(centres[first] - centres[second], axis=1))
        labels = jax.random.randint(label_key, (self.components,), 0, self.classes)
        return Truth(MixtureParams(centres * self.separation / least), labels)

    def _sample(self, key: Key, params: MixtureParams, count: int) -> tuple[Array, Array]:
        x, z = self.model.sample(key, params, count)
        if self.tails is None:
            return x, z
        return params.means[z] + student_t(key, x - params.means[z], self.tails), z

    def _posterior(self, params: MixtureParams, x: Array) -> Array:
        if self.tails is None:
            return self.model.transform(params, x)
        squares = jax.vmap(lambda centre: jnp.sum((x - centre) ** 2, axis=1), 0, 1)(params.means)
        return jax.nn.softmax(-(self.tails + self.dim) / 2 * jnp.log1p(squares / (self.tails - 2)))

    def unlabeled(self, key: Key, truth: Truth, m: int) -> Array:
        params = truth.model
        if self.shift is not None:
            params = MixtureParams(params.means + self.shift * directions(key, params.means.shape))
        return self._sample(key, params, m)[0]

    def labeled(self, key: Key, truth: Truth, n: int) -> Labeled:
        row_key, flip_key, class_key = jax.random.split(key, 3)
        x, z = self._sample(row_key, truth.model, n)
        flipped = jax.random.bernoulli(flip_key, self.noise, (n,))
        shift = jax.random.randint(class_key, (n,), 1, self.classes)
        return x, (truth.head[z] + flipped * shift) % self.classes

    @precise
    def excess_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        """The mean of max_c P(y = c | x) - P(y = g(x) | x)."""
        x, _ = self._sample(key, truth.model, self.test_rows)
        clean = self._posterior(truth.model, x) @ jax.nn.one_hot(truth.head, self.classes)
        chosen = jnp.sum(clean * jax.nn.one_hot(fit.predict(x), self.classes), axis=1)
        margin = 1 - self.noise * self.classes / (self.classes - 1)
        return margin * jnp.mean(jnp.max(clean, axis=1) - chosen)

    def pretrained(self, n: int) -> TwoPhase:
        model = self.model
        if self.fit_components is not None:
            model = model.replace(components=self.fit_components)
        return TwoPhase(model, ClusterLabels(self.classes), SOLVERS[self.solver])

    def finetuned(self, n: int) -> Learner:
        """Under a logistic head, since a cluster's label has no gradient."""
        return FineTuned(self.pretrained(n).replace(head=Logistic(self.classes)))

    def joint(self, n: int) -> Learner:
        """By EM, whatever `solver` is."""
        return Problem.joint(self.replace(solver="default"), n)

    def true_model(self, n: int) -> Model:
        return super().true_model(n) if self.fit_components is None else self.model

    def supervised(self, n: int) -> Learner:
        kernel = TwoPhase(Raw(), KernelClassifier(self.classes))
        if n < 2 * (self.fit_components or self.components):
            return kernel
        clusters = LabeledOnly(self.replace(solver="default").pretrained(n))
        return BestOf((kernel, clusters), loss="zero-one")
