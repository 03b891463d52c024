"""The four workloads of the suite `jax`, as a user of this library writes them."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

import jaxpretrain as jp
from benchmarks import four_workloads as shared

Run = Callable[[], Any]


def _adam(steps: int) -> "jp.Optax":
    return jp.Optax(optax.adam, shared.ADAM_RATE, tol=0.0, max_steps=steps, patience=math.inf)


def _losses(seeds: int, model: Any, x: Any, solver: Any) -> Run:
    fits = jp.over_seeds(lambda key: jp.solve(key, model, x, solver).loss)
    return lambda: fits(jax.random.split(jax.random.key(0), seeds))


def _risks(problem: Any, **grid: Any) -> Run:
    return lambda: jp.sweep(problem, **grid, progress=False).trials["excess_risk"]


def factor(seeds: int, d: int, r: int, m: int, n: int, steps: tuple[int, int]) -> Run:
    learner = jp.TwoPhase(jp.Factor(r), jp.Truncated(shared.LEVEL), *map(_adam, steps))
    problem = jp.problems.FactorProblem(d, r, shared.SIGNAL, shared.LABEL_NOISE)
    return _risks(problem, m=m, n=n, seeds=seeds, learners={"adam": learner})


def own(seeds: int, d: int, k: int, m: int, steps: int) -> Run:
    class BernoulliMixture(jp.Model):
        def init(self, key: Any, data: Any) -> Any:
            return jax.random.normal(key, (k, d))

        def log_prob(self, logits: Any, row: Any) -> Any:
            return shared.bernoulli_mixture(logits, row)

    return _losses(seeds, BernoulliMixture(), shared.binary_rows(m, d, k), _adam(steps))


def vae(seeds: int, d: int, m: int, steps: int) -> Run:
    solver = jp.Training(steps, shared.VAE_BATCH, shared.VAE_RATE)
    model = jp.VAE(shared.LATENT, (shared.HIDDEN,))
    return _losses(seeds, model, shared.curved_rows(m, d), solver)


def study(seeds: int, d: int, ms: list[int], ns: list[int], steps: tuple[int, int]) -> Run:
    class MaskedAutoencoder(jp.StochasticModel):
        def init(self, key: Any, data: Any) -> Any:
            return shared.autoencoder(key, d)

        def encode(self, weights: Any, x: Any) -> Any:
            return shared.encode(weights, x)

        def estimate_log_prob(self, weights: Any, x: Any, key: Any) -> Any:
            return -shared.masked_error(weights, x, key)

    class Waves(jp.problems.Problem):
        def truth(self, key: Any) -> Any:
            return jp.problems.Truth(None, None)

        def labeled(self, key: Any, truth: Any, n: int) -> Any:
            return shared.draw_waves(key, n, d)

        def unlabeled(self, key: Any, truth: Any, m: int) -> Any:
            return shared.draw_waves(key, m, d)[0]

        def excess_risk(self, key: Any, truth: Any, fit: Any) -> Any:
            x, y = shared.draw_waves(key, shared.TEST_ROWS, d)
            return jnp.mean((fit.predict(x) - y) ** 2)

    learners: dict[str, Any] = {}
    tuning = jp.Training(steps[1], shared.TUNING_BATCH, shared.TUNING_RATE)
    for rate in shared.STUDY_RATES:
        solver = jp.Training(steps[0], shared.STUDY_BATCH, rate)
        probe = jp.TwoPhase(MaskedAutoencoder(), jp.Linear(shared.RIDGE), solver)
        learners |= {f"probe {rate}": probe, f"tuned {rate}": jp.FineTuned(probe, tuning)}
    return _risks(Waves(), m=ms, n=ns, seeds=seeds, learners=learners)
