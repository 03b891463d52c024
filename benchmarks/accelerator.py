"""The workloads beside batched PyTorch, both on JAX's default device, at full precision."""

import argparse
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import jaxpretrain as jp
from benchmarks import (
    contrastive,
    factor_analysis,
    factor_sweep,
    mixture_em,
    mixture_sweep,
    optax_sweep,
)
from benchmarks.tools import Row, Timing, installed, timed
from jaxpretrain.sklearn import FactorAnalysis, GaussianMixture


def beside(workload: str, work: float, unit: str, ours: Timing, peers: dict[str, Timing]) -> Any:
    for name, timing in ({"jaxpretrain": ours} | peers).items():
        answers = np.atleast_1d(timing.result)
        error = f" ± {answers.std() / len(answers) ** 0.5:.4f}" if len(answers) > 1 else ""
        yield {
            "workload": workload,
            "method": name,
            "rate": work / timing.seconds,
            "unit": f"{unit}/s",
            "ours over it": timing.seconds / ours.seconds,
            "answer": f"{answers.mean():.4f}{error}",
            "first call, extra s": timing.first_call_extra,
        }


def in_chunks(trials: Callable[..., np.ndarray], seeds: int, sizes: tuple[int, ...]) -> Timing:
    """A peer's sweep, at the better of some chunk sizes."""

    def sweep(size: int) -> np.ndarray:
        return np.concatenate([trials(seeds=size) for _ in range(seeds // size)])

    timings = [timed(functools.partial(sweep, min(size, seeds)), 1) for size in sizes]
    return min(timings, key=lambda timing: timing.seconds)


def our_sweep(problem: jp.problems.Problem, m: int, n: int, seeds: int) -> Timing:
    grid = {"m": m, "n": n, "seeds": seeds, "learners": ["pretrained"], "progress": False}
    return timed(lambda: jp.sweep(problem, **grid).trials["excess_risk"].to_numpy())


def factor_sweeps(quick: bool, device: str) -> Iterator[Row]:
    from benchmarks import pytorch

    problem, m, n = factor_sweep.PROBLEM, factor_sweep.M, factor_sweep.N
    seeds = 2**8 if quick else 2**18
    trials = functools.partial(pytorch.factor_sweep, problem, m, n, device=device)
    peers = {"PyTorch": in_chunks(trials, seeds, (2**13, 2**16))}
    yield from beside("factor sweep", seeds, "trials", our_sweep(problem, m, n, seeds), peers)

    seeds = 8 if quick else 2**14
    grid = {"m": m, "n": n, "seeds": seeds, "progress": False}
    ours = timed(lambda: jp.sweep(problem, **grid).trials["excess_risk"].to_numpy(), 1)
    yield from beside("factor sweep, all three learners", seeds, "seeds", ours, {})

    seeds = 8 if quick else 1000
    fit = functools.partial(optax_sweep.by_pytorch, optax_sweep.our_data(seeds), range(seeds))
    peers = {"PyTorch": timed(functools.partial(fit, device))}
    yield from beside("optax sweep", seeds, "trials", optax_sweep.ours(seeds), peers)


def single_fits(quick: bool, device: str) -> Iterator[Row]:
    import torch

    from benchmarks import pytorch

    x = mixture_em.draw_rows(quick)
    for kind in mixture_em.KINDS:
        there = torch.from_numpy(x).to(device)
        fits = {
            "jaxpretrain": functools.partial(mixture_em.like_scikit_learn, GaussianMixture, x),
            "PyTorch": functools.partial(pytorch.mixture_em, there, mixture_em.K),
        }
        if kind != "spherical" and not quick and installed("gmmx"):
            fits["gmmx"] = functools.partial(mixture_em.by_gmmx, x)
        extra = 4 if quick else 100 if kind == "full" else 400
        peers = {
            name: mixture_em.per_iteration(functools.partial(fit, kind), extra, 3)
            for name, fit in fits.items()
        }
        yield from beside(f"EM, {kind}", 1, "iterations", peers.pop("jaxpretrain"), peers)

    x, rank = factor_analysis.draw_rows(quick)
    ours = timed(lambda: FactorAnalysis(rank).fit(x).loglike_[-1] / len(x), 9)
    peers = {"PyTorch": timed(lambda: pytorch.factor_analysis(x, rank, device), 9)}
    yield from beside("factor analysis", 1, "fits", ours, peers)


def networks(quick: bool, device: str) -> Iterator[Row]:
    steps, pairs = 4 if quick else 2560, contrastive.draw_pairs()
    for seeds in (4,) if quick else (32, 1024):
        peers = {}
        for graphed in (False, True) if device == "cuda" else (False,):
            fit = functools.partial(contrastive.by_pytorch, pairs, steps, range(seeds))
            name = "PyTorch, CUDA graph" if graphed else "PyTorch"
            peers[name] = timed(functools.partial(fit, device, graphed), 1)
        ours = contrastive.ours(pairs, steps, seeds)
        yield from beside(f"contrastive, {seeds} seeds", seeds * steps, "seed-steps", ours, peers)


def mixture_sweeps(quick: bool, device: str) -> Iterator[Row]:
    from benchmarks import pytorch

    problem, m, n = mixture_sweep.PROBLEM, mixture_sweep.M, mixture_sweep.N
    seeds = 4 if quick else 4096
    trials = functools.partial(pytorch.mixture_sweep, problem, m, n, device=device)
    peers = {
        f"PyTorch, starts={starts}": in_chunks(
            functools.partial(trials, starts=starts), seeds, (1024,)
        )
        for starts in (1, 3, 5)
    }
    yield from beside("Mixture sweep", seeds, "trials", our_sweep(problem, m, n, seeds), peers)


PARTS = {
    "sweeps": factor_sweeps,
    "fits": single_fits,
    "networks": networks,
    "mixtures": mixture_sweeps,
}


def run(options: argparse.Namespace) -> Iterator[Row]:
    if not installed("torch"):
        return
    warnings.simplefilter("ignore")
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    # PyTorch's own default.
    jax.config.update("jax_default_matmul_precision", "highest")
    for part in [options.part] if options.part else PARTS:
        yield from PARTS[part](options.quick, device)
