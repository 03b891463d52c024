"""Factor sweep: d=100, r=5, signal 2, noise 0.5, m=10,000, n=50, float32."""

import argparse
import functools
from collections.abc import Iterator

import numpy as np
import scipy.linalg
from sklearn.decomposition import PCA

import jaxpretrain as jp
from benchmarks.tools import Row, at_best_threads, drawing_share, headline, on_every_core, timed

D, R, M, N, SIGNAL, NOISE = 100, 5, 10_000, 50, 2.0, 0.5
PROBLEM, FLOAT = jp.problems.FactorProblem(D, R, SIGNAL, NOISE), np.float32


def peer_trial(seed: int, by_moments: bool) -> float:
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.standard_normal((D, R), FLOAT))[0]
    loadings, beta = SIGNAL * basis, np.full(R, R**-0.5, FLOAT)

    def rows(count: int) -> tuple[np.ndarray, np.ndarray]:
        z = rng.standard_normal((count, R), FLOAT)
        return z @ loadings.T + rng.standard_normal((count, D), FLOAT), z

    if by_moments:
        root = np.diag(np.sqrt(rng.chisquare(M - np.arange(D))).astype(FLOAT))
        root[_above_diagonal()] = rng.standard_normal(D * (D - 1) // 2, FLOAT)
        root += ((1 + SIGNAL**2) ** 0.5 - 1) * (root @ basis) @ basis.T
        axes = scipy.linalg.eigh(root.T @ root, subset_by_index=[D - R, D - 1])[1]
    else:
        axes = PCA(R, svd_solver="covariance_eigh").fit(rows(M)[0]).components_.T
    x, z = rows(N)
    y = z @ beta + NOISE * rng.standard_normal(N, FLOAT)
    error = axes @ np.linalg.lstsq(x @ axes, y)[0] - loadings @ beta / (1 + SIGNAL**2)
    return float(error @ error + np.sum((error @ loadings) ** 2))


@functools.cache
def _above_diagonal() -> tuple[np.ndarray, ...]:
    return np.triu_indices(D, 1)


def loop(seeds: range, by_moments: bool) -> list[float]:
    return [peer_trial(seed, by_moments) for seed in seeds]


def ours(count: int, draw: str) -> np.ndarray:
    problem = PROBLEM.replace(draw=draw)
    result = jp.sweep(problem, m=M, n=N, seeds=count, learners=["pretrained"], progress=False)
    return result.trials["excess_risk"].to_numpy()


def run(options: argparse.Namespace) -> Iterator[Row]:
    few, many, most = (20, 200, 1000) if options.quick else (100, 2000, 10_000)
    cases = {
        "scikit-learn loop": (
            few,
            lambda: at_best_threads(lambda: timed(lambda: loop(range(few), False))),
        ),
        "scikit-learn loop, every core": (
            few,
            lambda: timed(lambda: on_every_core(lambda seeds: loop(seeds, False), few)),
        ),
        "NumPy loop, drawing moments": (
            many,
            lambda: at_best_threads(lambda: timed(lambda: loop(range(many), True))),
        ),
        "NumPy loop, drawing moments, every core": (
            many,
            lambda: timed(lambda: on_every_core(lambda seeds: loop(seeds, True), many)),
        ),
        "jaxpretrain, drawing rows": (few, lambda: timed(lambda: ours(few, "rows"))),
        "jaxpretrain": (most, lambda: timed(lambda: ours(most, "moments"))),
    }
    rows = {}
    for name, (count, measure) in cases.items():
        timing = measure()
        rows[name] = {
            "method": name,
            "trials": count,
            "trials/s": count / timing.seconds,
            "first call, extra s": timing.first_call_extra,
            "excess risk": float(np.mean(timing.result)),
            "standard error": float(np.std(timing.result) / count**0.5),
        }
        yield rows[name]
    own = rows["jaxpretrain"]
    share = drawing_share(own["trials/s"] * (D * (D + 1) // 2 + N * (D + R + 1) + D * R))
    for family, target in (("scikit-learn", 100), ("NumPy", 4)):
        peers = [row for name, row in rows.items() if name.startswith(family)]
        peer = max(peers, key=lambda row: row["trials/s"])
        risks = "; ".join(
            f"{r['excess risk']:.4f} ± {r['standard error']:.4f}" for r in (own, peer)
        )
        ratio = own["trials/s"] / peer["trials/s"]
        yield headline("Factor sweep", peer["method"], ratio, target, f"risk {risks}", share)
