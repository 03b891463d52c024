"""Regression on a student of another modality, with a setting for the gap between the two."""

import math

import jax.numpy as jnp

from jaxpretrain.core.checks import check_choice, check_count, check_positive, concrete
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Array, Scalar, static
from jaxpretrain.core.types import Key, Value
from jaxpretrain.heads import Linear
from jaxpretrain.learners.base import Fit
from jaxpretrain.learners.two_phase import TwoPhase
from jaxpretrain.models import Student, TeacherPairs
from jaxpretrain.models.embedding import OBJECTIVES
from jaxpretrain.native.normals import normal
from jaxpretrain.problems.base import Labeled, Problem, Truth, orthonormal, squared_regret
from jaxpretrain.solvers import Training


class DistillationProblem(Problem):
    """x ~ N(0, I_d) holds z = U'x and a distraction v = V'x, and y = beta' z + N(0, noise^2).

    The teacher embeds the paired source as sqrt(1 - gap^2) z + gap v + N(0, teacher_noise^2 I).
    x alone says nothing of U, so all that pretraining learns comes from the pairs. With endless
    pairs and labels the excess risk is gap^2.

    Attributes:
        dim: the target's columns, d.
        rank: r, the width of z and of v.
        gap: from 0, where both modalities hold z, to 1, where the source holds none of it.
        teacher_noise: the deviation of the noise in the teacher's rows.
        noise: the deviation of the noise in y.
        loss: "cmd" or "cmc", for a linear student.
        temperature: that loss's.
        steps: how long the student is trained.
        test_rows: how many fresh rows the regret is averaged over.

    >>> problem = jp.problems.DistillationProblem(dim=8, rank=2)
    >>> problem.unlabeled(key, problem.truth(key), 10).teacher.shape
    (10, 2)
    """

    dim: int = static(default=50)
    rank: int = static(default=3)
    gap: Scalar = 0.2
    teacher_noise: Scalar = 0.5
    noise: Scalar = 0.5
    loss: str = static(default="cmd")
    temperature: Scalar = 0.5
    steps: Scalar = 600
    test_rows: int = static(default=2000)

    def check_settings(self) -> None:
        for name, least in (("rank", 2), ("dim", 2 * self.rank), ("test_rows", 1)):
            check_count(name, getattr(self, name), least)
        for name in ("gap", "teacher_noise", "noise"):
            check_positive(name, getattr(self, name), or_zero=True)
        for name in ("temperature", "steps"):
            check_positive(name, getattr(self, name))
        if concrete(self.gap) and self.gap > 1:
            raise ValueError(f"gap must be from 0 to 1, not {self.gap}.")
        check_choice("loss", self.loss, OBJECTIVES)

    @property
    def model(self) -> Student:
        from jaxpretrain import encoders  # flax is slow to import

        encoder = encoders.Linear(self.rank)
        return Student(encoder, loss=self.loss, temperature=self.temperature)

    def truth(self, key: Key) -> Truth:
        """The parameters of the student h(x) = z; and beta, with V."""
        useful, distracting = jnp.split(orthonormal(key, self.dim, 2 * self.rank), 2, axis=1)
        params = {"encoder": {"params": {"Dense_0": {"kernel": useful}}}, "projection": None}
        return Truth(params, (jnp.full(self.rank, self.rank**-0.5), distracting))

    @precise
    def unlabeled(self, key: Key, truth: Truth, m: int) -> TeacherPairs:
        x, error = jnp.split(normal(key, (m, self.dim + self.rank)), [self.dim], axis=1)
        shared = jnp.sqrt(1 - self.gap**2) * self.model.transform(truth.model, x)
        return TeacherPairs(x, shared + self.gap * x @ truth.head[1] + self.teacher_noise * error)

    def _best(self, truth: Truth, x: Array) -> Array:
        return self.model.transform(truth.model, x) @ truth.head[0]

    @precise
    def labeled(self, key: Key, truth: Truth, n: int) -> Labeled:
        draws = normal(key, (n, self.dim + 1))
        return draws[:, 1:], self._best(truth, draws[:, 1:]) + self.noise * draws[:, 0]

    @precise
    def excess_risk(self, key: Key, truth: Truth, fit: Fit) -> Value:
        """The mean of (g(x) - beta' z)^2."""
        x = normal(key, (self.test_rows, self.dim))
        return squared_regret(fit, x, self._best(truth, x))

    def predicted_risk(self, learner: str, m: int, n: int) -> float:
        if learner != "oracle" or n <= self.rank + 1:
            return math.nan
        return float(self.noise**2 * self.rank / (n - self.rank - 1))

    def pretrained(self, n: int) -> TwoPhase:
        solver = Training(self.steps, batch_size=64, learning_rate=0.03)
        return TwoPhase(self.model, Linear(), solver)
