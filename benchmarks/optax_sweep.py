"""Optax sweep: d=50, r=3, m=2,000, n=50, float32; Adam on the likelihood, then the truncated loss.

PyTorch is handed our trials' data, and both sides take the same steps from the same starts.
"""

import argparse
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax

import jaxpretrain as jp
from benchmarks.tools import (
    Row,
    Timing,
    at_best_threads,
    headline,
    installed,
    on_every_core,
    product_share,
    timed,
)

D, R, M, N, LEVEL, RATE, STEPS = 50, 3, 2000, 50, 4.0, 0.05, (300, 200)
PROBLEM = jp.problems.FactorProblem(D, R)
START = np.random.default_rng(0).normal(0, 0.3, (D, R)).astype(np.float32)


class FromFixedStarts(jp.Struct):
    def fit(self, key: jax.Array, unlabeled: Any, x: jax.Array, y: jax.Array) -> jp.TwoPhaseFit:
        model, head = jp.Factor(R), jp.Truncated(LEVEL)
        first, second = (
            jp.Optax(optax.adam, RATE, tol=0.0, max_steps=steps, patience=math.inf)
            for steps in STEPS
        )
        pretraining = jp.solve(key, model, unlabeled, first, start=jp.FactorParams(START))
        data, zeros = (model.transform(pretraining.params, x), y), np.zeros(R, np.float32)
        downstream = jp.solve(key, head, data, second, start=jp.LinearParams(zeros))
        return jp.TwoPhaseFit(model, head, pretraining, downstream)


def ours(seeds: int) -> Timing:
    grid = {"m": M, "n": N, "learners": {"adam": FromFixedStarts()}, "progress": False}
    return timed(lambda: jp.sweep(PROBLEM, seeds=seeds, **grid).trials["excess_risk"].to_numpy())


def our_data(seeds: int) -> list[np.ndarray]:
    """Each trial's true loadings, second moments, labeled rows and labels."""
    trials = jax.vmap(lambda seed: jp.trial(PROBLEM, m=M, n=N, seed=seed))(np.arange(seeds))
    trials = jax.device_get(trials)
    root, mean = trials.x_unlabeled.root, trials.x_unlabeled.mean
    second = root.mT @ root + mean[:, :, None] * mean[:, None]
    return [trials.truth.model.loadings, second, trials.x, trials.y]


def by_pytorch(data: list[np.ndarray], seeds: range, device: str = "cpu") -> np.ndarray:
    from benchmarks import pytorch

    own = [part[list(seeds)] for part in data]
    return pytorch.optax_sweep(*own, START, LEVEL, RATE, STEPS, device)


def run(options: argparse.Namespace) -> Iterator[Row]:
    seeds = 8 if options.quick else 1000
    timings = {"jaxpretrain": (own := ours(seeds))}
    if installed("torch"):
        import torch  # noqa: F401 - so that its threads can be set

        peer = functools.partial(by_pytorch, our_data(seeds))
        timings["PyTorch, batched"] = at_best_threads(lambda: timed(lambda: peer(range(seeds))))
        timings["PyTorch, batched, every core"] = timed(lambda: on_every_core(peer, seeds))
    for name, timing in timings.items():
        yield {
            "method": name,
            "trials/s": seeds / timing.seconds,
            "first call, extra s": timing.first_call_extra,
            "excess risk": float(np.mean(timing.result)),
        }
    if peers := [name for name in timings if name != "jaxpretrain"]:
        theirs = timings[fastest := min(peers, key=lambda name: timings[name].seconds)]
        risks = f"risk {np.mean(own.result):.5f}; {np.mean(theirs.result):.5f}"
        share = product_share(seeds * STEPS[0] * 6 * D * D * R / own.seconds)
        yield headline("Optax sweep", fastest, theirs.seconds / own.seconds, 5, risks, share)
