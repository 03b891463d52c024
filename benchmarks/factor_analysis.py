"""Factor analysis by maximum likelihood: m=100,000, d=200, r=10."""

import argparse
from collections.abc import Iterator

import numpy as np
from sklearn import decomposition

from benchmarks.tools import Row, at_best_threads, headline, product_share, timed
from jaxpretrain.sklearn import FactorAnalysis


def draw_rows(quick: bool) -> tuple[np.ndarray, int]:
    """The rows, and their number of factors."""
    rng, (m, d, r) = np.random.default_rng(0), (2000, 20, 2) if quick else (100_000, 200, 10)
    x = rng.normal(size=(m, r)) @ rng.normal(size=(r, d))
    return x + rng.normal(size=(m, d)) * rng.uniform(0.5, 2, d), r


def run(options: argparse.Namespace) -> Iterator[Row]:
    x, r = draw_rows(options.quick)
    # scikit-learn computes in float64 whatever it is given, so that is the like-for-like row.
    theirs = at_best_threads(lambda: timed(lambda: decomposition.FactorAnalysis(r).fit(x), 1))
    for rows in (x, x.astype(np.float32)):
        ours = timed(lambda rows=rows: FactorAnalysis(r).fit(rows), 9)
        yield {
            "our input": rows.dtype.name,
            "scikit-learn (float64), s": theirs.seconds,
            "jaxpretrain, s": ours.seconds,
            "ratio": theirs.seconds / ours.seconds,
            "first call, extra s": ours.first_call_extra,
            "log-likelihood, ours less theirs": ours.result.score(x)
            - float(theirs.result.score(x)),
        }
        if rows is x:
            scores = f"log-likelihood {ours.result.score(x):.5f}; {theirs.result.score(x):.5f}"
            share = product_share(x.size * x.shape[1] / ours.seconds, np.float64)
            ratio = theirs.seconds / ours.seconds
            yield headline("Factor analysis", "scikit-learn", ratio, 80, scores, share)
