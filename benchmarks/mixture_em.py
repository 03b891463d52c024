"""One EM iteration: m=204,800, d=32, K=32, float32, from the same start."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning

from benchmarks.tools import Row, Timing, at_best_threads, timed
from jaxpretrain.sklearn import GaussianMixture

D = K = 32


def per_iteration(estimator: Any, x: np.ndarray, kind: str, extra: int) -> Timing:
    """The difference between a longer fit and a shorter one, so that set-up cancels."""
    precisions = {
        "spherical": np.ones(K),
        "diag": np.ones((K, D)),
        "tied": np.eye(D),
        "full": np.tile(np.eye(D), (K, 1, 1)),
    }
    settings = {
        "covariance_type": kind,
        "means_init": x[:K],
        "weights_init": np.full(K, 1 / K, x.dtype),
        "precisions_init": precisions[kind].astype(x.dtype),
        "reg_covar": 1e-6,
        "tol": 0,
    }
    short = timed(lambda: estimator(K, max_iter=3, **settings).fit(x), 2)
    long = timed(lambda: estimator(K, max_iter=3 + extra, **settings).fit(x), 2)
    return Timing((long.seconds - short.seconds) / extra, short.first_call_extra, short.result)


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    rng, rows = np.random.default_rng(0), 8192 if options.quick else 204_800
    x = 2 * rng.normal(size=(K, D))[np.arange(rows) % K] + rng.normal(size=(rows, D))
    x = x.astype(np.float32)
    for kind in ("spherical",) if options.quick else ("spherical", "diag", "tied", "full"):
        extra = 2 if kind in ("tied", "full") else 8
        theirs = at_best_threads(
            lambda k=kind, e=extra: per_iteration(mixture.GaussianMixture, x, k, e)
        )
        ours = per_iteration(GaussianMixture, x, kind, 4 * extra)
        yield {
            "covariance": kind,
            "scikit-learn, ms": 1e3 * theirs.seconds,
            "jaxpretrain, ms": 1e3 * ours.seconds,
            "ratio": theirs.seconds / ours.seconds,
            "first call, extra s": ours.first_call_extra,
            "log-likelihood, ours less theirs": ours.result.lower_bound_
            - float(theirs.result.lower_bound_),
        }
