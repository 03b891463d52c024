"""The hot paths, each as one compiled function of drawn inputs, with its count of operations.

Only matrix products are counted, at two operations for each multiply-add.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpretrain import encoders
from jaxpretrain.core.data import as_data, shard_rows
from jaxpretrain.core.em import expectation
from jaxpretrain.core.floats import precise
from jaxpretrain.core.target import Target
from jaxpretrain.core.types import Key
from jaxpretrain.learners.default import default_learner
from jaxpretrain.models import VAE, Contrastive, Factor, Mixture, Pairs, Student, TeacherPairs
from jaxpretrain.problems import FactorProblem
from jaxpretrain.runtime.lanes import over_seeds
from jaxpretrain.solvers import Training, solve
from jaxpretrain.sweeps.chunks import Cell
from jaxpretrain.sweeps.trials import as_learner

_COMPONENTS, _STEPS, _HIDDEN, _WIDTH = 32, 100, 64, 8


class Job(NamedTuple):
    """`function(*arguments)`, run `calls` times, does `work` units and `operations` operations."""

    function: Any
    arguments: tuple[Any, ...]
    work: int
    operations: float | None
    calls: int = 1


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


def _em(covariance: str, columns: Callable[[int], int]) -> Callable[..., Job]:
    def build(devices: Sequence[Any], m: int, d: int) -> Job:
        model, x = Mixture(_COMPONENTS, covariance, "learned", start="random"), _normal(m, d)
        params = jax.jit(model.init)(jax.random.key(0), as_data(x[:1024]))
        step = jax.jit(
            lambda p, rows: model.maximise(p, expectation(model, p, rows), jnp.full(d, 1e-6))
        )
        arguments = jax.device_get(params), shard_rows(x, devices=devices)
        return Job(step, arguments, m, 4 * m * _COMPONENTS * columns(d))

    return build


def factor_fit(devices: Sequence[Any], m: int, d: int) -> Job:
    x = _normal(m, d) + _normal(m, 2) @ _normal(2, d)
    fit = jax.jit(lambda rows: solve(jax.random.key(0), Factor(2, "isotropic", mean=True), rows))
    return Job(fit, (shard_rows(x, devices=devices),), m, 2 * m * d * d)


def _sweep(problem: FactorProblem, m: int, devices: Sequence[Any], seeds: int) -> Job:
    cell = Cell(problem, (as_learner("pretrained"),), m, 50)
    lanes = np.arange(min(cell.default_chunk(seeds), -(-seeds // len(devices))) * len(devices))
    calls = -(-seeds // len(lanes))
    arguments = cell.problem, cell.learners, lanes.astype(np.uint32)
    return Job(cell.function(devices), arguments, calls * len(lanes), None, calls)


def factor_sweep(devices: Sequence[Any], d: int, seeds: int) -> Job:
    return _sweep(FactorProblem(d), 10_000, devices, seeds)


def optax_sweep(devices: Sequence[Any], d: int, seeds: int) -> Job:
    """Adam on the likelihood and then on the truncated loss, each until it converges."""
    problem = FactorProblem(d, 3, head="truncated", level=4.0, solver="adam")
    return _sweep(problem, 2000, devices, seeds)


def default_fits(devices: Sequence[Any], d: int, seeds: int) -> Job:
    """The default learner on 2,048 rows, of which 64 have a number as their label."""
    x = _normal(2048, d) + _normal(2048, 2) @ _normal(2, d)

    def fit(key: Key, x: jax.Array) -> jax.Array:
        fitted = default_learner(None).fit(key, x, x[:64], jnp.sin(x[:64, 0]) + x[:64, 1])
        return fitted.predict(x[-64:])

    def fits(keys: jax.Array, x: jax.Array) -> jax.Array:
        return over_seeds(lambda key: fit(key, x), devices=devices)(keys)

    return Job(fits, (jax.random.split(jax.random.key(0), seeds), x), seeds, None)


def _training(model: Target, rows: Any, batch: int, devices: Sequence[Any], seeds: int) -> Job:
    solver = Training(_STEPS, batch)
    fits = over_seeds(lambda key: solve(key, model, rows, solver), devices=devices)
    # Rows of one step: the forward pass, and the backward pass but for the input's gradient.
    d, steps = rows.x.shape[1], seeds * _STEPS
    operations = steps * 256 * 2 * (2 * d * _HIDDEN + 3 * _HIDDEN * _WIDTH)
    return Job(fits, (jax.random.split(jax.random.key(0), seeds),), steps, operations)


def contrastive(devices: Sequence[Any], d: int, seeds: int) -> Job:
    pairs = Pairs._make([*_normal(2, 2048, d), np.sign(_normal(2048))])
    job = _training(Contrastive(encoders.MLP([_HIDDEN, _WIDTH])), pairs, 256, devices, seeds)
    return job._replace(operations=2 * (job.operations or 0))


def distillation(devices: Sequence[Any], d: int, seeds: int) -> Job:
    pairs = TeacherPairs(_normal(2048, d), _normal(2048, _WIDTH))
    job = _training(Student(encoders.MLP([_HIDDEN, _WIDTH])), pairs, 256, devices, seeds)
    return job._replace(operations=(job.operations or 0) + job.work * 8 * 256**2 * _WIDTH)


def vae(devices: Sequence[Any], d: int, seeds: int) -> Job:
    model, solver, x = VAE(_WIDTH // 2, (_HIDDEN,)), Training(_STEPS, 256), _normal(2048, d)
    fits = over_seeds(lambda key: solve(key, model, x, solver).params, devices=devices)
    operations = seeds * _STEPS * 256 * 2 * _HIDDEN * (5 * d + 3 * (_WIDTH + model.latent))
    return Job(fits, (jax.random.split(jax.random.key(0), seeds),), seeds * _STEPS, operations)


REFERENCE = "matrix-product"
WORKLOADS = {
    REFERENCE: Workload(matrix_product, "products", {"d": 2048}),
    "em-diagonal": Workload(_em("diagonal", lambda d: 2 * d), "rows", {"m": 204_800, "d": 32}),
    "em-full": Workload(_em("full", lambda d: d * (d + 3) // 2), "rows", {"m": 51_200, "d": 32}),
    "factor-fit": Workload(factor_fit, "rows", {"m": 102_400, "d": 128}),
    "factor-sweep": Workload(factor_sweep, "trials", {"d": 100, "seeds": 1024}),
    "optax-sweep": Workload(optax_sweep, "trials", {"d": 50, "seeds": 256}),
    "default-learner": Workload(default_fits, "fits", {"d": 16, "seeds": 4}),
    "contrastive": Workload(contrastive, "seed-steps", {"d": 32, "seeds": 32}),
    "distillation": Workload(distillation, "seed-steps", {"d": 32, "seeds": 16}),
    "vae": Workload(vae, "seed-steps", {"d": 32, "seeds": 16}),
}
