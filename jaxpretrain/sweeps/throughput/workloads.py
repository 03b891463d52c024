"""The hot paths, each as one compiled function of drawn inputs, with its count of operations.

`jaxpretrain benchmark run` times these, and benchmarks/ sets the same ones beside other libraries.
Only matrix products are counted, at two operations for each multiply-add.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxpretrain import encoders
from jaxpretrain.core.data import as_data, shard_rows
from jaxpretrain.core.em import expectation
from jaxpretrain.core.floats import precise
from jaxpretrain.core.struct import Struct
from jaxpretrain.core.types import Key, Unlabeled
from jaxpretrain.heads import LinearParams, Truncated
from jaxpretrain.learners.default import default_learner
from jaxpretrain.learners.two_phase import TwoPhaseFit
from jaxpretrain.models import (
    Contrastive,
    Factor,
    FactorParams,
    Mixture,
    Pairs,
    Student,
    TeacherPairs,
)
from jaxpretrain.problems import ContrastiveProblem, FactorProblem, NonlinearProblem
from jaxpretrain.runtime.lanes import LaneJit, over_seeds
from jaxpretrain.solvers import Optax, Training, solve
from jaxpretrain.solvers.training import Drops
from jaxpretrain.sweeps.chunks import Cell
from jaxpretrain.sweeps.throughput.cells import cell_program, chunk_of
from jaxpretrain.sweeps.trials import as_learner

COMPONENTS = 32
# The contrastive and the distilled network: its widths, the rows of a step, and Adam's rate.
HIDDEN, WIDTH, BATCH, RATE = 64, 8, 256, 1e-3


class Job(NamedTuple):
    """`function(*arguments)`, run `calls` times, does `work` units and `operations` operations.

    `of_lanes` says that it is newly made, and must be compiled as it is, with its own options.
    """

    function: Any
    arguments: tuple[Any, ...]
    work: int
    operations: float | None
    calls: int = 1
    of_lanes: bool = False


class Workload(NamedTuple):
    build: Callable[..., Job]
    unit: str
    sizes: dict[str, int]


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def matrix_product(devices: Sequence[Any], d: int) -> Job:
    """One product on each device, at the precision that likelihoods use."""
    product = over_seeds(precise(lambda matrix: matrix @ matrix), devices=devices)
    return Job(product, (_normal(len(devices), d, d),), len(devices), 2 * len(devices) * d**3)


def clustered_rows(m: int, d: int) -> np.ndarray:
    """Row i lies in cluster i mod `COMPONENTS`, so the first rows are a start for EM."""
    rng = np.random.default_rng(0)
    centres = 2 * rng.normal(size=(COMPONENTS, d))
    return (centres[np.arange(m) % COMPONENTS] + rng.normal(size=(m, d))).astype(np.float32)


def em_step(covariance: str, devices: Sequence[Any], m: int, d: int) -> Job:
    model, x = Mixture(COMPONENTS, covariance, "learned", start="random"), clustered_rows(m, d)
    params = jax.jit(model.init)(jax.random.key(0), as_data(x[:1024]))
    step = jax.jit(lambda p, rows: model.update(p, expectation(model, p, rows), jnp.full(d, 1e-6)))
    arguments = jax.device_get(params), shard_rows(x, devices=devices)
    statistics = d * (d + 3) // 2 if covariance == "full" else 2 * d
    return Job(step, arguments, m, 4 * m * COMPONENTS * statistics)


def factor_fit(devices: Sequence[Any], m: int, d: int) -> Job:
    x = _normal(m, d) + _normal(m, 2) @ _normal(2, d)
    fit = jax.jit(lambda rows: solve(jax.random.key(0), Factor(2, "isotropic", mean=True), rows))
    return Job(fit, (shard_rows(x, devices=devices),), m, 2 * m * d * d)


class Sweep(NamedTuple):
    """Trials of one learner, with m unlabeled and n labeled rows."""

    problem: Any
    m: int
    n: int = 50
    learner: Any = "pretrained"

    def job(self, devices: Sequence[Any], d: int, seeds: int) -> Job:
        cell = Cell(self.problem.replace(dim=d), as_learner(self.learner), self.m, self.n)
        lanes = np.arange(chunk_of(cell, seeds, devices) * len(devices))
        calls = -(-seeds // len(lanes))
        arguments = cell.problem, cell.learner, lanes.astype(np.uint32)
        function = LaneJit(cell_program(cell, devices))
        return Job(function, arguments, calls * len(lanes), None, calls, True)


class FixedSteps(Struct):
    """Adam on the likelihood and then on the truncated loss, with equal work in every trial."""

    rank, level, rate, steps = 3, 4.0, 0.05, (300, 200)

    def start(self, d: int) -> np.ndarray:
        return np.random.default_rng(0).normal(0, 0.3, (d, self.rank)).astype(np.float32)

    def fit(self, key: Key, x_unlabeled: Unlabeled, x: jax.Array, y: jax.Array) -> TwoPhaseFit:
        model, head = Factor(self.rank), Truncated(self.level)
        first, second = (
            Optax(optax.adam, self.rate, tol=0.0, max_steps=steps, patience=math.inf)
            for steps in self.steps
        )
        start = FactorParams(jnp.asarray(self.start(x.shape[1])))
        pretraining = solve(key, model, x_unlabeled, first, start=start)
        data = model.transform(pretraining.params, x), y
        downstream = solve(key, head, data, second, start=LinearParams(jnp.zeros(self.rank)))
        return TwoPhaseFit(model, head, pretraining, downstream)


FACTOR_SWEEP = Sweep(FactorProblem(dim=100, rank=5), m=10_000)
OPTAX_SWEEP = Sweep(FactorProblem(dim=50, rank=FixedSteps.rank), m=2000, learner=FixedSteps())
VAE_SWEEP = Sweep(NonlinearProblem(dim=30), m=2048)


def vae(devices: Sequence[Any], d: int, seeds: int) -> Job:
    problem, job = VAE_SWEEP.problem, VAE_SWEEP.job(devices, d, seeds)
    steps, batch = job.work * int(problem.steps), problem.pretrained(VAE_SWEEP.n).solver.batch_size
    operations = steps * batch * 2 * problem.hidden * (5 * d + 9 * problem.latent)
    return job._replace(work=steps, operations=operations)


def default_fits(devices: Sequence[Any], d: int, seeds: int) -> Job:
    """The default learner on 2,048 rows, of which 64 have a number as their label."""
    x = _normal(2048, d) + _normal(2048, 2) @ _normal(2, d)

    def fit(key: Key, x: jax.Array) -> jax.Array:
        fitted = default_learner(None).fit(key, x, x[:64], jnp.sin(x[:64, 0]) + x[:64, 1])
        return fitted.predict(x[-64:])

    def fits(keys: jax.Array, x: jax.Array) -> jax.Array:
        return over_seeds(lambda key: fit(key, x), devices=devices)(keys)

    return Job(fits, (jax.random.split(jax.random.key(0), seeds), x), seeds, None)


def _network_operations(d: int) -> int:
    """Of one step: the forward pass, and the backward pass but for the input's gradient."""
    return BATCH * 2 * (2 * d * HIDDEN + 3 * HIDDEN * WIDTH)


