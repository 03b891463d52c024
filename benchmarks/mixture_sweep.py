"""Mixture sweep: d=50, K=10, least distance 5, m=10,000, n=100, float32."""

import argparse
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

import jaxpretrain as jp
from benchmarks.tools import Row, at_best_threads, drawing_share, headline, on_every_core, timed

PROBLEM, M, N = jp.problems.MixtureProblem(), 10_000, 100
D, K = PROBLEM.dim, PROBLEM.components
PEERS = {
    "GaussianMixture": functools.partial(GaussianMixture, K, covariance_type="spherical"),
    "KMeans": functools.partial(KMeans, K),
}


def draw_rows(rng: np.random.Generator, centres: np.ndarray, count: int) -> tuple[Any, Any]:
    cluster = rng.integers(K, size=count)
    return centres[cluster] + rng.standard_normal((count, D), np.float32), cluster


def risk(seed: int, centres: Any, classes: Any, predict: Any) -> float:
    x = draw_rows(np.random.default_rng([1, seed]), centres, PROBLEM.test_rows)[0]
    one = softmax(x @ centres.T - np.sum(centres**2, axis=1) / 2, axis=1) @ classes
    return float(
        (1 - 2 * PROBLEM.noise) * np.mean(np.abs(2 * one - 1) * (predict(x) != (one > 0.5)))
    )


def by_vote(peer: str, starts: int, unlabeled: Any, x: Any, y: Any) -> Any:
    clusters = PEERS[peer](n_init=starts, random_state=0).fit(unlabeled)
    votes = np.bincount(clusters.predict(x), 2.0 * y - 1, K) > 0
    return lambda rows: votes[clusters.predict(rows)]


def loop(peer: str, starts: int, seeds: range) -> list[float]:
    risks = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        centres, classes = rng.standard_normal((K, D), np.float32), rng.integers(2, size=K)
        centres *= np.float32(PROBLEM.separation / pdist(centres).min())
        (unlabeled, _), (x, cluster) = draw_rows(rng, centres, M), draw_rows(rng, centres, N)
        y = classes[cluster] ^ (rng.random(N) < PROBLEM.noise)
        risks.append(risk(seed, centres, classes, by_vote(peer, starts, unlabeled, x, y)))
    return risks


def run(options: argparse.Namespace) -> Iterator[Row]:
    checked, count = (2, 2) if options.quick else (60, 12)
    trials = [jp.trial(PROBLEM, m=M, n=N, seed=seed) for seed in range(checked)]
    truths = [(np.asarray(t.truth.model.means), np.asarray(t.truth.head)) for t in trials]
    drawn = [[np.asarray(part) for part in (t.x_unlabeled, t.x, t.y)] for t in trials]

    def risks(predictors: Any) -> np.ndarray:
        return np.array([risk(seed, *truths[seed], p) for seed, p in enumerate(predictors)])

    our_risks = risks(lambda x, t=t: np.asarray(t.fit.predict(x)) for t in trials)
    grid = {"m": M, "n": N, "learners": ["pretrained"], "progress": False}
    ours = timed(lambda: jp.sweep(PROBLEM, seeds=8 * count, **grid))
    rate = 8 * count / ours.seconds
    yield {
        "method": "jaxpretrain",
        "trials/s": rate,
        "excess risk": our_risks.mean(),
        "first call, extra s": ours.first_call_extra,
    }
    for peer in PEERS:
        # The fewest starts whose risk, on our trials' own data, cannot be told from ours.
        for starts in (1,) if options.quick else (1, 2, 3, 5, 10):
            theirs = risks(by_vote(peer, starts, *data) for data in drawn)
            if np.mean(gap := theirs - our_risks) <= 2 * np.std(gap, ddof=1) / checked**0.5:
                break
        work, name = functools.partial(loop, peer, starts), f"{peer}, n_init={starts}"
        alone = at_best_threads(lambda work=work: timed(lambda: work(range(count)), 1))
        spread = timed(lambda work=work: on_every_core(work, count), 1)
        for method, timing in ((name, alone), (f"{name}, every core", spread)):
            yield {
                "method": method,
                "trials/s": count / timing.seconds,
                "excess risk": theirs.mean(),
            }
        quality = f"risk {our_risks.mean():.4f}; {theirs.mean():.4f}"
        share = drawing_share(rate * (M + N + PROBLEM.test_rows) * D)
        ratio = rate * min(alone.seconds, spread.seconds) / count
        yield headline("Mixture sweep", name, ratio, 10, quality, share)
