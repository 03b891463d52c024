"""The time of ten times the rows, seeds or labels, over that of once."""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np

import jaxpretrain as jp
from benchmarks.memory import clusters
from benchmarks.tools import Row, timed
from jaxpretrain.sklearn import FactorAnalysis, GaussianMixture, PretrainedClassifier


def run(options: argparse.Namespace) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    unit = 1 if options.quick else 100
    x, y = clusters(np.random.default_rng(0), 20_000 * unit, 32)
    x = x.astype(np.float32)
    mixture = GaussianMixture(8, covariance_type="diag", tol=0, max_iter=20, random_state=0)

    def sweep(problem: jp.problems.Problem, m: int, seeds: int) -> None:
        jp.sweep(problem, m=m, n=50, seeds=seeds, learners=["pretrained"], progress=False)

    def learn(rows: int, labels: int) -> None:
        targets = np.where(np.arange(rows) < labels, y[:rows], np.nan)
        PretrainedClassifier(random_state=0).fit(x[:rows], targets)

    jobs = {
        "factor sweep, seeds": (
            20 * unit,
            lambda size: sweep(jp.problems.FactorProblem(), 10_000, size),
        ),
        "mixture sweep, m": (
            100 * unit,
            lambda size: sweep(jp.problems.MixtureProblem(), size, 16),
        ),
        "FactorAnalysis, rows": (2000 * unit, lambda size: FactorAnalysis(5).fit(x[:size])),
        "GaussianMixture, rows": (2000 * unit, lambda size: mixture.fit(x[:size])),
    }
    if not options.quick:
        jobs["default learner, rows"] = (5000, lambda size: learn(size, 100))
        jobs["default learner, few labels"] = (100, lambda size: learn(20_000, size))
        jobs["default learner, many labels"] = (1000, lambda size: learn(20_000, size))
    for name, (size, job) in jobs.items():
        once, tenfold = (timed(lambda j=job, s=s: j(s)).seconds for s in (size, 10 * size))
        yield {
            "job": name,
            "from": size,
            "s": once,
            "ten times, s": tenfold,
            "ratio": tenfold / once,
        }