def contrastive_pairs(d: int) -> Pairs:
    problem = ContrastiveProblem(d, WIDTH, HIDDEN)
    draw = jax.jit(lambda key, other: problem.unlabeled(key, problem.truth(other), 8192))
    return jax.device_get(draw(jax.random.key(0), jax.random.key(1)))


def contrastive(devices: Sequence[Any], d: int, seeds: int, steps: int = 640) -> Job:
    model, pairs = Contrastive(encoders.MLP([HIDDEN, WIDTH])), contrastive_pairs(d)
    solver = Training(steps, BATCH, RATE, schedule=Drops())
    fits = over_seeds(lambda key: solve(key, model, pairs, solver), devices=devices)
    keys, work = jax.random.split(jax.random.key(2), seeds), seeds * steps
    return Job(fits, (keys,), work, work * 2 * _network_operations(d), of_lanes=True)


def distillation(devices: Sequence[Any], d: int, seeds: int, steps: int = 100) -> Job:
    model, solver = Student(encoders.MLP([HIDDEN, WIDTH])), Training(steps, BATCH)
    pairs = TeacherPairs(_normal(2048, d), _normal(2048, WIDTH))
    fits = over_seeds(lambda key: solve(key, model, pairs, solver), devices=devices)
    keys, work = jax.random.split(jax.random.key(0), seeds), seeds * steps
    return Job(
        fits, (keys,), work, work * (_network_operations(d) + 8 * BATCH**2 * WIDTH), of_lanes=True
    )


REFERENCE = "matrix-product"
WORKLOADS = {
    REFERENCE: Workload(matrix_product, "products", {"d": 2048}),
    "em-diagonal": Workload(partial(em_step, "diagonal"), "rows", {"m": 204_800, "d": 32}),
    "em-full": Workload(partial(em_step, "full"), "rows", {"m": 51_200, "d": 32}),
    "factor-fit": Workload(factor_fit, "rows", {"m": 102_400, "d": 128}),
    "factor-sweep": Workload(FACTOR_SWEEP.job, "trials", {"d": 100, "seeds": 1024}),
    "optax-sweep": Workload(OPTAX_SWEEP.job, "trials", {"d": 50, "seeds": 1000}),
    "default-learner": Workload(default_fits, "fits", {"d": 16, "seeds": 4}),
    "contrastive": Workload(contrastive, "seed-steps", {"d": 32, "seeds": 16}),
    "distillation": Workload(distillation, "seed-steps", {"d": 32, "seeds": 16}),
    "vae": Workload(vae, "seed-steps", {"d": 30, "seeds": 16}),
}
