"""Contrastive MLE: 32 seeds, a 32-64-8 tanh network, 256 pairs a step, Adam, float32."""

import argparse
import functools
import itertools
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

SEEDS, WIDTHS, BATCH, PAIRS, RATE = 32, (32, 64, 8), 256, 8192, 1e-3


def by_pytorch(pairs: list[np.ndarray], steps: int, seeds: range) -> np.ndarray:
    """Every seed's network in one batched product, with its own order of rows."""
    import torch

    torch.manual_seed(seeds[0])
    rows, similar = torch.from_numpy(np.stack(pairs[:2], 1)), torch.from_numpy(pairs[2])
    shapes = list(itertools.pairwise(WIDTHS))
    weights = [torch.randn(len(seeds), *shape) / shape[0] ** 0.5 for shape in shapes]
    biases = [torch.zeros(len(seeds), 1, shape[1]) for shape in shapes]
    optimizer = torch.optim.Adam([p.requires_grad_() for p in weights + biases], RATE, fused=True)

    def losses(chosen: torch.Tensor) -> torch.Tensor:
        x = rows.index_select(0, chosen.flatten()).view(len(seeds), -1, WIDTHS[0])
        h = torch.baddbmm(biases[1], torch.baddbmm(biases[0], x, weights[0]).tanh(), weights[1])
        f = (h * (1 + h.square().sum(2, True)).rsqrt()).unflatten(1, (-1, 2))
        logits = similar[chosen] * (f[:, :, 0] * f[:, :, 1]).sum(2)
        return -torch.nn.functional.logsigmoid(logits).mean(1)

    for step in range(steps):
        if not (place := step * BATCH % PAIRS):
            order = torch.stack([torch.randperm(PAIRS) for _ in seeds])
        optimizer.zero_grad()
        losses(order[:, place : place + BATCH]).sum().backward()
        optimizer.step()
    with torch.no_grad():
        return losses(torch.arange(PAIRS).expand(len(seeds), -1)).numpy()


def run(options: argparse.Namespace) -> Iterator[Row]:
    problem, steps = jp.problems.ContrastiveProblem(32, 8, 64), 4 if options.quick else 640
    pairs = problem.unlabeled(jax.random.key(0), problem.truth(jax.random.key(1)), PAIRS)
    model = jp.Contrastive(jp.encoders.MLP(WIDTHS[1:]))
    solver = jp.Training(steps, BATCH, RATE, schedule=jp.Drops())
    fits = jp.over_seeds(lambda key: jp.solve(key, model, pairs, solver).loss)
    timings = {"jaxpretrain": timed(lambda: fits(jax.random.split(jax.random.key(2), SEEDS)))}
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
    if theirs := timings.get("PyTorch, batched"):
        ours, (d, hidden, width) = timings["jaxpretrain"], WIDTHS
        operations = SEEDS * steps * 4 * BATCH * (2 * d * hidden + 3 * hidden * width)
        losses = f"loss {np.mean(ours.result):.4f}; {np.mean(theirs.result):.4f}"
        ratio, share = theirs.seconds / ours.seconds, product_share(operations / ours.seconds)
        yield headline("W4, contrastive MLE", "PyTorch, batched", ratio, 6, losses, share)
