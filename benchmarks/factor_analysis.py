"""Factor analysis by maximum likelihood: m=100,000, d=200, r=10."""

import argparse
from collections.abc import Iterator

import numpy as np
from sklearn import decomposition

from benchmarks.tools import Row, at_best_threads, headline, product_share, timed
from jaxpretrain.sklearn import FactorAnalysis


def run(options: argparse.Namespace) -> Iterator[Row]:
    rng, (m, d, r) = (
        np.random.default_rng(0),
        (2000, 20, 2) if options.quick else (100_000, 200, 10),
    )
    x = rng.normal(size=(m, r)) @ rng.normal(size=(r, d))
    x += rng.normal(size=(m, d)) * rng.uniform(0.5, 2, d)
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
            share = product_share(m * d * d / ours.seconds, np.float64)
            ratio = theirs.seconds / ours.seconds
            yield headline("W3, factor analysis", "scikit-learn", ratio, 50, scores, share)
