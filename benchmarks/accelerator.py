"""The workloads of speed.py at an accelerator's sizes, for scripts/accelerator."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np

import jaxpretrain as jp
from benchmarks import peers, speed
from benchmarks.tools import OURS, Row, Timing, beside, installed, pytorch, timed
from jaxpretrain.sklearn import FactorAnalysis, GaussianMixture
from jaxpretrain.sweeps.throughput.workloads import FACTOR_SWEEP, OPTAX_SWEEP, contrastive_pairs


def in_chunks(trials: Callable[[int], np.ndarray], seeds: int, sizes: tuple[int, ...]) -> Timing:
    """A peer's sweep, at the better of some chunk sizes."""

    def sweep(size: int) -> np.ndarray:
        return np.concatenate([trials(size) for _ in range(seeds // size)])

    timings = [timed(partial(sweep, min(size, seeds)), 1) for size in sizes]
    return min(timings, key=lambda timing: timing.seconds)


def factor_sweeps(quick: bool, device: str) -> Iterator[Row]:
    seeds = 2**8 if quick else 2**18
    timings = {OURS: speed.our_sweep(FACTOR_SWEEP, seeds)}
    if peer := pytorch():
        trials = partial(peer.factor_sweep, FACTOR_SWEEP, device=device)
        timings["PyTorch"] = in_chunks(trials, seeds, (2**13, 2**16))
    yield from beside("factor sweep", timings, "trials")

    seeds = 8 if quick else 1000
    timings = {OURS: speed.our_sweep(OPTAX_SWEEP, seeds)}
    if peer:
        fit = partial(peer.optax_sweep, speed.optax_data(seeds), range(seeds), device)
        timings["PyTorch"] = timed(fit)
    yield from beside("optax sweep", timings, "trials")

    if not quick:
        problem, m, n, _ = FACTOR_SWEEP
        sweep = partial(jp.sweep, problem, m=m, n=n, seeds=2**14, progress=False)
        ours = timed(lambda: sweep().trials["excess_risk"].to_numpy(), 1)
        yield from beside("factor sweep, all three learners", {OURS: ours}, "trials")


def single_fits(quick: bool, device: str) -> Iterator[Row]:
    x, peer = speed.em_rows(quick), pytorch()
    # With no peer to check, one kind of covariance shows that it runs.
    for kind in speed.COVARIANCES[: 1 if quick and not peer else None]:
        fits = {OURS: partial(peers.estimator_em, GaussianMixture, x)}
        if peer:
            fits["PyTorch"] = partial(peer.mixture_em, peer.torch.from_numpy(x).to(device))
        if kind != "spherical" and installed("gmmx"):
            fits["gmmx"] = partial(peers.gmmx_em, x)
        extra = 4 if quick else 100 if kind == "full" else 400
        timings = {
            name: speed.per_iteration(partial(fit, kind), extra, 3) for name, fit in fits.items()
        }
        yield from beside(f"EM, {kind}", timings, "iterations")

    x, rank = speed.factor_rows(quick)
    timings = {OURS: timed(lambda: FactorAnalysis(rank).fit(x).loglike_[-1] / len(x), 9)}
    if peer:
        timings["PyTorch"] = timed(lambda: peer.factor_analysis(x, rank, device), 9)
    yield from beside("factor analysis", timings, "fits")


def networks(quick: bool, device: str) -> Iterator[Row]:
    steps = 4 if quick else 2560
    for seeds in (4,) if quick else (32, 1024):
        # PyTorch's default. The other workloads ask for it themselves.
        with jax.default_matmul_precision("highest"):
            timings = {OURS: speed.our_contrastive(steps, seeds)}
        if peer := pytorch():
            pairs = contrastive_pairs(speed.CONTRASTIVE_COLUMNS)
            fit = partial(peer.contrastive, pairs, steps, range(seeds), device)
            timings["PyTorch"] = timed(fit, 1)
            if device == "cuda":
                timings["PyTorch, CUDA graph"] = timed(partial(fit, graphed=True), 1)
        yield from beside(f"contrastive, {seeds} seeds", timings, "seed-steps", steps)


def mixture_sweeps(quick: bool, device: str) -> Iterator[Row]:
    sweep, seeds = speed.mixture_sweep_of(quick), 2 if quick else 4096
    timings = {OURS: speed.our_sweep(sweep, seeds)}
    for starts in (1, 3, 5) if (peer := pytorch()) else ():
        trials = partial(peer.mixture_sweep, sweep, starts, device=device)
        timings[f"PyTorch, starts={starts}"] = in_chunks(trials, seeds, (1024,))
    yield from beside("mixture sweep", timings, "trials")


PARTS = {
    "sweeps": factor_sweeps,
    "fits": single_fits,
    "networks": networks,
    "mixtures": mixture_sweeps,
}


def run(options: Namespace) -> Iterator[Row]:
    """The workloads beside batched PyTorch, both on JAX's default device, at full precision."""
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    for part in [options.part] if options.part else PARTS:
        yield from PARTS[part](options.quick, device)
