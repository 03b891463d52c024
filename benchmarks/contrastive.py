"""Contrastive MLE: 32 seeds, a 32-64-8 tanh network, 256 pairs a step, Adam, float32."""

import argparse
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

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

SEEDS, WIDTHS, BATCH, PAIRS, RATE = 32, (32, 64, 8), 256, 8192, 1e-3


def draw_pairs() -> jp.Pairs:
    problem = jp.problems.ContrastiveProblem(32, 8, 64)
    return problem.unlabeled(jax.random.key(0), problem.truth(jax.random.key(1)), PAIRS)


def ours(pairs: jp.Pairs, steps: int, seeds: int) -> Timing:
    model = jp.Contrastive(jp.encoders.MLP(WIDTHS[1:]))
    solver = jp.Training(steps, BATCH, RATE, schedule=jp.Drops())
    fits = jp.over_seeds(lambda key: jp.solve(key, model, pairs, solver).loss)
    return timed(lambda: fits(jax.random.split(jax.random.key(2), seeds)))


def by_pytorch(pairs: Any, steps: int, seeds: range, *where: Any) -> np.ndarray:
    from benchmarks import pytorch

    arrays = list(map(np.array, pairs))
    return pytorch.contrastive(arrays, WIDTHS, BATCH, RATE, steps, seeds, *where)


def run(options: argparse.Namespace) -> Iterator[Row]:
    pairs, steps = draw_pairs(), 4 if options.quick else 640
    timings = {"jaxpretrain": (own := ours(pairs, steps, SEEDS))}
    if not options.quick and installed("torch"):
        import torch  # noqa: F401 - so that its threads can be set

        peer = functools.partial(by_pytorch, list(map(np.array, pairs)), steps)
        timings["PyTorch, batched"] = at_best_threads(lambda: timed(lambda: peer(range(SEEDS)), 1))
        timings["PyTorch, batched, every core"] = timed(lambda: on_every_core(peer, SEEDS), 1)
    for name, timing in timings.items():
        yield {
            "method": name,
            "seed-steps/s": SEEDS * steps / timing.seconds,
            "first call, extra s": timing.first_call_extra,
            "final loss": float(np.mean(timing.result)),
        }
    if peers := [name for name in timings if name != "jaxpretrain"]:
        theirs = timings[fastest := min(peers, key=lambda name: timings[name].seconds)]
        d, hidden, width = WIDTHS
        operations = SEEDS * steps * 4 * BATCH * (2 * d * hidden + 3 * hidden * width)
        losses = f"loss {np.mean(own.result):.4f}; {np.mean(theirs.result):.4f}"
        ratio, share = theirs.seconds / own.seconds, product_share(operations / own.seconds)
        yield headline("Contrastive MLE", fastest, ratio, 4, losses, share)
