"""The default head: a Gaussian process with automatic relevance determination."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxpretrain.core.checks import as_matrix, check_count, concrete
from jaxpretrain.core.data import Batch, Data
from jaxpretrain.core.floats import divide, precise
from jaxpretrain.core.solution import Solution
from jaxpretrain.core.struct import PyTree, Scalar, static
from jaxpretrain.core.target import Objective, Solver
from jaxpretrain.core.types import Blocks, Features, Key, Predictions, Row, Value
from jaxpretrain.heads.base import Head, as_classes, as_targets
from jaxpretrain.heads.gp.conditioning import Process, condition_on_draws
from jaxpretrain.heads.gp.indicators import Indicators
from jaxpretrain.heads.gp.inputs import Reader, layout
from jaxpretrain.heads.gp.kernel import Gram, Terms
from jaxpretrain.heads.gp.marginal_likelihood import BLOCK, MarginalLikelihood
from jaxpretrain.heads.gp.prediction import ProcessParams, covariance, predict_rows, side_by_side
from jaxpretrain.heads.gp.prior import MOST_PROBIT_CLASSES, KernelPrior
from jaxpretrain.heads.gp.probit import Probit
from jaxpretrain.heads.gp.sites import Likelihood, Sites
from jaxpretrain.heads.gp.warped import WarpedGaussian
from jaxpretrain.numerics.marginals import as_groups, group_sizes, shuffled
from jaxpretrain.solvers import Langevin, Training

T = TypeVar("T")
Theta = Float[Array, "*draws processes hyperparameters"]

_MOST_LABELS, _MOST_LABEL_CELLS = 2**17, 2**22
# More targets than this share one kernel.
_MOST_PROCESSES = 8
_DRAWS_A_CHAIN, _LEAST_DRAWS = 4, 8
# For a sampler's first steps no label counts as an outlier, so the kernel may learn to explain it.
_TRUSTING_STEPS = 20


class _Problem(NamedTuple):
    """All that the data give and no hyperparameter changes. The last two are for each process."""

    order: Int[Array, " n"]
    reader: Reader
    group_sizes: Row
    marginal_likelihood: MarginalLikelihood
    likelihoods: Likelihood
    sites: Sites


class GaussianProcess(Head):
    """f ~ GP(0, k), where k sums linear and RBF kernels with an ARD weight for each column.

    Its parameters are the kernel's hyperparameters, and its loss is their negative log posterior
    over the number of labels. By default `Langevin` draws them, and predictions average over the
    draws. Under `Optax` it finds their mode, and predictions then have derivatives in the labels,
    their weights and the features. See Rasmussen and Williams (2006).

    Real labels have a warped Gaussian likelihood. Up to 4 classes have a multinomial probit, and
    more are fitted by least squares on their indicators. Weights are relative precisions.

    Attributes:
        classes: how many there are, or None for regression on one target or several.
        groups: (d,). Columns of a group, such as a category's indicators, share an ARD weight.
        chains, steps: of the default solver.
        inducing_points: the full process serves up to this many labels, and FITC beyond.
        optimizer: a built optax optimizer, for the default solver to take its `steps` with.
        blocks: set by `TwoPhase`, for a model with a block named "columns".
        prior: a `KernelPrior`, by default `KernelPrior.default(classes)`.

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
    inducing_points: int = static(default=2048)
    optimizer: optax.GradientTransformation | None = static(default=None)
    blocks: Blocks | None = static(default=None)
    prior: KernelPrior | None = None

    compiles_lightly = True

    def check_settings(self) -> None:
        for name in ("chains", "steps", "inducing_points"):
            check_count(name, getattr(self, name))
        if self.classes is not None:
            check_count("classes", self.classes, least=2)
        if not isinstance(self.prior, KernelPrior | None):
            raise TypeError(f"prior must be a jp.KernelPrior, not {self.prior!r}.")

    def default_solver(self) -> Solver:
        if self.optimizer is not None:
            return Training(self.steps, _MOST_LABELS, optimizer=self.optimizer)
        # A chain this short has not mixed in every hyperparameter, and predictions do not need it.
        draws = min(max(_DRAWS_A_CHAIN, _LEAST_DRAWS // self.chains), -(-self.steps // 2))
        return Langevin(
            self.chains, self.steps, draws, metropolis=False, tol=math.inf, least_curvature=1.0
        )

    def with_blocks(self, blocks: Blocks | None) -> Self:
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
    def _prior(self) -> KernelPrior:
        return self.prior or KernelPrior.default(self.classes)

    def _by_process(self, y: Array) -> Array:
        """The labels with a first axis over the processes, each of which has its own kernel."""
        if self.classes:
            return y[None]
        targets = y.reshape(1, len(y), -1)
        return targets.T if targets.shape[2] <= _MOST_PROCESSES else targets

    def _problem(self, data: Batch) -> _Problem:
        # Blocks and inducing points must be random samples, whatever the order of the rows.
        if data.size > min(BLOCK, self.inducing_points):
            order = shuffled(jax.random.key(0), data.weight)
            data = data.take(order)
        else:
            order = jnp.arange(data.size)
        (z, y), weight = data.rows, data.weight
        weight = (weight * divide(jnp.sum(weight > 0), jnp.sum(weight))).astype(z.dtype)
        terms = Terms(layout(self.blocks, z.shape[1]))
        groups = as_groups(self.groups, terms.columns)
        reader = Reader.of(self.blocks, Batch(z, weight), groups)
        z = reader(jnp.where(weight[:, None] > 0, z, z[jnp.argmax(weight)]))
        kernel, varies = self._prior._kernels(terms, z, groups, self.classes)
        gram = terms.between(z, z) if len(z) <= BLOCK else None

        def likelihood(y: Array) -> tuple[Likelihood, Sites]:
            if self.classes is None:
                return WarpedGaussian.of(y, weight, self._prior)
            kind = Probit if self.classes <= MOST_PROBIT_CLASSES else Indicators
            return kind.of(y, weight, self.classes)

        model, sizes = MarginalLikelihood(terms, kernel, z, gram), group_sizes(varies, groups)
        return _Problem(order, reader, sizes, model, *_each(likelihood, self._by_process(y)))

    def init(self, key: Key, data: Batch) -> Theta:
        """The prior's mean. Hyperparameters are standardised, so that is zero."""
        z, y = data.rows
        size = self._prior._size(Terms(layout(self.blocks, z.shape[1])))
        return jnp.zeros((len(self._by_process(y)), size), z.dtype)

    @precise
    def loss(self, params: Theta | ProcessParams, data: Batch) -> Value:
        """(-t log p(labels | theta) + |theta|^2 / 2) / rows, up to a constant.

        The likelihood sets the tempering t. Past 256 labels p is a composite likelihood.
        """
        theta, problem = self.unconditioned(params), self._problem(data)
        settled = problem.marginal_likelihood.after_sweeps
        values = _each(settled, theta, problem.likelihoods, problem.sites)
        return (jnp.sum(values) + jnp.sum(theta**2) / 2) / data.count

    def sampler_loss(self, data: Batch) -> tuple[Objective, Sites]:
        problem = self._problem(data)

        def loss(theta: Theta, sites: Sites, step: Array) -> tuple[Value, Sites]:
            def of_process(theta: Array, likelihood: Likelihood, sites: Sites) -> tuple:
                return problem.marginal_likelihood.minibatch_step(theta, likelihood, sites, step)

            values, new = _each(of_process, theta, problem.likelihoods, sites)
            if self.classes is None:
                new = new._replace(extra_variance=new.extra_variance * (step >= _TRUSTING_STEPS))
            return (jnp.sum(values) + jnp.sum(theta**2) / 2) / data.count, new

        return loss, problem.sites

    def conditioned(self, params: Theta | ProcessParams, data: Batch, draws: bool) -> ProcessParams:
        """The posterior at the hyperparameters, or at each draw of them."""
        if isinstance(params, ProcessParams):
            return params
        problem, y = self._problem(data), data.rows[1]
        model, size = problem.marginal_likelihood, self.inducing_points

        def condition(draws: Array, likelihood: Likelihood, sites: Sites) -> Process:
            return condition_on_draws(model, draws, likelihood, sites, size)

        by_process = jnp.swapaxes(params if draws else params[None], 0, 1)
        processes = _each(condition, by_process, problem.likelihoods, problem.sites)
        relevance = divide(jnp.mean(processes.ard, axis=0), problem.group_sizes)
        back = jnp.zeros_like(problem.order).at[problem.order].set(jnp.arange(data.size))
        left_out = side_by_side(processes.leave_one_out)[back]  # type: ignore[arg-type]
        return ProcessParams(
            problem.reader,
            model.z[:size],
            processes._replace(leave_one_out=None, outliers=None),
            jnp.where(jnp.any(relevance), relevance, 1 / len(relevance)),
            left_out if self.classes else left_out.reshape(y.shape),
            jnp.any(processes.outliers, axis=0)[back],  # type: ignore[arg-type]
            params,
        )

    def unconditioned(self, params: Theta | ProcessParams) -> Theta:
        """A fit's hyperparameters: their mode, or the mean of their draws."""
        theta = params.hyperparameters if isinstance(params, ProcessParams) else params
        if theta is None:
            raise ValueError("This stored model did not keep its hyperparameters. Fit it again.")
        return jnp.mean(theta, axis=0) if theta.ndim == 3 else theta

    @precise
    def exact(self, key: Key, data: Batch) -> Solution:
        """There is no closed form, so `Exact` runs the default solver."""
        solver = self.default_solver()
        solution = solver.run(self, data, key, None)
        return solution.replace(params=self.conditioned(solution.params, data, solver.samples))

    def _predict(
        self, summary: Callable[..., Array], params: ProcessParams, z: Features, *rest: Scalar
    ) -> Array:
        if bool(self.classes) != (summary is Indicators.predict):
            wanted = (
                "GaussianProcess(classes=None)" if self.classes else "GaussianProcess(classes=...)"
            )
            raise ValueError(
                f"This needs {wanted}: only classes have probabilities, and only values a spread."
            )
        return predict_rows(summary, self.blocks, params, as_matrix("features", z), *rest)

    def predict(self, params: ProcessParams, z: Features) -> Predictions:
        """Class numbers (n,), or means (n,) or (n, targets)."""
        if self.classes:
            return jnp.argmax(self.predict_proba(params, z), axis=1)
        return self._predict(WarpedGaussian.predict, params, z)

    def predict_proba(self, params: ProcessParams, z: Features) -> Float[Array, "n classes"]:
        """Each class's probability. Far from all data it is its smoothed, weighted frequency."""
        return self._predict(Indicators.predict, params, z)

    def predict_std(self, params: ProcessParams, z: Features) -> Float[Array, "n ..."]:
        """The deviation of a new label, noise included."""
        return self._predict(WarpedGaussian.deviation, params, z)

    def predict_interval(
        self, params: ProcessParams, z: Features, level: Scalar = 0.9
    ) -> Float[Array, "n ... 2"]:
        """The ends of a central interval that holds a new label with probability `level`."""
        if concrete(level) and not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.9, not {level}.")
        return self._predict(WarpedGaussian.interval, params, z, level)

    @precise
    def covariance(self, params: ProcessParams | None, z: Features, other: Features) -> Gram:
        """Of f between two sets of rows, averaged over draws; the prior's if `params` is None."""
        if params is not None:
            return covariance(self.blocks, params, z, other)
        terms = Terms(layout(self.blocks, z.shape[1]))
        groups = as_groups(self.groups, terms.columns)
        reader = Reader.of(self.blocks, Batch(z, jnp.ones(len(z), z.dtype)), groups)
        kernel = self._prior._kernels(terms, reader(z), groups, self.classes)[0]
        return terms.between(reader(z), reader(other))(
            kernel(jnp.zeros(self._prior._size(terms), z.dtype))
        )

    def noise_variance(self, params: ProcessParams | None) -> Value:
        """Of a label about f, in the units of `covariance`."""
        prior = jnp.exp(self._prior.noise[0])
        noise = prior if params is None else jnp.mean(params.processes.kernels.noise)
        return noise + bool(self.classes)

    def relevance(self, params: ProcessParams) -> Row:
        """Each column's ARD weight (not its effect), summing to 1 over the columns."""
        return params.relevance

    def left_out(self, params: ProcessParams) -> Float[Array, "n ..."]:
        """The leave-one-out prediction, or probabilities, of each labeled row."""
        return params.left_out

    def outliers(self, params: ProcessParams) -> Bool[Array, " n"]:
        """Which labels the others make too unlikely to believe."""
        return params.outliers


def _each(function: Callable[..., T], *stacked: PyTree) -> T:
    """`function` of each process in turn. One process, the usual case, needs no loop."""
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return lax.map(lambda item: function(*item), stacked)
    result = function(*jax.tree.map(lambda leaf: leaf[0], stacked))
    return jax.tree.map(lambda leaf: leaf[None], result)
