"""Simulations on the factor problem."""

import functools
from argparse import Namespace
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import jaxpretrain as jp
from benchmarks.tools import Row

TRUNCATED = jp.problems.FactorProblem(dim=50, rank=3, head="truncated", bound=3.0)
# The paper's level is never reached. In the second case the truncation has work to do.
LEVELS = {
    "the paper's level": TRUNCATED,
    "level 4, 10% outliers": TRUNCATED.replace(level=4.0, outliers=0.1),
}


def solvers(options: Namespace) -> Iterator[Row]:
    """The paper's estimator by each solver, on the same seeds: d=50, r=3, m=2,000, n=50."""
    steps, seeds = ["pretraining_steps", "head_steps"], 8 if options.quick else 1000
    vary = {"solver": ["default", "adam", "lbfgs"][: 2 if options.quick else None]}
    for case, problem in list(LEVELS.items())[: 1 if options.quick else None]:
        grid = {"m": 2000, "n": 50, "seeds": seeds, "vary": vary, "metrics": steps}
        result = jp.sweep(problem, learners=["pretrained"], **grid)
        summary, fewest = result.summary(), result.trials.groupby("solver")[steps].min()
        for row in summary.itertuples():
            yield {
                "case": case,
                "solver": row.solver,
                "excess risk": f"{row.mean:.5f} ± {row.standard_error:.5f}",
                "over the default's": f"{row.mean / summary['mean'][0] - 1:+.2%}",
                "not converged": f"{row.failures} of {row.trials}",
                "mean steps": f"{row.pretraining_steps:.0f} and {row.head_steps:.0f}",
                "fewest steps": "{:.0f} and {:.0f}".format(*fewest.loc[row.solver]),
            }


WEIGHTED = jp.problems.FactorProblem(dim=20, rank=2, draw="rows")
SOURCES, CLEAN = np.arange(2000) // 200, np.arange(10) < 7
# The other model's signal, where ours is 2, and the number of labels.
OTHER_SOURCES = ((3.0, 150), (2.0, 150), (2.0, 3000))


def risks_by_weighting(signal: float, n: int, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Of equal, tuned and clean weights; and the tuned share of the three strange sources."""
    keys = jax.random.split(key, 5)
    truth, other = WEIGHTED.truth(keys[0]), WEIGHTED.replace(signal=signal).truth(keys[1])
    rows = jnp.vstack(
        [WEIGHTED.unlabeled(keys[2], truth, 1400), WEIGHTED.unlabeled(keys[3], other, 600)]
    )
    x, y = WEIGHTED.labeled(keys[4], truth, n)
    third = n // 3
    learner = jp.Reweighted(WEIGHTED.pretrained(n), SOURCES)
    held = x[third:], y[third:]
    tuned = jp.tune(key, learner, "weights", rows, x[:third], y[:third], validation=held)
    weights = tuned.settings["weights"]

    def risk(weights: jax.Array) -> jax.Array:
        return WEIGHTED.excess_risk(
            key, truth, learner.replace(weights=weights).fit(key, rows, x, y)
        )

    return jax.lax.map(
        risk, jnp.stack([jnp.ones(10), weights, CLEAN])
    ), weights @ ~CLEAN / weights.sum()


def sources(options: Namespace) -> Iterator[Row]:
    """Tuned weights on ten sources of unlabeled rows, three of them from another factor model.

    d=20, r=2 and 200 rows a source. Tuning fits the head to a third of the labels, and validates
    on the rest. Every weighting then fits its head to all of them. The figures are excess risks.
    """
    keys = jax.random.split(jax.random.key(0), 2 if options.quick else 100)
    for signal, n in OTHER_SOURCES[: 1 if options.quick else None]:
        values, shares = jax.device_get(
            jp.over_seeds(functools.partial(risks_by_weighting, signal, n))(keys)
        )
        equal, tuned, clean = values.mean(axis=0)
        yield {
            "their signal": signal,
            "labels": n,
            "equal": f"{equal:.4f}",
            "tuned": f"{tuned:.4f}",
            "clean": f"{clean:.4f}",
            "tuned beats equal": f"{np.sum(values[:, 1] < values[:, 0])} of {len(keys)}",
            "gap closed": f"{(equal - tuned) / (equal - clean):.0%}",
            "their weight": f"{shares.mean():.1%}",
        }


COVERED = jp.problems.FactorProblem(dim=6, rank=2, draw="rows", outliers=0.0)
# A level, where None is least squares; a share of outlying labels; and n.
HEADS = ((None, 0.0, 50), (1.0, 0.0, 50), (2.0, 0.0, 50), (4.0, 0.1, 50), (0.3, 0.0, 50))
HEADS += ((1.0, 0.0, 200), (2.0, 0.0, 200))


@functools.partial(jax.jit, static_argnums=(0, 1))
def intervals(n: int, seeds: int, level: float | None, outliers: float) -> dict[str, jax.Array]:
    problem = COVERED.replace(outliers=outliers)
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


def coverage(options: Namespace) -> Iterator[Row]:
    """How often 95% intervals hold the truth, over 2,000 seeds: d=6, r=2, m=400."""
    names = "a prediction's mean", "a coefficient", "a loading", "a new label"
    for level, outliers, n in HEADS[1:2] if options.quick else HEADS:
        result = jax.device_get(intervals(n, 20 if options.quick else 2000, level, outliers))
        covered = result["covered"][result["valid"]]
        shares = [f"{column.mean():.1%}" if len(column) else "" for column in covered.T]
        head = "least squares" if level is None else f"level {level:g}"
        case = {"head": head, "outliers": outliers, "n": n, "valid": len(covered)}
        yield case | dict(zip(names, shares, strict=True))
