"""How often 95% intervals hold the truth, over 2,000 seeds: d=6, r=2, m=400."""

import argparse
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp

import jaxpretrain as jp
from benchmarks.tools import Row

PROBLEM = jp.problems.FactorProblem(dim=6, rank=2, draw="rows", outliers=0.0)
# A level, where None is least squares; a share of outlying labels; and n.
CASES = ((None, 0.0, 50), (1.0, 0.0, 50), (2.0, 0.0, 50), (4.0, 0.1, 50), (0.3, 0.0, 50))
CASES += ((1.0, 0.0, 200), (2.0, 0.0, 200))


@functools.partial(jax.jit, static_argnums=(0, 1))
def study(n: int, seeds: int, level: float | None, outliers: float) -> dict[str, jax.Array]:
    problem = PROBLEM.replace(outliers=outliers)
    learner = jp.TwoPhase(problem.model, jp.Linear() if level is None else jp.Truncated(level))

    def one(key: jax.Array) -> dict[str, jax.Array]:
        keys = jax.random.split(key, 4)
        truth = problem.truth(keys[0])
        data = problem.unlabeled(keys[1], truth, 400), *problem.labeled(keys[2], truth, n)
        x, y = problem.labeled(keys[3], truth, 1)

        def quantities(params: jp.FactorParams, coef: jax.Array) -> jax.Array:
            return jnp.r_[problem.model.transform(params, x) @ coef, coef[0], params.loadings[0, 0]]

        def of_fit(fit: jp.TwoPhaseFit) -> jax.Array:
            return quantities(fit.pretraining.params, fit.downstream.params.coef)

        mean = jp.inference.estimate(key, learner, of_fit, *data, reference=truth.model)
        label, true = jp.inference.predict_interval(key, learner, x, *data), quantities(*truth)
        covered = jnp.r_[(mean.low < true) & (true < mean.high), (label.low < y) & (y < label.high)]
        return {"valid": mean.valid, "covered": covered}

    return jax.lax.map(one, jax.random.split(jax.random.key(0), seeds), batch_size=20)


def run(options: argparse.Namespace) -> Iterator[Row]:
    names = "a prediction's mean", "a coefficient", "a loading", "a new label"
    for level, outliers, n in CASES[:2] if options.quick else CASES:
        result = jax.device_get(study(n, 20 if options.quick else 2000, level, outliers))
        covered = result["covered"][result["valid"]]
        shares = [f"{column.mean():.1%}" if len(column) else "" for column in covered.T]
        head = "least squares" if level is None else f"level {level:g}"
        case = {"head": head, "outliers": outliers, "n": n, "valid": len(covered)}
        yield case | dict(zip(names, shares, strict=True))
