"""GaussianMixture(3) with full covariances on 300 x 700, float64, each library at its defaults."""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
from sklearn import mixture
from sklearn.metrics import adjusted_rand_score

from benchmarks.tools import Row, at_best_threads, headline, product_share, timed
from jaxpretrain.sklearn import GaussianMixture

K = 3


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    rng, (m, d) = np.random.default_rng(0), (30, 70) if options.quick else (300, 700)
    cluster = np.arange(m) % K
    x = rng.normal(size=(K, d))[cluster] + rng.normal(size=(m, d))
    theirs = at_best_threads(
        lambda: timed(lambda: mixture.GaussianMixture(K, random_state=0).fit(x), 5)
    )
    ours = timed(lambda: GaussianMixture(K, random_state=0).fit(x), 5)
    # The likelihood is unbounded here, and measures only each library's floor on the variances.
    found = [adjusted_rand_score(cluster, timing.result.predict(x)) for timing in (ours, theirs)]
    timings = {"jaxpretrain": ours, "scikit-learn": theirs}
    for (name, timing), score in zip(timings.items(), found, strict=True):
        yield {
            "method": name,
            "s": timing.seconds,
            "first call, extra s": timing.first_call_extra,
            "adjusted Rand index": score,
        }
    quality = "adjusted Rand index {:.2f}; {:.2f}".format(*found)
    # A Cholesky factor, its inverse and a product of the two, for each component and step.
    share = product_share((ours.result.n_iter_ + 1) * K * 2 * d**3 / ours.seconds, np.float64)
    ratio = theirs.seconds / ours.seconds
    yield headline(f"Full covariances, {m} x {d}", "scikit-learn", ratio, 1, quality, share)
