"""One EM iteration: m=204,800, d=32, K=32, float32, from the same means."""

import argparse
import functools
import logging
import warnings
from collections.abc import Callable, Iterator

import jax
import numpy as np
from sklearn import mixture

from benchmarks.tools import Row, Timing, at_best_threads, headline, installed, product_share, timed
from jaxpretrain.sklearn import GaussianMixture

D = K = 32
# The ratio to reach, and the columns of the two matrix products.
KINDS = {"spherical": (20, D + 1), "diag": (14, 2 * D), "full": (15, D * (D + 3) // 2)}


def unit(kind: str) -> np.ndarray:
    ones = {"spherical": np.ones(K), "diag": np.ones((K, D)), "full": np.tile(np.eye(D), (K, 1, 1))}
    return ones[kind].astype(np.float32)


def like_scikit_learn(estimator: type, x: np.ndarray, kind: str, steps: int) -> float:
    weights = np.full(K, 1 / K, x.dtype)
    start = {"means_init": x[:K], "weights_init": weights, "precisions_init": unit(kind)}
    model = estimator(K, covariance_type=kind, reg_covar=1e-6, tol=0, max_iter=steps, **start)
    return float(model.fit(x).lower_bound_)


def by_torchgmm(x: np.ndarray, kind: str, steps: int) -> float:
    import torch
    from torchgmm.bayes import GaussianMixture

    logging.disable(logging.INFO)
    trainer = {"max_epochs": steps, "enable_progress_bar": False}
    model = GaussianMixture(
        K,
        covariance_type=kind,
        init_means=torch.tensor(x[:K]),
        convergence_tolerance=0,
        trainer_params=trainer,
    )
    return -model.fit(torch.from_numpy(x)).nll_


def by_gmmx(x: np.ndarray, kind: str, steps: int) -> float:
    from gmmx import EMFitter, GaussianMixtureModelJax

    weights = np.full(K, 1 / K, x.dtype)
    start = GaussianMixtureModelJax.from_squeezed(x[:K], unit(kind), weights, kind)
    return float(EMFitter(steps, -1.0).fit(jax.numpy.asarray(x), start).log_likelihood)


def per_iteration(fit: Callable[[int], float], extra: int, repeats: int = 1) -> Timing:
    """The difference between a longer fit and a shorter one, so that set-up cancels."""
    short, long = (timed(functools.partial(fit, steps), repeats) for steps in (2, 2 + extra))
    return Timing((long.seconds - short.seconds) / extra, short.first_call_extra, short.result)


def draw_rows(quick: bool) -> np.ndarray:
    rng, rows = np.random.default_rng(0), 8192 if quick else 204_800
    x = 2 * rng.normal(size=(K, D))[np.arange(rows) % K] + rng.normal(size=(rows, D))
    return x.astype(np.float32)


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    x = draw_rows(options.quick)
    peers = {"scikit-learn": functools.partial(like_scikit_learn, mixture.GaussianMixture)}
    for name, fit in (("torchgmm", by_torchgmm), ("gmmx", by_gmmx)):
        if not options.quick and installed(name):
            peers[name] = fit
    for kind in ("spherical",) if options.quick else KINDS:
        extra, timings = 2 if kind == "full" else 6, {}
        for name, fit in peers.items():
            measure = functools.partial(per_iteration, functools.partial(fit, x, kind), extra)
            if name != "gmmx":
                timings[name] = at_best_threads(measure)
            elif kind != "spherical":  # which gmmx lacks
                timings[name] = measure()
        fastest = min(timings, key=lambda name: timings[name].seconds)
        fit = functools.partial(like_scikit_learn, GaussianMixture, x, kind)
        ours = timings["jaxpretrain"] = per_iteration(fit, 8 * extra, 3)
        for name, timing in timings.items():
            yield {
                "covariance": kind,
                "method": name,
                "ms": 1e3 * timing.seconds,
                "first call, extra s": timing.first_call_extra,
                "log-likelihood at step 2": f"{timing.result:.4f}",
            }
        (target, columns), theirs = KINDS[kind], timings[fastest]
        # torchgmm takes only the means of a start.
        quality = f"log-likelihood {ours.result:.4f}; {timings['scikit-learn'].result:.4f}"
        share = product_share(4 * len(x) * K * columns / ours.seconds)
        ratio = theirs.seconds / ours.seconds
        yield headline(f"EM iteration, {kind}", fastest, ratio, target, quality, share)
