"""The default head: a Gaussian process that learns which columns matter."""

import functools
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxpretrain.core.checks import as_matrix, check_count, concrete
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import Scalar, static
from jaxpretrain.core.target import Solver
from jaxpretrain.core.types import Blocks, Features, Key, Predictions, Row, Value
from jaxpretrain.features.marginals import as_groups, group_sizes, shuffled
from jaxpretrain.heads.base import Head, as_classes, as_targets, one_hot
from jaxpretrain.heads.process.classes import Classes
from jaxpretrain.heads.process.features import Reader, layout
from jaxpretrain.heads.process.fitting import Process, fit_process
from jaxpretrain.heads.process.kernel import Gram, Terms
from jaxpretrain.heads.process.prediction import ProcessParams, ask, covariance, side_by_side
from jaxpretrain.heads.process.prior import FOR_INDICATORS, FOR_PROBIT, FOR_VALUES, Family, Prior
from jaxpretrain.heads.process.probit import MOST_CLASSES, Probit
from jaxpretrain.heads.process.sampling import Evidence, langevin
from jaxpretrain.heads.process.sites import Likelihood, Sites
from jaxpretrain.heads.process.values import Values
from jaxpretrain.numerics.floats import divide, precise
from jaxpretrain.solvers import Exact

_MOST_LABELS, _MOST_LABEL_CELLS = 2**17, 2**22
# More targets than this share one kernel.
_MOST_PROCESSES = 8


