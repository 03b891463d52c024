"""VAE sweep: 32 seeds, d=30, 2 factors, 64 hidden units, m=2,048, 128 rows a step, Adam, float32.

PyTorch is handed our trials' rows, and only trains. We also draw the data, fit a head and score it.
"""

import argparse
import functools
from collections.abc import Iterator

import jax
import numpy as np

import jaxpretrain as jp
from benchmarks.tools import (
    Row,
    at_best_threads,
    headline,
    installed,
    on_every_core,
    product_share,
    timed,
)
from jaxpretrain.sweeps.trials import draw

M, N, BATCH, RATE = 2048, 50, 128, 1e-2


def by_pytorch(rows: np.ndarray, problem: jp.problems.NonlinearProblem, seeds: range) -> np.ndarray:
    from benchmarks import pytorch

    return pytorch.vae(rows, problem.latent, problem.hidden, BATCH, RATE, int(problem.steps), seeds)


def run(options: argparse.Namespace) -> Iterator[Row]:
    seeds, steps = (4, 16) if options.quick else (32, 1000)
    problem = jp.problems.NonlinearProblem(steps=float(steps))
    grid = {"m": M, "n": N, "seeds": seeds, "learners": ["pretrained"], "progress": False}
    metrics = {"loss": lambda trial: trial.fit.pretraining.loss}
    own = timed(lambda: jp.sweep(problem, metrics=metrics, **grid).trials["loss"].to_numpy(), 2)
    timings = {"jaxpretrain": own}
    if installed("torch"):
        import torch  # noqa: F401 - so that its threads can be set

        rows = np.array(jax.vmap(lambda seed: draw(problem, M, N, seed)[1])(np.arange(seeds)))
        peer = functools.partial(by_pytorch, rows, problem)
        timings["PyTorch, batched"] = at_best_threads(lambda: timed(lambda: peer(range(seeds)), 1))
        timings["PyTorch, batched, every core"] = timed(lambda: on_every_core(peer, seeds), 1)
    for name, timing in timings.items():
        yield {
            "method": name,
            "seed-steps/s": seeds * steps / timing.seconds,
            "first call, extra s": timing.first_call_extra,
            "negative ELBO": float(np.mean(timing.result)),
        }
    if peers := [name for name in timings if name != "jaxpretrain"]:
        theirs = timings[fastest := min(peers, key=lambda name: timings[name].seconds)]
        operations = (
            seeds * steps * BATCH * 2 * problem.hidden * (5 * problem.dim + 9 * problem.latent)
        )
        bounds = f"negative ELBO {np.mean(own.result):.3f}; {np.mean(theirs.result):.3f}"
        share = product_share(operations / own.seconds)
        yield headline("VAE sweep", fastest, theirs.seconds / own.seconds, 4, bounds, share)
