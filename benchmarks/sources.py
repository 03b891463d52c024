"""Tuned weights on ten sources of unlabeled rows, three of them from another factor model.

d=20, r=2 and 200 rows a source. Tuning fits the head to a third of the labels, and validates on the
rest. Every weighting then fits its head to all of them, and is judged by its excess risk.
"""

import argparse
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import jaxpretrain as jp
from benchmarks.tools import Row

PROBLEM = jp.problems.FactorProblem(dim=20, rank=2, draw="rows")
SOURCES, CLEAN = np.arange(2000) // 200, np.arange(10) < 7
# The other model's signal, where ours is 2, and the number of labels.
CASES = ((3.0, 150), (2.0, 150), (2.0, 3000))


def risks(signal: float, n: int, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Of equal, tuned and clean weights; and the tuned share of the three strange sources."""
    keys = jax.random.split(key, 5)
    truth, other = PROBLEM.truth(keys[0]), PROBLEM.replace(signal=signal).truth(keys[1])
    rows = jnp.vstack(
        [PROBLEM.unlabeled(keys[2], truth, 1400), PROBLEM.unlabeled(keys[3], other, 600)]
    )
    x, y = PROBLEM.labeled(keys[4], truth, n)
    third = n // 3
    learner = jp.Reweighted(PROBLEM.pretrained(n), SOURCES)
    held = x[third:], y[third:]
    tuned = jp.tune(key, learner, "weights", rows, x[:third], y[:third], validation=held)
    weights = tuned.settings["weights"]

    def risk(weights: jax.Array) -> jax.Array:
        return PROBLEM.excess_risk(
            key, truth, learner.replace(weights=weights).fit(key, rows, x, y)
        )

    return jax.lax.map(
        risk, jnp.stack([jnp.ones(10), weights, CLEAN])
    ), weights @ ~CLEAN / weights.sum()


def run(options: argparse.Namespace) -> Iterator[Row]:
    keys = jax.random.split(jax.random.key(0), 2 if options.quick else 100)
    for signal, n in CASES:
        values, shares = jax.device_get(jp.over_seeds(functools.partial(risks, signal, n))(keys))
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