class GaussianProcess(Head):
    """f ~ GP(0, k), with k a sum of linear and Gaussian kernels that weigh columns by relevance.

    Optax steps on the marginal likelihood draw the kernel's settings from their posterior, and the
    draws' predictions are averaged. Real labels are normal about f on a learned scale; up to 4
    classes follow a probit, and more are regressed on. Weights are relative. It has no derivative.

    Attributes:
        classes: how many there are, or None for regression on one target or several.
        groups: (d,). Columns with one number, such as a category's indicators, share a relevance.
        chains, steps: how many chains, and the steps of each.
        anchors: up to this many labels the posterior is exact; more are projected on so many.
        optimizer: a built optax optimizer, to seek the mode in place of Langevin's draws.
        blocks: set by `TwoPhase`, for a model with a block named "columns".

    >>> z = jax.random.normal(key, (60, 4))
    >>> head = jp.GaussianProcess()
    >>> params = jp.solve(key, head, (z, jnp.abs(z[:, 2]))).params
    >>> int(head.relevance(params).argmax()), head.predict_interval(params, z, 0.9).shape
    (2, (60, 2))
    """

    classes: int | None = static(default=None)
    groups: Int[Array, " d"] | None = None
    chains: int = static(default=2)
    steps: int = static(default=100)
    anchors: int = static(default=2048)
    optimizer: optax.GradientTransformation | None = static(default=None)
    blocks: Blocks | None = static(default=None)

    compiles_lightly = True

    def check_settings(self) -> None:
        for name in ("chains", "steps", "anchors"):
            check_count(name, getattr(self, name))
        if self.classes is not None:
            check_count("classes", self.classes, least=2)

    @property
    def differentiable(self) -> bool:
        return False

    def default_solver(self) -> Solver:
        return Exact()

    def reading(self, blocks: Blocks | None) -> Self:
        return self.replace(blocks=blocks if "columns" in dict(blocks or ()) else None)

    def prepare_labels(self, y: Array) -> Array:
        y = as_classes(y, self.classes) if self.classes else as_targets(y)
        # A power of two, so that padding the labels up to one never crosses it.
        most = min(
            _MOST_LABELS, _MOST_LABEL_CELLS >> ((self.classes or y[0].size).bit_length() - 1)
        )
        if len(y) > most:
            raise ValueError(
                f"GaussianProcess takes at most {most:,} labels here. With so many, pretraining "
                "gains little: use a supervised learner, or keep a sample of the labels."
            )
        return y

    def prepare(self, data: Data) -> Batch:
        # The features keep their own type: float64 labels alone would double the cost.
        both = super().prepare(data)
        z = as_matrix("features", data.rows[0])
        return Batch((z, both.rows[1]), both.weight)

    @property
    def _kind(self) -> tuple[Callable[..., tuple[Likelihood, Sites]], Prior]:
        """What makes the likelihood from labels and weights, and the prior that suits it."""
        if self.classes is None:
            return Values.of, FOR_VALUES
        few = self.classes <= MOST_CLASSES
        kind, prior = (Probit, FOR_PROBIT) if few else (Classes, FOR_INDICATORS)
        return functools.partial(kind.of, classes=self.classes), prior

    def _family(self, width: int) -> Family:
        return Family(Terms(layout(self.blocks, width)), self._kind[1])

    @precise
    def exact(self, key: Key, data: Batch) -> Solution:
        order_key, chain_key = jax.random.split(key)
        order, family = shuffled(order_key, data.weight), self._family(data.rows[0].shape[1])
        (z, y), weight = data.take(order).rows, data.weight[order]
        weight = (weight * divide(jnp.sum(weight > 0), jnp.sum(weight))).astype(z.dtype)
        groups = as_groups(self.groups, family.terms.columns)
        reader = Reader.of(self.blocks, Batch(z, weight), groups)
        z = reader(jnp.where(weight[:, None] > 0, z, z[0]))
        kernel, varies = family.kernels(z, groups)

        def fit(y: Array) -> Process:
            likelihood, sites = self._kind[0](y, weight)
            return fit_process(
                jax.random.split(chain_key, self.chains),
                lambda key: self.optimizer or langevin(key),
                Evidence(family, kernel, likelihood, z),
                sites,
                self.steps,
                self.anchors,
            )

        targets = y.reshape(1, len(y), -1)
        targets = targets.T if targets.shape[2] <= _MOST_PROCESSES else targets
        processes = lax.map(fit, y[None] if self.classes else targets)
        shares = divide(jnp.mean(processes.relevance, axis=0), group_sizes(varies, groups))
        back = jnp.argsort(order)
        left_out = side_by_side(processes.left_out)[back]
        params = ProcessParams(
            reader,
            z[: self.anchors],
            processes._replace(left_out=None, wild=None),
            jnp.where(jnp.any(varies), shares, 1 / len(shares)),
            left_out if self.classes else left_out.reshape(y.shape),
            jnp.any(processes.wild, axis=0)[back],
        )
        return Solution.judge(params, self.loss(params, data))

    def loss(self, params: ProcessParams, data: Batch) -> Value:
        """The left-out log loss or squared error, on the rows that were fitted."""
        y = data.rows[1]
        if self.classes:
            return -jnp.sum(data.average(one_hot(y, self.classes) * jnp.log(params.left_out)))
        return jnp.sum(data.average((params.left_out - y) ** 2))

    def _ask(
        self, answer: Callable[..., Array], params: ProcessParams, z: Features, *rest: Scalar
    ) -> Array:
        if bool(self.classes) != (answer is Classes.predict):
            wanted = (
                "GaussianProcess(classes=None)" if self.classes else "GaussianProcess(classes=...)"
            )
            raise ValueError(
                f"This needs {wanted}: only classes have probabilities, and only values a spread."
            )
        return ask(answer, self.blocks, params, as_matrix("features", z), *rest)

    def predict(self, params: ProcessParams, z: Features) -> Predictions:
        """Class numbers (n,), or means (n,) or (n, targets)."""
        if self.classes:
            return jnp.argmax(self.predict_proba(params, z), axis=1)
        return self._ask(Values.predict, params, z)

    def predict_proba(self, params: ProcessParams, z: Features) -> Float[Array, "n classes"]:
        """Each class's probability. Far from all data it is the class's share of the labels."""
        return self._ask(Classes.predict, params, z)

    def predict_std(self, params: ProcessParams, z: Features) -> Float[Array, "n ..."]:
        """The deviation of a new label, noise included."""
        return self._ask(Values.deviation, params, z)

    def predict_interval(
        self, params: ProcessParams, z: Features, level: Scalar = 0.9
    ) -> Float[Array, "n ... 2"]:
        """The ends of a central interval that holds a new label with probability `level`."""
        if concrete(level) and not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.9, not {level}.")
        return self._ask(Values.interval, params, z, level)

    def covariance(self, params: ProcessParams | None, z: Features, other: Features) -> Gram:
        """Of f between two sets of rows, averaged over draws; the prior's if `params` is None."""
        if params is not None:
            return covariance(self.blocks, params, z, other)
        family = self._family(z.shape[1])
        groups = as_groups(self.groups, family.terms.columns)
        reader = Reader.of(self.blocks, Batch(z, jnp.ones(len(z), z.dtype)), groups)
        kernel = family.kernels(reader(z), groups)[0](jnp.zeros(family.size, z.dtype))
        return family.terms.between(reader(z), reader(other))(kernel)

    def noise_variance(self, params: ProcessParams | None) -> Value:
        """Of a label about f, in the units of `covariance`."""
        prior = jnp.exp(self._family(1).prior.noise[0])
        noise = prior if params is None else jnp.mean(params.processes.kernels.noise)
        return noise + bool(self.classes)

    def relevance(self, params: ProcessParams) -> Row:
        """Each column's weight in the kernel (not its effect), summing to 1 over the columns."""
        return params.relevance

    def left_out(self, params: ProcessParams) -> Float[Array, "n ..."]:
        """Each labeled row's prediction or probabilities without its label, at the same kernels."""
        return params.left_out

    def outliers(self, params: ProcessParams) -> Bool[Array, " n"]:
        """Which labels the others make too unlikely to believe."""
        return params.outliers
